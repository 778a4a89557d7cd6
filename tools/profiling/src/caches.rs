//! Simulated caches.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_options::CacheShape;

/// Evicts the line that was least recently used.
pub(crate) struct Cache {
    /// Each set's lines, the latest first.
    lines: Box<[AtomicU64]>,
    ways: usize,
    set_mask: u64,
    shift: u32,
}

impl Cache {
    pub fn new(shape: CacheShape) -> Self {
        let lines = (0..shape.size / shape.line).map(|_| AtomicU64::new(u64::MAX)).collect();
        Self { lines, ways: shape.ways as usize, set_mask: shape.sets() - 1, shift: shape.line.ilog2() }
    }

    pub fn clear(&self) {
        self.lines.iter().for_each(|line| line.store(u64::MAX, Relaxed));
    }

    /// Has the processor fetch the address's set, which would otherwise hold up [`misses`](Self::misses).
    #[inline(always)]
    pub fn prepare(&self, address: u64) {
        let set = (address >> self.shift & self.set_mask) as usize * self.ways;
        std::hint::black_box([set, set + self.ways - 1].map(|way| self.lines[way].load(Relaxed)));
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

const LINE: u64 = 64;
const HINTS: usize = 1 << 13;
const MOST_WAYS: usize = 1 << 11;
/// The first hint of every line. It belongs to no set.
const NO_WAY: u16 = MOST_WAYS as u16 - 1;
/// The bits of an address that tell its line from others.
const LINE_BITS: u64 = (1 << 56) - LINE;
/// No access comes near this address.
const NO_LINE: u64 = 1 << 55;

/// The lines that a short run of code lies in, made ready for [`FirstLevel::holds`].
#[derive(Clone, Copy)]
pub(crate) struct Lines {
    starts: [u64; 2],
}

impl Lines {
    pub fn of(first: u64, last: u64) -> Self {
        let [first, last] = [first, last].map(|address| address / LINE * LINE);
        Self { starts: [first, if last - first > LINE { NO_LINE + 1 } else { last }] }
    }
}

/// In two arrays, a way's two words would be a multiple of 4 KiB apart, and the processor would confuse them.
#[derive(Clone, Copy)]
struct Way {
    start: u64,
    last_use: u64,
}

const EMPTY: Way = Way { start: NO_LINE, last_use: 0 };

/// Evicts as [`Cache`] does, but a hit moves nothing: it follows a hint to its way, and notes the time there.
///
/// The time is the caller's, who keeps it in a register.
pub(crate) struct FirstLevel {
    /// By a line's low bits, the way that last held such a line. It may be wrong, but is of no other set.
    hints: [u16; HINTS],
    ways: [Way; MOST_WAYS],
    shape: CacheShape,
    set_mask: u64,
    /// For an unusual shape this does all the work, and the ways stay empty.
    unusual: Option<Cache>,
}

impl FirstLevel {
    pub fn new(shape: CacheShape) -> Self {
        let is_usual = shape.line == LINE && shape.sets() > 1 && shape.size < LINE * MOST_WAYS as u64;
        let unusual = (!is_usual).then(|| Cache::new(shape));
        Self { hints: [NO_WAY; _], ways: [EMPTY; _], shape, set_mask: shape.sets() - 1, unusual }
    }

    pub fn line_size(&self) -> u64 {
        self.shape.line
    }

    #[inline(always)]
    fn hint(&self, address: u64) -> usize {
        usize::from(self.hints[(address / LINE) as usize % HINTS]) % MOST_WAYS
    }

    /// Uses the way that the hint names, if that `is_right`.
    #[inline(always)]
    fn uses(&mut self, address: u64, now: u64, is_right: impl FnOnce(u64) -> bool) -> bool {
        let way = &mut self.ways[self.hint(address)];
        let is_used = is_right(way.start);
        if is_used {
            way.last_use = now;
        }
        is_used
    }

    /// A short cut. If it fails, [`misses`](Self::misses) must be asked.
    #[inline(always)]
    pub fn holds(&mut self, Lines { starts: [first, last] }: Lines, now: &mut u64) -> bool {
        *now += 2;
        self.uses(first, *now - 1, |start| start == first) && self.uses(last, *now, |start| start == last)
    }

    /// The same for data, whose addresses may have anything in their top bytes. It fails for bytes in two lines,
    /// which are of different sets.
    #[inline(always)]
    pub fn holds_access(&mut self, [first, last]: [u64; 2], now: u64) -> bool {
        self.uses(first, now, |start| (start ^ last) & LINE_BITS == 0)
    }

    /// An access to two lines misses once at most.
    #[inline(always)]
    pub fn misses(&mut self, address: u64, size: u64, now: &mut u64) -> bool {
        if let Some(cache) = &self.unusual {
            return cache.misses(address, size);
        }
        let [first, last] = [address, address.wrapping_add(size - 1)].map(|address| address / LINE * LINE);
        *now += 2;
        self.misses_line(first, *now - 1) | (first != last && self.misses_line(last, *now))
    }

    #[inline(never)]
    fn misses_line(&mut self, line: u64, now: u64) -> bool {
        if self.uses(line, now, |start| start == line) {
            return false;
        }
        let first = (((line / LINE) & self.set_mask) * self.shape.ways) as usize;
        let (mut chosen, mut least) = (first, u64::MAX);
        for (index, way) in (first..).zip(&self.ways[first..first + self.shape.ways as usize]) {
            let worth = select_unpredictable(way.start == line, 0, way.last_use + 1);
            (chosen, least) = (select_unpredictable(worth < least, index, chosen), least.min(worth));
        }
        self.hints[(line / LINE) as usize % HINTS] = chosen as u16;
        self.ways[chosen] = Way { start: line, last_use: now };
        least != 0
    }

    pub fn clear(&mut self) {
        self.ways.fill(EMPTY);
        self.unusual.iter().for_each(Cache::clear);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_changes_no_answer() {
        for (size, ways, line) in [(8192, 2, 64), (16384, 1, 64), (4096, 8, 64), (4096, 4, 32)] {
            let (shape, mut seed, mut now) = (CacheShape { size, ways, line }, 1_u64, 0);
            let (plain, mut data, mut code) = (Cache::new(shape), FirstLevel::new(shape), FirstLevel::new(shape));
            for _ in 0..50_000 {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                // Some lines share their hints.
                let address = (seed >> 40) % 12_000 + (seed >> 30 & 1) * 64 * HINTS as u64;
                let size = 1 << (seed >> 20 & 3);
                let (missed, lines) = (plain.misses(address, size), Lines::of(address, address + size - 1));
                now += 1;
                assert_eq!(
                    missed,
                    !data.holds_access([address, address + size - 1], now) && data.misses(address, size, &mut now)
                );
                assert_eq!(missed, !code.holds(lines, &mut now) && code.misses(address, size, &mut now));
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
