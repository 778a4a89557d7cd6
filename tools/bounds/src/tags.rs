//! The form of a tag, and where a thread keeps its tags.
//!
//! A tag is an object's start with the object's number above it. Each thread has two direct-mapped tables. One has the
//! tags of pointers in memory, each under a key made of the pointer and its address. The other caches each object's
//! size; that is 0 once the object is gone.

use crate::Bounds;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{MACHINE, Thread, lock};
use vakt_ir::Cells;

pub const START_BITS: u64 = 46;
pub const START: u64 = (1 << START_BITS) - 1;
pub const MOST_OBJECTS: u64 = 1 << 17;
/// The number of every heap block.
pub const HEAP: u64 = 1;
/// No index has been added to this pointer to a heap block, so the block's guard zones are check enough.
pub const UNINDEXED: u64 = 1 << 63;

const FIRST_SLOT: u16 = 3584;
/// A sum of registers, left at a call or a return. If the other side finds the same, no other code came between.
pub const HANDOVER: u16 = FIRST_SLOT + 128;
/// The size or the end of the room that is being made on the stack.
pub const NEW_ROOM: u16 = HANDOVER + 8;
pub const POINTER_TABLE: u16 = NEW_ROOM + 8;
pub const OBJECT_TABLE: u16 = POINTER_TABLE + 8;

const TABLE_BYTES: u64 = 512 << 10;
/// How far to shift an address to the left, and the mask, that give an entry's offset: `[key, tag]`.
pub const POINTER_ENTRY: (u64, u64) = (1, TABLE_BYTES - 16);
/// The same for `[tag, start, size, unused]`.
pub const OBJECT_ENTRY: (u64, u64) = (3, TABLE_BYTES - 32);

/// The registers that carry tags. The others outlive calls, and so jumps that nothing sees.
pub fn tagged_cells() -> Cells {
    MACHINE.general & !MACHINE.preserved
}

pub fn slot(cell: usize) -> u16 {
    FIRST_SLOT + 8 * cell as u16
}

pub fn cell_of(register: u16) -> usize {
    usize::from(register / 8)
}

pub fn clear_registers(thread: &mut Thread) {
    tagged_cells().indexes().for_each(|cell| thread.set_slot(slot(cell), 0));
}

/// The sum for a call, at the callee's entry.
pub fn call_sum(thread: &Thread) -> u64 {
    (0..MACHINE.arguments.len()).fold(thread.sp(), |sum, index| sum.wrapping_add(thread.argument(index)))
}

pub struct ThreadTags {
    pub(crate) bounds: &'static Bounds,
    tables: &'static [AtomicU64],
}

impl ThreadTags {
    pub fn new(bounds: &'static Bounds, thread: &mut Thread) -> Self {
        let spare = lock(&bounds.spare_tables).pop();
        let tables = spare.or_else(|| vakt_engine::reserve_words(TABLE_BYTES as usize / 4));
        let tables = tables.expect("there is no address space for a thread's tags");
        thread.set_slot(POINTER_TABLE, tables.as_ptr() as u64);
        thread.set_slot(OBJECT_TABLE, tables.as_ptr() as u64 + TABLE_BYTES);
        Self { bounds, tables }
    }

    fn object_entry(&self, tag: u64) -> &[AtomicU64] {
        &self.tables[(TABLE_BYTES + (tag << OBJECT_ENTRY.0 & OBJECT_ENTRY.1)) as usize / 8..][..3]
    }

    pub(crate) fn cached_size(&self, tag: u64) -> Option<u64> {
        let entry = self.object_entry(tag);
        (entry[0].load(Relaxed) == tag).then(|| entry[2].load(Relaxed))
    }

    pub(crate) fn cache(&self, tag: u64, size: u64) {
        self.object_entry(tag)
            .iter()
            .zip([tag, tag & START, size])
            .for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// A stand-in for an allocator is about to return, with a new block or a null pointer.
    #[inline]
    pub fn returning_block(&self, thread: &mut Thread) {
        let start = thread.register(MACHINE.result);
        let tag = if (1..START).contains(&start) { UNINDEXED | HEAP << START_BITS | start } else { 0 };
        thread.set_slot(slot(cell_of(MACHINE.result)), tag);
        thread.set_slot(HANDOVER, thread.sp().wrapping_add(8).wrapping_add(start));
    }
}

impl Drop for ThreadTags {
    fn drop(&mut self) {
        lock(&self.bounds.spare_tables).push(self.tables);
    }
}
