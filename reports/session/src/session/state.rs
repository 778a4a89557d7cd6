//! All that a session knows. `errors`, `leaks` and `closing` each add the steps of one job to it.

use super::contexts::{Contexts, Latest};
use super::membership::{Membership, Run};
use super::names::Names;
use super::printer::Printer;
use super::setup::Setup;
use crate::leak_search::{Kept, LeakQuery, LeakTotals};
use crate::suppress::Suppressions;
use crate::{Error, FatalSignal, Ledger, Problem, input};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use vakt_finding::{Baseline, RequestProblem};
use vakt_options::{Environment, Options, TraceChildren};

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

pub(super) struct State {
    pub options: Arc<Options>,
    pub printer: Printer,
    pub names: Names,
    pub contexts: Contexts,
    pub suppressions: Suppressions,
    pub baseline: Baseline,
    /// Each thread's latest error, to which a fatal signal may belong.
    pub latest: FxHashMap<u32, Latest>,
    /// A thread that is about to die, and its signal.
    pub dying: Option<(u32, FatalSignal)>,
    pub has_crashed: bool,
    /// For each block that the program failed to release properly: its allocation's stack, and the error.
    pub misreleased: Vec<(Vec<u64>, usize)>,
    pub leak_totals: Option<LeakTotals>,
    /// In force during a search that was asked for.
    pub leak_query: Option<LeakQuery>,
    pub loss_records: Vec<Kept>,
    pub membership: Membership,
    /// To be said after the opening lines.
    pub warnings: Vec<String>,
    pub lacked_origin: bool,
    pub has_finished: bool,
}

impl State {
    pub fn new(setup: Setup, run: Run) -> Result<Self, Error> {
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
        let mut state = Self {
            suppressions,
            baseline,
            names: Names::new(setup.modules.clone(), options.clone()),
            printer: Printer::new(setup, &run, options.clone())?,
            contexts: Contexts::new(run.ledger, &options),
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
        state.printer.explainer.sources.compare_with(modules);
        Ok(state)
    }

    pub fn change_option(&mut self, word: &str) -> Result<(), Error> {
        let options =
            self.options.changed_by(word, &Environment::current()).map_err(|error| Error(error.to_string()))?;
        for path in options.suppressions.iter().skip(self.options.suppressions.len()) {
            self.suppressions.add_file(path, None)?;
        }
        self.options = Arc::new(options);
        (self.printer.options, self.names.options) = (self.options.clone(), self.options.clone());
        Ok(())
    }

    /// Whether an option says that this is no error.
    pub fn is_turned_off(&self, problem: &Problem, stack_pointer: Option<u64>) -> bool {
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
}

fn read_filters(
    options: &Options,
    ledger: Option<Ledger>,
    warnings: &mut Vec<String>,
) -> Result<(Suppressions, Baseline), Error> {
    let baseline = options.baseline.as_deref().map(|path| input::read_baseline(path, ledger, warnings)).transpose()?;
    Ok((Suppressions::load(options, ledger)?, baseline.unwrap_or_default()))
}
