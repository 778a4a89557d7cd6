//! The caches and branch predictors of Cachegrind's manual.
//!
//! Each thread has first-level caches and predictors of its own, as on a core of its own. All share the last level,
//! with no lock: a race there can only change which line is evicted.

use std::hint::select_unpredictable;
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
const HINTS: usize = 1 << 13;

#[derive(Clone, Copy)]
struct Way {
    line: u64,
    last_use: u64,
}

const EMPTY: Way = Way { line: u64::MAX, last_use: 0 };

/// Evicts as [`Cache`] does, but a hit moves nothing: it follows a hint to its way, and notes the time there.
pub(crate) struct FirstLevel {
    /// By a line's low bits, the index of the way that last held such a line. It may be wrong.
    hints: Box<[u16; HINTS]>,
    ways: Box<[Way]>,
    now: u64,
    ways_in_set: usize,
    set_mask: u64,
    shift: u32,
    /// With an unusual size of line, a bit in each line's number that keeps the short cut from finding it.
    mark: u64,
}

impl FirstLevel {
    fn new(shape: CacheShape) -> Self {
        let shift = shape.line.ilog2();
        Self {
            hints: Box::new([0; HINTS]),
            ways: vec![EMPTY; (shape.size / shape.line) as usize].into(),
            now: 0,
            ways_in_set: shape.ways as usize,
            set_mask: shape.sets() - 1,
            shift,
            mark: u64::from(shift != USUAL_SHIFT) << 62,
        }
    }

    pub fn line_size(&self) -> u64 {
        1 << self.shift
    }

    /// The short cut, for bytes in one line.
    #[inline(always)]
    fn hits(hints: &[u16; HINTS], ways: &mut [Way], [first, last]: [u64; 2], now: u64) -> bool {
        let (first, last) = (first >> USUAL_SHIFT, last >> USUAL_SHIFT);
        let way = ways.get_mut(usize::from(hints[first as usize % HINTS]));
        way.filter(|way| way.line == first && first == last).map(|way| way.last_use = now).is_some()
    }

    /// Whether the short cut finds all the bytes from `first` to `last`. If not, [`misses`](Self::misses) must be asked.
    #[inline(always)]
    pub fn holds(&mut self, first: u64, last: u64) -> bool {
        self.now += 2;
        let Self { hints, ways, now, .. } = self;
        (last >> USUAL_SHIFT) - (first >> USUAL_SHIFT) < 2
            && Self::hits(hints, ways, [first; 2], *now - 1)
            && Self::hits(hints, ways, [last; 2], *now)
    }

    /// Makes each access, given as an address and a size, and tells `missed` the indexes of those that miss.
    #[inline(always)]
    pub fn run(&mut self, accesses: impl Iterator<Item = (u64, u64)>, mut missed: impl FnMut(usize)) {
        let mut accesses = accesses.enumerate();
        loop {
            let (hints, ways, mut now) = (&*self.hints, &mut *self.ways, self.now);
            let unknown = accesses.find(|&(_, (address, size))| {
                now += 1;
                !Self::hits(hints, ways, [address, address + size - 1], now)
            });
            self.now = now;
            let Some((index, (address, size))) = unknown else { return };
            if self.misses(address, size) {
                missed(index);
            }
        }
    }

    /// An access to two lines misses once at most.
    #[inline(always)]
    pub fn misses(&mut self, address: u64, size: u64) -> bool {
        let (first, last) = (address >> self.shift, address.wrapping_add(size - 1) >> self.shift);
        self.misses_line(first | self.mark) | (first != last && self.misses_line(last | self.mark))
    }

    #[inline(never)]
    fn misses_line(&mut self, line: u64) -> bool {
        self.now += 1;
        let hint = &mut self.hints[line as usize % HINTS];
        if let Some(way) = self.ways.get_mut(usize::from(*hint)).filter(|way| way.line == line) {
            way.last_use = self.now;
            return false;
        }
        let start = (line & self.set_mask) as usize * self.ways_in_set;
        let set = &mut self.ways[start..start + self.ways_in_set];
        let (mut chosen, mut least) = (0, u64::MAX);
        for (index, way) in set.iter().enumerate() {
            let worth = select_unpredictable(way.line == line, 0, way.last_use + 1);
            (chosen, least) = (select_unpredictable(worth < least, index, chosen), least.min(worth));
        }
        set[chosen] = Way { line, last_use: self.now };
        *hint = (start + chosen) as u16;
        least != 0
    }

    fn clear(&mut self) {
        self.ways.fill(EMPTY);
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

    /// With no branch of its own, since the processor could not predict it. Unless `is_branch`, nothing happens.
    #[inline(always)]
    pub fn misses_direction(&mut self, pc: u64, is_branch: bool, taken: bool) -> bool {
        const MISSED: u8 = 4;
        /// What becomes of each state of a two-bit counter: with no branch (twice), if not taken, and if taken.
        const NEXT: [u8; 16] = [0, 1, 2, 3, 0, 1, 2, 3, 0, 0, 1 | MISSED, 2 | MISSED, 1 | MISSED, 2 | MISSED, 3, 3];
        let counter = &mut self.counters[((pc as usize) << HISTORY_BITS | self.history) % COUNTERS];
        *counter = NEXT[8 * usize::from(is_branch) + 4 * usize::from(taken) + usize::from(*counter % MISSED)];
        let history = (self.history << 1 | usize::from(taken)) % (1 << HISTORY_BITS);
        self.history = select_unpredictable(is_branch, history, self.history);
        *counter >= MISSED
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
        Self { options, last_level: Arc::new(Cache::new(Self::shape(options, options.ll))) }
    }

    fn shape(options: &Options, shape: CacheShape) -> CacheShape {
        if options.cache_sim { shape } else { CacheShape { size: shape.line, ways: 1, ..shape } }
    }

    pub(crate) fn core(&self) -> Core {
        let [code, data] =
            [self.options.i1, self.options.d1].map(|shape| FirstLevel::new(Self::shape(self.options, shape)));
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
        for (size, ways, line) in [(8192, 2, 64), (16384, 1, 64), (4096, 8, 64), (4096, 4, 32)] {
            let (shape, mut seed) = (CacheShape { size, ways, line }, 1_u64);
            let (plain, mut data, mut code) = (Cache::new(shape), FirstLevel::new(shape), FirstLevel::new(shape));
            for _ in 0..50_000 {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                // Some lines share their hints.
                let address = (seed >> 40) % 12_000 + (seed >> 30 & 1) * 64 * HINTS as u64;
                let (size, mut missed) = (1 << (seed >> 20 & 3), false);
                data.run([(address, size)].into_iter(), |_| missed = true);
                assert_eq!(missed, plain.misses(address, size));
                assert_eq!(missed, !code.holds(address, address + size - 1) && code.misses(address, size));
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
