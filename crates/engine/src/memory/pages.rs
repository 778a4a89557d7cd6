//! What a tool may do with the program's pages: keep a heap in them, and learn which were ever used.

use super::layout::HUGE_PAGE;
use super::maps::Attributes;
use crate::process::Process;
use crate::sys::{self, READ_WRITE};
use std::ops::Range;

/// Below this size it is cheaper to read a range than to ask the kernel about it.
const WORTH_ASKING: u64 = 256 << 10;

impl Process {
    /// Addresses in the program's half for the tool's own `malloc`. They come with the shadow, and fault until opened.
    pub fn tool_heap(&self) -> Option<Range<u64>> {
        self.layout.tool_heap()
    }

    /// Makes pages of the tool's heap usable. `dense` says that nearly all of them will be touched.
    pub fn open_heap_pages(&self, pages: Range<u64>, dense: bool) {
        assert!(self.layout.is_in_tool_heap(&pages));
        // SAFETY: the tool's heap is the program's memory.
        let opened = unsafe { sys::change_pages(libc::SYS_mprotect, pages.clone(), READ_WRITE) };
        assert!(opened, "the kernel refuses memory for the heap");
        if dense {
            sys::hint(pages.clone(), libc::MADV_HUGEPAGE);
        }
        crate::lock(&self.maps).insert(pages, Attributes::private(READ_WRITE));
    }

    /// Runs `write`, which fills the range for the program. In the tool's heap, what was untouched gets huge pages.
    #[inline(always)]
    pub fn write_densely<T>(&self, range: Range<u64>, write: impl FnOnce() -> T) -> T {
        let pages = range.start.saturating_add(HUGE_PAGE - 1) & !(HUGE_PAGE - 1)..range.end & !(HUGE_PAGE - 1);
        let is_large = !pages.is_empty() && self.layout.is_in_tool_heap(&pages);
        if is_large {
            sys::hint(pages.clone(), libc::MADV_HUGEPAGE);
        }
        let result = write();
        if is_large {
            // The next block here may be barely touched.
            sys::hint(pages.clone(), libc::MADV_NOHUGEPAGE);
            self.shadow().expect_reads(pages);
        }
        result
    }

    /// Pages of the tool's heap read as zeros again, and cost nothing.
    pub fn empty_heap_pages(&self, pages: Range<u64>) {
        assert!(self.layout.is_in_tool_heap(&pages));
        // SAFETY: as above.
        if !unsafe { sys::change_pages(libc::SYS_madvise, pages.clone(), libc::MADV_DONTNEED) } {
            // The program has locked them.
            _ = self.memory().attempt(|view| view.fill(pages.start, 0, pages.end - pages.start));
        }
    }

    /// Whether the kernel would give the program this much writable memory at once.
    pub fn would_be_granted(&self, bytes: u64) -> bool {
        // SAFETY: the mapping replaces nothing, and only it is unmapped.
        unsafe {
            let start = sys::map(0, bytes, READ_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
            !sys::is_failure(start) && sys::syscall(libc::SYS_munmap, [start as u64, bytes]) == 0
        }
    }

    /// The parts of a range that may hold something which the program wrote.
    pub fn touched_within(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let touched = (range.end - range.start >= WORTH_ASKING).then(|| vakt_pages::touched(range.clone())).flatten();
        touched.unwrap_or_else(|| vec![range])
    }
}
