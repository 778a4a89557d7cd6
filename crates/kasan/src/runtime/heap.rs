//! The hooks that the kernel's allocators call.

use core::mem::MaybeUninit;
use core::ptr;

use super::blocks::{Block, Event, Life, OFFSET_UNIT};
use super::host::{Host, OWN_FRAMES, SAVED_FRAMES};
use super::{Access, Locked, Mode, Operation, Poison, Region, Runtime, Warning};
use crate::sys::Pool;

/// The memory that an allocator set aside for a block, which starts `offset` bytes into it.
#[derive(Clone, Copy)]
struct Slot {
    start: usize,
    size: usize,
    offset: usize,
}

impl Slot {
    fn release(self, pool: PoolRef) {
        if let Some(release) = pool.get().release {
            // SAFETY: the slot came from this pool, and we are done with it.
            unsafe { release(pool.0, ptr::with_exposed_provenance_mut(self.start), self.size, self.offset) }
        }
    }
}

/// A pool as the kernel passed it. Its callback gets the same pointer back, and may reach what lies around it.
///
/// Only the kernel makes one, and promises that the pool stays in place until it is destroyed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct PoolRef(*const Pool);

impl PoolRef {
    #[cfg(test)]
    pub fn new(pool: &'static Pool) -> Self {
        Self(pool)
    }

    fn get(&self) -> &Pool {
        // SAFETY: the kernel's promise.
        unsafe { &*self.0 }
    }
}

impl<M: Mode> Runtime<M> {
    /// Takes the lock, with the caller's task and stack noted. The slow unwinding is done before.
    #[inline(always)]
    fn lock_for_event(&self, host: Host) -> (Locked<'_>, Event) {
        let mut room = [MaybeUninit::uninit(); OWN_FRAMES + SAVED_FRAMES];
        let frames = host.backtrace(&mut room);
        let task = host.task().id;
        let mut state = self.lock(host);
        let stack = state.stacks.intern(frames.get(..SAVED_FRAMES).unwrap_or(frames)).unwrap_or_else(|| {
            state.warn(Warning::TooManyStacks);
            0
        });
        (state, Event { task, stack })
    }

    /// Returns the pointer to hand out, or 0 after releasing the slot.
    pub fn alloc(&self, pool: PoolRef, slot: usize, slot_size: usize, offset: usize, size: usize) -> usize {
        if slot == 0 {
            return 0;
        }
        let slot = Slot { start: M::address(slot), size: slot_size, offset };
        if let Some(host) = self.host() {
            let (mut state, allocated) = self.lock_for_event(host);
            match self.record(&mut state, pool, slot, size, allocated) {
                Ok(pointer) => return pointer,
                Err(warning) => state.warn(warning),
            }
        }
        slot.release(pool);
        0
    }

    #[inline(always)]
    fn record(
        &self,
        state: &mut Locked,
        pool: PoolRef,
        slot: Slot,
        size: usize,
        allocated: Event,
    ) -> Result<usize, Warning> {
        if pool.get().release.is_none() {
            return Err(Warning::NoRelease);
        }
        if !(slot.start | slot.size | slot.offset).is_multiple_of(M::GRANULE) {
            return Err(Warning::Misaligned);
        }
        let fits = slot.offset < slot.size && size <= slot.size - slot.offset;
        let (region, _) = self
            .locate(slot.start, slot.size)
            .filter(|&(_, inside)| fits && inside == slot.size)
            .ok_or(Warning::BadSlot)?;
        let offset_units = (slot.offset / OFFSET_UNIT).try_into().map_err(|_| Warning::BadSlot)?;
        if state.blocks.is_full() {
            return Err(Warning::TooManyBlocks);
        }
        let address = slot.start + slot.offset;
        let pointer = M::new_pointer(region, address, size, &mut state.tags);
        M::forbid(region, slot.start, slot.offset, Poison::RedZone);
        Self::open(region, pointer, size, slot.size - slot.offset);
        state.blocks.insert(Block {
            address,
            size,
            slot_size: slot.size,
            pool: pool.0,
            allocated,
            freed: Event::default(),
            noted: 0,
            time: 0,
            next: 0,
            offset_units,
            tag: M::tag(pointer),
            life: Life::Live,
        });
        Ok(pointer)
    }

    /// Opens `size` bytes, and closes the rest of `room`.
    fn open(region: Region, pointer: usize, size: usize, room: usize) {
        let opened = size.next_multiple_of(M::GRANULE);
        M::allow(region, pointer, size);
        M::forbid(region, M::address(pointer) + opened, room - opened, Poison::RedZone);
    }

    fn may_use(pointer: usize, block: &Block) -> bool {
        M::matches_all(pointer) || M::tag(pointer) == block.tag
    }

    pub fn free(&self, pool: PoolRef, pointer: usize) {
        let Some(host) = self.host().filter(|_| pointer != 0) else { return };
        let address = M::address(pointer);
        let (mut state, freed) = self.lock_for_event(host);
        let Some(size) = state.blocks.quarantine(pool.get(), address, freed, |block| Self::may_use(pointer, block))
        else {
            drop(state);
            return self.report_not_live(Operation::Free(pool.0), pointer);
        };
        if let Some(region) = self.regions.find(address) {
            M::forbid(region, address, size.next_multiple_of(M::GRANULE), Poison::Freed);
        }
        while state.blocks.over_limit(pool.get())
            && let Some(slot) = self.evict(&mut state, pool.get())
        {
            let more = state.blocks.over_limit(pool.get());
            drop(state);
            slot.release(pool);
            if !more {
                return;
            }
            state = self.lock(host);
        }
    }

    #[inline(always)]
    fn evict(&self, state: &mut Locked, pool: &Pool) -> Option<Slot> {
        let block = state.blocks.evict(pool)?;
        let slot = Slot { start: block.slot(), size: block.slot_size, offset: block.offset() };
        state.tags.last_released = block.tag;
        if pool.instrumented {
            self.unpoison(slot.start, slot.size);
        }
        Some(slot)
    }

    pub fn drain(&self, pool: PoolRef) -> bool {
        let Some(host) = self.host() else { return false };
        let mut any = false;
        loop {
            let Some(slot) = self.evict(&mut self.lock(host), pool.get()) else { return any };
            slot.release(pool);
            any = true;
        }
    }

    pub fn destroy_pool(&self, pool: PoolRef) {
        self.drain(pool);
        if let Some(host) = self.host() {
            let mut state = self.lock(host);
            for block in state.blocks.all_mut().iter_mut().filter(|block| block.pool == pool.0) {
                block.pool = ptr::null();
            }
        }
    }

    /// Runs `action` on a live block under the lock, or reports that there is none.
    fn with_live<T>(
        &self,
        mut state: Locked,
        pool: PoolRef,
        pointer: usize,
        action: impl FnOnce(&mut Block) -> T,
    ) -> Option<T> {
        let block = state.blocks.live(pool.0, M::address(pointer));
        let result = block.filter(|block| Self::may_use(pointer, block)).map(action);
        drop(state);
        if result.is_none() {
            self.report_not_live(Operation::Inspect(pool.0), pointer);
        }
        result
    }

    pub fn resize(&self, pool: PoolRef, pointer: usize, size: usize) -> bool {
        let Some(host) = self.host() else { return false };
        let (state, resized) = self.lock_for_event(host);
        let done = self.with_live(state, pool, pointer, |block| {
            let room = block.slot_size - block.offset();
            let Some(region) = self.regions.find(block.address).filter(|_| size <= room) else { return false };
            Self::open(region, M::with_tag(block.address, block.tag), size, room);
            (block.size, block.allocated) = (size, resized);
            true
        });
        done == Some(true)
    }

    pub fn size(&self, pool: PoolRef, pointer: usize) -> usize {
        self.host().and_then(|host| self.with_live(self.lock(host), pool, pointer, |block| block.size)).unwrap_or(0)
    }

    pub fn note(&self, pool: PoolRef, pointer: usize) {
        if let Some(host) = self.host() {
            let (state, event) = self.lock_for_event(host);
            self.with_live(state, pool, pointer, |block| block.noted = event.stack);
        }
    }

    fn report_not_live(&self, operation: Operation, pointer: usize) {
        self.report(Access { operation, pointer, size: 0, bad: M::address(pointer), pc: None });
    }
}
