//! Valgrind's reports. Its XML holds the same sentences as its text, so both forms share the rules for those.

mod death;
mod frame;
mod memcheck;
mod threads;
mod unknown;
mod xml;

pub use unknown::unknown_detail;

use crate::objects;
use crate::report::{Report, Role, Section, thread};
use crate::rule::{Action, Rule, add, begin};
use crate::token::Token;
use death::{die, fault, is_death};
use frame::frame;
use unknown::unknown_headline;
use vakt_finding::{Frame, Kind, Storage};

pub const TABLES: &[&[Rule]] = &[RULES, memcheck::RULES, threads::RULES, xml::RULES];

const RULES: &[Rule] = &[
    Rule::new(Action::Process, r"==(?:\d\d:[\d:.]+ )?\d+==", |report, token| unknown_headline(report, token.tail())),
    add("(at|by) {x}: ", |report, token| {
        let frame = Frame { address: token.address(2), ..frame(token.tail()) };
        report.push_frame(frame, token.text(1) == "at");
    }),
    Rule::new(
        Action::BeginUnless(is_death),
        r"Process terminating with default action of signal {n}(?: \((SIG\w+)\))?",
        |report, token| {
            die(report, token.text(2), token.small_number(1));
            report.enter(Section::Stack);
        },
    ),
    Rule::new(Action::BeginUnless(is_death), r"Stack overflow in thread #?\d+", |report, _| {
        report.role = Role::Death;
        report.name(Kind::StackOverflow, "Stack overflow");
    }),
    add(
        "(Access not within mapped region|Bad permissions for mapped region|Integer divide by zero)(?: at address {x})?",
        fault,
    ),
    begin(r"\d+ errors in context \d+ of \d+:", |report, _| report.remark(Role::Repeat)),
    begin(r"Thread {n}(?: [\w.:-]+)?:(?: *$|  )", |report, token| {
        report.finding.thread = thread(token.number(1), 1);
        report.remark(Role::ThreadSwitch);
    }),
    begin("ERROR SUMMARY: |FILE DESCRIPTORS: |LEAK SUMMARY:", |report, _| report.remark(Role::Aside)),
    begin("valgrind: (?:the 'impossible' happened|Fatal error at startup)|VALGRIND INTERNAL ERROR", |report, token| {
        report.title = token.sentence().to_owned();
        report.role = Role::ToolFailure;
    }),
    begin(r"Thread \d+: status = |host stacktrace:", |report, _| report.role = Role::Aside),
];

pub fn pid(token: &Token<'_>) -> Option<u32> {
    token.phrase().trim_matches('=').rsplit(' ').next()?.parse().ok()
}

/// Whether a process id begins a line of Valgrind's that is blank or that no rule knows.
pub fn is_prose(token: &Token<'_>, next: Option<Action>) -> bool {
    match token.tail() {
        "" => next.is_none_or(|next| matches!(next, Action::Process)),
        // The sanitizers leave no space after the id.
        _ => token.raw_tail().starts_with(' '),
    }
}

pub fn conclude(report: &mut Report) {
    let finding = &mut report.finding;
    finding.tool = Some("Valgrind".to_owned());
    if let Some(signal) = finding.signal.as_mut().filter(|signal| signal.name == "SIGSEGV") {
        signal.address = report.address;
    }
    if finding.kind != Kind::Other {
        finding.check = None;
    }
    // An invalid access is wild until an object says otherwise.
    let is_access = finding.kind == Kind::WildAccess && report.role != Role::Death;
    if is_access || report.role == Role::Headless {
        let is_in_block = |storage| (storage == Storage::Heap).then_some(Kind::HeapBufferOverflow);
        let sized = finding.object.as_ref().filter(|object| object.size.is_some() && finding.syscall.is_some());
        let past_block = sized.and_then(|object| object.storage).and_then(is_in_block);
        finding.kind = objects::kind_of_access(finding).or(past_block).unwrap_or(finding.kind);
    }
}
