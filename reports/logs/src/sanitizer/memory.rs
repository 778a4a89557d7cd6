//! What AddressSanitizer, HWAddressSanitizer and MemorySanitizer say about memory.

use super::frame;
use super::titles::classify;
use crate::pattern::number;
use crate::report::{Report, Section, offset, source_place, thread};
use crate::rule::{Action, Rule, add, resume};
use crate::token::Token;
use vakt_finding::{Address, Creation, Family, Kind, Object, Overlap, Request, RequestProblem, Storage};

pub const RULES: &[Rule] = &[
    resume(r"(READ|WRITE) of size {n}(?: at {x})?(?: tags: \S+ \(ptr/mem\) in)?(?: thread T{n})?", |report, token| {
        report.set_access(token.text(1), token.number(2), token.address(3));
        report.finding.thread = thread(token.number(4), 0);
    })
    .fitting(|report, token| is_near(report, token.address(3))),
    resume(
        r"(?:{x} )?is located {n} bytes (inside|before|after|to the \w+)(?: of)?(?: a)? {n}-byte(?: region| (global|local) variable (\S+))?(?: \[{x})?",
        sized_object,
    )
    .fitting(|report, token| is_near(report, token.address(1))),
    resume(
        r"(?:{x} )?is located {n} bytes (inside|before|after|to the \w+)(?: of)? global variable '([^']*)'(?: (?:defined in|from) '([^']*)')?(?: \({x}\))?(?: of size {n})?",
        global,
    )
    .fitting(|report, token| is_near(report, token.address(1))),
    add(r"'[^'\s]*(?: literal>)?' is ascii string '", |report, token| {
        if let Some(object) = report.candidates.last_mut() {
            let text = token.raw_tail().rsplit_once('\'').map_or(token.raw_tail(), |(text, _)| text);
            object.literal = Some(text.to_owned());
        }
    }),
    resume(r"(?:Address {x} )?is located in stack of thread T\d+(?: \([^)\s]*\))?(?: at offset {n})?", |report, token| {
        // An overlap has two addresses, and the first is the destination.
        report.is_settled |= report.frame_offset.is_some();
        report.frame_offset = token.signed(2);
        report.offer_storage(Storage::Stack);
        report.enter(Section::Owner);
    })
    .fitting(|report, token| is_near(report, token.address(1))),
    // The kernel lists its variables in the same words.
    Rule::new(Action::AddToAny, r"\[{n}, {n}\) '([^']*)'(?: \(line {n}\))?(?: <== Memory access at offset {n})?", |report, token| {
        report.frame_offset = token.signed(5).or(report.frame_offset);
        report.offer_variable(token.signed(1), token.signed(2), token.text(3), token.small_number(4));
    }),
    resume(r"freed by thread T{n}", |report, token| {
        report.enter(Section::Freed);
        if report.section == Section::Freed {
            report.finding.freed_thread = thread(token.number(1), 0);
        }
    }),
    resume(r"(?:previously )?allocated (?:by thread T{n}|here:)", |report, token| {
        report.enter(Section::Allocated);
        if report.section == Section::Allocated {
            report.finding.allocated_thread = thread(token.number(1), 0);
        }
    }),
    add(r"Thread T{n}(?: \([^)]*\))? created by", |report, token| {
        report.enter(token.number(1).map_or(Section::Skip, Section::Started));
    }),
    add(r"(size|alignment) of the (de)?allocated type: {n} bytes", |report, token| {
        let release = report.finding.release.get_or_insert_default();
        match (token.text(1), token.text(2)) {
            ("size", "de") => release.size = token.number(3),
            ("alignment", "de") => release.alignment = token.number(3),
            ("alignment", _) => release.allocated_alignment = token.number(3),
            _ => {}
        }
    }),
    add(r"Cause: ([a-z]+-[a-z-]+)", cause),
    add("Uninitialized value was stored to memory at", |report, _| report.enter_related("the value was copied here")),
    add(r"Uninitialized value was created(?: by (?:an allocation of '([^']*)'|(a heap (?:de)?allocation)))?", origin),
    add("Memory was marked as uninitialized|Member fields were destroyed", |report, _| report.enter(Section::Origin)),
];

fn is_near(report: &Report, address: Option<Address>) -> u8 {
    report.address.zip(address).map_or(0, |(a, b)| u8::from(a.0.abs_diff(b.0) < 4096) + u8::from(a == b))
}

/// The sanitizer describes the first bad byte, which an access that straddles the end began before.
fn offset_of_access(report: &Report, token: &Token<'_>, size: Option<u64>) -> Option<i64> {
    let described = offset(token.signed(2), token.text(3), size)?;
    let reach = report.finding.access.as_ref().and_then(|access| access.size).unwrap_or(0);
    let began_earlier = token.address(1).zip(report.address).and_then(|(bad, access)| bad.0.checked_sub(access.0));
    described.checked_sub_unsigned(began_earlier.filter(|&bytes| bytes < reach).unwrap_or(0))
}

fn sized_object(report: &mut Report, token: &Token<'_>) {
    let size = token.number(4);
    let storage = match token.text(5) {
        "global" => Storage::Global,
        "local" => Storage::Stack,
        _ => Storage::Heap,
    };
    let owner = token.tail().split_once(") in ").filter(|_| storage == Storage::Stack);
    report.offer(Object {
        name: token.string(6),
        storage: Some(storage),
        size,
        offset: offset_of_access(report, token, size),
        address: token.address(7),
        declared: owner.map(|(_, place)| frame::parse(place)),
        ..Object::default()
    });
}

fn global(report: &mut Report, token: &Token<'_>) {
    let size = token.number(7);
    let is_compilers =
        |name: &String| ["*.L", ".str", "<string", "__const.", "str."].iter().any(|s| name.starts_with(s));
    report.offer(Object {
        name: token.string(4).filter(|name| !is_compilers(name)),
        storage: Some(Storage::Global),
        size,
        offset: offset_of_access(report, token, size),
        address: token.address(6),
        declared: Some(source_place(token.text(5))),
        ..Object::default()
    });
}

/// HWAddressSanitizer lists the possible causes, the likeliest first.
fn cause(report: &mut Report, token: &Token<'_>) {
    report.is_settled |= report.candidates.iter().any(|object| object.size.is_some());
    if report.finding.kind == Kind::Other {
        report.finding.kind = classify(token.text(1)).0;
    }
}

fn origin(report: &mut Report, token: &Token<'_>) {
    report.enter(Section::Origin);
    let (created, storage) = match (token.text(1), token.text(2)) {
        ("", "") => return,
        ("", _) => (Creation::Heap, Storage::Heap),
        _ => (Creation::Stack, Storage::Stack),
    };
    let freed = token.text(2).ends_with("deallocation");
    if freed {
        report.finding.notes.push("The value was read from a block that had been freed.".to_owned());
    }
    report.finding.undefined.get_or_insert_default().created = Some(created);
    report.offer(Object { name: token.string(1), storage: Some(storage), freed, ..Object::default() });
}

/// Reads the figures and names in a headline.
pub fn describe_headline(report: &mut Report, words: &str) {
    let numbers: Vec<u64> = words.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(number).take(4).collect();
    let finding = &mut report.finding;
    match (finding.kind, numbers.as_slice()) {
        (Kind::Overlap, ranges) => {
            let mut overlap = Overlap { function: words.split('-').next().map(str::to_owned), ..Overlap::default() };
            if let &[to, to_end, from, from_end] = ranges {
                (overlap.destination, overlap.destination_size) = (Some(Address(to)), to_end.checked_sub(to));
                (overlap.source, overlap.source_size) = (Some(Address(from)), from_end.checked_sub(from));
            }
            finding.overlap = Some(overlap);
        }
        (Kind::BadAllocation, _) => finding.request = Some(request(words, &numbers)),
        (Kind::AllocDeallocMismatch, _) => {
            if let Some((allocator, releaser)) = words.split_once(" vs ") {
                let release = finding.release.get_or_insert_default();
                release.allocated_with = Some(family(allocator));
                release.released_with = releaser.split(')').next().map(family);
            }
        }
        (Kind::HeapBufferOverflow, &[start, _, size, ..]) if words.starts_with("allocation-tail") => {
            finding.notes.push("The write was noticed only when the block was freed, at this place.".to_owned());
            let (size, address) = (Some(size), Some(Address(start)));
            report.offer(Object { storage: Some(Storage::Heap), size, address, ..Object::default() });
        }
        (Kind::Other, _) if !words.is_empty() && report.pc.is_none() => finding.message = Some(words.to_owned()),
        _ => {}
    }
}

fn family(function: &str) -> Family {
    match function {
        _ if function.contains("[]") => Family::NewArray,
        _ if function.contains("operator") => Family::New,
        _ => Family::Malloc,
    }
}

fn request(words: &str, numbers: &[u64]) -> Request {
    let (first, second) = (numbers.first().copied(), numbers.get(1).copied());
    let unknown = Request::default();
    if words.contains("count * size") {
        let function = words.split(' ').next().map(str::to_owned);
        Request { problem: Some(RequestProblem::Overflow), function, count: first, size: second, ..unknown }
    } else if words.contains("alignment requested") || words.starts_with("invalid allocation alignment") {
        let size = second.filter(|_| words.contains("requested size"));
        let is_size = size.is_some() && first.is_some_and(u64::is_power_of_two);
        let problem = if is_size { RequestProblem::SizeNotMultipleOfAlignment } else { RequestProblem::BadAlignment };
        Request { problem: Some(problem), alignment: first, size, ..unknown }
    } else {
        Request { problem: Some(RequestProblem::TooLarge), size: first, ..unknown }
    }
}
