//! The branch predictors of Cachegrind's manual.

const HISTORY_BITS: u32 = 7;
const COUNTERS: usize = 1 << 14;
const TARGETS: usize = 512;

pub struct Predictor {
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

    /// Follows [outcomes](Self::outcome), and tells `missed` the indexes of those that it did not expect.
    #[inline(always)]
    pub fn follow(&mut self, outcomes: impl Iterator<Item = u8>, mut missed: impl FnMut(usize)) {
        /// What becomes of each state of a two-bit counter, if the branch is not taken and if it is.
        const NEXT: [u8; 8] = [0, 1, 0, 2, 1, 3, 2, 3];
        let mut history = self.history;
        for (index, outcome) in outcomes.map(usize::from).enumerate() {
            let (row, taken) = (outcome >> 1, outcome & 1);
            let counter = &mut self.counters[row << HISTORY_BITS | (history % (1 << HISTORY_BITS))];
            let state = usize::from(*counter);
            *counter = NEXT[(2 * state + taken) % NEXT.len()];
            history = history << 1 | taken;
            if state >> 1 != taken {
                missed(index);
            }
        }
        self.history = history;
    }

    #[inline(always)]
    pub fn misses_target(&mut self, pc: u64, target: u64) -> bool {
        std::mem::replace(&mut self.targets[pc as usize % TARGETS], target) != target
    }
}
