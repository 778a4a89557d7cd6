//! Decides which reports are findings, so that each error counts once.

use crate::conclude::conclude;
use crate::event::{Event, Notice};
use crate::objects;
use crate::report::{Family, Report, Role, thread};
use crate::slot::Slot;
use crate::writer::Writer;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use vakt_finding::{Frame, Kind};

/// Past this many processes or errors, the earlier ones are forgotten.
const MAX_REMEMBERED: usize = 1 << 16;

/// What earlier lines said about one of Valgrind's processes.
#[derive(Default)]
struct Process {
    has_leak_records: bool,
    repeats_next: bool,
    thread: Option<u64>,
}

#[derive(Default)]
pub struct Sieve {
    processes: HashMap<Writer, Process>,
    hasher: RandomState,
    /// Hashes of the errors so far.
    errors: HashSet<u64>,
    last_summary: String,
    last_title: String,
}

impl Sieve {
    /// `death` ended the program at this report's operation; `next` is what its writer began after it.
    pub fn pass(&mut self, slot: Slot, death: Option<Report>, next: Option<&Report>) -> Option<Event> {
        let is_mention = is_mention(&slot, &self.last_title, next);
        let Slot { mut report, writer, .. } = slot;
        let has_stack = !report.finding.stack.is_empty();
        let counts = match report.role {
            Role::ToolFailure => return Some(Event::Notice(Notice::ToolFailed(report.title))),
            Role::Error | Role::Death | Role::LeakTotal => true,
            Role::Headless if report.summary.is_empty() => report.finding.access.is_some() || has_object(&report),
            Role::Headless => report.summary != self.last_summary,
            Role::Unknown => has_stack || (report.is_xml && report.finding.check.is_some()),
            Role::LeakHeadline => next.is_none_or(|next| next.finding.leak.is_none()),
            Role::LeakSearch | Role::Repeat | Role::ThreadSwitch | Role::Aside => false,
        };
        if !report.summary.is_empty() {
            self.last_summary.clone_from(&report.summary);
        }
        let is_new = report.family != Family::Valgrind || self.is_new(&mut report, &writer);
        if !counts || !is_new || is_mention {
            return None;
        }
        self.last_title.clone_from(&report.title);
        report.finding.pid = report.finding.pid.or(writer.pid);
        Some(Event::Finding(Box::new(conclude(report, death))))
    }

    /// Follows a process of Valgrind's, which lists errors again at exit and sums up the leaks that it has listed.
    fn is_new(&mut self, report: &mut Report, writer: &Writer) -> bool {
        if self.processes.len() + self.errors.len() > MAX_REMEMBERED {
            self.processes.clear();
            self.errors.clear();
        }
        // Labels such as line numbers differ from line to line, so none of them may hide an earlier record.
        let label = writer.letters();
        let process = self.processes.entry(Writer { pid: writer.pid, label }).or_default();
        match report.role {
            Role::LeakSearch => process.has_leak_records = false,
            Role::LeakTotal => return !process.has_leak_records,
            Role::Repeat => process.repeats_next = true,
            Role::ThreadSwitch => process.thread = report.finding.thread.as_ref().and_then(|thread| thread.id),
            Role::Error | Role::Unknown if !report.finding.stack.is_empty() => {
                let addresses: Vec<_> = report.finding.stack.iter().map(|frame| frame.address).collect();
                let is_first = self.errors.insert(self.hasher.hash_one((writer.pid, &report.title, addresses)));
                process.has_leak_records |= report.finding.leak.is_some();
                if report.finding.thread.is_none() && report.finding.leak.is_none() {
                    report.finding.thread = thread(process.thread, 1);
                }
                return !std::mem::take(&mut process.repeats_next) || is_first;
            }
            Role::Error => process.has_leak_records |= report.finding.leak.is_some(),
            _ => {}
        }
        true
    }
}

fn has_object(report: &Report) -> bool {
    report.candidates.iter().any(|object| object.size.is_some())
}

/// Whether a headline is somebody's quotation, such as the title of a question, or the stump of one that follows.
fn is_mention(slot: &Slot, last_title: &str, next: Option<&Report>) -> bool {
    let report = &slot.report;
    if !slot.is_bare() || report.role == Role::LeakTotal || report.finding.message.is_some() {
        return false;
    }
    let has_pid = slot.writer.pid.is_some() || report.finding.pid.is_some();
    let comes_again = next.is_some_and(|next| report.title.is_empty() || (!has_pid && next.title == report.title));
    let is_in_prose = !has_pid && !slot.writer.label.is_empty();
    // Valgrind's headlines are everyday words.
    comes_again || (is_in_prose && (report.family == Family::Valgrind || report.title == last_title))
}

/// Whether `death` is by a signal at the operation that `error` reported.
pub fn died_of(death: &Report, error: &Report) -> bool {
    if death.role != Role::Death || !matches!(error.role, Role::Error | Role::Unknown) {
        return false;
    }
    let (dying, failing) = (&death.finding.stack, &error.finding.stack);
    if death.family == Family::Valgrind {
        let same_instruction = dying.first().zip(failing.first()).map(|(a, b)| a.address == b.address);
        let same_address = death.address.is_some() && death.address == error.address;
        return error.finding.leak.is_none() && (same_address || same_instruction == Some(true));
    }
    let Some(place) = error.culprit.first() else { return false };
    let same_line = |frame: &Frame| frame.line == place.line && frame.file_name() == place.file_name();
    if let Some(own) = dying.iter().position(|frame| frame.is_own() && frame.line.is_some()) {
        return dying[..=own].iter().any(same_line);
    }
    // With no lines to compare, the signal must be one that the error can cause.
    let signal = death.finding.signal.as_ref().map_or("", |signal| &signal.name);
    match error.finding.check.as_deref() {
        _ if error.finding.kind == Kind::NullDereference => signal == "SIGSEGV",
        Some("nonnull-attribute") => signal == "SIGSEGV" && death.address.is_some_and(objects::is_null),
        Some("integer-divide-by-zero" | "signed-integer-overflow") => signal == "SIGFPE",
        Some("alignment") => signal == "SIGBUS" || (death.address.is_some() && death.address == error.address),
        _ => false,
    }
}
