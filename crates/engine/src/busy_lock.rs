//! A lock for paths that run millions of times.
//!
//! An atomic instruction waits for all earlier loads and stores, the program's too. Most programs never have a second
//! thread, and until one comes this lock needs no such instruction.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Mutex, MutexGuard};

unsafe extern "C" {
    /// The C library clears it before it makes a thread.
    safe static __libc_single_threaded: AtomicU8;
}

/// To be called before anything else comes to share the process's memory. The program's threads are made raw, so the C
/// library would not know that its own locks are needed either.
pub(crate) fn expect_threads() {
    __libc_single_threaded.store(0, Ordering::SeqCst);
}

#[inline]
fn is_alone() -> bool {
    __libc_single_threaded.load(Ordering::Relaxed) != 0
}

pub struct BusyLock<T> {
    among_threads: Mutex<()>,
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the one guard reaches the value.
unsafe impl<T: Send> Sync for BusyLock<T> {}

pub struct BusyGuard<'a, T> {
    lock: &'a BusyLock<T>,
    _among_threads: Option<MutexGuard<'a, ()>>,
    /// It can be shared only where the value can.
    _value: std::marker::PhantomData<&'a mut T>,
}

impl<T> BusyLock<T> {
    pub const fn new(value: T) -> Self {
        Self { among_threads: Mutex::new(()), is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> BusyGuard<'_, T> {
        let among_threads = (!is_alone()).then(|| crate::lock(&self.among_threads));
        // The first thread may have taken it while it was still alone.
        while self.is_held.load(Ordering::Acquire) {
            std::thread::yield_now();
        }
        self.is_held.store(true, Ordering::Relaxed);
        BusyGuard { lock: self, _among_threads: among_threads, _value: std::marker::PhantomData }
    }
}

impl<T> Drop for BusyGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.is_held.store(false, Ordering::Release);
    }
}

impl<T> Deref for BusyGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: a guard is made only where `is_held` was clear, and only one thread at a time looks at that.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for BusyGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_among_threads() {
        let count = BusyLock::new(0_u64);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50_000).for_each(|_| *count.lock() += 1));
            }
        });
        assert_eq!(*count.lock(), 200_000);
    }
}
