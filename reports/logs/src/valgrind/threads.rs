//! The errors of Helgrind and DRD.

use super::memcheck::{describe, error};
use crate::report::{Report, Role, Section, access, thread};
use crate::rule::{Rule, add, begin};
use crate::token::Token;
use vakt_finding::{Kind, Object, Storage};

pub const RULES: &[Rule] = &[
    begin("Possible data race during (read|write) of size {n} at {x} by thread #{n}", |report, token| {
        error(report, token, Kind::DataRace);
        report.set_access(token.text(1), token.number(2), token.address(3));
        report.finding.thread = thread(token.number(4), 1);
    }),
    begin("Conflicting (load|store) by thread {n} at {x} size {n}", |report, token| {
        error(report, token, Kind::DataRace);
        report.set_access(token.text(1), token.number(4), token.address(3));
        report.finding.thread = thread(token.number(2), 1);
    }),
    begin(r#"Thread #{n}: lock order "{x} before {x}" violated"#, |report, token| {
        error(report, token, Kind::LockOrder);
        report.finding.thread = thread(token.number(1), 1);
    }),
    begin(r"Thread #\d+ (?:was created|is the program's root thread)|---Thread-Announcement|-{60}", |report, _| {
        report.role = Role::Aside;
    }),
    begin(
        r"Thread #{n}(?:: |'s | )((?:unlocked|call to|deallocated|pthread_|Exiting|Attempt|Bug in|sem_)\w*)",
        |report, token| {
            misuse(report, token, token.from(2));
            report.finding.thread = thread(token.number(1), 1);
        },
    ),
    begin(
        "Destroying locked (?:mutex|rwlock)|Mutex (?:not locked|still locked at thread exit|reinitialization)\
         |Recursive (?:writer )?locking not allowed|The object at address 0x[0-9a-f]+ is not a\
         |Reader-writer lock (?:not locked|still locked|reinitialization)|Probably a race condition: condition variable\
         |Inconsistent association of condition variable|destruction of (?:condition variable|barrier)",
        |report, token| misuse(report, token, token.sentence()),
    ),
    add("This conflicts with a previous (?:(read|write) of size {n}|access) by thread #{n}", |report, token| {
        report.finding.other_access = Some(access(token.text(1), token.number(2), None)).filter(|a| a.op.is_some());
        report.finding.other_thread = thread(token.number(3), 1);
        report.enter(Section::Other);
    }),
    add("Locks held: ", |report, token| {
        let finding = &mut report.finding;
        if let Some(thread) = finding.other_thread.as_mut().or(finding.thread.as_mut()) {
            thread.locks = token.tail().split(' ').filter(|word| word.starts_with("0x")).map(str::to_owned).collect();
        }
    }),
    add(
        r"(?:Observed \(incorrect\) order is:|Required order was established by) acquisition of lock at {x}",
        lock_held,
    ),
    add("followed by a later acquisition of lock at", |report, _| {
        report.enter(if report.finding.stack.is_empty() { Section::Stack } else { Section::Other });
    }),
    add(r"(?:Lock at|mutex|rwlock|cond|semaphore|barrier) {x} was first observed", |report, token| {
        report.enter_related(&format!("{} was first used here", token.text(1)));
    }),
    add(r"Block was alloc'd by thread #{n}", |report, token| {
        report.finding.allocated_thread = thread(token.number(1), 1);
    }),
    add("Address {x} is at offset {n} from", |report, token| {
        describe(report, token, Object { storage: Some(Storage::Heap), offset: token.signed(2), ..Object::default() });
        report.enter(Section::Allocated);
    }),
    add(r"Allocation context: (?:BSS|Data) section", |report, _| report.offer_storage(Storage::Global)),
    add(r"Other segment (start|end) \(thread {n}\)", |report, token| {
        report.finding.other_thread = thread(token.number(2), 1);
        let side = if token.text(1) == "start" { "after" } else { "before" };
        report.enter_related(&format!("the other thread's access came {side} this"));
    }),
];

fn misuse(report: &mut Report, token: &Token<'_>, message: &str) {
    error(report, token, Kind::ThreadApiMisuse);
    report.finding.message = Some(message.to_owned());
}

fn lock_held(report: &mut Report, token: &Token<'_>) {
    report.enter_related(&format!("lock {} taken here, first", token.text(1)));
}
