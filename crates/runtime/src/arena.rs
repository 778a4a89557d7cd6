//! The runtime's own memory: one range, which the leak search passes over and the program's bugs do not reach.

use crate::sys;
use crate::thread::Busy;
use std::alloc::{GlobalAlloc, Layout};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use vakt_pages::{Blocks, Reserve};

/// Nearly all of it is for the heap's tables, of which next to nothing is touched.
fn size() -> u64 {
    (crate::shadow::address_space() / 8).min(1 << 39)
}

static START: AtomicU64 = AtomicU64::new(0);
static PAGES: Reserve = Reserve::new();
static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks::new_with_allocator(&PAGES));

pub fn map() -> Option<()> {
    START.store(sys::map(None, size(), sys::READ_WRITE)?, Relaxed);
    sys::advise(range(), libc::MADV_DONTDUMP);
    sys::advise(range(), libc::MADV_NOHUGEPAGE);
    // SAFETY: it has just been mapped for this alone, and the program has not started.
    unsafe { PAGES.confine_to(range()) };
    Some(())
}

pub fn range() -> Range<u64> {
    START.load(Relaxed)..START.load(Relaxed) + size()
}

/// Zeroed pages that are never taken back.
pub fn reserve(len: usize) -> Option<NonNull<u8>> {
    PAGES.take(len)
}

/// A lock whose holder is never stopped for a leak search.
pub struct Locked<T: 'static> {
    pub value: MutexGuard<'static, T>,
    _busy: Busy,
}

pub fn lock<T>(mutex: &'static Mutex<T>) -> Locked<T> {
    let _busy = Busy::enter();
    // Waiting may set `errno`, which is the program's.
    let wait = |_| sys::keeping_errno(|| mutex.lock().unwrap_or_else(PoisonError::into_inner));
    Locked { value: mutex.try_lock().unwrap_or_else(wait), _busy }
}

pub fn lock_for_fork() -> Locked<Blocks> {
    lock(&BLOCKS)
}

struct Arena;

#[global_allocator]
static ARENA: Arena = Arena;

// SAFETY: each call goes, under the lock, to the same call of a correct allocator.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc`, which is this one's too.
        unsafe { lock(&BLOCKS).value.malloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { lock(&BLOCKS).value.free(block, layout.size(), layout.align()) }
    }
}
