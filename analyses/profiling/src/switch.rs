//! Instrumentation that the program turns on and off.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use vakt_engine::{Process, Thread};

pub struct Switch(AtomicBool);

impl Switch {
    pub fn new(is_on: bool) -> Self {
        Self(is_on.into())
    }

    pub fn is_on(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// For a monitor command, and otherwise like [`set`](Self::set).
    pub fn set_by_command(&self, thread: &mut Thread, is_on: bool) -> bool {
        thread.translate_afresh_soon();
        self.0.swap(is_on, SeqCst) != is_on
    }

    /// For a client request. Says whether anything changed; all code is then translated afresh.
    pub fn set(&self, process: &Process, is_on: bool) -> bool {
        let changes = self.0.swap(is_on, SeqCst) != is_on;
        if changes {
            process.discard_translations(0..u64::MAX);
        }
        changes
    }
}
