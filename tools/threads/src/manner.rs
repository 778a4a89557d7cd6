//! What translation knows of an access, in a form that fits the argument of a helper.

use vakt_ir::AccessKind;

/// Flags, then the slot of its run, then for the load of an update the distance to its store.
#[derive(Clone, Copy)]
pub struct Manner(pub u64);

impl Manner {
    pub const READS: u64 = 1;
    pub const WRITES: u64 = 2;
    /// The instruction itself says that it is atomic.
    pub const LOCKED: u64 = 4;
    /// It is the load or the store of an unlocked update, or both.
    pub const UPDATE: u64 = 8;
    /// The address is relative to the function's own frame.
    pub const LOCAL: u64 = 16;
    /// A fence follows, as it does where some compilers assign to an atomic.
    pub const BEFORE_FENCE: u64 = 32;
    /// Translated code gathers its accesses into runs, once Rust has opened one.
    pub const MAY_RUN: u64 = 64;
    /// It puts them in the queue, once Rust has left a ticket.
    pub const MAY_QUEUE: u64 = 128;

    pub fn of(kind: AccessKind) -> Self {
        Self([Self::READS, Self::WRITES, Self::READS | Self::WRITES][kind as usize])
    }

    pub fn with(self, flag: u64, is_set: bool) -> Self {
        Self(self.0 | if is_set { flag } else { 0 })
    }

    #[inline(always)]
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    pub fn flags(self) -> u64 {
        self.0 & 0xff
    }

    pub fn with_run_slot(self, slot: usize) -> Self {
        Self(self.0 | Self::MAY_RUN | (slot as u64) << 8)
    }

    #[inline(always)]
    pub fn run_slot(self) -> usize {
        usize::from((self.0 >> 8) as u8)
    }

    pub fn with_store_distance(self, distance: u64) -> Self {
        Self(self.0 | distance << 16)
    }

    pub fn store_distance(self) -> u64 {
        self.0 >> 16
    }
}
