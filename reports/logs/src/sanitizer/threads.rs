//! What ThreadSanitizer says about accesses, locks and threads.

use crate::report::{Report, Section, access, thread};
use crate::rule::{Rule, add};
use crate::token::Token;
use vakt_finding::{Kind, Object, Storage, Thread};

pub const RULES: &[Rule] = &[
    add(
        r"(Previous )?((?:[Aa]tomic )?(?:[Rr]ead|[Ww]rite)) of size {n} at {x} by (?:main thread|thread T{n})(?: \(mutexes: ([^)]*)\))?",
        racing_access,
    ),
    add(r"Location is global '([^']*)' of size {n} at {x}", |report, token| {
        locate(report, token, Storage::Global);
    }),
    add(r"Location is heap block() of size {n} at {x} allocated by (?:main thread|thread T{n})", |report, token| {
        locate(report, token, Storage::Heap);
        report.finding.allocated_thread = numbered(token, 4);
        report.enter(Section::Allocated);
    }),
    add("Location is stack of", |report, _| report.offer_storage(Storage::Stack)),
    add(r"Mutex (M\d+) acquired here while holding mutex (M\d+) in (?:main thread|thread T{n})", lock_taken),
    add(r"Mutex (M\d+) previously acquired by the same thread here", |report, token| {
        report.enter_related(&format!("lock {} was taken here", token.text(1)));
    }),
    add(r"Mutex (M\d+) \(0x[0-9a-f]+\) created at", |report, token| {
        report.enter_related(&format!("lock {} was created here", token.text(1)));
    }),
    add(r"Thread T{n}(?: '[^']*')? \(tid=\d+, \w+\) created by", |report, token| {
        // A thread that was never joined has no stack but this.
        let is_first = report.finding.stack.is_empty() && report.finding.kind == Kind::ThreadApiMisuse;
        report.enter(if is_first { Section::Stack } else { token.number(1).map_or(Section::Skip, Section::Started) });
    }),
    add("As if synchronized via sleep|Location is (?:file descriptor|TLS)", |report, _| report.enter(Section::Skip)),
];

fn numbered(token: &Token<'_>, group: usize) -> Option<Thread> {
    thread(token.number(group).or(Some(0)), 0)
}

fn racing_access(report: &mut Report, token: &Token<'_>) {
    let access = Some(access(token.text(2), token.number(3), token.address(4)));
    let locks = token.text(6).split(", ").filter_map(|lock| lock.split(' ').nth(1)).map(str::to_owned).collect();
    let thread = numbered(token, 5).map(|thread| Thread { locks, ..thread });
    if token.text(1).is_empty() {
        (report.finding.access, report.finding.thread, report.address) = (access, thread, token.address(4));
        report.enter(Section::Stack);
    } else {
        (report.finding.other_access, report.finding.other_thread) = (access, thread);
        report.enter(Section::Other);
    }
}

fn locate(report: &mut Report, token: &Token<'_>, storage: Storage) {
    let address = token.address(3);
    let offset = report.address.zip(address).and_then(|(at, start)| at.0.checked_signed_diff(start.0));
    let (name, size) = (token.string(1), token.number(2));
    report.offer(Object { name, storage: Some(storage), size, offset, address, ..Object::default() });
}

fn lock_taken(report: &mut Report, token: &Token<'_>) {
    let thread = numbered(token, 3).map(|thread| Thread { locks: Vec::from_iter(token.string(2)), ..thread });
    if report.finding.stack.is_empty() {
        report.finding.thread = thread;
        report.enter(Section::Stack);
    } else if report.finding.other.is_empty() {
        report.finding.other_thread = thread;
        report.enter(Section::Other);
    } else {
        report.enter_related(&format!("lock {} taken here, while holding {}", token.text(1), token.text(2)));
    }
}
