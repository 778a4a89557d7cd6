//! Caches that evict the line that was least recently used.

use std::hint::{black_box, select_unpredictable};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_options::CacheShape;

/// Marks an address as that of an instruction.
pub const FETCH: u64 = 1 << 63;

pub struct Cache {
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

    /// Has the real processor fetch these addresses' sets all at once. It would otherwise wait for each in turn.
    #[inline(always)]
    pub fn warm(&self, addresses: impl Iterator<Item = u64>) {
        let set = |address: u64| &self.lines[(address >> self.shift & self.set_mask) as usize * self.ways];
        black_box(addresses.fold(0, |sum, address| sum ^ set(address).load(Relaxed)));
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
const HINTS: usize = 1 << u16::BITS;
/// A way is two words: its line, and the time of its last use.
const EMPTY: [u64; 2] = [u64::MAX, 0];

#[derive(Clone, Copy)]
struct Layout {
    /// Where its ways start among the words.
    start: usize,
    words_in_set: usize,
    set_mask: u64,
    shift: u32,
    /// With an unusual shape, a bit in each line's number that keeps the short cut from finding it.
    mark: u64,
}

/// The data cache and the instruction cache. A hit moves nothing: it follows a hint to its way, and notes the time.
pub struct FirstLevel {
    /// By a line's low bits, where the way is that last held such a line. At first that is a way of neither cache.
    hints: Box<[u16; HINTS]>,
    /// Long enough for any hint, so that the short cut needs no check of that.
    words: Box<[u64]>,
    used: usize,
    now: u64,
    layouts: [Layout; 2],
}

impl FirstLevel {
    pub fn new(data: CacheShape, code: CacheShape) -> Self {
        let [data_words, code_words] = [data, code].map(|shape| 2 * (shape.size / shape.line) as usize);
        let used = 2 + data_words + code_words;
        let layout = |shape: CacheShape, start: usize| Layout {
            start,
            words_in_set: 2 * shape.ways as usize,
            set_mask: shape.sets() - 1,
            shift: shape.line.ilog2(),
            mark: u64::from(shape.line != 1 << USUAL_SHIFT || shape.sets() == 1 || used > HINTS) << 62,
        };
        let mut caches = Self {
            hints: vec![0; HINTS].try_into().expect("that is the length"),
            words: vec![0; used.max(HINTS + 1)].into(),
            used,
            now: 0,
            layouts: [layout(data, 2), layout(code, 2 + data_words)],
        };
        caches.clear();
        caches
    }

    pub fn clear(&mut self) {
        self.words[..self.used].as_chunks_mut().0.fill(EMPTY);
    }

    /// The short cut. It makes accesses up to the first of which [`misses`](Self::misses) must be asked, if there is one.
    ///
    /// Each is an address, and a word whose low byte is the distance to its last byte. A hint leads into the set of the
    /// first byte's line, so the last byte's is found there only if they are one. `hit` is given the line's
    /// [place](Self::load) and the two words.
    #[inline(always)]
    pub fn count_plain_hits(
        &mut self,
        accesses: &[[AtomicU64; 2]],
        mut hit: impl FnMut(usize, u64, u64),
    ) -> Option<usize> {
        let (hints, words, mut now) = (&*self.hints, self.words.first_chunk_mut::<{ HINTS + 1 }>()?, self.now);
        let hits = accesses.iter().position(|[address, reach]| {
            let (first, reach) = (address.load(Relaxed), reach.load(Relaxed));
            let way = usize::from(hints[(first >> USUAL_SHIFT) as usize % HINTS]);
            if words[way] != first.wrapping_add(reach & 0xff) >> USUAL_SHIFT {
                return true;
            }
            now += 1;
            words[way + 1] = now;
            hit(way / 2, first, reach);
            false
        });
        self.now = now;
        hits
    }

    /// An access to two lines misses once at most.
    #[inline(always)]
    pub fn misses(&mut self, address: u64, size: u64) -> bool {
        let cache = usize::from(address & FETCH != 0);
        let Layout { shift, mark, .. } = self.layouts[cache];
        let (first, last) = (address >> shift, address.wrapping_add(size - 1) >> shift);
        self.misses_line(cache, first | mark) | (first != last && self.misses_line(cache, last | mark))
    }

    #[inline(always)]
    fn misses_line(&mut self, cache: usize, line: u64) -> bool {
        self.use_line(cache, line).1 != line
    }

    pub fn places(&self) -> usize {
        self.used / 2
    }

    /// Uses the line that starts here. Gives the place that it has for as long as it stays, and if it was missing, the
    /// start of the line that had that place.
    #[inline(always)]
    pub fn load(&mut self, start: u64) -> (usize, Option<u64>) {
        let cache = usize::from(start & FETCH != 0);
        let Layout { shift, mark, .. } = self.layouts[cache];
        let line = start >> shift | mark;
        let (way, held) = self.use_line(cache, line);
        (way / 2, (held != line).then_some(held << shift))
    }

    /// The place and the start of each line.
    pub fn lines(&self) -> impl Iterator<Item = (usize, u64)> {
        let shift = |way: usize| self.layouts[usize::from(way >= self.layouts[1].start)].shift;
        let ways = (0..self.used).step_by(2).filter(|&way| self.words[way] != EMPTY[0]);
        ways.map(move |way| (way / 2, self.words[way] << shift(way)))
    }

    /// Gives the line's way, and what that held before.
    #[inline(always)]
    fn use_line(&mut self, cache: usize, line: u64) -> (usize, u64) {
        self.now += 1;
        let way = usize::from(self.hints[line as usize % HINTS]);
        match &mut self.words[way..] {
            [held, last_use, ..] if *held == line => {
                *last_use = self.now;
                (way, line)
            }
            _ => self.use_in_set(cache, line),
        }
    }

    #[inline(always)]
    fn use_in_set(&mut self, cache: usize, line: u64) -> (usize, u64) {
        let (hint, layout) = (&mut self.hints[line as usize % HINTS], &self.layouts[cache]);
        let start = layout.start + (line & layout.set_mask) as usize * layout.words_in_set;
        let set = self.words[start..start + layout.words_in_set].as_chunks_mut::<2>().0;
        let (mut chosen, mut least) = (0, u64::MAX);
        for (index, &[held, last_use]) in set.iter().enumerate() {
            if held == line {
                chosen = index;
                break;
            }
            (chosen, least) = (select_unpredictable(last_use < least, index, chosen), least.min(last_use));
        }
        *hint = (start + 2 * chosen) as u16;
        (start + 2 * chosen, std::mem::replace(&mut set[chosen], [line, self.now])[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_changes_no_answer() {
        let shapes =
            [(8192, 2, 64), (16384, 1, 64), (4096, 8, 64), (4096, 4, 32), (512, 8, 64), (256, 2, 64), (4 << 20, 2, 64)];
        for (size, ways, line) in shapes {
            let (data, code, mut seed) =
                (CacheShape { size, ways, line }, CacheShape { size: 4096, ways: 4, line: 64 }, 1_u64);
            let (plain, mut quick) = ([data, code].map(Cache::new), FirstLevel::new(data, code));
            for _ in 0..50_000 {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                // Some lines share their hints.
                let address = (seed & FETCH) | ((seed >> 40) % 12_000 + (seed >> 28 & 3) * 64 * HINTS as u64);
                let size = 1 << (seed >> 20 & 3);
                let is_doubtful =
                    quick.count_plain_hits(&[[address, size - 1].map(AtomicU64::new)], |_, _, _| {}).is_some();
                let expected = plain[usize::from(address & FETCH != 0)].misses(address, size);
                assert_eq!(is_doubtful && quick.misses(address, size), expected);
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
