//! What callers ask of the heap and learn from it.

use core::ops::Range;

use crate::StackId;

/// The functions that a block came from, and so those that may release it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Malloc,
    New,
    NewArray,
}

/// Where, and in which thread, a block was allocated or released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub stack: StackId,
    /// The caller's own number for the thread. Numbers from [`Event::UNKNOWN_THREAD`] up are kept as that value.
    pub thread: u32,
}

impl Event {
    pub const UNKNOWN_THREAD: u32 = (1 << 20) - 1;
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub size: u64,
    /// The alignment that the program named, if any; rounded up to a power of two. Every block gets at least 16.
    pub align: Option<u64>,
    pub family: Family,
    pub event: Event,
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub start: u64,
    /// The block is known to hold zeros, so `calloc` need not touch it.
    pub zeroed: bool,
    /// Where a later block of this size will probably start: worth a prefetch of its shadow.
    pub upcoming: u64,
}

/// A live or freed block. A freed one is remembered at least until it leaves the quarantine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub start: u64,
    pub size: u64,
    pub align: Option<u64>,
    pub family: Family,
    pub allocated: Event,
    pub freed: Option<Event>,
    /// The program asked that this block never be called a leak.
    pub ignored: bool,
}

impl Block {
    pub fn end(&self) -> u64 {
        self.start + self.size
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end()
    }

    pub fn is_live(&self) -> bool {
        self.freed.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeError {
    /// The block was freed before.
    Double(Block),
    /// No block starts here. [`Heap::nearest`](crate::Heap::nearest) says what is close.
    NotABlock,
}

/// Counts since the start of the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub allocations: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
}

impl core::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.allocations += other.allocations;
        self.frees += other.frees;
        self.bytes_allocated += other.bytes_allocated;
        self.bytes_freed += other.bytes_freed;
    }
}
