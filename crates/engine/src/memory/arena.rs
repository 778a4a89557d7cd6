//! The engine's own memory. It stays out of the program's half, and its lock can be held across `fork`.

use crate::sys::{self, READ_WRITE, page_ceil};
use dlmalloc::Dlmalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

static NEXT: AtomicU64 = AtomicU64::new(0);
static END: AtomicU64 = AtomicU64::new(0);

/// From now on, takes memory from this range, which is mapped and which nothing else uses.
pub(crate) fn confine_to(range: Range<u64>) {
    NEXT.store(range.start, Ordering::SeqCst);
    END.store(range.end, Ordering::SeqCst);
}

/// Zeroed pages that cost nothing until they are touched, and that are never taken back.
pub fn reserve(length: usize) -> Option<NonNull<u8>> {
    let length = page_ceil(length as u64);
    let start = match END.load(Ordering::SeqCst) {
        0 => sys::map_fresh(None, length, READ_WRITE, 0)?,
        end => {
            let advance = |next: u64| next.checked_add(length).filter(|&next| next <= end);
            NEXT.fetch_update(Ordering::SeqCst, Ordering::SeqCst, advance).ok()?
        }
    };
    NonNull::new(start as *mut u8)
}

/// The same, as words.
pub fn reserve_words(count: usize) -> Option<&'static [AtomicU64]> {
    // SAFETY: the pages are aligned, zeroed, and nobody else's for good.
    reserve(count * 8).map(|start| unsafe { std::slice::from_raw_parts(start.cast().as_ptr(), count) })
}

pub(crate) struct Pages;

// SAFETY: `reserve` hands out each zeroed page once, and nothing is ever said to have been released.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let size = size.max(1 << 20);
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
        sys::PAGE as usize
    }
}

static HEAP: Mutex<Dlmalloc<Pages>> = Mutex::new(Dlmalloc::new_with_allocator(Pages));

pub(crate) fn lock() -> MutexGuard<'static, Dlmalloc<Pages>> {
    crate::lock(&HEAP)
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
