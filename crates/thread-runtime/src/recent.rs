//! A small table of the plain accesses that a fiber has recorded since it last released anything.
//!
//! Most accesses repeat one of those, and this says so in eight instructions. It only saves a look at the history, so
//! an entry may be lost at any time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_races::mix;

const ENTRIES: usize = 1024;

#[repr(C)]
pub struct Recent {
    /// It is added to each entry, so changing it empties the table.
    salt: AtomicU64,
    /// For reads, and for writes.
    entries: [[AtomicU64; ENTRIES]; 2],
}

/// For a thread that has no fiber. Nothing is ever entered here.
pub static NOTHING: Recent =
    Recent { salt: AtomicU64::new(0), entries: [const { [const { AtomicU64::new(0) }; ENTRIES] }; 2] };

/// Take it before the history is read. Then an entry is out of date if a signal's handler has come between.
#[derive(Clone, Copy)]
pub struct Salt(u64);

impl Salt {
    /// `size` is at most 8.
    #[inline(always)]
    fn entry_for(self, address: u64, size: u64) -> u64 {
        self.0.wrapping_add(address << 3).wrapping_add(size - 1)
    }
}

impl Recent {
    pub fn new() -> Box<Self> {
        // SAFETY: it is all integers. A small thread's stack has no room to build it on.
        unsafe { Box::new_zeroed().assume_init() }
    }

    #[inline(always)]
    fn place(&self, address: u64, size: u64, writes: bool) -> &AtomicU64 {
        &self.entries[usize::from(writes)][(address / size) as usize % ENTRIES]
    }

    #[inline(always)]
    pub fn salt(&self) -> Salt {
        Salt(self.salt.load(Relaxed))
    }

    #[inline(always)]
    pub fn has(&self, address: u64, size: u64, writes: bool) -> bool {
        self.place(address, size, writes).load(Relaxed) == self.salt().entry_for(address, size)
    }

    /// A write stands for a read too.
    #[inline(always)]
    pub fn enter(&self, salt: Salt, address: u64, size: u64, writes: bool) {
        for kind in [false, writes] {
            self.place(address, size, kind).store(salt.entry_for(address, size), Relaxed);
        }
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.salt.store(mix(self.salt.load(Relaxed), 1), Relaxed);
    }
}
