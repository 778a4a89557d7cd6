//! The engine's own memory. It stays out of the program's half, and its lock can be held across `fork`.

use crate::{BusyGuard, BusyLock};
use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use vakt_pages::{Blocks, Reserve};

pub(crate) static PAGES: Reserve = Reserve::new();
static HEAP: BusyLock<Blocks> = BusyLock::new({
    let mut blocks = Blocks::new_with_allocator(&PAGES);
    // What a large block leaves of its pages would otherwise serve small ones, at a fault for each page.
    assert!(blocks.set_granularity(vakt_pages::SMALLEST_PAGE as usize));
    blocks
});

/// Zeroed pages that cost nothing until they are touched, and that are never taken back.
pub fn reserve(length: usize) -> Option<NonNull<u8>> {
    PAGES.take(length)
}

pub(crate) fn lock() -> BusyGuard<'static, Blocks> {
    HEAP.lock()
}

/// The global allocator that a program which uses the engine must install.
pub struct Arena;

// SAFETY: each call goes, under the lock, to the same call of a correct allocator.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc`, which is this one's too.
        unsafe { lock().malloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { lock().free(block, layout.size(), layout.align()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { lock().realloc(block, layout.size(), layout.align(), size) }
    }
}
