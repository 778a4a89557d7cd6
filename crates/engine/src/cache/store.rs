//! The cache's memory, and the table of indirect targets. Other threads may be running what is patched here.

use crate::memory::layout::{HUGE_PAGE, Layout};
use crate::sys;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use vakt_host::emit::{self, Counting, Exit, ExitKind, MISSED_OFFSET, PRELUDE_SIZE, Placement, Translation};
use vakt_host::lookup::{NEXT_SITE_DISTANCE, TABLE_ENTRIES, table_index};
use vakt_host::{patch, switch};

/// More than any one translation puts into a part.
const HEADROOM: u64 = 128 << 10;
/// A short run stays in small pages, which are cheaper to fault in than one huge page.
const SMALL_PAGES: u64 = 1 << 20;
/// Small pages of code are asked for this many bytes at a time, which is cheaper than a fault for each. Data grows slower.
const POPULATED_AT_ONCE: u64 = 64 << 10;

/// Which translation of a block it is. Traces have parts of the cache to themselves, so that hot code lies close.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    First,
    Trace,
}

const TRACES: usize = 0;
const BLOCKS: usize = 1;
const RARE_PATHS: usize = 2;
const LITERALS: usize = 3;
const TRACE_LITERALS: usize = 4;
const COUNTERS: usize = 5;
/// Where each part starts, in 32nds of the cache.
const STARTS: [u64; 6] = [0, 3, 15, 29, 30, 31];

impl Tier {
    /// The parts for its hot code, its cold code, its literals and its counters.
    fn parts(self) -> [usize; 4] {
        match self {
            Self::First => [BLOCKS, RARE_PATHS, LITERALS, COUNTERS],
            Self::Trace => [TRACES, RARE_PATHS, TRACE_LITERALS, COUNTERS],
        }
    }
}

pub struct Store {
    cache: Range<u64>,
    table: &'static [AtomicU64],
    /// What is free of each part.
    parts: [Range<u64>; STARTS.len()],
}

pub fn read_exit(cache: &Range<u64>, record: u32) -> Exit {
    // SAFETY: the emitter put a record at this offset, and the cache has not been flushed since.
    unsafe { ((cache.start + u64::from(record)) as *const Exit).read_volatile() }
}

fn parts(cache: &Range<u64>) -> [Range<u64>; STARTS.len()] {
    let starts = STARTS.map(|start| {
        let share = cache.start + (cache.end - cache.start) / 32 * start;
        let before_huge_page = (share + PRELUDE_SIZE + SMALL_PAGES).next_multiple_of(HUGE_PAGE) - SMALL_PAGES;
        if cache.end - cache.start >= 128 * HUGE_PAGE { before_huge_page } else { share + PRELUDE_SIZE }
    });
    std::array::from_fn(|part| starts[part]..starts.get(part + 1).copied().unwrap_or(cache.end))
}

impl Store {
    pub fn new(layout: &Layout) -> Self {
        sys::hint(layout.table..layout.table + 8 * TABLE_ENTRIES as u64, libc::MADV_POPULATE_WRITE);
        // SAFETY: the layout mapped the table for good, and only atomic stores and the processor's jumps touch it.
        let table = unsafe { std::slice::from_raw_parts(layout.table as *const AtomicU64, TABLE_ENTRIES) };
        let mut store = Self { cache: layout.cache.clone(), table, parts: parts(&layout.cache) };
        // Under code that seldom runs, huge pages pay only when there is much of it.
        for (part, small) in [(TRACES, SMALL_PAGES), (BLOCKS, SMALL_PAGES), (RARE_PATHS, SMALL_PAGES + HUGE_PAGE)] {
            let Range { start, end } = store.parts[part];
            if end - start > small + HUGE_PAGE {
                sys::hint(sys::page_ceil(start + small)..sys::page_floor(end - HUGE_PAGE), libc::MADV_HUGEPAGE);
            }
        }
        store.write(store.cache.start, &emit::prelude(switch::missed_address()));
        store.reset();
        store
    }

    pub fn reset(&mut self) {
        self.parts = parts(&self.cache);
        self.table.iter().for_each(|entry| entry.store(self.missed(), Ordering::Relaxed));
    }

    fn missed(&self) -> u64 {
        self.cache.start + MISSED_OFFSET
    }

    pub fn has_room(&self, tier: Tier) -> bool {
        // A trace is cut off once it is as large as a block can be.
        let most = if tier == Tier::Trace { 2 * HEADROOM } else { HEADROOM };
        let free = tier.parts().map(|part| self.parts[part].end - self.parts[part].start);
        free.into_iter().zip([most, most, most / 16, most / 16]).all(|(free, need)| free >= need)
    }

    /// With a `countdown`, the translation counts.
    pub fn placement(&self, tier: Tier, countdown: Option<u32>) -> Placement {
        let [hot, cold, literals, address] = tier.parts().map(|part| self.parts[part].start);
        let (cache, counting) = (self.cache.clone(), countdown.map(|countdown| Counting { address, countdown }));
        Placement { cache, hot, cold, literals, entrance: false, verify: false, exact_flags: false, counting }
    }

    /// The word of a block's counters that lies `index` words after its countdown.
    pub fn counter(&self, countdown: u32, index: isize) -> &AtomicU32 {
        let address = self.address(countdown).wrapping_add_signed(4 * index as i64);
        assert!(self.cache.start <= address && address < self.cache.end);
        // SAFETY: it is an aligned word of the cache, which is mapped for good and which Rust touches only as this.
        unsafe { AtomicU32::from_ptr(address as *mut u32) }
    }

    pub fn range(&self) -> &Range<u64> {
        &self.cache
    }

    pub fn offset(&self, address: u64) -> u32 {
        (address - self.cache.start) as u32
    }

    fn address(&self, offset: u32) -> u64 {
        self.cache.start + u64::from(offset)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        assert!(self.cache.start <= address && address + bytes.len() as u64 <= self.cache.end);
        // SAFETY: the bytes lie in the cache, which is mapped for good and which no Rust value refers to.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        patch::publish(address..address + bytes.len() as u64);
    }

    /// Copies in what was made for the current [`placement`](Self::placement), and returns its size.
    pub fn install(&mut self, tier: Tier, translation: &Translation) -> u64 {
        let contents = [translation.hot().0, translation.cold().0, &translation.literals, &translation.counters];
        for (part, bytes) in tier.parts().into_iter().zip(contents) {
            let free = self.parts[part].clone();
            assert!(bytes.len() as u64 <= free.end - free.start, "a translation is too large for the code cache");
            let at_once = if part < LITERALS { POPULATED_AT_ONCE } else { POPULATED_AT_ONCE / 4 };
            let next = free.start.next_multiple_of(at_once.max(sys::page_size()));
            if next < free.start + bytes.len() as u64 {
                sys::hint(next..sys::page_floor(free.end).clamp(next, next + at_once), libc::MADV_POPULATE_WRITE);
            }
            self.write(free.start, bytes);
            self.parts[part].start += bytes.len() as u64;
            // The next translation is then not kept waiting for its memory.
            [128, 192, 256].into_iter().for_each(|ahead| vakt_abi::bytes::prefetch(self.parts[part].start + ahead));
        }
        contents.iter().map(|bytes| bytes.len() as u64).sum()
    }

    fn target_of(&self, site: u64) -> u64 {
        // SAFETY: the site is that of a jump in the cache.
        unsafe { patch::target_of(site) }
    }

    fn aim(&mut self, site: u64, target: u64) {
        // SAFETY: as in `target_of`.
        unsafe { patch::aim(site, target) };
    }

    /// Sends an exit straight to `entry`, unless another thread has done so. `next` continues the entry's list.
    pub fn link(&mut self, record: u32, entry: u32, next: u32) -> bool {
        let exit = read_exit(&self.cache, record);
        let site = self.address(exit.site);
        let unlinked =
            { exit.kind } == ExitKind::Link && self.target_of(site) == self.address(record) - Exit::STUB_SIZE;
        if unlinked {
            self.write(self.address(record) + std::mem::offset_of!(Exit, next_linked) as u64, &next.to_le_bytes());
            self.aim(site, self.address(entry));
        }
        unlinked
    }

    pub fn unlink_all(&mut self, mut record: u32) {
        while record != 0 {
            let exit = read_exit(&self.cache, record);
            self.aim(self.address(exit.site), self.address(record) - Exit::STUB_SIZE);
            record = exit.next_linked;
        }
    }

    pub fn add_to_chain(&mut self, key: u64, entrance: u32) {
        let (head, entrance) = (&self.table[table_index(key)], self.address(entrance));
        let first = head.load(Ordering::Relaxed);
        let next = |&link: &u64| (link != self.missed()).then(|| self.target_of(link - NEXT_SITE_DISTANCE));
        if !std::iter::successors(Some(first), next).any(|link| link == entrance) {
            self.aim(entrance - NEXT_SITE_DISTANCE, first);
            head.store(entrance, Ordering::Release);
        }
    }

    /// The other entrances of the chain come back as they are missed.
    pub fn drop_chain(&mut self, key: u64) {
        self.table[table_index(key)].store(self.missed(), Ordering::Release);
    }
}
