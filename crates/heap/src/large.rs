//! Large blocks: each has a slot whose size is a power of two, of which it touches only what it needs.
//!
//! Address space is plentiful, so a zone keeps its slot size for ever, and that size finds a slot from any address.

use core::ops::Range;

use crate::class::{MIN_ALIGN, guard_for};
use crate::list::{Links, List, Node};
use crate::memory::{Host, Memory, PAGE, Zeroable, table};
use crate::{Allocation, Block, Event, Family, FreeError, Request};

const MIN_ORDER: u32 = 16;
const ZONE_ORDER: u32 = 26;
const ORDERS: usize = 64;
/// Unused slots keep at most this many bytes of pages, to spare the next block its page faults.
const KEPT_BYTES: u64 = 32 << 20;
/// A reused slot gives back the pages that its new block does not need, if they are at least this many bytes.
const TRIMMED_EXCESS: u64 = 1 << 20;
/// Blocks too big for the quarantine wait in a queue of this length, without their pages.
const OVERSIZED_QUEUE: usize = 4;

struct Slot {
    links: Links,
    /// The bytes from the slot's start that may hold pages or shadow.
    extent: u64,
    /// Whether the extent may hold anything but zeros.
    dirty: bool,
    occupied: bool,
    is_freed: bool,
    ignored: bool,
    family: Family,
    start: u64,
    size: u64,
    /// Zero if the program named none.
    align: u64,
    allocated: Event,
    freed: Event,
}

// SAFETY: it holds integers, `bool`s and a `Family`, whose first variant is zero.
unsafe impl Zeroable for Slot {}

impl Node for Slot {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl Slot {
    fn block(&self) -> Option<Block> {
        self.occupied.then(|| Block {
            start: self.start,
            size: self.size,
            align: (self.align != 0).then_some(self.align),
            family: self.family,
            allocated: self.allocated,
            freed: self.is_freed.then_some(self.freed),
            ignored: self.ignored,
        })
    }
}

pub(crate) struct Large {
    base: u64,
    min_guard: u64,
    /// The logarithm of each zone's slot size, or zero.
    zone_orders: &'static mut [u8],
    zones_used: usize,
    /// How many slots have an extent.
    slots_used: usize,
    /// Indexed by a slot's offset in units of the smallest slot.
    slots: &'static mut [Slot],
    /// For each order, the offsets in its newest zone that were never used.
    untouched: [Range<u64>; ORDERS],
    warm: [List; ORDERS],
    warm_bytes: u64,
    cold: [List; ORDERS],
    oversized: [Option<usize>; OVERSIZED_QUEUE],
}

impl Large {
    pub fn new<H: Host>(range: Range<u64>, min_guard: u64) -> Option<Self> {
        let zones = usize::try_from((range.end - range.start) >> ZONE_ORDER).ok()?;
        Some(Self {
            base: range.start,
            min_guard,
            zone_orders: table::<H, _>(zones)?,
            zones_used: 0,
            slots_used: 0,
            slots: table::<H, _>(zones << (ZONE_ORDER - MIN_ORDER))?,
            untouched: [const { 0..0 }; ORDERS],
            warm: [List::default(); ORDERS],
            warm_bytes: 0,
            cold: [List::default(); ORDERS],
            oversized: [None; OVERSIZED_QUEUE],
        })
    }

    fn slot_start(&self, id: usize) -> u64 {
        self.base + ((id as u64) << MIN_ORDER)
    }

    fn order_of(&self, id: usize) -> usize {
        self.zone_orders[id >> (ZONE_ORDER - MIN_ORDER)].into()
    }

    fn id_at(&self, address: u64) -> Option<usize> {
        let offset = address.checked_sub(self.base)?;
        let order = *self.zone_orders.get((offset >> ZONE_ORDER) as usize).filter(|&&order| order != 0)?;
        Some((offset >> order << order >> MIN_ORDER) as usize)
    }

    /// The block whose slot holds this address.
    pub fn block_near(&self, address: u64) -> Option<Block> {
        self.slots[self.id_at(address)?].block()
    }

    /// The first block in a slot from `*id` on, which then moves past it.
    pub fn next_block(&self, id: &mut usize) -> Option<Block> {
        while *id < self.zones_used << (ZONE_ORDER - MIN_ORDER) {
            let (order, block) = (self.order_of(*id) as u32, self.slots[*id].block());
            *id += 1 << (if order == 0 { ZONE_ORDER } else { order } - MIN_ORDER);
            if block.is_some() {
                return block;
            }
        }
        None
    }

    pub fn allocate(&mut self, memory: &impl Memory, request: &Request) -> Option<Allocation> {
        const COLOURS: u64 = 32;
        const LINE: u64 = 64;
        let align = request.align.unwrap_or(0).max(LINE);
        let guard = guard_for(request.size).max(self.min_guard).max(PAGE / 2);
        let needed = request.size.checked_add(align)?.checked_add(2 * guard + COLOURS * LINE)?;
        let order = needed.checked_next_power_of_two()?.ilog2().max(MIN_ORDER);
        let id = self.take_slot(order as usize)?;

        // Blocks that all began at one offset in a page would compete for the same cache sets.
        let colour = (id as u64 >> (order - MIN_ORDER)) * 5 % COLOURS * LINE;
        let base = self.slot_start(id);
        let start = (base + guard + colour).next_multiple_of(align);
        let end = start + request.size;
        let extent = (end + guard).next_multiple_of(PAGE) - base;
        let slot = &mut self.slots[id];
        if slot.extent >= extent + TRIMMED_EXCESS {
            memory.discard(base + extent..base + slot.extent);
            memory.given_back(base + extent..base + slot.extent);
            slot.extent = extent;
        }
        let is_fresh = slot.extent == 0;
        self.slots_used += usize::from(is_fresh);
        if !(is_fresh && memory.carve_whole(base..base + extent, self.slots_used)) {
            memory.carved(base.max((start - guard) / PAGE * PAGE)..start);
            memory.carved(end / MIN_ALIGN * MIN_ALIGN..base + extent);
        }
        let zeroed = !slot.dirty;
        *slot = Slot {
            links: Links::default(),
            extent: slot.extent.max(extent),
            dirty: true,
            occupied: true,
            is_freed: false,
            ignored: false,
            family: request.family,
            start,
            size: request.size,
            align: request.align.unwrap_or(0),
            allocated: Event { thread: request.event.thread.min(Event::UNKNOWN_THREAD), ..request.event },
            freed: Event::default(),
        };
        Some(Allocation { start, zeroed, upcoming: start })
    }

    fn take_slot(&mut self, order: usize) -> Option<usize> {
        if let Some(id) = self.warm[order].pop_back(self.slots) {
            self.warm_bytes -= self.slots[id].extent;
            return Some(id);
        }
        if let Some(id) = self.cold[order].pop_front(self.slots) {
            return Some(id);
        }
        if self.untouched[order].is_empty() {
            let count = 1usize << order.saturating_sub(ZONE_ORDER as usize);
            let first = self.zones_used.next_multiple_of(count);
            self.zone_orders.get_mut(first..first + count)?.fill(order as u8);
            self.zones_used = first + count;
            self.untouched[order] = (first as u64) << ZONE_ORDER..(self.zones_used as u64) << ZONE_ORDER;
        }
        let offset = self.untouched[order].start;
        self.untouched[order].start += 1 << order;
        Some((offset >> MIN_ORDER) as usize)
    }

    pub fn free(&mut self, address: u64, event: Event) -> Result<(usize, Block), FreeError> {
        let id = self.id_at(address).ok_or(FreeError::NotABlock)?;
        let slot = &mut self.slots[id];
        let block = slot.block().filter(|block| block.start == address).ok_or(FreeError::NotABlock)?;
        if !block.is_live() {
            return Err(FreeError::Double(block));
        }
        slot.is_freed = true;
        slot.freed = Event { thread: event.thread.min(Event::UNKNOWN_THREAD), ..event };
        Ok((id, Block { freed: Some(event), ..block }))
    }

    pub fn reattribute(&mut self, address: u64, event: Event) -> bool {
        let event = Event { thread: event.thread.min(Event::UNKNOWN_THREAD), ..event };
        self.id_at(address).map(|id| self.slots[id].allocated = event).is_some()
    }

    pub fn ignore(&mut self, address: u64) -> bool {
        self.id_at(address).map(|id| self.slots[id].ignored = true).is_some()
    }

    /// Keeps a freed block's addresses out of use for a while, but not its pages.
    pub fn hold_oversized(&mut self, memory: &impl Memory, id: usize) {
        memory.discard(self.slot_start(id)..self.slot_start(id) + self.slots[id].extent);
        self.oversized.rotate_left(1);
        if let Some(oldest) = self.oversized[OVERSIZED_QUEUE - 1].replace(id) {
            self.give_back(memory, oldest);
        }
    }

    /// Makes a slot available again.
    pub fn recycle(&mut self, memory: &impl Memory, id: usize) {
        let order = self.order_of(id);
        self.warm[order].push_back(self.slots, id);
        self.warm_bytes += self.slots[id].extent;
        // Sizes other than the one in use go first: the program has probably moved on from them.
        for order in (0..ORDERS).rev().filter(|&other| other != order).chain([order]) {
            if self.warm_bytes <= KEPT_BYTES {
                break;
            }
            while self.warm_bytes > KEPT_BYTES
                && let Some(oldest) = self.warm[order].pop_front(self.slots)
            {
                self.warm_bytes -= self.slots[oldest].extent;
                self.give_back(memory, oldest);
            }
        }
    }

    fn give_back(&mut self, memory: &impl Memory, id: usize) {
        let pages = self.slot_start(id)..self.slot_start(id) + self.slots[id].extent;
        memory.discard(pages.clone());
        memory.given_back(pages);
        let slot = &mut self.slots[id];
        (slot.extent, slot.dirty, slot.occupied) = (0, false, false);
        self.slots_used -= 1;
        self.cold[self.order_of(id)].push_back(self.slots, id);
    }
}
