//! The caches and branch predictors of Cachegrind's manual.
//!
//! Each thread has first-level caches and predictors of its own, as on a core of its own. All share the last level,
//! with no lock: a race there can only change which line is evicted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_options::{CacheShape, Options};

/// Evicts the line that was least recently used.
pub(crate) struct Cache {
    /// Each set's lines, the latest first.
    lines: Box<[AtomicU64]>,
    ways: usize,
    set_mask: u64,
    shift: u32,
}

impl Cache {
    fn new(shape: CacheShape) -> Self {
        let lines = (0..shape.size / shape.line).map(|_| AtomicU64::new(u64::MAX)).collect();
        Self { lines, ways: shape.ways as usize, set_mask: shape.sets() - 1, shift: shape.line.ilog2() }
    }

    fn clear(&self) {
        self.lines.iter().for_each(|line| line.store(u64::MAX, Relaxed));
    }

    #[inline(always)]
    fn misses_line(&self, line: u64) -> bool {
        let set = (line & self.set_mask) as usize * self.ways;
        let mut evicted = self.lines[set].load(Relaxed);
        if evicted == line {
            return false;
        }
        self.lines[set].store(line, Relaxed);
        for way in &self.lines[set + 1..set + self.ways] {
            let held = way.load(Relaxed);
            way.store(evicted, Relaxed);
            if held == line {
                return false;
            }
            evicted = held;
        }
        true
    }

    /// An access to two lines misses once at most.
    #[inline(always)]
    pub fn misses(&self, address: u64, size: u64) -> bool {
        let (first, last) = (address >> self.shift, address.wrapping_add(size - 1) >> self.shift);
        let missed = self.misses_line(first);
        if first == last { missed } else { self.misses_second(last) | missed }
    }

    #[inline(never)]
    fn misses_second(&self, line: u64) -> bool {
        self.misses_line(line)
    }
}

const USUAL_SHIFT: u32 = 6;
const USUAL_SETS: usize = 64;

/// A first-level cache. Most accesses are to the latest line of a set and change nothing; for the usual shapes, one
/// comparison finds those.
pub(crate) struct FirstLevel {
    /// Lines that are the latest of their sets. With an unusual shape there are none.
    latest: [u64; USUAL_SETS],
    is_usual: bool,
    cache: Cache,
}

impl FirstLevel {
    fn new(cache: Cache) -> Self {
        let is_usual = cache.shift == USUAL_SHIFT && cache.set_mask >= USUAL_SETS as u64 - 1;
        Self { latest: [u64::MAX; USUAL_SETS], is_usual, cache }
    }

    pub fn line_size(&self) -> u64 {
        1 << self.cache.shift
    }

    /// An access to two lines fails this, because the second never has the place of the first.
    #[inline(always)]
    pub fn is_latest(&self, address: u64, size: u64) -> bool {
        self.latest[(address >> USUAL_SHIFT) as usize % USUAL_SETS] == address.wrapping_add(size - 1) >> USUAL_SHIFT
    }

    /// The same for bytes in one line or two.
    #[inline(always)]
    pub fn are_latest(&self, first: u64, last: u64) -> bool {
        self.is_latest(first, 1) && self.is_latest(last, 1) && (last >> USUAL_SHIFT) - (first >> USUAL_SHIFT) < 2
    }

    #[inline(always)]
    pub fn misses(&mut self, address: u64, size: u64) -> bool {
        if self.is_usual {
            let (first, last) = (address >> USUAL_SHIFT, address.wrapping_add(size - 1) >> USUAL_SHIFT);
            self.latest[first as usize % USUAL_SETS] = first;
            self.latest[last as usize % USUAL_SETS] = last;
        }
        self.cache.misses(address, size)
    }

    fn clear(&mut self) {
        self.latest.fill(u64::MAX);
        self.cache.clear();
    }
}

const HISTORY_BITS: u32 = 7;
const COUNTERS: usize = 1 << 14;
const TARGETS: usize = 512;

pub(crate) struct Predictor {
    counters: [u8; COUNTERS],
    targets: [u64; TARGETS],
    history: usize,
}

impl Predictor {
    fn new() -> Box<Self> {
        Box::new(Self { counters: [0; COUNTERS], targets: [0; TARGETS], history: 0 })
    }

    #[inline(always)]
    pub fn misses_direction(&mut self, pc: u64, taken: bool) -> bool {
        /// The next state of a two-bit counter, in four bits for each state, and by whether the branch is taken.
        const NEXT: u32 = 0x3321_2100;
        let index = ((pc as usize) << HISTORY_BITS | self.history & ((1 << HISTORY_BITS) - 1)) % COUNTERS;
        let counter = self.counters[index];
        self.counters[index] = (NEXT >> (16 * u8::from(taken) + 4 * (counter & 3)) & 3) as u8;
        self.history = self.history << 1 | usize::from(taken);
        (counter >= 2) != taken
    }

    #[inline(always)]
    pub fn misses_target(&mut self, pc: u64, target: u64) -> bool {
        std::mem::replace(&mut self.targets[pc as usize % TARGETS], target) != target
    }
}

/// What is simulated, and the part of it that threads share.
pub struct Machine {
    options: &'static Options,
    last_level: Arc<Cache>,
}

pub(crate) struct Core {
    pub code: FirstLevel,
    pub data: FirstLevel,
    pub last_level: Arc<Cache>,
    pub predictor: Option<Box<Predictor>>,
}

impl Core {
    pub fn clear(&mut self) {
        self.code.clear();
        self.data.clear();
        self.last_level.clear();
    }
}

impl Machine {
    pub fn new(options: &'static Options) -> Self {
        Self { options, last_level: Arc::new(Self::cache(options, options.ll)) }
    }

    fn cache(options: &Options, shape: CacheShape) -> Cache {
        Cache::new(if options.cache_sim { shape } else { CacheShape { size: shape.line, ways: 1, ..shape } })
    }

    pub(crate) fn core(&self) -> Core {
        let [code, data] =
            [self.options.i1, self.options.d1].map(|shape| FirstLevel::new(Self::cache(self.options, shape)));
        Core {
            code,
            data,
            last_level: self.last_level.clone(),
            predictor: self.options.branch_sim.then(Predictor::new),
        }
    }

    /// The lines that a profile has for the caches.
    pub fn describe(&self) -> Vec<String> {
        let caches = [("I1", self.options.i1), ("D1", self.options.d1), ("LL", self.options.ll)];
        let line = |(name, CacheShape { size, ways, line }): (&str, _)| match ways {
            1 => format!("{name} cache: {size} B, {line} B, direct-mapped"),
            _ => format!("{name} cache: {size} B, {line} B, {ways}-way associative"),
        };
        caches.into_iter().filter(|_| self.options.cache_sim).map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_changes_no_answer() {
        for shape in [CacheShape { size: 8192, ways: 2, line: 64 }, CacheShape { size: 16384, ways: 1, line: 64 }] {
            let (plain, mut quick, mut seed) = (Cache::new(shape), FirstLevel::new(Cache::new(shape)), 1_u64);
            for _ in 0..50_000 {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                let (address, size) = ((seed >> 40) % 24_000, 1 << (seed >> 20 & 3));
                assert_eq!(!quick.is_latest(address, size) && quick.misses(address, size), plain.misses(address, size));
            }
        }
    }

    #[test]
    fn the_least_recent_line_of_a_set_goes() {
        let cache = Cache::new(CacheShape { size: 256, ways: 2, line: 64 });
        let misses = [0, 128, 0, 64, 256, 0, 128].map(|address| cache.misses(address, 8));
        assert_eq!(misses, [true, true, false, true, true, false, true]);
        assert!(cache.misses(188, 8) && !cache.misses(192, 1));
    }
}
