//! What is asked of a search for leaks, and what it leaves behind.

use crate::LeakRecord;
use vakt_finding::{Leak, LeakClass};
use vakt_options::{LeakKind, Set};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl Amount {
    pub(crate) fn add(&mut self, record: &LeakRecord) {
        self.bytes += record.bytes;
        self.blocks += record.blocks;
    }
}

/// What one search found. With `--quiet` and nothing to show, no suppression is tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeakTotals {
    pub(crate) by_class: [Amount; 4],
    /// By a suppression or the baseline.
    pub suppressed: Amount,
}

impl LeakTotals {
    pub fn of(&self, class: LeakClass) -> Amount {
        self.by_class[class as usize]
    }
}

/// Which records are wanted, by how they compare with the search before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeakChange {
    Any,
    Increased,
    Changed,
    New,
}

/// What a search in the middle of the run is to show.
#[derive(Clone, Copy, Debug)]
pub struct LeakQuery {
    /// Records as well as totals.
    pub is_full: bool,
    pub kinds: Set<LeakKind>,
    pub change: LeakChange,
    /// The most records to list. The largest are kept.
    pub limit: usize,
}

/// A record of the latest search.
pub(crate) struct Kept {
    pub leak: Leak,
    pub stack: Vec<u64>,
    /// By a suppression or the baseline.
    pub is_hidden: bool,
}

impl Kept {
    pub fn amount(&self) -> [i64; 2] {
        let Leak { bytes, indirect_bytes, blocks, .. } = self.leak;
        [bytes.unwrap_or(0) + indirect_bytes.unwrap_or(0), blocks.unwrap_or(0)].map(|number| number as i64)
    }
}
