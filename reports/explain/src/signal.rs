//! Signals in plain words.

use crate::subject::Subject;
use vakt_finding::{Finding, Signal};

const MEANINGS: &[(&str, &str)] = &[
    ("SIGSEGV", "a segmentation fault"),
    ("SIGBUS", "a bus error"),
    ("SIGFPE", "an arithmetic error"),
    ("SIGILL", "an illegal instruction"),
    ("SIGABRT", "an abort"),
    ("SIGTRAP", "a breakpoint or trap"),
    ("SIGSYS", "a forbidden system call"),
    ("SIGPIPE", "a write to a pipe with no reader"),
    ("SIGINT", "an interrupt, such as Ctrl-C"),
    ("SIGQUIT", "a request to quit"),
    ("SIGTERM", "a request to end"),
    ("SIGHUP", "the loss of its terminal"),
    ("SIGALRM", "a timer"),
    ("SIGXCPU", "the limit on processor time"),
    ("SIGXFSZ", "the limit on file size"),
];

pub(super) fn code(finding: &Finding) -> Option<&str> {
    finding.signal.as_ref()?.code.as_deref()
}

/// `SIGSEGV (a segmentation fault)`
pub fn describe(signal: &Signal) -> String {
    match MEANINGS.iter().find(|(name, _)| *name == signal.name) {
        Some((name, meaning)) => format!("{name} ({meaning})"),
        None => signal.name.clone(),
    }
}

pub(super) fn stopped_by(signal: &Signal) -> String {
    format!("The program was stopped here by {}.", describe(signal))
}

/// Causes that the stack or the signal's code makes plain: what the function did, and the likely reason.
pub(super) fn cause(s: &Subject) -> Option<(&'static str, Option<&'static str>)> {
    let through = |parts| s.site.passes_through(parts);
    let is_from_at = through(&["cxa_throw"]) && s.site.callee().is_some_and(|callee| callee.ends_with("::at"));
    Some(match (s.finding.signal.as_ref()?.name.as_str(), code(s.finding)) {
        ("SIGABRT", _) if through(&["assert_fail"]) => ("failed an assertion", None),
        ("SIGABRT", _) if through(&["stack_chk_fail", "fortify_fail"]) => (
            "was stopped by the compiler's check for buffer overflows",
            Some("something wrote past the end of an array in this function."),
        ),
        ("SIGABRT", _) if through(&["thread::~thread"]) => (
            "destroyed a std::thread that had not been joined",
            Some("a join() is missing on this path. A std::jthread joins by itself."),
        ),
        ("SIGABRT", _) if through(&["cxa_pure_virtual"]) => (
            "called a pure virtual method",
            Some("the object is still being constructed, or is being destroyed or has been."),
        ),
        ("SIGABRT", _) if through(&["throw_out_of_range"]) || is_from_at => (
            "made a call that threw std::out_of_range, and nothing caught it",
            Some("the index or the key is not in the container."),
        ),
        ("SIGABRT", _) if through(&["throw_logic_error"]) && s.site.class().as_deref() == Some("std::string") => (
            "made a std::string from a null pointer",
            Some("the text comes from a call that gives null when it fails, as getenv does. Test it first."),
        ),
        ("SIGABRT", _) if through(&["cxa_throw", "cxa_rethrow"]) => (
            "threw an exception that nothing caught",
            Some("a try block is missing, or the error that it reports is the bug."),
        ),
        ("SIGABRT", _) if s.site.callee().as_deref() == Some("abort") => ("called abort", None),
        ("SIGFPE", Some("FPE_INTDIV")) if s.zero_divisor().is_some() => {
            ("divided by 0", Some("the case of 0, as for an empty list, needs a test before the division."))
        }
        ("SIGFPE", Some("FPE_INTDIV")) => (
            "made an integer division that has no result",
            Some("the divisor is 0. Test for that first. (Dividing the most negative integer by -1 fails too.)"),
        ),
        ("SIGILL", Some("ILL_ILLOPN" | "ILL_ILLOPC")) => (
            "ran an instruction that the processor refuses",
            Some(
                "the compiler put a trap here, as at the end of a function that lacks its return, or the program was built for a newer processor.",
            ),
        ),
        ("SIGBUS", Some("BUS_ADRERR")) => (
            "touched mapped memory that has nothing behind it",
            Some("the mapping is longer than its file, or the file was shortened."),
        ),
        _ => return None,
    })
}

pub(super) fn sentence(s: &Subject) -> String {
    if let Some(divisor) = s.zero_divisor().filter(|_| code(s.finding) == Some("FPE_INTDIV")) {
        return format!("{} divided by {divisor}, which is 0", s.who());
    }
    match (cause(s), &s.finding.signal) {
        (Some((did, _)), _) => format!("{} {did}", s.who()),
        (None, Some(signal)) => format!("{} was stopped by {}", s.who(), describe(signal)),
        (None, None) => format!("{} was stopped by a signal", s.who()),
    }
}
