//! Whether a thread is in the middle of the runtime's own work, which neither a signal's handler nor a leak search
//! may disturb.

use std::cell::Cell;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static OWES_PAUSE: Cell<bool> = const { Cell::new(false) };
}

/// The thread is busy for as long as one of these lives.
pub struct Busy {
    pub is_outermost: bool,
}

impl Busy {
    #[inline(always)]
    pub fn enter() -> Self {
        let depth = DEPTH.replace(DEPTH.get() + 1);
        compiler_fence(SeqCst);
        Self { is_outermost: depth == 0 }
    }

    pub fn is_now() -> bool {
        DEPTH.get() != 0
    }

    /// Has the thread pause for the leak search, or take the signals that it has held, as soon as its work is done.
    pub fn pause_afterwards() {
        OWES_PAUSE.set(true);
    }
}

impl Drop for Busy {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn pause_if_done() {
            if !Busy::is_now() {
                OWES_PAUSE.set(false);
                crate::thread_checks::get().map_or_else(crate::leaks::pause_here, |checks| (checks.is_free_again)());
            }
        }
        compiler_fence(SeqCst);
        DEPTH.set(DEPTH.get() - 1);
        compiler_fence(SeqCst);
        if OWES_PAUSE.get() {
            pause_if_done();
        }
    }
}
