//! Valgrind's reports. Its XML holds the same sentences as its text, so both forms share the rules for those.

mod memcheck;
mod threads;
mod xml;

use crate::evidence;
use crate::lexer::Token;
use crate::report::{Report, Role, Section, source_place, thread};
use crate::rule::{Action, Rule, add, begin};
use vakt_finding::{Frame, Kind, Signal, Storage};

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
            die(report, token.text(2), token.small(1));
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
pub fn is_prose(token: &Token<'_>, next: Option<&Token<'_>>) -> bool {
    match token.tail() {
        "" => next.is_none_or(|next| matches!(next.rule().action, Action::Process)),
        // The sanitizers leave no space after the id.
        _ => token.raw_tail().starts_with(' '),
    }
}

fn unknown_headline(report: &mut Report, words: &str) {
    let name = words.split(|c: char| !c.is_ascii_alphabetic() && !" _-'".contains(c)).next().unwrap_or_default();
    report.name(Kind::Other, if name.trim().is_empty() { words } else { name.trim() });
    report.finding.message = Some(words.to_owned());
}

/// Takes words that no rule knows for the heading of a further stack.
pub fn unknown_detail(report: &mut Report, words: &str) {
    if !report.awaits_frames() {
        report.enter_related(words);
    } else if report.role == Role::Unknown && report.section == Section::Stack {
        unknown_headline(report, words);
    }
}

/// Reads `f(int) (a.c:3)`, `malloc (in /lib/libc.so)` or `???`.
fn frame(text: &str) -> Frame {
    let place = |(at, _): (usize, &str)| {
        let inside = text[at + 2..].split(')').next()?;
        let place = match inside.strip_prefix("in ") {
            Some(module) => Frame { module: Some(module.to_owned()), ..Frame::default() },
            None => Some(source_place(inside)).filter(|place| place.line.is_some())?,
        };
        Some((&text[..at], place))
    };
    let (function, place) = text.match_indices(" (").take(64).find_map(place).unwrap_or((text, Frame::default()));
    let function = function.trim_start_matches("UnknownInlinedFun");
    Frame { function: Some(function.to_owned()).filter(|name| !name.is_empty() && !name.starts_with("???")), ..place }
}

fn is_death(report: &Report) -> bool {
    report.role == Role::Death
}

fn die(report: &mut Report, signal: &str, number: Option<u32>) {
    report.role = Role::Death;
    if report.finding.kind != Kind::StackOverflow {
        report.name(if signal == "SIGSEGV" { Kind::WildAccess } else { Kind::FatalSignal }, "Process terminating");
    }
    let name = if signal.is_empty() { format!("signal {}", number.unwrap_or_default()) } else { signal.to_owned() };
    let number = number.map(u32::cast_signed);
    report.finding.signal.get_or_insert(Signal { name, number, ..Signal::default() });
}

fn fault(report: &mut Report, token: &Token<'_>) {
    let Some(signal) = &mut report.finding.signal else { return };
    let codes = [("Access", "SEGV_MAPERR"), ("Bad", "SEGV_ACCERR"), ("Integer", "FPE_INTDIV")];
    signal.code = codes.iter().find(|(word, _)| token.text(1).starts_with(word)).map(|&(_, code)| code.to_owned());
    report.address = token.address(2);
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
        finding.kind = evidence::kind_of_access(finding).or(past_block).unwrap_or(finding.kind);
    }
}
