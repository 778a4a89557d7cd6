//! The shadow of large heap blocks.
//!
//! Writing a block's shadow takes as much memory as the block could ever use. That is the quickest way for a few blocks,
//! but a program may hold thousands of buffers and touch little of each. Their shadow is mapped instead.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::Shadow;

pub const LARGE: u64 = 128 << 10;
/// Large blocks are written until they hold this much between them.
const WRITTEN_BYTES: u64 = 32 << 20;
/// Each takes two of the 65,530 mappings that the kernel allows a process.
const MOST_MAPPED: u64 = 12_000;

/// Counts those that are live.
#[derive(Default)]
pub struct LargeBlocks {
    count: AtomicU64,
    bytes: AtomicU64,
}

impl LargeBlocks {
    #[cold]
    pub fn fill_new(&self, shadow: Shadow, start: u64, size: u64, byte: u8) {
        fill(shadow, start, size, byte, [self.count.fetch_add(1, Relaxed), self.bytes.fetch_add(size, Relaxed)]);
    }

    #[cold]
    pub fn fill_freed(&self, shadow: Shadow, start: u64, size: u64, byte: u8) {
        fill(shadow, start, size, byte, [self.count.fetch_sub(1, Relaxed), self.bytes.fetch_sub(size, Relaxed)]);
    }
}

fn fill(shadow: Shadow, start: u64, size: u64, byte: u8, [count, bytes]: [u64; 2]) {
    if bytes > WRITTEN_BYTES && count < MOST_MAPPED && vakt_pages::is_mostly_untouched(start..start + size) {
        shadow.fill_lazily(start, size, byte);
    } else {
        shadow.fill(start, size, byte);
    }
}
