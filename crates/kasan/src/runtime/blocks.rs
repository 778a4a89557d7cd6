//! A record for each block, in a table of fixed size.
//!
//! A record is on one list at a time, so one link serves: a hash chain while the block is live, its pool's
//! queue while it is quarantined, and then the history, whose oldest record is the next to be reused. Only live
//! blocks are looked up quickly; a report may search the whole table.

use core::mem::MaybeUninit;
use core::{ptr, slice};

use super::stacks::StackId;
use crate::sys::{Config, Pool, Queue};

pub const MAX: usize = 1 << 24;

/// Who did something to a block, and where.
#[derive(Clone, Copy, Default)]
pub struct Event {
    pub task: u32,
    pub stack: StackId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Live,
    Quarantined,
    Released,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub address: usize,
    pub size: usize,
    pub slot_size: usize,
    /// Null once the pool has been destroyed.
    pub pool: *const Pool,
    pub allocated: Event,
    pub freed: Event,
    pub noted: StackId,
    /// `Blocks::clock` at the allocation or, later, the release.
    pub time: u32,
    pub next: u32,
    /// From the slot's start to the block's, in units of `OFFSET_UNIT`.
    pub offset_units: u16,
    pub tag: u8,
    pub life: Life,
}

pub const OFFSET_UNIT: usize = 8;

const _: () = assert!(size_of::<Block>() + size_of::<u32>() == Config::metadata_size(1, 0));

impl Block {
    pub fn offset(&self) -> usize {
        usize::from(self.offset_units) * OFFSET_UNIT
    }

    pub fn slot(&self) -> usize {
        self.address - self.offset()
    }

    pub fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.address) < self.size
    }

    pub fn slot_contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.slot()) < self.slot_size
    }
}

/// Records are numbered from 1, so that a zeroed pool has an empty queue.
pub struct Blocks {
    records: &'static mut [MaybeUninit<Block>],
    /// How many records have ever been used; these come first.
    used: usize,
    chains: &'static mut [u32],
    history: Queue,
    quarantined: usize,
    clock: u32,
}

impl Blocks {
    /// # Safety
    /// `memory` is aligned, has `Config::metadata_size(capacity, 0)` bytes and is ours for ever.
    pub unsafe fn new(memory: *mut u8, capacity: usize) -> Self {
        let chain_count = 1 << capacity.ilog2();
        // SAFETY: the caller's promise; the chains follow the records, and are zeroed before use.
        let (records, chains) = unsafe {
            let chains = memory.cast::<Block>().add(capacity).cast::<u32>();
            ptr::write_bytes(chains, 0, chain_count);
            (slice::from_raw_parts_mut(memory.cast(), capacity), slice::from_raw_parts_mut(chains, chain_count))
        };
        Self { records, used: 0, chains, history: Queue::EMPTY, quarantined: 0, clock: 0 }
    }

    pub fn all(&self) -> &[Block] {
        // SAFETY: the first `used` records have been written.
        unsafe { slice::from_raw_parts(self.records.as_ptr().cast(), self.used) }
    }

    pub fn all_mut(&mut self) -> &mut [Block] {
        // SAFETY: as in `all`.
        unsafe { slice::from_raw_parts_mut(self.records.as_mut_ptr().cast(), self.used) }
    }

    fn get(&mut self, number: usize) -> Option<&mut Block> {
        self.all_mut().get_mut(number.wrapping_sub(1))
    }

    /// How long ago the block was allocated or freed.
    pub fn age(&self, block: &Block) -> u32 {
        self.clock.wrapping_sub(block.time)
    }

    fn tick(&mut self) -> u32 {
        self.clock = self.clock.wrapping_add(1);
        self.clock
    }

    fn chain(&mut self, address: usize) -> &mut u32 {
        let hash = ((address / OFFSET_UNIT) as u32).wrapping_mul(0x9e37_79b1);
        &mut self.chains[((u64::from(hash) * self.chains.len() as u64) >> 32) as usize]
    }

    pub fn is_full(&self) -> bool {
        self.used == self.records.len() && self.history.oldest == 0
    }

    /// Records a live block. The table is not full.
    #[inline(always)]
    pub fn insert(&mut self, block: Block) {
        let number = if self.used < self.records.len() {
            self.used += 1;
            self.used
        } else {
            let mut history = self.history;
            let number = self.pop(&mut history);
            self.history = history;
            number
        };
        let next = core::mem::replace(self.chain(block.address), number as u32);
        let time = self.tick();
        self.records[number - 1].write(Block { next, time, ..block });
    }

    /// The numbers of a live block's record and of the one before it on its chain.
    #[inline(always)]
    fn search(&mut self, pool: *const Pool, address: usize) -> Option<(usize, usize)> {
        let (mut number, mut before) = (*self.chain(address) as usize, 0);
        loop {
            let block = self.get(number)?;
            if block.address == address && block.pool == pool {
                return Some((number, before));
            }
            (number, before) = (block.next as usize, number);
        }
    }

    pub fn live(&mut self, pool: *const Pool, address: usize) -> Option<&mut Block> {
        let (number, _) = self.search(pool, address)?;
        self.get(number)
    }

    /// Moves a live block that `accept` agrees to into its pool's quarantine, and returns its size.
    #[inline(always)]
    pub fn quarantine(
        &mut self,
        pool: &Pool,
        address: usize,
        freed: Event,
        accept: impl FnOnce(&Block) -> bool,
    ) -> Option<usize> {
        let (number, before) = self.search(pool, address)?;
        let time = self.tick();
        let block = self.get(number)?;
        if !accept(block) {
            return None;
        }
        (block.life, block.freed, block.time) = (Life::Quarantined, freed, time);
        let (next, size) = (block.next, block.size);
        pool.held_bytes.set(pool.held_bytes.get() + block.slot_size);
        match self.get(before) {
            Some(before) => before.next = next,
            None => *self.chain(address) = next,
        }
        pool.held.set(self.pushed(pool.held.get(), number));
        self.quarantined += 1;
        Some(size)
    }

    /// Whether the pool holds back more than it may, or than the table can spare.
    pub fn over_limit(&self, pool: &Pool) -> bool {
        let held = pool.held_bytes.get();
        held > pool.quarantine || held > 0 && self.quarantined > self.records.len() / 2
    }

    /// Moves the pool's oldest quarantined block to the history.
    #[inline(always)]
    pub fn evict(&mut self, pool: &Pool) -> Option<&Block> {
        let mut held = pool.held.get();
        let number = self.pop(&mut held);
        pool.held.set(held);
        self.get(number)?.life = Life::Released;
        self.quarantined -= 1;
        self.history = self.pushed(self.history, number);
        let block = self.get(number)?;
        pool.held_bytes.set(pool.held_bytes.get() - block.slot_size);
        Some(block)
    }

    #[inline(always)]
    fn pushed(&mut self, queue: Queue, number: usize) -> Queue {
        if let Some(block) = self.get(number) {
            block.next = 0;
        }
        if let Some(newest) = self.get(queue.newest) {
            newest.next = number as u32;
            return Queue { newest: number, ..queue };
        }
        Queue { oldest: number, newest: number }
    }

    #[inline(always)]
    fn pop(&mut self, queue: &mut Queue) -> usize {
        let number = queue.oldest;
        queue.oldest = self.get(number).map_or(0, |block| block.next as usize);
        if queue.oldest == 0 {
            queue.newest = 0;
        }
        number
    }
}
