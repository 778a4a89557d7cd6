//! Variables that covered code passes to a function of the C library, which are checked when the function returns.

use crate::tags::{HANDOVER, ThreadTags, WATCHED_CALL_ENDS, call_sum, tags_of_arguments};
use vakt_engine::{ARGUMENT_REGISTERS, Thread};

pub struct WatchedCall {
    /// The function's address.
    pub function: u64,
    pub tags: [u64; ARGUMENT_REGISTERS],
    return_address: Option<u64>,
}

impl ThreadTags {
    /// At the entry of the function. One that it calls in turn takes its place only if covered code made that call.
    pub fn watch_call(&mut self, thread: &mut Thread) -> bool {
        let is_watched = self.has_tagged_arguments(thread) && call_sum(thread) == thread.slot(HANDOVER);
        if is_watched {
            let tags = tags_of_arguments(thread);
            self.watched = Some(WatchedCall { function: thread.pc(), tags, return_address: thread.return_address() });
            thread.set_slot(WATCHED_CALL_ENDS, thread.caller_sp());
        }
        is_watched
    }

    /// In covered code, where a call has returned with the stack pointer that the watched one had.
    pub fn end_watched_call(&mut self, thread: &mut Thread) -> Option<WatchedCall> {
        thread.set_slot(WATCHED_CALL_ENDS, 0);
        self.watched.take().filter(|watched| watched.return_address == Some(thread.pc()))
    }
}
