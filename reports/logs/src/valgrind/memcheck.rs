//! Memcheck's errors, and the descriptions of addresses that all of Valgrind's tools give.

use crate::pattern::number;
use crate::report::{Report, Role, Section, offset, source_place};
use crate::rule::{Rule, add, begin, resume};
use crate::token::Token;
use vakt_finding::{
    Address, Creation, Kind, Leak, LeakClass, Object, Op, Overlap, Request, RequestProblem, Storage, Syscall, Use,
};

pub const RULES: &[Rule] = &[
    begin("Invalid (read|write) of size {n}", |report, token| {
        error(report, token, Kind::WildAccess);
        report.set_access(token.text(1), token.number(2), None);
    }),
    begin("Jump to the invalid address stated on the next line", |report, token| {
        error(report, token, Kind::WildAccess);
        report.access().op = Some(Op::Execute);
    }),
    begin(r"Invalid free\(\) / delete", |report, token| error(report, token, Kind::BadFree)),
    begin(r"Mismatched free\(\) / delete", |report, token| error(report, token, Kind::AllocDeallocMismatch)),
    begin(r"Mismatched \S+ size value: {n}", |report, token| {
        error(report, token, Kind::AllocDeallocMismatch);
        report.finding.release.get_or_insert_default().size = token.number(1);
    }),
    begin(r"Mismatched \S+ (?:size )?alignment alloc value: (\S+) dealloc value: ([\w-]+)", |report, token| {
        error(report, token, Kind::AllocDeallocMismatch);
        let release = report.finding.release.get_or_insert_default();
        (release.allocated_alignment, release.alignment) = (token.number(1), token.number(2));
    }),
    begin("Conditional jump or move depends on uninitiali[sz]ed value", |report, token| {
        undefined(report, token, Use::Branch);
    }),
    begin("Use of uninitiali[sz]ed value of size {n}", |report, token| {
        undefined(report, token, Use::Address);
        report.finding.undefined.get_or_insert_default().size = token.number(1);
    }),
    begin(r"Uninitialised byte\(s\) found during client check request", |report, token| {
        undefined(report, token, Use::ClientCheck);
    }),
    begin(r"Unaddressable byte\(s\) found during client check request", |report, token| {
        error(report, token, Kind::WildAccess);
    }),
    begin(
        r"Syscall param ([^\s(]+)(?:\((\S*(?: \S+)?)\))?\S* (points to|contains) (uninitiali[sz]ed|unaddressable) byte",
        syscall,
    ),
    begin(r"Source and destination overlap in (\w+)(?:\({x}, {x}(?:, {n})?)?", |report, token| {
        error(report, token, Kind::Overlap);
        let (function, destination, source, size) =
            (token.string(1), token.address(2), token.address(3), token.number(4));
        report.finding.overlap = Some(Overlap {
            function,
            destination,
            source,
            destination_size: size,
            source_size: size,
            ..Overlap::default()
        });
    }),
    begin(r"Argument '(\w+)' of function (\S+) has a fishy \(possibly negative\) value: (-?\d+)", |report, token| {
        let size = token.text(3).parse().ok().map(i64::cast_unsigned);
        let request = Request { parameter: token.string(1), function: token.string(2), size, ..Request::default() };
        bad_request(report, token, RequestProblem::TooLarge, request);
    }),
    begin("Invalid alignment value: {n}", |report, token| {
        bad_request(
            report,
            token,
            RequestProblem::BadAlignment,
            Request { alignment: token.number(1), ..Request::default() },
        );
    }),
    begin("Invalid size value: {n} alignment value: {n}", |report, token| {
        let request = Request { size: token.number(1), alignment: token.number(2), ..Request::default() };
        bad_request(report, token, RequestProblem::SizeNotMultipleOfAlignment, request);
    }),
    begin(r"(\w+)\(\) (?:with size 0|invalid size value: 0)|Unsafe allocation with size of zero", |report, token| {
        let request = Request { function: token.string(1), size: Some(0), ..Request::default() };
        bad_request(report, token, RequestProblem::ZeroSize, request);
    }),
    begin(
        r"{n}(?: \([+-][\d,]+\))?(?: \({n}(?: \([+-][\d,]+\))? direct, {n}(?: \([+-][\d,]+\))? indirect\))? bytes in {n}(?: \([+-][\d,]+\))? blocks are (definitely|indirectly|possibly|still) (?:lost|reachable)",
        |report, token| {
            error(report, token, Kind::Leak);
            let (bytes, indirect_bytes) = (token.number(2).or(token.number(1)), token.number(3));
            report.finding.leak = Some(Leak { bytes, indirect_bytes, blocks: token.number(4), ..leak(token.text(5)) });
        },
    ),
    begin("HEAP SUMMARY:|Searching for pointers to", |report, _| report.remark(Role::LeakSearch)),
    begin("(definitely|indirectly|possibly|still) (?:lost|reachable): {n} bytes in {n} blocks", leak_total),
    resume(
        r"Address {x} is {n} bytes (inside|before|after) an? (recently re-allocated |unallocated )?([^\s=<]+(?: [^\s=<]+){0,3}?) of size {n}(?: (alloc|free|client-defined|in arena))?",
        block,
    ),
    add(r#"Address {x} is {n} bytes inside data symbol "([^"]*)""#, |report, token| {
        let (name, offset) = (token.string(3), token.signed(2));
        describe(report, token, Object { name, offset, storage: Some(Storage::Global), ..Object::default() });
    }),
    add(r"Address {x} is (?:on thread #?\d+'s stack|just below the stack ptr)", |report, token| {
        describe(report, token, Object { storage: Some(Storage::Stack), ..Object::default() });
    }),
    add(r"Address {x} is (?:not stack'd|in )", |report, token| report.address = report.address.or(token.address(1))),
    add(r"in frame #\d+, created by ", |report, token| {
        report.owner = vec![super::frame::frame(token.tail())];
    }),
    add(r"\d+ bytes below stack pointer", |report, _| {
        if report.finding.kind == Kind::WildAccess {
            report.finding.kind = Kind::StackUseAfterReturn;
        }
    }),
    add(r#"Location {x} is {n} bytes? inside (?:(?:local|global) var "([^"]*)"|([^\s,]+))"#, variable),
    add(r"(a global variable )?declared at ([^\s,<]+)(, in frame)?", |report, token| {
        if let Some(object) = report.candidates.last_mut().filter(|object| object.declared.is_none()) {
            object.storage = Some(if token.text(3).is_empty() { Storage::Global } else { Storage::Stack });
            object.declared = Some(source_place(token.text(2)));
        }
    }),
    add("Block was alloc'd at", |report, _| report.enter(Section::Allocated)),
    add("Uninitiali[sz]ed value was created(?: by a (heap|stack|client))?", |report, token| {
        let created = [("heap", Creation::Heap), ("stack", Creation::Stack), ("client", Creation::ClientRequest)];
        let created = created.into_iter().find(|&(word, _)| word == token.text(1)).map(|(_, created)| created);
        report.finding.undefined.get_or_insert_default().created = created;
        report.enter(Section::Origin);
    }),
];

pub fn error(report: &mut Report, token: &Token<'_>, kind: Kind) {
    report.role = Role::Error;
    report.name(kind, token.phrase());
}

fn undefined(report: &mut Report, token: &Token<'_>, used_as: Use) {
    error(report, token, Kind::UninitializedValue);
    report.finding.undefined.get_or_insert_default().used_as = Some(used_as);
}

fn syscall(report: &mut Report, token: &Token<'_>) {
    match (token.text(3), token.text(4)) {
        (_, "unaddressable") => error(report, token, Kind::WildAccess),
        ("contains", _) => undefined(report, token, Use::SyscallArgument),
        _ => undefined(report, token, Use::SyscallBuffer),
    }
    let name = token.text(1).to_owned();
    report.finding.syscall = Some(Syscall { name, parameter: token.string(2), ..Syscall::default() });
}

fn bad_request(report: &mut Report, token: &Token<'_>, problem: RequestProblem, request: Request) {
    error(report, token, Kind::BadAllocation);
    report.finding.request = Some(Request { problem: Some(problem), ..request });
}

fn leak(first_word: &str) -> Leak {
    let class = match first_word {
        "definitely" => LeakClass::Definite,
        "indirectly" => LeakClass::Indirect,
        "possibly" => LeakClass::Possible,
        _ => LeakClass::Reachable,
    };
    Leak { class, ..Leak::default() }
}

fn leak_total(report: &mut Report, token: &Token<'_>) {
    report.name(Kind::Leak, token.phrase());
    report.remark(if token.number(3) == Some(0) { Role::Aside } else { Role::LeakTotal });
    report.finding.leak = Some(Leak { bytes: token.number(2), blocks: token.number(3), ..leak(token.text(1)) });
    let note =
        "The log has only Valgrind's totals. Add --leak-check=full --show-leak-kinds=all to see the allocations.";
    report.finding.notes.push(note.to_owned());
}

/// Takes the first description of an address for that of the one at fault. Later ones are of locks.
pub fn describe(report: &mut Report, token: &Token<'_>, object: Object) -> bool {
    let is_first = report.candidates.is_empty();
    if is_first {
        report.address = token.address(1);
        let start = report.address.zip(object.offset).and_then(|(at, offset)| at.0.checked_sub_signed(offset));
        report.offer(Object { address: start.map(Address), ..object });
    }
    report.enter(Section::Skip);
    is_first
}

fn block(report: &mut Report, token: &Token<'_>) {
    let size = token.number(6);
    let is_in_arena = token.text(7).starts_with("in");
    if token.text(4).starts_with("unallocated") {
        report.address = token.address(1);
        return report.finding.notes.push("The address is in a part of the heap that no block occupies.".to_owned());
    }
    let freed = token.text(7) == "free";
    let pool = token.string(5).filter(|name| name != "block");
    let offset = offset(token.signed(2), token.text(3), size);
    if describe(report, token, Object { storage: Some(Storage::Heap), size, offset, freed, pool, ..Object::default() })
    {
        report.enter(if freed { Section::Freed } else { Section::Allocated });
    }
    if is_in_arena {
        report.finding.notes.push("The block's size is as Valgrind's allocator rounded it up.".to_owned());
    }
}

/// With `--read-var-info`, Valgrind names the element or member, and counts the offset from that.
fn variable(report: &mut Report, token: &Token<'_>) {
    let path = token.text(4);
    let (name, inside) = path.split_at(path.find(['[', '.']).unwrap_or(path.len()));
    let index = inside.strip_prefix('[').and_then(|rest| number(rest.split(']').next()?)).map(u64::cast_signed);
    let object = Object {
        name: token.string(3).or(Some(name.to_owned())),
        offset: token.signed(2).filter(|_| inside.is_empty()),
        index,
        member: inside.split_once('.').map(|(_, member)| member.to_owned()),
        ..Object::default()
    };
    describe(report, token, object);
}
