//! The allocator's public face, and its fast paths.

use core::mem::take;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::cache::{Cache, FREED_BATCH};
use crate::class::MIN_ALIGN;
use crate::large::Large;
use crate::lock::Lock;
use crate::memory::{Memory, PAGE};
use crate::quarantine::{Entry, Quarantine, Slot};
use crate::small::{Place, Small};
use crate::{Allocation, Block, Event, FreeError, Request, Totals};
use vakt_abi::bytes::prefetch;

/// A thread passes its freed blocks on to the quarantine when they reach this many bytes.
const FREED_BATCH_BYTES: u64 = 128 << 10;
/// How many allocations ahead the slot and its record are prefetched.
const PREFETCH_DISTANCE: usize = 3;
const ASK_SYSTEM_FROM: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// A freed block is not reused until this many bytes (as requested, rounded up to 16) were freed after it.
    /// A single block larger than this gives up its pages at once, and its addresses after four more like it.
    pub quarantine_bytes: u64,
    /// The least guard zone, from 16 to 4096 bytes. Guard zones also grow with the block.
    pub min_guard: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self { quarantine_bytes: 20_000_000, min_guard: MIN_ALIGN }
    }
}

struct Shared {
    quarantine: Quarantine,
    totals: Totals,
}

/// What [`Heap::find_small`] has found.
pub struct SmallBlock<'a>(Place<'a>);

pub struct Heap<M> {
    memory: M,
    range: Range<u64>,
    quarantine_bytes: u64,
    /// Caches that were ever used.
    caches: AtomicUsize,
    small: Small,
    large: Lock<Large>,
    shared: Lock<Shared>,
}

impl<M: Memory> Heap<M> {
    /// `None` if there is no address space for the records.
    pub fn new(memory: M, config: Config) -> Option<Self> {
        let range = memory.range();
        let len = range.end - range.start;
        let small_end = small_area(&range).end;
        let min_guard = config.min_guard.clamp(MIN_ALIGN, PAGE).next_multiple_of(MIN_ALIGN);
        let quarantine_bytes = config.quarantine_bytes.min(len / 16);
        let shared = Shared { quarantine: Quarantine::new::<M>(quarantine_bytes)?, totals: Totals::default() };
        Some(Self {
            quarantine_bytes,
            caches: AtomicUsize::new(0),
            small: Small::new::<M>(range.start..small_end, min_guard)?,
            large: Lock::new(Large::new::<M>(small_end..range.end, min_guard)?, M::yield_now),
            shared: Lock::new(shared, M::yield_now),
            range,
            memory,
        })
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// Whether the address is in the heap's range, near a block or not.
    #[inline]
    pub fn owns(&self, address: u64) -> bool {
        self.range.contains(&address)
    }

    /// `None` if there is no room.
    #[inline(always)]
    pub fn allocate(&self, cache: &mut Cache, mut request: Request) -> Option<Allocation> {
        if let Some(align) = &mut request.align {
            *align = align.checked_next_power_of_two()?;
        }
        let allocation = match self.small.classes.choose(request.size, request.align.unwrap_or(0)) {
            Some(class) => self.allocate_small(cache, class, &request)?,
            None => self.allocate_large(request)?,
        };
        cache.totals.allocations += 1;
        cache.totals.bytes_allocated += request.size;
        Some(allocation)
    }

    #[inline(always)]
    fn allocate_small(&self, cache: &mut Cache, class: usize, request: &Request) -> Option<Allocation> {
        if cache.bins[class].next == cache.bins[class].len {
            self.refill(cache, class)?;
        }
        let (bin, class) = (&mut cache.bins[class], &self.small.classes.all[class]);
        let next = usize::from(bin.next);
        bin.next += 1;
        let (span, ahead) = (bin.span as usize, (next + PREFETCH_DISTANCE).min(usize::from(bin.len) - 1));
        let place = self.small.place(class, span, bin.slots[next].into());
        let upcoming = self.small.place(class, span, bin.slots[ahead].into());
        prefetch(upcoming.start);
        prefetch(core::ptr::from_ref(upcoming.record) as u64);
        place.record.allocate(request);
        Some(Allocation { start: place.start, zeroed: false, upcoming: upcoming.start })
    }

    #[cold]
    fn refill(&self, cache: &mut Cache, class: usize) -> Option<()> {
        self.count(cache);
        self.small.refill(&self.memory, class, &mut cache.bins[class])
    }

    #[inline(always)]
    fn count(&self, cache: &mut Cache) {
        if !cache.counted {
            cache.counted = true;
            self.caches.fetch_add(1, Relaxed);
        }
    }

    #[cold]
    fn allocate_large(&self, request: Request) -> Option<Allocation> {
        if request.size >= ASK_SYSTEM_FROM && !self.memory.would_grant(request.size) {
            return None;
        }
        let allocation = self.large.lock().allocate(&self.memory, &request)?;
        if allocation.zeroed {
            self.small.trim(&self.memory, request.size);
        }
        Some(allocation)
    }

    /// The small block that starts here, if there may be one. Its record is fetched while the caller works out an event.
    #[inline(always)]
    pub fn find_small(&self, address: u64) -> Option<SmallBlock<'_>> {
        let place = self.small.locate(address).filter(|place| place.start == address)?;
        prefetch(core::ptr::from_ref(place.record) as u64);
        Some(SmallBlock(place))
    }

    /// Like [`free`](Self::free), but it changes nothing unless the block is live and `is_expected`.
    #[inline(always)]
    pub fn free_small(
        &self,
        cache: &mut Cache,
        (SmallBlock(place), event): (SmallBlock, Event),
        is_expected: impl Fn(&Block) -> bool,
        forbid: impl FnOnce(&Block),
    ) -> Option<Block> {
        self.count(cache);
        let block = place.record.free(place.start, event, self.caches.load(Relaxed) > 1, is_expected)?;
        forbid(&block);
        self.hold(cache, &block, Entry::small(place.span, place.slot, block.size));
        Some(block)
    }

    /// Frees the block that starts at `address`, and returns it so that the caller can check its family and size.
    /// `forbid` runs, under no lock, before any thread can be given the memory again.
    #[inline(always)]
    pub fn free(
        &self,
        cache: &mut Cache,
        address: u64,
        event: Event,
        forbid: impl FnOnce(&Block),
    ) -> Result<Block, FreeError> {
        let Some(small) = self.find_small(address) else { return self.free_large(cache, address, event, forbid) };
        let record = small.0.record;
        let refusal = || record.block(address).map_or(FreeError::NotABlock, FreeError::Double);
        self.free_small(cache, (small, event), |_| true, forbid).ok_or_else(refusal)
    }

    #[inline(always)]
    fn hold(&self, cache: &mut Cache, block: &Block, entry: Entry) {
        cache.totals.frees += 1;
        cache.totals.bytes_freed += block.size;
        if let Slot::Large(id) = entry.slot()
            && block.size > self.quarantine_bytes
        {
            return self.large.lock().hold_oversized(&self.memory, id);
        }
        cache.freed[cache.freed_len] = entry;
        cache.freed_len += 1;
        cache.freed_bytes += entry.bytes();
        if cache.freed_len == FREED_BATCH || cache.freed_bytes >= FREED_BATCH_BYTES {
            self.quarantine(cache);
        }
    }

    #[cold]
    fn free_large(
        &self,
        cache: &mut Cache,
        address: u64,
        event: Event,
        forbid: impl FnOnce(&Block),
    ) -> Result<Block, FreeError> {
        self.count(cache);
        let (id, block) = self.large.lock().free(address, event)?;
        forbid(&block);
        self.hold(cache, &block, Entry::large(id, block.size));
        Ok(block)
    }

    /// Moves a thread's freed blocks into the quarantine, and recycles what they push out.
    #[cold]
    fn quarantine(&self, cache: &mut Cache) {
        let mut evicted = [Entry::NONE; 2 * FREED_BATCH];
        let mut shared = self.shared.lock();
        shared.totals += take(&mut cache.totals);
        let (freed, bytes) = (&cache.freed[..take(&mut cache.freed_len)], take(&mut cache.freed_bytes));
        if self.quarantine_bytes == 0 {
            drop(shared);
            return self.recycle(freed);
        }
        shared.quarantine.push(freed, bytes);
        loop {
            let count = shared.quarantine.evict(&mut evicted);
            drop(shared);
            self.recycle(&evicted[..count]);
            if count < evicted.len() {
                return;
            }
            shared = self.shared.lock();
        }
    }

    /// If the address is in a small block that was freed, has that wait in the quarantine for another round.
    pub fn keep_in_quarantine(&self, address: u64) {
        if let Some(place) = self.small.locate(address)
            && let Some(block) = place.record.block(place.start).filter(|block| !block.is_live())
        {
            self.shared.lock().quarantine.hold(Entry::small(place.span, place.slot, block.size));
        }
    }

    pub fn quarantine_bytes(&self) -> u64 {
        self.quarantine_bytes
    }

    fn recycle(&self, entries: &[Entry]) {
        if entries.is_empty() {
            return;
        }
        let mut pool = self.small.lock();
        for entry in entries {
            match entry.slot() {
                Slot::Small { span, slot } => self.small.recycle(&mut pool, span, slot),
                Slot::Large(id) => self.large.lock().recycle(&self.memory, id),
            }
        }
    }

    /// Returns all that a cache holds, as when its thread ends. The cache can be used again.
    pub fn flush(&self, cache: &mut Cache) {
        self.quarantine(cache);
        let mut pool = self.small.lock();
        for bin in cache.bins.iter_mut().filter(|bin| bin.fills != 0) {
            for &slot in &bin.slots[bin.next.into()..bin.len.into()] {
                self.small.recycle(&mut pool, bin.span as usize, slot.into());
            }
            (bin.next, bin.len, bin.fills) = (0, 0, 0);
        }
    }

    /// The block, live or freed, that starts at this address or holds it.
    #[inline]
    pub fn block_at(&self, address: u64) -> Option<Block> {
        let block = match self.small.locate(address) {
            Some(place) => place.record.block(place.start),
            None if self.owns(address) => self.large.lock().block_near(address),
            None => None,
        };
        block.filter(|block| block.start == address || block.range().contains(&address))
    }

    /// The size of the live block that starts at this address.
    #[inline(always)]
    pub fn live_size(&self, start: u64) -> Option<u64> {
        let size_of = |block: Option<Block>| block.filter(|it| it.start == start && it.is_live()).map(|it| it.size);
        match self.small.locate(start) {
            Some(place) => size_of(place.record.block(place.start)),
            None => size_of(self.block_at(start)),
        }
    }

    /// The close blocks that start at or below this address, and above it.
    pub fn neighbours(&self, address: u64) -> [Option<Block>; 2] {
        match self.large.lock().block_near(address) {
            Some(block) if block.start <= address => [Some(block), None],
            Some(block) => [None, Some(block)],
            None => self.small.neighbours(address),
        }
    }

    /// The block that holds this address, or else the one that a stray access most likely came from: a live
    /// neighbour before a freed one, then the closer.
    pub fn nearest(&self, address: u64) -> Option<Block> {
        match self.neighbours(address) {
            [Some(below), Some(above)] if address >= below.end() && address != below.start => {
                let from_below = (!below.is_live(), address - below.end());
                let from_above = (!above.is_live(), above.start - address);
                Some(if from_below < from_above { below } else { above })
            }
            [below, above] => below.or(above),
        }
    }

    /// Makes the live block that holds this address a root of the leak search. Says whether there was one.
    pub fn ignore_leak(&self, address: u64) -> bool {
        self.block_at(address).is_some_and(|block| block.is_live())
            && match self.small.locate(address) {
                Some(place) => place.record.ignore(),
                None => self.large.lock().ignore(address),
            }
    }

    /// Has the live block that holds this address count as allocated by `event`. Says whether there was one.
    pub fn reattribute(&self, address: u64, event: Event) -> bool {
        self.block_at(address).is_some_and(|block| block.is_live())
            && match self.small.locate(address) {
                Some(place) => place.record.reattribute(event),
                None => self.large.lock().reattribute(address, event),
            }
    }

    /// Empties the quarantine and this cache, and gives the system the pages of small blocks that this frees.
    pub fn purge(&self, cache: &mut Cache) {
        self.shared.lock().quarantine.limit = 0;
        self.flush(cache);
        self.shared.lock().quarantine.limit = self.quarantine_bytes;
        self.small.trim(&self.memory, u64::MAX);
    }

    /// Every live block, in address order.
    pub fn live_blocks(&self) -> impl Iterator<Item = Block> {
        self.small.blocks().filter(Block::is_live).chain(self.live_large_blocks())
    }

    /// The live blocks that have a slot of their own, which all from 32 KiB up do. They are quick to list.
    pub fn live_large_blocks(&self) -> impl Iterator<Item = Block> {
        let mut id = 0;
        core::iter::from_fn(move || self.large.lock().next_block(&mut id)).filter(Block::is_live)
    }

    /// Exact once every cache is flushed; otherwise add [`Cache::pending_totals`].
    pub fn totals(&self) -> Totals {
        self.shared.lock().totals
    }

    /// Holds every lock. Take it before `fork`, and drop it in both processes.
    pub fn lock_for_fork(&self) -> impl Sized {
        (self.shared.lock(), self.small.lock(), self.large.lock())
    }
}

/// The part of a heap's range that holds small blocks. It is used from its start, with no gaps but in a thin area.
pub fn small_area(range: &Range<u64>) -> Range<u64> {
    range.start..range.start + ((range.end - range.start) / 4) / PAGE * PAGE
}
