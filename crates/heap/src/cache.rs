//! What one thread holds, so that most calls take no lock.

use crate::Totals;
use crate::class::CLASS_COUNT;
use crate::quarantine::Entry;

pub(crate) const BIN_SLOTS: usize = 60;
pub(crate) const FREED_BATCH: usize = 128;

/// Free slots of one span, lowest first.
#[derive(Clone, Copy)]
pub(crate) struct Bin {
    pub span: u32,
    pub next: u8,
    pub len: u8,
    /// How often it was filled. Batches start small, since most threads allocate little.
    pub fills: u8,
    pub slots: [u16; BIN_SLOTS],
}

/// One thread's share of a [`Heap`](crate::Heap): about 10 KiB, and all zero bytes when new.
/// Pass it to [`Heap::flush`](crate::Heap::flush) before dropping it.
#[repr(align(64))]
pub struct Cache {
    pub(crate) bins: [Bin; CLASS_COUNT],
    pub(crate) freed: [Entry; FREED_BATCH],
    pub(crate) freed_len: usize,
    pub(crate) freed_bytes: u64,
    pub(crate) totals: Totals,
    pub(crate) counted: bool,
}

impl Cache {
    pub const fn new() -> Self {
        Self {
            bins: [Bin { span: 0, next: 0, len: 0, fills: 0, slots: [0; BIN_SLOTS] }; CLASS_COUNT],
            freed: [Entry::NONE; FREED_BATCH],
            freed_len: 0,
            freed_bytes: 0,
            totals: Totals { allocations: 0, frees: 0, bytes_allocated: 0, bytes_freed: 0 },
            counted: false,
        }
    }

    /// What this thread did that [`Heap::totals`](crate::Heap::totals) does not show yet.
    pub fn pending_totals(&self) -> Totals {
        self.totals
    }
}

impl Default for Cache {
    fn default() -> Self {
        Self::new()
    }
}
