//! The heap never touches its blocks, so these tests give it addresses with no memory behind them.

mod allocator;
mod leaks;
mod stacks;

use std::ptr::NonNull;

struct System;

// SAFETY: a fresh anonymous mapping is aligned, zeroed and never unmapped here.
unsafe impl vakt_heap::Host for System {
    fn reserve(len: usize) -> Option<NonNull<u8>> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses an unused address.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
    }

    fn yield_now() {
        std::thread::yield_now();
    }
}

/// A seeded generator (xorshift).
struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 8) % bound
    }
}
