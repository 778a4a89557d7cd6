//! Predicts conditional branches by their address and the latest outcomes, and indirect ones by their latest target.

use std::hint::select_unpredictable;

const HISTORY_BITS: u32 = 7;
const COUNTERS: usize = 1 << 14;
const TARGETS: usize = 512;

/// The outcomes of the latest conditional branches, a bit each.
#[derive(Clone, Copy, Default)]
pub(crate) struct History(usize);

/// The part of a prediction that is known before the program runs. The default is for what needs none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Branch {
    first_counter: u16,
    /// Where its rows of the transitions begin.
    rows: u8,
    is_indirect: bool,
}

impl Branch {
    pub const INDIRECT: Self = Self { first_counter: 0, rows: 0, is_indirect: true };

    pub fn at(pc: u64) -> Self {
        Self { first_counter: ((pc as usize) << HISTORY_BITS) as u16, rows: 8, is_indirect: false }
    }

    #[inline(always)]
    pub fn is_indirect(self) -> bool {
        self.is_indirect
    }

    #[inline(always)]
    pub fn is_conditional(self) -> bool {
        self.rows != 0
    }
}

pub(crate) struct Predictor {
    counters: [u8; COUNTERS],
    targets: [u64; TARGETS],
}

impl Predictor {
    pub fn new() -> Self {
        Self { counters: [0; COUNTERS], targets: [0; TARGETS] }
    }

    /// It has no branch of its own, since the processor could not predict that either.
    #[inline(always)]
    pub fn misses_direction(&mut self, branch: Branch, history: &mut History, taken: bool) -> bool {
        const MISSED: u8 = 4;
        /// What becomes of each state of a two-bit counter: with no branch (twice), if not taken, and if taken.
        const TRANSITIONS: [[u8; 4]; 4] =
            [[0, 1, 2, 3], [0, 1, 2, 3], [0, 0, 1 | MISSED, 2 | MISSED], [1 | MISSED, 2 | MISSED, 3, 3]];
        let counter = &mut self.counters[(usize::from(branch.first_counter) | history.0) % COUNTERS];
        let next = TRANSITIONS.as_flattened()
            [(usize::from(branch.rows) + 4 * usize::from(taken) + usize::from(*counter)) % 16];
        *counter = next % MISSED;
        let longer = (history.0 << 1 | usize::from(taken)) % (1 << HISTORY_BITS);
        history.0 = select_unpredictable(branch.is_conditional(), longer, history.0);
        next & MISSED != 0
    }

    #[inline(always)]
    pub fn misses_target(&mut self, pc: u64, target: u64) -> bool {
        std::mem::replace(&mut self.targets[pc as usize % TARGETS], target) != target
    }
}
