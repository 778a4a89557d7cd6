//! The pages behind the heap. They are opened as it grows, so that an access far beyond it faults.

use crate::{arena, shadow, sys};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_heap::{Host, Memory, small_area};

const LARGEST_SIZE: u64 = 1 << 40;
const HUGE_PAGE: u64 = 2 << 20;
/// Small programs stay on small pages.
const HUGE_PAGES_FROM: u64 = 8 << 20;

pub struct Pages {
    range: Range<u64>,
    /// How far the areas of small and of large blocks are open. The heap holds a lock for each.
    open_ends: [AtomicU64; 2],
}

impl Pages {
    pub fn new() -> Option<Self> {
        let size = LARGEST_SIZE.min(shadow::address_space() / 8);
        let start = sys::map(None, size + HUGE_PAGE, libc::PROT_NONE)?.next_multiple_of(HUGE_PAGE);
        let range = start..start + size;
        let small = small_area(&range);
        sys::advise(range.clone(), libc::MADV_NOHUGEPAGE);
        sys::advise(start + HUGE_PAGES_FROM..small.end, libc::MADV_HUGEPAGE);
        let dense_shadow = shadow::of(start + 4 * HUGE_PAGES_FROM).next_multiple_of(HUGE_PAGE);
        sys::advise(dense_shadow..shadow::of(small.end), libc::MADV_HUGEPAGE);
        Some(Self { open_ends: [start, small.end].map(AtomicU64::new), range })
    }

    /// The part that has been opened for small blocks.
    pub fn small_blocks(&self) -> Range<u64> {
        self.range.start..self.open_ends[0].load(Relaxed)
    }
}

// SAFETY: the arena's reserve is page-aligned, zeroed and never taken back.
unsafe impl Host for Pages {
    fn reserve(len: usize) -> Option<NonNull<u8>> {
        arena::reserve(len)
    }

    fn yield_now() {
        std::thread::yield_now();
    }
}

impl Memory for Pages {
    fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    fn discard(&self, pages: Range<u64>) {
        // The program may have protected or locked them.
        sys::open(pages.clone());
        if !sys::advise(pages.clone(), libc::MADV_DONTNEED) {
            crate::program::fill(pages.start, pages.end - pages.start, 0);
        }
    }

    fn carved(&self, range: Range<u64>) {
        let open_end = &self.open_ends[usize::from(!small_area(&self.range).contains(&range.start))];
        let fresh = open_end.load(Relaxed)..range.end.next_multiple_of(HUGE_PAGE);
        if !fresh.is_empty() {
            open_end.store(fresh.end, Relaxed);
            sys::open(fresh.clone());
        }
        if crate::settings::flags().poison_heap && super::is_shadowed() {
            // What has been opened ahead of need no longer faults, so it is a guard zone too.
            let end = if fresh.is_empty() { range.end } else { fresh.end };
            shadow::fill(range.start..end, shadow::HEAP_GUARD);
        }
    }

    fn given_back(&self, pages: Range<u64>) {
        if !small_area(&self.range).contains(&pages.start) {
            shadow::fill(pages, 0);
        }
    }

    fn would_grant(&self, size: u64) -> bool {
        sys::would_grant(size)
    }
}
