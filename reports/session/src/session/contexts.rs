//! Tells a new error from a repeat of an old one, by addresses alone.
//!
//! Two errors are one when their innermost four frames agree. Where those are all a library's, different lines of the
//! program would be merged, so the first such error leaves a marker that asks later ones for a deeper key.

use crate::Problem;
use crate::ledger::{Column, Count, Ledger};
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use vakt_options::Options;

pub(super) const KEY_FRAMES: usize = 4;

#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Fate {
    Error,
    /// Shown, but no error: a leak of a harmless class.
    Remark,
    /// By the entry with this number.
    Suppressed(usize),
    InBaseline,
}

impl Fate {
    fn column(self) -> Option<Column> {
        match self {
            Self::Error => Some(Column::Errors),
            Self::Remark => None,
            Self::Suppressed(_) => Some(Column::Suppressed),
            Self::InBaseline => Some(Column::InBaseline),
        }
    }
}

/// One error with all its repeats.
pub(super) struct Context {
    pub fate: Fate,
    pub count: u64,
    /// Whether a report was written.
    pub is_shown: bool,
    pub fingerprint: Option<String>,
    /// The report, if it is to be listed again at exit.
    pub listing: Vec<String>,
}

impl Context {
    pub fn new(fate: Fate) -> Self {
        Self { fate, count: 1, is_shown: false, fingerprint: None, listing: Vec::new() }
    }
}

/// A thread's latest error, to which a fatal signal may belong.
pub(super) struct Latest {
    pub context: usize,
    pub pc: Option<u64>,
    /// A compiled check calls its handler from beside the instruction that then faults, so their lines are compared.
    pub checked_line: Option<(String, u32)>,
    /// Its report has told of the signal already.
    pub has_signal: bool,
}

#[derive(Clone, Copy)]
enum Entry {
    Context(usize),
    /// Look again with this many frames.
    Deeper(usize),
}

#[derive(Default)]
pub(super) struct Contexts {
    pub all: Vec<Context>,
    by_addresses: FxHashMap<u64, Entry>,
    /// By fingerprint and line numbers, for errors that would read the same.
    pub by_appearance: FxHashMap<String, usize>,
    /// How many contexts have had each fate and fingerprint.
    namesakes: FxHashMap<u64, u64>,
    ledger: Option<Ledger>,
    /// `--cmp-race-err-addrs`
    compares_race_addresses: bool,
    pub errors: u64,
    pub distinct_errors: u64,
}

impl Contexts {
    /// Whatever is counted here is entered in the ledger too.
    pub fn new(ledger: Option<Ledger>, options: &Options) -> Self {
        Self { ledger, compares_race_addresses: options.cmp_race_err_addrs, ..Self::default() }
    }

    /// Other code now lies at some of the addresses.
    pub fn forget_addresses(&mut self) {
        self.by_addresses.clear();
    }

    fn key(&self, problem: &Problem, stack: &[u64], depth: usize) -> u64 {
        let mut hasher = DefaultHasher::new();
        problem.hash_identity(&mut hasher);
        if let (true, Problem::Described(finding)) = (self.compares_race_addresses, problem) {
            finding.access.as_ref().and_then(|access| Some(access.address?.0)).hash(&mut hasher);
        }
        (depth, &stack[..depth.min(stack.len())]).hash(&mut hasher);
        hasher.finish()
    }

    /// The context of an earlier error, or else the number of frames that were compared.
    pub fn find(&self, problem: &Problem, stack: &[u64]) -> Result<usize, usize> {
        let mut depth = KEY_FRAMES;
        loop {
            match self.by_addresses.get(&self.key(problem, stack, depth)) {
                Some(&Entry::Context(context)) => return Ok(context),
                Some(&Entry::Deeper(deeper)) => depth = deeper,
                None => return Err(depth),
            }
        }
    }

    /// Files `context` under the stack's first `wanted` frames, after [`Self::find`] missed at `compared`.
    pub fn remember(&mut self, problem: &Problem, stack: &[u64], compared: usize, wanted: usize, context: usize) {
        if wanted > compared {
            self.by_addresses.insert(self.key(problem, stack, compared), Entry::Deeper(wanted));
        }
        self.by_addresses.insert(self.key(problem, stack, wanted.max(compared)), Entry::Context(context));
    }

    pub fn add(&mut self, context: Context) -> usize {
        self.errors += u64::from(context.fate == Fate::Error);
        self.distinct_errors += u64::from(context.fate == Fate::Error);
        if let (Some(ledger), Some(column)) = (self.ledger, context.fate.column()) {
            let name = hash((context.fate, &context.fingerprint));
            let namesakes = self.namesakes.entry(name).or_default();
            *namesakes += 1;
            ledger.enter(column, Some(hash((name, *namesakes))));
        }
        self.all.push(context);
        self.all.len() - 1
    }

    pub fn repeat(&mut self, context: usize) {
        self.repeat_often(context, 1);
    }

    pub fn repeat_often(&mut self, context: usize, times: u64) {
        self.all[context].count += times;
        self.errors += times * u64::from(self.all[context].fate == Fate::Error);
        self.ledger.zip(self.all[context].fate.column()).inspect(|&(ledger, column)| ledger.repeat(column, times));
    }

    pub fn count(&self, column: Column) -> Count {
        let matching = self.all.iter().filter(|context| context.fate.column() == Some(column));
        Count { times: matching.clone().map(|context| context.count).sum(), distinct: matching.count() as u64 }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
