//! Where a thread's stacks are, and which part of its own stack is in use. Other threads may ask.
//!
//! All below the stack pointer is unused, unless the thread runs on a fiber. A fiber's stack may lie anywhere, even in
//! a frame of the thread's own, so the thread notes the point at which it last switched away.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// With less stack than this left, the runtime works on a stack of its own.
const ROOM: u64 = 96 << 10;
pub const SIDE_STACK: u64 = 256 << 10;
pub const SIGNAL_STACK: u64 = 256 << 10;

#[derive(Default)]
struct Span {
    start: AtomicU64,
    length: AtomicU64,
}

impl Span {
    #[inline(always)]
    fn get(&self) -> Range<u64> {
        let start = self.start.load(Relaxed);
        start..start + self.length.load(Relaxed)
    }

    fn set(&self, range: Range<u64>) {
        self.start.store(range.start, Relaxed);
        self.length.store(range.end.saturating_sub(range.start), Relaxed);
    }

    #[inline(always)]
    fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start.load(Relaxed)) < self.length.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Places {
    /// The start of the runtime's mapping for the thread: the side stack, the signal stack, and then the fake stack.
    mapping: u64,
    stack: Span,
    /// The part of the stack that has [`ROOM`] below it.
    roomy: Span,
    /// It covers every fiber's stack that has lain within this one.
    fibers: Span,
    /// The stack pointer at the latest switch away from the thread's own stack, or lower. 0 if it is not known.
    left_at: AtomicU64,
    /// The thread's `pthread_t`, or 0 while no thread has this record.
    pub handle: AtomicU64,
    /// The kernel's number for the thread.
    pub id: AtomicU64,
    /// What the threads with this record have allocated, less what they have freed. It may wrap.
    pub bytes_in_use: AtomicU64,
}

impl Places {
    pub fn new(mapping: u64) -> Self {
        Self { mapping, ..Self::default() }
    }

    /// For a new thread, or with nothing for one that has ended.
    pub fn assign(&self, stack: Range<u64>, handle: u64, id: u64) {
        self.roomy.set(stack.start + ROOM..stack.end);
        self.stack.set(stack);
        self.fibers.set(0..0);
        self.left_at.store(0, Relaxed);
        self.handle.store(handle, Relaxed);
        self.id.store(id, Relaxed);
    }

    pub fn is_running(&self) -> bool {
        self.handle.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn stack(&self) -> Range<u64> {
        self.stack.get()
    }

    pub fn side_stack(&self) -> Range<u64> {
        self.mapping..self.mapping + SIDE_STACK
    }

    pub fn signal_stack(&self) -> Range<u64> {
        self.side_stack().end..self.fake_stack()
    }

    /// The side stack and the signal stack.
    pub fn runtime_stacks(&self) -> Range<u64> {
        self.mapping..self.fake_stack()
    }

    pub fn fake_stack(&self) -> u64 {
        self.mapping + SIDE_STACK + SIGNAL_STACK
    }

    #[inline(always)]
    pub fn has_room(&self, stack_pointer: u64) -> bool {
        self.roomy.contains(stack_pointer)
    }

    /// It counts only if it lies within this thread's stack.
    pub fn note_fiber(&self, fiber: &Range<u64>) {
        if self.stack.contains(fiber.start) {
            let known = Some(self.fibers.get()).filter(|known| !known.is_empty()).unwrap_or(fiber.clone());
            self.fibers.set(known.start.min(fiber.start)..known.end.max(fiber.end));
            self.roomy.set(0..0);
        }
    }

    /// The thread is about to switch stacks, and its registers are saved above this pointer or off its stack.
    pub fn note_switch(&self, stack_pointer: u64) {
        if self.fibers.contains(stack_pointer) {
            // These may be a fiber's frames, or the thread's own where a fiber's stack once lay.
            self.left_at.fetch_min(stack_pointer, Relaxed);
        } else if self.stack.contains(stack_pointer) {
            self.left_at.store(stack_pointer, Relaxed);
        }
    }

    /// The thread is about to switch by the program's own code, which may yet push anything.
    pub fn note_unseen_switch(&self) {
        self.left_at.store(0, Relaxed);
    }

    /// `stack_pointer` is on the thread's own stack or on a fiber's.
    pub fn unused_stack(&self, stack_pointer: u64) -> Range<u64> {
        let (start, left_at) = (self.stack().start, self.left_at.load(Relaxed));
        let end = match (self.stack.contains(stack_pointer), self.fibers.contains(stack_pointer)) {
            (true, false) => stack_pointer,
            (true, true) => left_at.min(stack_pointer),
            (false, _) => left_at,
        };
        start..end.max(start)
    }
}
