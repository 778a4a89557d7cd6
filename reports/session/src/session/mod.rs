//! The one door through which a running tool reports.

mod closing;
mod contexts;
mod errors;
mod inquiry;
mod leaks;
mod membership;
mod names;
mod one_mistake;
mod outputs;
mod printer;
mod resolve;
mod sites;

pub use inquiry::LossRecord;
pub use leaks::{Amount, LeakChange, LeakQuery, LeakTotals};
pub use membership::{Member, Run};
pub use outputs::{Destination, Open};
pub(crate) use resolve::heap_object;

use crate::suppress::Suppressions;
use crate::{Error, Evidence, FatalSignal, HeapUsage, LeakRecord, Ledger, Problem, input};
use contexts::Contexts;
use membership::Membership;
use names::Names;
use printer::Printer;
use rustc_hash::FxHashMap;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use vakt_finding::{Baseline, Finding, RequestProblem, Unchecked};
use vakt_options::{Environment, Options, TraceChildren};
use vakt_symbols::Modules;

pub type Surround = fn(&Finding) -> [String; 2];

pub struct Setup<'a> {
    pub options: &'a Options,
    pub environment: &'a Environment,
    pub modules: Arc<Modules>,
    /// The program and its arguments.
    pub command: &'a [OsString],
    pub open: Open,
    pub stderr_is_terminal: bool,
    /// A checked process started this one with `exec`, so a log file that exists is added to, not emptied.
    pub continues_log: bool,
}

/// What became of one report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reported {
    /// It counts as an error: no suppression or baseline hides it.
    pub is_error: bool,
    pub is_new: bool,
    /// `--exit-on-first-error`: the outputs are closed off, and the caller must now exit with this status.
    pub exit_now: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Repeats included.
    pub errors: u64,
    /// What takes the place of the program's status: `--error-exitcode`, or a sign that output was lost.
    pub exit_code: Option<i32>,
}

/// Reports for one process. Call [`begin`](Self::begin), then [`report`](Self::report) from any thread; at the end
/// [`fatal`](Self::fatal) if a signal ends the program, [`heap_summary`](Self::heap_summary),
/// [`leaks`](Self::leaks) and [`finish`](Self::finish), in that order.
///
/// Nothing is symbolized until there is something to report.
pub struct Session {
    options: Arc<Options>,
    is_checked: bool,
    state: Mutex<State>,
}

struct State {
    options: Arc<Options>,
    printer: Printer,
    names: Names,
    contexts: Contexts,
    suppressions: Suppressions,
    baseline: Baseline,
    /// Each thread's latest error, to which a fatal signal may belong.
    latest: FxHashMap<u32, errors::Latest>,
    /// A thread that is about to die, and its signal.
    dying: Option<(u32, FatalSignal)>,
    has_crashed: bool,
    /// For each block that the program failed to release properly: its allocation's stack, and the error.
    misreleased: Vec<(Vec<u64>, usize)>,
    leak_totals: Option<LeakTotals>,
    /// In force during a search that was asked for.
    leak_query: Option<LeakQuery>,
    loss_records: Vec<leaks::Kept>,
    membership: Membership,
    /// To be said after the opening lines.
    warnings: Vec<String>,
    lacked_origin: bool,
    has_finished: bool,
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
        let options = Arc::new(setup.options.clone());
        let modules = setup.modules.clone();
        let (membership, mut warnings) = (Membership::new(&run, &options), Vec::new());
        let is_checked = membership.is_checked;
        let shared = run.ledger.filter(|_| options.trace_children != TraceChildren::No);
        let filters = if is_checked { read_filters(&options, shared, &mut warnings) } else { Ok(Default::default()) };
        let (suppressions, baseline) = match filters {
            // A program that another has started must still run.
            Err(error) if run.member.is_some() => {
                warnings.push(error.to_string());
                Default::default()
            }
            filters => filters?,
        };
        let mut state = State {
            suppressions,
            baseline,
            names: Names::new(setup.modules.clone(), options.num_callers, options.show_below_main),
            printer: Printer::new(setup, &run, options.clone())?,
            contexts: Contexts::new(run.ledger),
            latest: FxHashMap::default(),
            dying: None,
            has_crashed: false,
            misreleased: Vec::new(),
            leak_totals: None,
            leak_query: None,
            loss_records: Vec::new(),
            membership,
            warnings,
            lacked_origin: false,
            has_finished: false,
            options,
        };
        state.names.reach = crate::Reach::new(&state.options, modules.clone());
        state.printer.explainer.sources.compare_with(modules);
        Ok(Self { options: state.options.clone(), is_checked, state: Mutex::new(state) })
    }

    /// How many frames a stack should have. More do no harm, and help suppressions.
    pub fn stack_depth(&self) -> usize {
        self.options.num_callers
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
        self.is_turned_off(problem, None) || self.lock().count_repeat(problem, stack, thread).is_ok()
    }

    /// Counts the repeats of a reported error that the caller has recognised by itself.
    pub fn count_repeats(&self, problem: &Problem, stack: &[u64], times: u64) {
        let contexts = &mut self.lock().contexts;
        if let Ok(context) = contexts.find(problem, stack) {
            contexts.repeat_often(context, times);
        }
    }

    pub fn report(&self, evidence: &Evidence) -> Reported {
        if self.is_turned_off(&evidence.problem, evidence.machine.and_then(|machine| machine.registers.sp())) {
            return Reported { is_error: false, is_new: false, exit_now: None };
        }
        self.lock().report(evidence)
    }

    /// Whether an option says that this is no error.
    fn is_turned_off(&self, problem: &Problem, stack_pointer: Option<u64>) -> bool {
        match *problem {
            Problem::Access { address, .. } => {
                let depth = stack_pointer.and_then(|pointer| pointer.checked_sub(address));
                let below = self.options.ignore_range_below_sp.zip(depth);
                self.options.ignore_ranges.contains(address)
                    || below.is_some_and(|(range, depth)| range.contains(depth))
            }
            Problem::Request { problem: RequestProblem::ZeroSize, function: "realloc", .. } => {
                !self.options.show_realloc_size_zero
            }
            _ => false,
        }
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
        let state = self.lock();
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

    /// Hides, from now on, what this file describes.
    pub fn add_suppressions(&self, path: &Path) -> Result<(), Error> {
        self.lock().suppressions.add_file(path, None)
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

    /// What the program prints through a client request.
    pub fn relay(&self, thread: u32, text: &str) {
        self.lock().printer.relay(thread, text);
    }

    /// Lines that `--quiet` hides.
    pub fn note(&self, text: &str) {
        if !self.options.quiet {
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
        state.contexts = Contexts::new(state.membership.ledger);
        state.membership.is_first = false;
        state.latest.clear();
        state.misreleased.clear();
        state.printer.after_fork(self.is_checked);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read_filters(
    options: &Options,
    ledger: Option<Ledger>,
    warnings: &mut Vec<String>,
) -> Result<(Suppressions, Baseline), Error> {
    let baseline = options.baseline.as_deref().map(|path| input::read_baseline(path, ledger, warnings)).transpose()?;
    Ok((Suppressions::load(options, ledger)?, baseline.unwrap_or_default()))
}
