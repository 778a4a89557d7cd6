//! The runtime's own memory: one range, which the leak search passes over and the program's bugs do not reach.

use crate::sys::{self, PAGE};
use crate::thread::Busy;
use dlmalloc::Dlmalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nearly all of it is for the heap's tables, of which next to nothing is touched.
const SIZE: u64 = 1 << 39;

static START: AtomicU64 = AtomicU64::new(0);
static USED: AtomicU64 = AtomicU64::new(0);
static BLOCKS: Mutex<Dlmalloc<Pages>> = Mutex::new(Dlmalloc::new_with_allocator(Pages));

pub fn map() -> Option<()> {
    START.store(sys::map(None, SIZE, sys::READ_WRITE)?, Relaxed);
    sys::advise(range(), libc::MADV_DONTDUMP);
    sys::advise(range(), libc::MADV_NOHUGEPAGE);
    Some(())
}

pub fn range() -> Range<u64> {
    START.load(Relaxed)..START.load(Relaxed) + SIZE
}

/// Zeroed pages that are never taken back.
pub fn reserve(len: usize) -> Option<NonNull<u8>> {
    let len = (len as u64).checked_next_multiple_of(PAGE)?;
    let offset = USED.fetch_update(Relaxed, Relaxed, |used| used.checked_add(len).filter(|&end| end <= SIZE)).ok()?;
    NonNull::new((range().start + offset) as *mut u8)
}

/// A lock whose holder is never stopped for a leak search.
pub struct Locked<T: 'static> {
    pub value: MutexGuard<'static, T>,
    _busy: Busy,
}

pub fn lock<T>(mutex: &'static Mutex<T>) -> Locked<T> {
    let _busy = Busy::enter();
    Locked { value: mutex.lock().unwrap_or_else(PoisonError::into_inner), _busy }
}

pub fn lock_for_fork() -> Locked<Dlmalloc<Pages>> {
    lock(&BLOCKS)
}

pub struct Pages;

// SAFETY: `reserve` hands out each zeroed page once, and nothing is ever said to have been released.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        reserve(size).map_or((null_mut(), 0, 0), |start| (start.as_ptr(), size, 0))
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE as usize
    }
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
