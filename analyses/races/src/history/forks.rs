//! A `fork` copies the history as it is, with the cells that other threads have locked at that moment.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use vakt_heap::Host;

/// No system has larger pages.
const PAGE: usize = 64 << 10;

pub struct Forks {
    /// The kernel clears it in each copy of the process, however that was made.
    may_have_other_threads: &'static AtomicBool,
    has_happened: AtomicBool,
}

impl Forks {
    pub fn new<H: Host>() -> Option<Self> {
        let page = H::reserve(PAGE)?;
        // SAFETY: the pages are zeroed, aligned and never taken back, and nothing but the flag lies in them.
        let flag: &AtomicBool = unsafe {
            libc::madvise(page.as_ptr().cast(), PAGE, libc::MADV_WIPEONFORK);
            page.cast().as_ref()
        };
        flag.store(true, SeqCst);
        Some(Self { may_have_other_threads: flag, has_happened: false.into() })
    }

    pub fn note_fork(&self) {
        self.has_happened.store(true, SeqCst);
    }

    pub fn note_thread(&self) {
        if !self.may_have_other_threads.swap(true, SeqCst) {
            self.note_fork();
        }
    }

    /// Whether the holder of a lock was left behind, given whether it has held the lock for seconds.
    pub fn has_lost_holder(&self, is_long_held: bool) -> bool {
        !self.may_have_other_threads.load(SeqCst) || is_long_held && self.has_happened.load(SeqCst)
    }
}
