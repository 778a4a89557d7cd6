//! The one door through which a running tool reports.

use super::contexts::Contexts;
use super::membership::{Member, Run};
use super::setup::{Setup, Surround};
use super::state::{Outcome, Reported, State};
use crate::leak_search::LeakTotals;
use crate::{Error, Evidence, FatalSignal, HeapUsage, LeakRecord, Problem};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use vakt_finding::Unchecked;
use vakt_options::Options;

/// A stack is taken this deep if its recursions are to be merged.
const DEPTH_BEFORE_MERGING: usize = 500;

/// Reports for one process. Call [`begin`](Self::begin), then [`report`](Self::report) from any thread; at the end
/// [`fatal`](Self::fatal) if a signal ends the program, [`heap_summary`](Self::heap_summary),
/// [`leaks`](Self::leaks) and [`finish`](Self::finish), in that order.
///
/// Nothing is symbolized until there is something to report.
pub struct Session {
    stack_depth: usize,
    is_checked: bool,
    state: Mutex<State>,
}

/// Holds the session's lock. Take it before that of the modules, and drop it in both parent and child.
pub struct ForkGuard<'a> {
    _state: MutexGuard<'a, State>,
}

impl Session {
    /// Reads the suppressions and the baseline, and opens the outputs, for a process that gives its own verdict.
    pub fn new(setup: Setup) -> Result<Self, Error> {
        Self::in_run(setup, Run::default())
    }

    /// The same for one process of a run.
    pub fn in_run(setup: Setup, run: Run) -> Result<Self, Error> {
        let stack_depth =
            if setup.options.merge_recursive_frames > 0 { DEPTH_BEFORE_MERGING } else { setup.options.num_callers };
        let state = State::new(setup, run)?;
        Ok(Self { stack_depth, is_checked: state.membership.is_checked, state: Mutex::new(state) })
    }

    /// How many frames a stack should have. More do no harm, and help suppressions.
    pub fn stack_depth(&self) -> usize {
        self.stack_depth
    }

    /// If not, the program is the system's own and is only followed: nothing is said about it.
    pub fn is_checked(&self) -> bool {
        self.is_checked
    }

    /// Whether the calling process is the one that the user started.
    pub fn is_first(&self) -> bool {
        let state = self.lock();
        state.membership.is_first && state.printer.is_callers_own()
    }

    /// Tells the run which file this process runs. The path must have no symbolic links in it.
    pub fn name_program(&self, executable: &Path) {
        self.lock().membership.name_program(executable);
    }

    /// Writes the opening lines.
    pub fn begin(&self) {
        let mut state = self.lock();
        state.printer.begin();
        for warning in std::mem::take(&mut state.warnings) {
            state.printer.message(&format!("warning: {warning}"));
        }
    }

    /// Names the frame at exactly this address, for code that stands in for a function and has no symbol of its own.
    pub fn name_code(&self, address: u64, linkage_name: &str) {
        self.lock().names.stand_ins.insert(address, linkage_name.to_owned());
    }

    /// Says that this code is a runtime of Vakt's inside the program's own module, and so not the program's.
    pub fn set_runtime_code(&self, code: Range<u64>) {
        self.lock().names.runtime_code = code;
    }

    /// Has `surround` see each finding that is shown, and write the text before and after it in the log.
    pub fn surround_reports(&self, surround: Surround) {
        self.lock().printer.surround = Some(surround);
    }

    /// If this error has been reported before, counts it and says so. Otherwise the caller gathers the rest of the
    /// evidence for [`report`](Self::report). It costs a lock and a hash.
    pub fn count_repeat(&self, problem: &Problem, stack: &[u64], thread: u32) -> bool {
        let mut state = self.lock();
        state.is_turned_off(problem, None) || state.count_repeat(problem, stack, thread).is_ok()
    }

    /// Counts the repeats of a reported error that the caller has recognised by itself.
    pub fn count_repeats(&self, problem: &Problem, stack: &[u64], times: u64) {
        let contexts = &mut self.lock().contexts;
        if let Ok(context) = contexts.find(problem, stack) {
            contexts.repeat_often(context, times);
        }
    }

    pub fn report(&self, evidence: &Evidence) -> Reported {
        let mut state = self.lock();
        if state.is_turned_off(&evidence.problem, evidence.machine.and_then(|machine| machine.registers.sp())) {
            return Reported { is_error: false, is_new: false, exit_now: None };
        }
        state.report(evidence)
    }

    /// Reports the signal that ends the program. If the thread's latest error was at this operation, the signal
    /// belongs to it; otherwise `evidence` makes a finding. With [`Problem::Signal`], a fault's address gives the kind.
    pub fn fatal(&self, evidence: &Evidence, signal: FatalSignal) {
        if self.is_checked {
            self.lock().fatal(evidence, signal);
        }
    }

    /// Says that the thread's next error, if it has one, is what raises the signal that ends the program.
    pub fn expect_signal(&self, thread: u32, signal: FatalSignal) {
        self.lock().dying = Some((thread, signal));
    }

    /// The calling process is about to become a program that is not followed, so no closing lines will come.
    pub fn leaves_by_exec(&self) {
        self.lock().leave_by_exec();
    }

    /// The calling process is about to become a program that is followed. Gives what that one's session must know.
    pub fn hand_over(&self, executable: &Path, is_checked: bool) -> Member {
        let mut state = self.lock();
        state.membership.has_children |= !state.printer.is_callers_own();
        state.membership.runs(executable, is_checked);
        state.printer.member(state.membership.is_first && state.printer.is_callers_own(), is_checked)
    }

    /// The `exec` that one of those two announced has failed.
    pub fn stays(&self) {
        let state = self.lock();
        state.membership.reopen(state.printer.is_callers_own());
    }

    /// Call in the parent, after `fork`.
    pub fn forked(&self, child: u32) {
        self.lock().membership.forked(child);
    }

    /// Says that a profile or another file of the tool's could not be written, which makes the run fail.
    pub fn lose_output(&self, complaint: &str) {
        self.lock().printer.lose(complaint);
    }

    /// The options in force, which [`change_option`](Self::change_option) may have changed since the start.
    pub fn options(&self) -> Arc<Options> {
        self.lock().options.clone()
    }

    pub fn change_option(&self, word: &str) -> Result<(), Error> {
        self.lock().change_option(word)
    }

    pub fn heap_summary(&self, usage: &HeapUsage) {
        self.lock().heap_summary(usage);
    }

    /// Reports one leak search as the options ask, with every record of every class. It may be called more than once.
    pub fn leaks(&self, records: &[LeakRecord]) -> LeakTotals {
        self.lock().leaks(records, None, None)
    }

    /// Notes something of the user's own that this run does not check, to be said beside the verdict.
    pub fn admit(&self, unchecked: Unchecked) {
        self.lock().membership.admit(unchecked);
    }

    /// A line that is always shown, as `warning: TEXT`.
    pub fn warn(&self, text: &str) {
        self.print(&format!("warning: {text}"));
    }

    /// Lines that are always shown: what an option or the program asked for.
    pub fn print(&self, text: &str) {
        if self.is_checked {
            self.lock().printer.message(text);
        }
    }

    /// One line of a trace that an option has asked for.
    pub fn trace(&self, line: &str) {
        if self.is_checked {
            self.lock().printer.trace(line);
        }
    }

    /// What the program prints through a client request.
    pub fn relay(&self, thread: u32, text: &str) {
        self.lock().printer.relay(thread, text);
    }

    /// Lines that `--quiet` hides.
    pub fn note(&self, text: &str) {
        if !self.options().quiet {
            self.print(text);
        }
    }

    /// Errors so far, repeats included.
    pub fn error_count(&self) -> u64 {
        self.lock().contexts.errors
    }

    /// Writes the closing lines, once.
    pub fn finish(&self) -> Outcome {
        self.lock().finish()
    }

    pub fn lock_for_fork(&self) -> ForkGuard<'_> {
        ForkGuard { _state: self.lock() }
    }

    /// Call in the child, with the guard dropped. The child starts with no errors, and with its own `%p` files.
    pub fn after_fork(&self) {
        let mut state = self.lock();
        state.contexts = Contexts::new(state.membership.ledger, &state.options);
        (state.membership.is_first, state.membership.has_children) = (false, true);
        state.latest.clear();
        state.misreleased.clear();
        state.printer.after_fork(self.is_checked);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
