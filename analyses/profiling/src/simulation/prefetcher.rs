//! `--simulate-hwpref`: a prefetcher that notices a walk through a page, and fetches ahead of it into the last level.
//!
//! Time is not simulated, so each line is there before it is needed. That is the best that a real one could do.

/// A walk is noticed within a region of this size, as real prefetchers stay within a small page.
const REGION_BITS: u32 = 12;
const STREAMS: usize = 8;
/// How many lines ahead it fetches, once it has seen two steps in one direction.
const DISTANCE: i64 = 4;

#[derive(Clone, Copy, Default)]
struct Stream {
    line: u64,
    /// From the line before that.
    step: i64,
}

pub struct Prefetcher {
    streams: [Stream; STREAMS],
    line_bits: u32,
}

impl Prefetcher {
    pub fn new(line_size: u64) -> Self {
        Self { streams: [Stream::default(); STREAMS], line_bits: line_size.ilog2() }
    }

    /// Call for each access that reaches the last level. `fetch` is to load the line at an address.
    #[inline(never)]
    pub fn see(&mut self, address: u64, mut fetch: impl FnMut(u64)) {
        let (stream, line) =
            (&mut self.streams[(address >> REGION_BITS) as usize % STREAMS], address >> self.line_bits);
        let step = line.wrapping_sub(stream.line) as i64;
        if step.abs() == 1 && step == stream.step {
            for ahead in 1..=DISTANCE {
                fetch(line.wrapping_add_signed(step * ahead) << self.line_bits);
            }
        }
        if step != 0 {
            *stream = Stream { line, step };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::caches::Cache;
    use super::*;
    use vakt_options::CacheShape;

    #[test]
    fn a_walk_in_either_direction_misses_only_at_its_start() {
        let misses = |lines: &mut dyn Iterator<Item = u64>| {
            let cache = Cache::new(CacheShape { size: 1 << 20, ways: 8, line: 64 });
            let mut prefetcher = Prefetcher::new(64);
            let addresses = lines.map(|line| (1 << 20) + 64 * line);
            addresses
                .inspect(|&at| prefetcher.see(at, |ahead| _ = cache.misses(ahead, 1)))
                .filter(|&at| cache.misses(at, 8))
                .count()
        };
        assert_eq!([misses(&mut (0..1000)), misses(&mut (0..1000).rev())], [3, 3]);
        assert_eq!(misses(&mut (0..1000).step_by(2)), 500);
    }
}
