//! The misses of a batch, which are found before its records are run, and wait until their segments come.

use vakt_profiling::{Core, Miss, Segment};

/// In each half of a word, the bit that says that the list's next miss is due.
const DUE: u64 = 1 << 31;

#[derive(Default)]
pub struct Misses {
    /// Of the list of accesses and of the list of branches, each with the last first.
    waiting: [Vec<Miss>; 2],
    /// A half for each list: how many of its entries have been passed, plus the next miss's [`lead`].
    pub progress: u64,
}

/// What makes a count reach `DUE` when it passes the next of these.
#[inline(always)]
fn lead(waiting: &[Miss]) -> u64 {
    waiting.last().map_or(0, |miss| DUE - 1 - u64::from(miss.position))
}

impl Misses {
    /// What a segment adds to the progress.
    pub fn step(segment: &Segment) -> u64 {
        let (accesses, branch) = segment.probes_by_list();
        (branch.len() as u64) << 32 | accesses.len() as u64
    }

    #[inline(always)]
    pub fn are_due(progress: u64) -> bool {
        progress & (DUE << 32 | DUE) != 0
    }

    /// Comes before a batch's first record.
    #[inline(never)]
    pub fn find(&mut self, core: &mut Core) {
        self.waiting.iter_mut().for_each(Vec::clear);
        core.run(|miss| self.waiting[usize::from(miss.is_branch)].push(miss));
        self.waiting.iter_mut().for_each(|list| list.reverse());
        self.progress = lead(&self.waiting[1]) << 32 | lead(&self.waiting[0]);
    }

    #[inline(always)]
    pub fn take_due(&mut self) -> Option<Miss> {
        let half = Self::are_due(self.progress).then_some(usize::from(self.progress & DUE == 0))?;
        let waiting = &mut self.waiting[half];
        let (before, miss) = (lead(waiting), waiting.pop());
        self.progress -= (before - lead(waiting)) << (32 * half);
        miss
    }
}
