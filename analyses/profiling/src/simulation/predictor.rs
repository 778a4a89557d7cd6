//! The branch predictors of Cachegrind's manual.

use super::lists::label_in;
use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const HISTORY_BITS: u32 = 7;
const COUNTERS: usize = 1 << 14;
const TARGETS: usize = 512;

/// Misses are gathered for so many entries at a time, with no branch for the real processor to mispredict.
const GATHERED: usize = 256;

pub struct Predictor {
    /// Each is four times a state from 0 to 3.
    counters: [u8; COUNTERS],
    targets: [u64; TARGETS],
    history: usize,
}

impl Predictor {
    pub fn new() -> Box<Self> {
        Box::new(Self { counters: [0; COUNTERS], targets: [0; TARGETS], history: 0 })
    }

    /// All that the predictor looks at of a conditional branch.
    pub fn outcome(pc: u64, taken: bool) -> u8 {
        (pc as u8) << 1 | u8::from(taken)
    }

    /// Follows words that start with [outcomes](Self::outcome). `tell` is given each, and whether it was not expected.
    #[inline(always)]
    pub fn follow(&mut self, words: impl Iterator<Item = u64>, mut tell: impl FnMut(u64, bool)) {
        /// What becomes of a counter is the digit at its own value, if the branch is not taken and if it is.
        const NEXT: [u32; 2] = [0x8400, 0xcc84];
        let mut history = self.history;
        for word in words {
            let (row, taken) = (usize::from(word as u8) >> 1, word as usize & 1);
            let counter = &mut self.counters[row << HISTORY_BITS | (history % (1 << HISTORY_BITS))];
            let state = *counter;
            *counter = select_unpredictable(taken == 0, NEXT[0], NEXT[1]).wrapping_shr(state.into()) as u8 & 0xc;
            history = history << 1 | taken;
            tell(word, usize::from(state >> 3) != taken);
        }
        self.history = history;
    }

    /// Gives `missed` the label of each entry that it did not expect.
    #[inline(always)]
    pub fn follow_lists(&mut self, branches: &[AtomicU64], targets: &[[AtomicU64; 2]], mut missed: impl FnMut(u64)) {
        let mut gathered = [0; GATHERED];
        for some in branches.chunks(GATHERED) {
            let mut count = 0;
            self.follow(some.iter().map(|word| word.load(Relaxed)), |word, is_missed| {
                gathered[count % GATHERED] = word;
                count += usize::from(is_missed);
            });
            gathered[..count].iter().for_each(|&word| missed(label_in(word)));
        }
        for some in targets.chunks(GATHERED) {
            let mut count = 0;
            for [target, word] in some.iter().map(|entry| entry.each_ref().map(|word| word.load(Relaxed))) {
                let expected = std::mem::replace(&mut self.targets[(word >> 48) as usize % TARGETS], target);
                gathered[count % GATHERED] = word;
                count += usize::from(expected != target);
            }
            gathered[..count].iter().for_each(|&word| missed(label_in(word)));
        }
    }
}
