//! The pages behind the heap. They are opened as it grows, so that an access far beyond it faults.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::Process;
use vakt_heap::{Host, Memory, small_area};

const HUGE_PAGE: u64 = 2 << 20;

pub struct Arena {
    process: &'static Process,
    range: Range<u64>,
    /// The shadow byte for memory that is in no block.
    forbidden: Option<u8>,
    /// How far the areas of small and of large blocks are open. The heap holds a lock for each.
    open_ends: [AtomicU64; 2],
}

impl Arena {
    pub fn new(process: &'static Process, bytes: u64, forbidden: Option<u8>) -> Option<Self> {
        let range = process.tool_heap().map(|all| all.start..all.end.min(all.start.saturating_add(bytes)))?;
        Some(Self { process, open_ends: [range.start, small_area(&range).end].map(AtomicU64::new), range, forbidden })
    }

    fn is_small(&self, address: u64) -> bool {
        small_area(&self.range).contains(&address)
    }
}

// SAFETY: the engine's reserve is page-aligned, zeroed and never taken back.
unsafe impl Host for Arena {
    fn reserve(len: usize) -> Option<NonNull<u8>> {
        vakt_engine::reserve(len)
    }

    fn yield_now() {
        std::thread::yield_now();
    }
}

impl Memory for Arena {
    fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    fn discard(&self, pages: Range<u64>) {
        self.process.empty_heap_pages(pages);
    }

    fn carved(&self, range: Range<u64>) {
        let (is_small, shadow) = (self.is_small(range.start), self.process.shadow());
        let open_end = &self.open_ends[usize::from(!is_small)];
        let fresh = open_end.load(Relaxed)..range.end.next_multiple_of(HUGE_PAGE);
        if !fresh.is_empty() {
            open_end.store(fresh.end, Relaxed);
            // Many programs never need more than the first stretch, and touch little of that.
            let has_grown = fresh.start != self.range.start;
            self.process.open_heap_pages(fresh.clone(), is_small && has_grown);
            if is_small {
                shadow.expect_dense(fresh.start..fresh.end + if has_grown { HUGE_PAGE } else { 0 });
            }
        }
        // Among small blocks all that is open and in no block is forbidden already.
        let forbid = if is_small { fresh } else { range };
        if let Some(byte) = self.forbidden.filter(|_| !forbid.is_empty()) {
            shadow.fill(forbid.start, forbid.end - forbid.start, byte);
        }
    }

    fn given_back(&self, pages: Range<u64>) {
        if self.forbidden.is_some() && !self.is_small(pages.start) {
            self.process.shadow().fill_lazily(pages.start, pages.end - pages.start, 0);
        }
    }

    fn would_grant(&self, size: u64) -> bool {
        self.process.would_be_granted(size)
    }
}
