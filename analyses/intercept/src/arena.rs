//! The pages behind the heap. They are opened as it grows, so that an access far beyond it faults.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::Process;
use vakt_heap::{Host, Memory, THIN_AREA, small_area};

const HUGE_PAGE: u64 = 2 << 20;
/// Written guard zones are most of what an idle block costs. Among many blocks of these sizes, they are mapped instead.
const SIZES_WITH_MAPPED_GUARDS: Range<u64> = 160 << 10..4 << 20;
/// Each takes two more of the 65,530 mappings that the kernel allows a process.
const SLOTS_WITH_MAPPED_GUARDS: Range<usize> = 256..10_000;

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

    fn open_up_to(&self, end: u64, is_small: bool) {
        let open_end = &self.open_ends[usize::from(!is_small)];
        let fresh = open_end.load(Relaxed)..end.next_multiple_of(HUGE_PAGE);
        if !fresh.is_empty() {
            open_end.store(fresh.end, Relaxed);
            if is_small { self.open_small(fresh) } else { self.process.open_heap_pages(fresh, false) }
        }
    }

    /// Among small blocks, all that is open and in no block is forbidden.
    fn open_small(&self, fresh: Range<u64>) {
        let (shadow, dense_from) =
            (self.process.shadow(), (self.range.start + THIN_AREA).clamp(fresh.start, fresh.end));
        if fresh.start < dense_from {
            self.process.open_heap_pages(fresh.start..dense_from, false);
            self.forbidden.inspect(|&byte| shadow.fill_lazily(fresh.start, dense_from - fresh.start, byte));
        }
        if dense_from < fresh.end {
            self.process.open_heap_pages(dense_from..fresh.end, true);
            shadow.expect_dense(dense_from..fresh.end + HUGE_PAGE);
            self.forbidden.inspect(|&byte| shadow.fill(dense_from, fresh.end - dense_from, byte));
        }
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
    const HAS_THIN_AREA: bool = true;

    fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    fn discard(&self, pages: Range<u64>) {
        self.process.empty_heap_pages(pages);
    }

    fn carved(&self, range: Range<u64>) {
        let is_small = self.is_small(range.start);
        self.open_up_to(range.end, is_small);
        if let Some(byte) = self.forbidden.filter(|_| !is_small && !range.is_empty()) {
            self.process.shadow().fill(range.start, range.end - range.start, byte);
        }
    }

    fn carve_whole(&self, pages: Range<u64>, slots_used: usize) -> bool {
        let size = pages.end - pages.start;
        let pays = SIZES_WITH_MAPPED_GUARDS.contains(&size) && SLOTS_WITH_MAPPED_GUARDS.contains(&slots_used);
        let Some(byte) = self.forbidden.filter(|_| pays) else { return false };
        self.open_up_to(pages.end, false);
        self.process.shadow().fill_lazily(pages.start, size, byte);
        true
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
