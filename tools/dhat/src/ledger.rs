//! The live blocks, and the sums for each site.

use crate::counters::Counters;
use rustc_hash::FxHashMap;
use std::ops::Range;
use vakt_heap::{Family, StackId};
use vakt_profiling::heap::{Amount, Gauges};

/// Accesses are counted by offset in blocks up to this size, and up to the next if the program asks.
const LARGEST_BY_OFFSET: u64 = 1024;
const LARGEST_ON_REQUEST: u64 = 25 * 1024;

#[derive(Default)]
pub struct Site {
    pub stack: StackId,
    pub family: Option<Family>,
    pub total: Amount,
    pub most: Amount,
    pub lifetimes: u128,
    /// Bytes read and written.
    pub used: [u64; 2],
    /// The size of all its blocks, if that is one.
    pub size: Option<u64>,
    /// Reads and writes by offset; empty if they are not kept.
    pub by_offset: [Vec<u64>; 2],
}

impl Site {
    #[inline]
    fn add_counts(&mut self, offset: u64, are_writes: bool, counts: &[u8]) {
        let direction = usize::from(are_writes);
        self.used[direction] += u64::from(counts.iter().map(|&count| u32::from(count)).sum::<u32>());
        let sums = self.by_offset[direction].get_mut(offset as usize..).unwrap_or_default();
        sums.iter_mut().zip(counts).for_each(|(sum, &count)| *sum += u64::from(count));
    }
}

#[derive(Clone, Copy)]
pub struct Live {
    site: usize,
    size: u64,
    born: u64,
}

pub struct Ledger {
    pub counters: Counters,
    pub time: u64,
    pub sites: Vec<Site>,
    pub gauges: Gauges,
    pub peak_time: u64,
    peak_bytes: u64,
    by_stack: FxHashMap<StackId, usize>,
    live: FxHashMap<u64, Live>,
}

/// As in Valgrind, an empty block counts as one byte.
fn counted(size: u64) -> i64 {
    size.max(1) as i64
}

impl Ledger {
    pub fn new(counters: Counters) -> Self {
        let (by_stack, live, gauges) = Default::default();
        Self { counters, time: 0, sites: Vec::new(), gauges, peak_time: 0, peak_bytes: 0, by_stack, live }
    }

    #[inline]
    fn site(&mut self, stack: StackId) -> usize {
        *self.by_stack.entry(stack).or_insert_with(|| {
            self.sites.push(Site { stack, ..Site::default() });
            self.gauges.add_site()
        })
    }

    /// A copy, or an event of the program's own.
    pub fn add_event(&mut self, stack: StackId, weight: u64) {
        let site = self.site(stack);
        let total = &mut self.sites[site].total;
        *total = Amount { bytes: total.bytes.saturating_add(weight), blocks: total.blocks + 1 };
    }

    /// A block that `realloc` made of an old one keeps that one's site and age.
    #[inline]
    pub fn allocate(&mut self, block: Range<u64>, stack: StackId, family: Family, old: Option<Live>) {
        let size = block.end - block.start;
        let (index, born) = old.map_or_else(|| (self.site(stack), self.time), |old| (old.site, old.born));
        let site = &mut self.sites[index];
        if site.total.blocks == 0 {
            (site.size, site.family) = (Some(size), Some(family));
            site.by_offset.fill(vec![0; if size <= LARGEST_BY_OFFSET { size.max(1) as usize } else { 0 }]);
        } else if site.size.take_if(|usual| *usual != size).is_some() {
            site.by_offset = Default::default();
        }
        site.total = Amount { bytes: site.total.bytes + counted(size) as u64, blocks: site.total.blocks + 1 };
        site.used.iter_mut().for_each(|used| *used += old.map_or(0, |old| old.size.min(size)));
        let now = self.gauges.change(index, counted(size), 1);
        if now.bytes >= site.most.bytes {
            site.most = now;
        }
        if self.gauges.total() >= self.peak_bytes {
            (self.peak_bytes, self.peak_time) = (self.gauges.total(), self.time);
            self.gauges.mark_peak();
        }
        self.live.insert(block.start, Live { site: index, size, born });
    }

    /// Its life goes on until [`end_life`](Self::end_life).
    #[inline]
    pub fn release(&mut self, start: u64) -> Option<Live> {
        let block = self.live.remove(&start)?;
        self.gather(start, block);
        self.gauges.change(block.site, -counted(block.size), -1);
        Some(block)
    }

    #[inline]
    pub fn end_life(&mut self, block: Live) {
        self.sites[block.site].lifetimes += u128::from(self.time - block.born);
    }

    #[inline]
    fn gather(&mut self, start: u64, block: Live) {
        let (site, planes) = (&mut self.sites[block.site], self.counters.all_planes());
        self.counters
            .drain(planes, start..start + block.size, |at, writes, counts| site.add_counts(at - start, writes, counts));
    }

    /// Empties one plane's counters of some bytes, which may lie partly in the block that starts at `start`.
    pub fn spill(&mut self, plane: usize, bytes: Range<u64>, start: Option<u64>) {
        if let Some((start, block)) = start.and_then(|start| Some((start, *self.live.get(&start)?))) {
            let first = bytes.start.max(start);
            let (site, inside) = (&mut self.sites[block.site], first..bytes.end.min(start + block.size).max(first));
            self.counters
                .drain(plane..plane + 1, inside, |at, writes, counts| site.add_counts(at - start, writes, counts));
        }
        self.counters.drain(plane..plane + 1, bytes, |_, _, _| {});
    }

    /// An access that translated code has not counted.
    pub fn touch(&mut self, start: u64, bytes: Range<u64>, is_write: bool) {
        let Some(block) = self.live.get(&start) else { return };
        let (site, direction) = (&mut self.sites[block.site], usize::from(is_write));
        let offsets = bytes.start - start..(bytes.end - start).min(block.size);
        site.used[direction] += offsets.end - offsets.start;
        let sums = site.by_offset[direction].get_mut(offsets.start as usize..offsets.end as usize);
        sums.into_iter().flatten().for_each(|sum| *sum += 1);
    }

    /// The program wants a large block's accesses by offset from now on. The error says why it cannot have them.
    pub fn count_by_offset(&mut self, start: u64) -> Result<(), &'static str> {
        let block = *self.live.get(&start).ok_or("that is not the start of a block")?;
        self.gather(start, block);
        let site = &mut self.sites[block.site];
        if block.size > LARGEST_ON_REQUEST {
            return Err("the block is larger than 25 KiB");
        }
        site.size.ok_or("blocks of other sizes come from the same place")?;
        site.by_offset.iter_mut().for_each(|sums| sums.resize(block.size.max(1) as usize, 0));
        Ok(())
    }

    /// Counts in the blocks that are still live.
    pub fn close(&mut self) {
        let mut live = Vec::from_iter(std::mem::take(&mut self.live));
        live.sort_unstable_by_key(|entry| entry.0);
        for (start, block) in live {
            self.gather(start, block);
            self.end_life(block);
        }
    }
}
