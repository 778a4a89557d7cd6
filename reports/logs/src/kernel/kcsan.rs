//! What KCSAN says of the two sides of a race.

use crate::report::{Report, Section, access};
use crate::rule::{Rule, add};
use crate::token::Token;
use vakt_finding::{Frame, Thread};

pub const RULES: &[Rule] = &[
    add(
        r"(race at unknown origin, with )?(read-write|read|write|assert no \w+)(?: \(([a-z,\x20]+)\))? to 0x([0-9a-f]+) of {n} bytes by (?:task {n}|interrupt)",
        side,
    ),
    add(r"value changed: (0x\w+) -> (0x\w+)", |report, token| {
        report.note(&format!("The value changed from {} to {}.", token.text(1), token.text(2)));
        report.enter(Section::Skip);
    }),
    // The task's locks and interrupts may be listed below its stack, each with a function.
    add(r"locks? held by |irq event stamp: |Reported by Kernel Concurrency", |report, _| report.enter(Section::Skip)),
];

/// Reads `in one / other`, which is all that some pasted reports have.
pub fn headline(report: &mut Report, token: &Token<'_>) {
    let named = |name: &str| vec![Frame { function: Some(name.to_owned()), ..Frame::default() }];
    if let ["in", one, "/", other, ..] = Vec::from_iter(token.tail().split(' ').take(4))[..] {
        (report.culprit, report.finding.other) = (named(one), named(other));
    }
}

fn side(report: &mut Report, token: &Token<'_>) {
    let mut access = access(token.text(2), token.number(5), token.address(4));
    access.atomic = token.text(3).contains("marked");
    let name = token.text(6).is_empty().then(|| "interrupt".to_owned());
    let thread = Some(Thread { id: token.number(6), name, ..Thread::default() });
    if report.finding.access.is_some() {
        (report.finding.other_access, report.finding.other_thread) = (Some(access), thread);
        report.finding.other.clear();
        return report.enter(Section::Other);
    }
    // The headline's order is not that of the stacks.
    report.culprit.clear();
    report.finding.other.clear();
    (report.finding.access, report.finding.thread) = (Some(access), thread);
    if !token.text(1).is_empty() {
        report.note("KCSAN saw the value change, but not who changed it: a device, or code that is not checked.");
    }
    report.enter(Section::Stack);
}
