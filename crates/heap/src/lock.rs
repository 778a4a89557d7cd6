//! A lock that needs no operating system, and that a forked child can release.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering};

const SPINS_BEFORE_YIELD: u32 = 64;

/// Aligned so that it shares no cache line with what the fast paths read.
#[repr(align(64))]
pub(crate) struct Lock<T> {
    held: AtomicBool,
    yield_now: fn(),
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a `Guard`, and there is one of those at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Guard<'a, T> {
    held: &'a AtomicBool,
    value: &'a mut T,
}

impl<T> Lock<T> {
    pub fn new(value: T, yield_now: fn()) -> Self {
        Self { held: AtomicBool::new(false), yield_now, value: UnsafeCell::new(value) }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let mut spins = 0;
        while self.held.swap(true, Ordering::Acquire) {
            while self.held.load(Ordering::Relaxed) {
                if spins < SPINS_BEFORE_YIELD {
                    spins += 1;
                    core::hint::spin_loop();
                } else {
                    (self.yield_now)();
                }
            }
        }
        // SAFETY: this thread set `held`, so no other reference exists until the guard clears it.
        Guard { held: &self.held, value: unsafe { &mut *self.value.get() } }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.held.store(false, Ordering::Release);
    }
}
