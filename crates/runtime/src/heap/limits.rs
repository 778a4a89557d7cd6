//! The limits that options and the program set on the heap.

use crate::settings::flags;
use crate::thread::{self, Busy};
use crate::{report, sys};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MEGABYTE: u64 = 1 << 20;

/// The program's limit on its address space. The heap's was reserved at the start, so the kernel cannot apply it.
static ADDRESS_SPACE: AtomicU64 = AtomicU64::new(libc::RLIM_INFINITY);

pub fn limit_address_space(bytes: u64) {
    ADDRESS_SPACE.store(bytes, Relaxed);
}

/// Only a large request is asked about.
#[inline(always)]
pub fn refuses(size: u64) -> bool {
    #[cold]
    fn is_too_large(size: u64) -> bool {
        (1..=(size - 1) / MEGABYTE).contains(&flags().max_allocation_size_mb) || size > ADDRESS_SPACE.load(Relaxed)
    }
    size >= MEGABYTE && is_too_large(size)
}

pub fn are_watched() -> bool {
    flags().hard_rss_limit_mb != 0 || flags().mmap_limit_mb != 0
}

fn resident_bytes() -> Option<u64> {
    let counts = sys::keeping_errno(|| std::fs::read_to_string("/proc/self/statm")).ok()?;
    Some(counts.split(' ').nth(1)?.parse::<u64>().ok()? * vakt_pages::page_size())
}

fn enforce(check: &str, what: &str, limit: u64, measure: fn() -> u64) {
    if let Some(used) = (limit != 0).then(|| measure() / MEGABYTE).filter(|&used| used > limit) {
        report::other(check, format!("{what} takes {used} MiB, and may take {limit}"));
        report::die();
    }
}

/// Measures the process after each megabyte that it allocates.
pub fn allocated(size: u64) {
    static ALLOCATED: AtomicU64 = AtomicU64::new(0);
    let before = ALLOCATED.fetch_add(size, Relaxed);
    if before / MEGABYTE != (before + size) / MEGABYTE && !Busy::is_now() {
        let resident = || thread::with_room(resident_bytes).unwrap_or(0);
        enforce("rss-limit-exceeded", "the process", flags().hard_rss_limit_mb, resident);
        enforce("mmap-limit-exceeded", "the heap", flags().mmap_limit_mb, super::size);
    }
}
