//! Android's tombstones, as files or in logcat, with the causes that MTE and GWP-ASan give.

use crate::pattern::hexadecimal;
use crate::report::{Report, Role, Section, offset};
use crate::rule::{Action, Rule, add, begin};
use crate::token::Token;
use vakt_finding::{Address, Frame, Kind, Object, Signal, Storage};

const TOOL: &str = "Android";

pub const RULES: &[Rule] = &[
    begin(r"(?:Fatal )?signal {n} \((SIG\w+)\), code -?\d+ \((\w+)[^)]*\)(?:, fault addr (?:{x}|-+))?", signal),
    Rule::new(
        Action::BeginUnless(is_tombstone),
        r"Cause: \[(MTE|GWP-ASan)\]: (Use After Free|Buffer Overflow|Buffer Underflow|Double Free|Invalid \(Wild\) Free)?(?:(?:, {n} bytes? (into|left of|right of)| (on)) a {n}-byte allocation(?: at {x})?)?",
        cause,
    ),
    add("Cause: stack pointer is ", |report, _| {
        if report.is_from(TOOL) {
            report.finding.kind = Kind::StackOverflow;
        }
    }),
    add("Abort message: '", abort_message),
    add(r"(de)?allocated by thread \d+:", |report, token| {
        report.enter(if token.text(1).is_empty() { Section::Allocated } else { Section::Freed });
    }),
    add(r"#(\d\d+) pc (?:0x)?([0-9a-f]+) ", |report, token| {
        if is_tombstone(report) {
            report.push_numbered_frame(token.number(1), frame(token.text(2), token.tail()));
            report.is_whole = true;
        }
    }),
    // Memory dumps and the other threads follow.
    add(r"--- --- --- --- |memory near \w+|memory map \(\d+|Learn more about MTE", |report, _| {
        report.is_closed |= is_tombstone(report);
    }),
];

const CAUSES: &[(&str, Kind)] = &[
    ("Use", Kind::HeapUseAfterFree),
    ("Buffer", Kind::HeapBufferOverflow),
    ("Double", Kind::DoubleFree),
    ("Invalid", Kind::BadFree),
];

fn is_tombstone(report: &Report) -> bool {
    [TOOL, "MTE", "GWP-ASan"].iter().any(|tool| report.is_from(tool))
}

fn signal(report: &mut Report, token: &Token<'_>) {
    let (name, code) = (token.text(2), token.text(3));
    report.finding.tool = Some(if code.starts_with("SEGV_MTE") { "MTE" } else { TOOL }.to_owned());
    let kind = match name {
        _ if report.is_from("MTE") => Kind::Other,
        "SIGSEGV" if code.starts_with("SEGV") => Kind::WildAccess,
        _ => Kind::FatalSignal,
    };
    // Logcat's own line comes before the tombstone with the same title, and so counts only if it is alone.
    report.name(kind, if kind == Kind::Other { "tag-mismatch" } else { name });
    let number = token.small_number(1).map(u32::cast_signed);
    report.finding.signal = Some(Signal { name: name.to_owned(), number, code: token.string(3), ..Signal::default() });
    report.is_whole = true;
    match code {
        "SEGV_MTEAERR" => report.note("The fault was asynchronous: the access came some time before these calls."),
        _ => report.address = token.address(4),
    }
}

/// Several causes may be listed, the likeliest first.
fn cause(report: &mut Report, token: &Token<'_>) {
    if !report.candidates.is_empty() {
        report.is_settled = true;
        return report.note("The tombstone lists other causes too, as less likely.");
    }
    let kind = CAUSES.iter().find(|(word, _)| token.text(2).starts_with(word)).map_or(Kind::Other, |cause| cause.1);
    report.finding.kind = kind;
    report.finding.tool = token.string(1);
    if report.title.is_empty() {
        token.phrase().clone_into(&mut report.title);
    }
    let (size, address) = (token.number(6), token.address(7));
    let from_addresses = || report.address?.0.checked_signed_diff(address?.0);
    let offset = offset(token.signed(3), token.text(4), size).or_else(from_addresses);
    let freed = matches!(kind, Kind::HeapUseAfterFree | Kind::DoubleFree);
    report.offer(Object { storage: Some(Storage::Heap), size, offset, address, freed, ..Object::default() });
}

fn abort_message(report: &mut Report, token: &Token<'_>) {
    if !report.is_from(TOOL) {
        return;
    }
    let message = token.tail().rsplit_once('\'').map_or(token.tail(), |(message, _)| message);
    // A sanitizer's report follows, and is the finding.
    if message.trim_matches(['=', ' ']).is_empty() {
        return report.remark(Role::Aside);
    }
    report.finding.message = Some(message.to_owned());
}

/// Reads `/lib/libnotes.so (offset 0x1000) (Page::title() const+12) (BuildId: c3)`.
fn frame(offset: &str, text: &str) -> Frame {
    let (text, build_id) = text.split_once("(BuildId: ").unwrap_or((text, ""));
    let (module, mut rest) = text.split_once(" (").unwrap_or((text, ""));
    while rest.starts_with("offset 0x") || rest.starts_with("deleted)") {
        rest = rest.split_once(" (").map_or("", |(_, after)| after);
    }
    let call = rest.rsplit_once(')').map_or("", |(call, _)| call);
    let within = call.rsplit_once('+').and_then(|(function, offset)| Some((function, offset.parse().ok()?)));
    Frame {
        function: Some(within.map_or(call, |it| it.0).to_owned()).filter(|name| !name.is_empty()),
        function_offset: within.map(|it| Address(it.1)),
        module: module.split_whitespace().next().filter(|name| !name.starts_with('<')).map(str::to_owned),
        module_offset: hexadecimal(offset).map(Address),
        build_id: build_id.split_once(')').map(|(id, _)| id.to_owned()),
        ..Frame::default()
    }
}
