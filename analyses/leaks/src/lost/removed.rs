//! The pointers that a C++ container has let go of.
//!
//! `pop_back`, `pop_front` and `clear` leave the bytes as they are. The pointer dies there for the program, and not
//! when those bytes are overwritten or freed, which may be much later.

use super::SCRAMBLE;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const INDEX_BITS: u32 = 18;

/// By a hash of a word's address, a mark of that address and the pointer in it. A mark may displace another.
#[derive(Default)]
pub(super) struct Removed(OnceLock<Box<[AtomicU64]>>);

fn index(address: u64) -> usize {
    // Neighbours never displace each other.
    ((address >> 3).wrapping_add((address >> 21).wrapping_mul(SCRAMBLE) >> 32) % (1 << INDEX_BITS)) as usize
}

fn mark(address: u64, pointer: u64) -> u64 {
    address.wrapping_mul(SCRAMBLE) ^ pointer
}

impl Removed {
    /// Before any thread can call [`Self::add`].
    pub fn prepare(&self) {
        self.0.get_or_init(|| (0..1 << INDEX_BITS).map(|_| AtomicU64::new(0)).collect());
    }

    pub fn add(&self, address: u64, pointer: u64) {
        self.0.get().inspect(|marks| marks[index(address)].store(mark(address, pointer), Relaxed));
    }

    #[inline]
    pub fn has(&self, address: u64, pointer: u64) -> bool {
        self.0.get().is_some_and(|marks| marks[index(address)].load(Relaxed) == mark(address, pointer))
    }

    pub fn forget(&self, address: u64) {
        self.0.get().inspect(|marks| marks[index(address)].store(0, Relaxed));
    }
}
