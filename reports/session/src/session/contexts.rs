//! Tells a new error from a repeat of an old one, by addresses alone.
//!
//! Two errors are one when their innermost four frames agree. Where those are all a library's, different lines of the
//! program would be merged, so the first such error leaves a marker that asks later ones for a deeper key.

use crate::Problem;
use rustc_hash::FxHashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

pub(super) const KEY_FRAMES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Error,
    /// Shown, but no error: a leak of a harmless class.
    Remark,
    /// By the entry with this number.
    Suppressed(usize),
    InBaseline,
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
    /// By fingerprint and source lines, for errors that would read the same.
    pub by_telling: FxHashMap<String, usize>,
    pub errors: u64,
    pub distinct_errors: u64,
}

impl Contexts {
    /// The context of an earlier error, or else the number of frames that were compared.
    pub fn find(&self, problem: &Problem, stack: &[u64]) -> Result<usize, usize> {
        let mut depth = KEY_FRAMES;
        loop {
            match self.by_addresses.get(&key(problem, stack, depth)) {
                Some(&Entry::Context(context)) => return Ok(context),
                Some(&Entry::Deeper(deeper)) => depth = deeper,
                None => return Err(depth),
            }
        }
    }

    /// Files `context` under the stack's first `wanted` frames, after [`Self::find`] missed at `compared`.
    pub fn remember(&mut self, problem: &Problem, stack: &[u64], compared: usize, wanted: usize, context: usize) {
        if wanted > compared {
            self.by_addresses.insert(key(problem, stack, compared), Entry::Deeper(wanted));
        }
        self.by_addresses.insert(key(problem, stack, wanted.max(compared)), Entry::Context(context));
    }

    pub fn add(&mut self, context: Context) -> usize {
        self.errors += u64::from(context.fate == Fate::Error);
        self.distinct_errors += u64::from(context.fate == Fate::Error);
        self.all.push(context);
        self.all.len() - 1
    }

    pub fn repeat(&mut self, context: usize) {
        self.all[context].count += 1;
        self.errors += u64::from(self.all[context].fate == Fate::Error);
    }

    /// How many errors met this fate, and in how many contexts.
    pub fn tally(&self, fate: impl Fn(Fate) -> bool) -> (u64, u64) {
        let matching = self.all.iter().filter(|context| fate(context.fate));
        matching.fold((0, 0), |(errors, contexts), context| (errors + context.count, contexts + 1))
    }
}

fn key(problem: &Problem, stack: &[u64], depth: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    problem.hash_identity(&mut hasher);
    (depth, &stack[..depth.min(stack.len())]).hash(&mut hasher);
    hasher.finish()
}
