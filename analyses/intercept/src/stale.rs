//! Keeps a freed block from being given out again while a variable still points into it.
//!
//! Once a block is reused, nothing tells a stale pointer from the new owner's. So each thread looks through its frames and
//! the program's globals twice in the time that a block takes to pass through the quarantine. A word that only looks like
//! a pointer costs a little memory, and cannot raise an alarm.

use crate::heap::ProgramHeap;
use vakt_engine::Thread;

/// Of the stack, and of each range of globals. Reading them must stay cheap beside the releases between two searches.
const MOST_SEARCHED: u64 = 128 << 10;
const MOST_RANGES: usize = 6;
/// Whoever asks for a smaller quarantine wants blocks to be reused.
const LEAST_QUARANTINE: u64 = 8 << 20;

#[derive(Default)]
pub(crate) struct StalePointers {
    /// How many bytes all threads had freed at the last search.
    freed_before: u64,
}

impl StalePointers {
    #[cold]
    pub fn search_if_due(&mut self, thread: &Thread, heap: &ProgramHeap, bytes_freed: u64) {
        let (blocks, round) = (&heap.blocks, heap.blocks.quarantine_bytes());
        if round < LEAST_QUARANTINE || bytes_freed < self.freed_before + round / 2 {
            return;
        }
        self.freed_before = bytes_freed;
        let frames = thread.stack().contains(&thread.sp()).then(|| thread.sp()..thread.stack().end);
        let modules = thread.process.modules.loaded();
        let globals = modules.iter().filter(|it| !it.is_system_library()).flat_map(|it| it.writable_ranges());
        for range in frames.into_iter().chain(globals).take(MOST_RANGES) {
            let start = range.start.next_multiple_of(8);
            let mut bytes = vec![0; range.end.saturating_sub(start).min(MOST_SEARCHED) as usize];
            if thread.memory().read(start, &mut bytes).is_ok() {
                let words = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
                words.filter(|&word| blocks.owns(word)).for_each(|word| blocks.keep_in_quarantine(word));
            }
        }
    }
}
