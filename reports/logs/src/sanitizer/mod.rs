//! The reports of AddressSanitizer and its siblings, in gcc's, clang's and MSVC's wording.

mod frame;
mod memory;
mod threads;
mod titles;
mod undefined;

use crate::objects;
use crate::report::{Report, Role, Section, thread};
use crate::rule::{Action, Rule, add, begin, resume};
use crate::token::Token;
use titles::classify;
use vakt_finding::{Finding, Kind, Leak, LeakClass, Op, Signal};

pub const TABLES: &[&[Rule]] = &[RULES, frame::RULES, memory::RULES, threads::RULES, undefined::RULES];

const RULES: &[Rule] = &[
    begin(r"(?:ERROR|WARNING): ([A-Za-z]+Sanitizer|libFuzzer):", headline),
    begin(r"(Direct|Indirect) leak of {n} byte\(s\) in {n} object\(s\)", leak_record),
    resume(r"SUMMARY: ([A-Za-z]+Sanitizer|libFuzzer):", summary)
        .fitting(|report, token| u8::from(classify(token.tail()).0 == report.finding.kind)),
    Rule::new(
        Action::Begin,
        "[A-Za-z]+Sanitizer:? (?:CHECK failed|has encountered a fatal error|failed to allocate|unexpected memory mapping)\
         |ASan runtime does not come first|Shadow memory range interleaves",
        |report, token| {
            report.title = token.sentence().to_owned();
            report.remark(Role::ToolFailure);
        },
    ),
    add("The signal is caused by an? (READ|WRITE)", |report, token| {
        if report.access().op.is_none() {
            report.set_access(token.text(1), None, None);
        }
    }),
    add("Hint: (?:pc points to the zero page|PC is at a non-executable region)", |report, _| {
        report.access().op = Some(Op::Execute);
    }),
    add("Hint: address points to the zero page", |report, _| {
        if report.finding.kind == Kind::WildAccess {
            report.finding.kind = Kind::NullDereference;
        }
    }),
    // The processor does not say which address it refused, and older runtimes print 0.
    add("Hint: this fault was caused by a dereference of a high value address", |report, _| report.address = None),
    // These end the text of the frame before them when the log is on one line.
    add(r"HINT: |Shadow bytes around|This frame has \d+ object\(s\)|[A-Za-z]+Sanitizer can not provide", |_, _| {}),
];

fn name(report: &mut Report, token: &Token<'_>) {
    let (kind, title) = classify(token.tail());
    report.name(kind, title);
    report.finding.tool = token.string(1);
    let signal = if kind == Kind::StackOverflow { "SEGV" } else { title };
    if !signal.is_empty() && signal.bytes().all(|byte| byte.is_ascii_uppercase()) {
        report.finding.signal = Some(Signal { name: format!("SIG{signal}"), ..Signal::default() });
    }
}

fn headline(report: &mut Report, token: &Token<'_>) {
    name(report, token);
    let words = token.tail();
    let after = |key: &str| {
        let value = words.split_once(key)?.1.split(|c: char| !c.is_ascii_alphanumeric()).next()?;
        crate::pattern::number(value)
    };
    report.address = ["address ", "-ed: ", " on "].into_iter().find_map(after).map(vakt_finding::Address);
    report.pc = after("pc ").map(vakt_finding::Address);
    report.finding.pid = after("(pid=").and_then(|pid| pid.try_into().ok());
    report.finding.thread = thread(after("thread T"), 0);
    match report.finding.kind {
        Kind::Leak => report.role = Role::LeakHeadline,
        Kind::ThreadApiMisuse => report.finding.message = words.split(" (pid=").next().map(str::to_owned),
        _ if report.finding.signal.is_some() => report.role = Role::Death,
        _ => memory::describe_headline(report, words),
    }
}

fn leak_record(report: &mut Report, token: &Token<'_>) {
    report.name(Kind::Leak, token.phrase());
    report.finding.tool = Some("LeakSanitizer".to_owned());
    let class = if token.text(1) == "Direct" { LeakClass::Definite } else { LeakClass::Indirect };
    report.finding.leak = Some(Leak { class, bytes: token.number(2), blocks: token.number(3), ..Leak::default() });
}

/// The closing line repeats the title and the innermost frame, which is all there is of some pasted reports.
fn summary(report: &mut Report, token: &Token<'_>) {
    report.summary = token.tail().to_owned();
    // UBSan lets the program go on, perhaps to die of the same operation.
    if token.text(1) == "UndefinedBehaviorSanitizer" && !report.culprit.is_empty() {
        report.is_whole = true;
        return report.enter(Section::Skip);
    }
    report.is_closed = true;
    if report.title.is_empty() {
        name(report, token);
    }
    let Some(place) = frame::from_summary(token.tail()) else { return };
    let stack = &mut report.finding.stack;
    let is_another_stack = report.role == Role::Headless && !stack.iter().any(|frame| frame.function == place.function);
    if stack.is_empty() || is_another_stack {
        *stack = vec![place];
    }
}

/// Whether the access is the whole range of a call such as `strcpy`, of which the address is the first bad byte.
pub fn is_library_range(finding: &Finding) -> bool {
    let Some(frame) = finding.stack.first().filter(|frame| frame.is_library()) else { return false };
    let name = frame.function.as_deref().unwrap_or_default();
    let is_check = ["_load", "_store", "_report", "::", "SigTrap", "kasan"].iter().any(|part| name.contains(part));
    !is_check && finding.tool.as_deref() == Some("AddressSanitizer")
}

pub fn conclude(report: &mut Report) {
    let finding = &mut report.finding;
    if finding.stack.is_empty() {
        finding.stack = std::mem::take(&mut report.culprit);
    }
    if let Some(signal) = &mut finding.signal {
        signal.address = report.address.filter(|_| ["SIGSEGV", "SIGBUS"].contains(&signal.name.as_str()));
    }
    if let Some(object) = &mut finding.object {
        object.freed |= !finding.freed.is_empty();
    }
    match finding.kind {
        Kind::Other if ["", "tag-mismatch", "unknown-crash"].contains(&report.title.as_str()) => {
            finding.kind = objects::kind_of_access(finding).unwrap_or(Kind::Other);
        }
        Kind::FatalSignal => finding.access = None,
        // ThreadSanitizer takes the release for a write.
        Kind::HeapUseAfterFree if !finding.other.is_empty() => {
            finding.freed = std::mem::take(&mut finding.other);
            finding.freed_thread = finding.other_thread.take();
            finding.other_access = None;
        }
        _ => {}
    }
    if is_library_range(finding) && finding.access.is_some() && finding.object.is_some() {
        let note = "The size is that of the call's whole range, and the offset that of its first bad byte.";
        finding.notes.push(note.to_owned());
    }
}
