//! Dr. Memory's reports.

use crate::objects;
use crate::report::{Report, Section, source_place};
use crate::rule::{Rule, add, begin};
use crate::token::Token;
use vakt_finding::{Address, Family, Frame, Kind, Leak, LeakClass, Object, Op, Storage, Syscall, Use};

pub const TOOL: &str = "Dr. Memory";

pub const RULES: &[Rule] = &[
    begin(
        r"Error #\d+: UNADDRESSABLE ACCESS(?: (beyond heap bounds|of freed memory|beyond top of stack))?(?:: (reading|writing|executing)(?: {x}-0x[0-9a-f]+)?(?: {n} byte\(s\))?)?",
        unaddressable,
    ),
    begin(r"Error #\d+: UNINITIALIZED READ(?:: reading register (\w+))?", |report, token| {
        headline(report, token, Kind::UninitializedValue);
        report.finding.undefined.get_or_insert_default().used_as =
            token.text(1).ends_with("flags").then_some(Use::Branch);
    }),
    begin(
        r"Error #\d+: INVALID HEAP ARGUMENT(?:: allocated with (operator new(?:\[\])?|malloc), freed with (operator delete(?:\[\])?|free))?",
        bad_release,
    ),
    begin(
        r"Error #\d+: (POSSIBLE |REACHABLE )?LEAK {n} (?:direct )?bytes(?: 0x[0-9a-f]+-0x[0-9a-f]+)?(?: \+ {n} indirect bytes)?",
        leak,
    ),
    begin(r"Error #\d+: (WARNING|HANDLE LEAK|GDI USAGE ERROR|GDI Usage Error): ", |report, token| {
        headline(report, token, Kind::Other);
        report.finding.check = Some(token.text(1).to_lowercase().replace(' ', "-"));
        report.finding.message = Some(token.tail().trim_end_matches(':').to_owned());
    }),
    // From `#10` on, a frame begins as a sanitizer's does.
    add(r"(?:Note: )?# (\d) ([A-Za-z_<])", |report, token| {
        if report.is_from(TOOL) {
            report.push_numbered_frame(token.number(1), frame(token.from(2)));
            report.is_whole = true;
        }
    }),
    add(r"(?:Note: )?(?:prev lower|next higher) malloc: {x}-{x}( (?:allocated )?here:)?", |report, token| {
        // The blocks on either side are listed however far away they are.
        let is_meant = report.finding.kind == Kind::HeapBufferOverflow && report.candidates.is_empty();
        let is_lower = token.phrase().contains("prev");
        if is_meant && is_lower != report.title.ends_with("before") {
            offer_block(report, token.address(1), token.address(2), false);
        }
        report.enter(if is_meant && !report.candidates.is_empty() { Section::Allocated } else { Section::Skip });
    }),
    add(r"(?:Note: )?refers to -?\d+ byte\(s\) before next malloc", |report, _| report.title.push_str(" before")),
    add(
        r"(?:Note: (?:0x[0-9a-f]+-0x[0-9a-f]+ )?)?(?:overlaps memory {x}-{x}|(?:refers to |overlaps )?memory) (?:that was|was previously) freed",
        freed,
    ),
    add("(?:Note: )?memory was allocated here:", |report, _| report.enter(Section::Allocated)),
    add(r"ERRORS FOUND:|DUPLICATE ERROR COUNTS:|FINAL SUMMARY:", |report, _| report.is_closed |= report.is_from(TOOL)),
];

fn headline(report: &mut Report, token: &Token<'_>, kind: Kind) {
    report.name(kind, token.phrase());
    report.finding.tool = Some(TOOL.to_owned());
    report.read_frame = Some(frame);
    report.read_plain_line = Some(place_below_frame);
}

fn unaddressable(report: &mut Report, token: &Token<'_>) {
    let kind = match token.text(1) {
        "" => Kind::WildAccess,
        place if place.contains("heap") => Kind::HeapBufferOverflow,
        place if place.contains("freed") => Kind::HeapUseAfterFree,
        _ => Kind::StackUseAfterReturn,
    };
    headline(report, token, kind);
    let ops = [("reading", Op::Read), ("writing", Op::Write), ("executing", Op::Execute)];
    report.set_access("", token.number(4), token.address(3));
    report.access().op = ops.into_iter().find(|(word, _)| *word == token.text(2)).map(|(_, op)| op);
}

fn bad_release(report: &mut Report, token: &Token<'_>) {
    let family = |name: &str| match name {
        _ if name.ends_with("[]") => Family::NewArray,
        _ if name.starts_with("operator") => Family::New,
        _ => Family::Malloc,
    };
    let is_mismatch = !token.text(1).is_empty();
    headline(report, token, if is_mismatch { Kind::AllocDeallocMismatch } else { Kind::BadFree });
    if is_mismatch {
        let release = report.finding.release.get_or_insert_default();
        (release.allocated_with, release.released_with) = (Some(family(token.text(1))), Some(family(token.text(2))));
    } else {
        let address = token.tail().split(' ').find(|word| word.starts_with("0x"));
        report.address = address.and_then(crate::pattern::hexadecimal).map(Address);
    }
}

fn leak(report: &mut Report, token: &Token<'_>) {
    headline(report, token, Kind::Leak);
    let class = match token.text(1).trim() {
        "" => LeakClass::Definite,
        "POSSIBLE" => LeakClass::Possible,
        _ => LeakClass::Reachable,
    };
    let indirect_bytes = token.number(3).filter(|&bytes| bytes > 0);
    report.finding.leak = Some(Leak { class, bytes: token.number(2), indirect_bytes, ..Leak::default() });
}

fn freed(report: &mut Report, token: &Token<'_>) {
    if !report.is_from(TOOL) {
        return;
    }
    report.candidates.clear();
    offer_block(report, token.address(1), token.address(2), true);
    report.finding.kind = match report.finding.kind {
        // With the block's addresses, its offset will tell.
        Kind::BadFree if token.text(1).is_empty() => Kind::DoubleFree,
        Kind::WildAccess => Kind::HeapUseAfterFree,
        kind => kind,
    };
    report.enter(Section::Freed);
}

fn offer_block(report: &mut Report, start: Option<Address>, end: Option<Address>, freed: bool) {
    let size = end.zip(start).and_then(|(end, start)| end.0.checked_sub(start.0));
    let offset = report.address.zip(start).and_then(|(at, start)| at.0.checked_signed_diff(start.0));
    report.offer(Object { storage: Some(Storage::Heap), size, offset, address: start, freed, ..Object::default() });
}

/// Reads `f [a.c:3]`, `libc.so.6!f +0x11 (0x76b4 <libc.so.6+0x158>)` or `system call write parameter #1`.
fn frame(text: &str) -> Frame {
    let end = [" [", " +0x", " (0x", " Note:", " ~~"].iter().filter_map(|mark| text.find(mark)).min();
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    let in_module = name.split_once('!').filter(|(module, _)| !module.ends_with("operator"));
    let (module, function) = in_module.map_or((None, name), |(module, function)| (Some(module), function));
    // Dr. Memory's stand-ins have the names of the functions that they replace.
    if let Some(replaced) = function.trim().strip_prefix("replace_").filter(|_| rest.contains("replace.c")) {
        let function = replaced.trim_end_matches("_nothrow").replace("operator_", "operator ").replace("_array", "[]");
        return Frame { function: Some(function), module: Some("drmemorylib".to_owned()), ..Frame::default() };
    }
    let place = rest.split_once(" [").and_then(|(_, place)| place.split_once(']')).map(|(place, _)| place.trim());
    Frame {
        function: Some(function.trim().to_owned()).filter(|name| name != "?" && !name.starts_with("<not in")),
        module: module.map(str::to_owned),
        ..source_place(place.unwrap_or_default())
    }
}

/// One of the styles of `-callstack_style` gives each file and line a line of its own.
fn place_below_frame(report: &mut Report, line: &str) {
    let Some((_, text)) = line.rsplit_once("    ") else { return };
    let place = source_place(text.trim());
    if let Some(frame) = report.frames().and_then(|frames| frames.last_mut())
        && frame.file.is_none()
        && place.line.is_some()
    {
        (frame.file, frame.line) = (place.file, place.line);
    }
}

pub fn conclude(report: &mut Report) {
    let finding = &mut report.finding;
    let call = finding.stack.first().and_then(|frame| frame.function.as_deref()?.strip_prefix("system call "));
    if let Some(name) = call.and_then(|call| call.split(' ').next()) {
        finding.syscall = Some(Syscall { name: name.to_owned(), ..Syscall::default() });
        finding.stack.remove(0);
    }
    if finding.kind == Kind::HeapBufferOverflow && report.address.is_some_and(objects::is_null) {
        finding.kind = Kind::NullDereference;
    }
}
