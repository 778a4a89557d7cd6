//! Vakt's own memory, kept in one range, away from the program's.

use crate::page_size;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// The allocator takes at least this much at a time.
const LEAST_GROWTH: usize = 256 << 10;

/// Hands out zeroed pages that cost nothing until they are touched, and never takes them back.
#[derive(Default)]
pub struct Reserve {
    /// What is left of the range that it is confined to.
    next: AtomicU64,
    end: AtomicU64,
    /// While there is no such range, where the next pages should end.
    preferred_end: AtomicU64,
    /// Pages that the allocator gets when it next needs room for small blocks.
    gift: AtomicU64,
    gift_length: AtomicU64,
}

/// An allocator on a [`Reserve`]. It has no lock of its own.
pub type Blocks = dlmalloc::Dlmalloc<&'static Reserve>;

impl Reserve {
    /// Until it is confined, it maps pages wherever the kernel likes.
    pub const fn new() -> Self {
        Self {
            next: AtomicU64::new(0),
            end: AtomicU64::new(0),
            preferred_end: AtomicU64::new(0),
            gift: AtomicU64::new(0),
            gift_length: AtomicU64::new(0),
        }
    }

    /// # Safety
    /// The range is freshly mapped for reading and writing, nothing else will use it, and there is one thread.
    pub unsafe fn confine_to(&self, range: Range<u64>) {
        self.next.store(range.start, SeqCst);
        self.end.store(range.end, SeqCst);
    }

    /// For pages that are cheaper than fresh ones, since they are in memory already.
    ///
    /// # Safety
    /// As for [`confine_to`](Self::confine_to).
    pub unsafe fn give_to_allocator(&self, range: Range<u64>) {
        assert!(range.end - range.start >= LEAST_GROWTH as u64);
        self.gift.store(range.start, SeqCst);
        self.gift_length.store(range.end - range.start, SeqCst);
    }

    /// Has it map its pages downward from this address where those are free, for when no range can be set aside.
    pub fn prefer(&self, address: u64) {
        self.preferred_end.store(address, SeqCst);
    }

    pub fn take(&self, length: usize) -> Option<NonNull<u8>> {
        let (length, end) = ((length as u64).checked_next_multiple_of(page_size())?, self.end.load(SeqCst));
        if end == 0 {
            let hint = self.preferred_end.fetch_update(SeqCst, SeqCst, |end| end.checked_sub(length));
            return map_near(hint.map_or(0, |end| end - length), length as usize);
        }
        let advance = |next: u64| next.checked_add(length).filter(|&next| next <= end);
        NonNull::new(self.next.fetch_update(SeqCst, SeqCst, advance).ok()? as *mut u8)
    }
}

fn map_near(hint: u64, length: usize) -> Option<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: no existing mapping is replaced.
    let start = unsafe { libc::mmap(hint as *mut _, length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    let pages = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)?;
    // Few of its pages may be touched. A range that it is confined to has had this advice as a whole.
    // SAFETY: this advice leaves memory as it is.
    unsafe { libc::syscall(libc::SYS_madvise, start, length, libc::MADV_NOHUGEPAGE) };
    Some(pages)
}

// SAFETY: `take` hands out each zeroed page once, and nothing is ever said to have been released.
unsafe impl dlmalloc::Allocator for &'static Reserve {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let size = size.max(LEAST_GROWTH);
        if size == LEAST_GROWTH
            && let start @ 1.. = self.gift.swap(0, SeqCst)
        {
            return (start as *mut u8, self.gift_length.load(SeqCst) as usize, 0);
        }
        let Some(start) = self.take(size) else { return (null_mut(), 0, 0) };
        if size == LEAST_GROWTH {
            // Small blocks will soon fill it, and one call is cheaper than a fault for each page.
            // SAFETY: this advice leaves memory as it is.
            unsafe { libc::syscall(libc::SYS_madvise, start.as_ptr(), size, libc::MADV_POPULATE_WRITE) };
        }
        (start.as_ptr(), size, 0)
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
        page_size() as usize
    }
}
