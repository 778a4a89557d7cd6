//! Seeded random numbers (SplitMix64), leaning towards the values at which rules go wrong.

pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.word() as usize % limit
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Lanes of one size, each perhaps small, extreme or a power of two.
    pub fn telling_word(&mut self) -> u64 {
        let width = 8 << self.below(4);
        let ones = u64::MAX >> (64 - width);
        (0..64).step_by(width).fold(0, |word, at| {
            let lane = match self.below(9) {
                0 => 0,
                1 => ones,
                2 => self.below(width + 2) as u64,
                3 => 1 << self.below(width),
                4 => ones >> self.below(width),
                5 => (ones >> 1).wrapping_add(self.below(3) as u64),
                _ => self.word(),
            };
            word | (lane & ones) << at
        })
    }
}
