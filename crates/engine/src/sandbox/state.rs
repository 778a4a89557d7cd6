//! What a thread has forbidden itself.

use super::rules::{self, Subject};
use std::ops::Range;
use std::sync::Arc;

/// So many, as text, fit in one argument of an `exec`.
const MOST_RULES_HANDED_OVER: usize = 7000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    pub rules: Arc<[u64]>,
    /// The kernel applies it to all code but this engine's.
    pub is_enforced: bool,
}

/// A thread's seccomp state. Its children inherit that, and it outlives an `exec`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sandbox {
    pub is_strict: bool,
    /// Oldest first.
    pub filters: Vec<Filter>,
}

impl Sandbox {
    pub fn is_empty(&self) -> bool {
        !self.is_strict && self.filters.is_empty()
    }

    /// The most severe answer, which among equals is the newest filter's, and that filter.
    pub fn answer(&self, subject: &Subject) -> Option<(u32, &Filter)> {
        let answers = self.filters.iter().rev().map(|filter| (rules::run(&filter.rules, subject).unwrap_or(0), filter));
        answers.min_by_key(|(answer, _)| (answer & libc::SECCOMP_RET_ACTION_FULL) as i32)
    }

    /// Whether a new engine, which lies at another address, could start under it and take it over.
    pub fn can_be_handed_over(&self) -> bool {
        self.filters.iter().all(|filter| !filter.is_enforced)
            && self.filters.iter().map(|filter| filter.rules.len()).sum::<usize>() <= MOST_RULES_HANDED_OVER
    }

    pub fn to_text(&self) -> String {
        let text = |filter: &Filter| filter.rules.iter().map(|rule| format!("{rule:x}.")).collect::<String>() + "/";
        self.filters.iter().map(text).collect()
    }

    pub fn from_text(text: &str) -> Option<Self> {
        let filter = |text: &str| {
            let rules = text.split_terminator('.').map(|rule| u64::from_str_radix(rule, 16).ok());
            Some(Filter { rules: rules.collect::<Option<_>>()?, is_enforced: false })
        };
        Some(Self { is_strict: false, filters: text.split_terminator('/').map(filter).collect::<Option<_>>()? })
    }
}

/// A thread's request that its system calls raise `SIGSYS` instead. Nothing inherits it.
pub struct UserDispatch {
    pub region: Range<u64>,
    /// It concerns the calls from within the region, and not those from outside.
    pub is_inclusive: bool,
    /// The address of a byte that turns it on and off, or 0.
    pub selector: u64,
}
