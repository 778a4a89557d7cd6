//! The shadow of large heap blocks.
//!
//! Writing a block's shadow takes as much memory as the block could ever use. That is the quickest way for a few blocks,
//! but a program may hold or go through thousands of buffers and touch little of each. Their shadow is mapped instead.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use vakt_engine::Shadow;

pub const LARGE: u64 = 128 << 10;
/// From this size, mapping the shadow of one idle block is far quicker than writing it.
const HUGE: u64 = 512 << 10;
/// Large blocks are written until they hold this much between them.
const WRITTEN_BYTES: u64 = 32 << 20;
/// Each takes two of the 65,530 mappings that the kernel allows a process.
const MOST_MAPPED: u64 = 12_000;

/// Counts those that are live.
#[derive(Default)]
pub struct LargeBlocks {
    count: AtomicU64,
    bytes: AtomicU64,
    /// The huge block that was freed last had hardly been touched, so the next may well be the same.
    are_huge_ones_idle: AtomicBool,
}

impl LargeBlocks {
    #[cold]
    pub fn fill_new(&self, shadow: Shadow, start: u64, size: u64, byte: u8) {
        let [count, bytes] = [self.count.fetch_add(1, Relaxed), self.bytes.fetch_add(size, Relaxed)];
        let is_worth_asking = bytes > WRITTEN_BYTES || size >= HUGE && self.are_huge_ones_idle.load(Relaxed);
        fill(shadow, start, size, byte, is_worth_asking && count < MOST_MAPPED);
    }

    #[cold]
    pub fn fill_freed(&self, shadow: Shadow, start: u64, size: u64, byte: u8) {
        let [count, bytes] = [self.count.fetch_sub(1, Relaxed), self.bytes.fetch_sub(size, Relaxed)];
        let is_idle = fill(shadow, start, size, byte, (bytes > WRITTEN_BYTES || size >= HUGE) && count < MOST_MAPPED);
        if size >= HUGE {
            self.are_huge_ones_idle.store(is_idle, Relaxed);
        }
    }
}

/// Says whether the block was idle, and so has had its shadow mapped.
fn fill(shadow: Shadow, start: u64, size: u64, byte: u8, may_map: bool) -> bool {
    let is_idle = may_map && vakt_pages::is_mostly_untouched(start..start + size);
    if is_idle {
        shadow.fill_lazily(start, size, byte)
    } else {
        shadow.fill(start, size, byte)
    }
    is_idle
}
