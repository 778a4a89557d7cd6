//! Changes to the code cache while other threads may be running it.
//!
//! Arm's manual, under "Concurrent modification and execution of instructions", lets one `b` replace another while
//! other cores run it: each sees the old or the new. So every site is a `b`, never a conditional branch. New code is
//! published to all cores before any jump is aimed at it, and lies where none has run anything since its last `isb`:
//! memory is reused only after a flush, and each thread then comes back in through one.

use crate::word::{Branch, Word};
use std::arch::asm;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A `b` reaches no further.
pub const LARGEST_CACHE: u64 = 128 << 20;

/// In CTR_EL0: instruction fetches see the data cache, and the instruction cache sees stores.
const NEEDS_NO_CLEANING: u64 = 1 << 28;
const NEEDS_NO_INVALIDATION: u64 = 1 << 29;

/// Where a jump leads.
///
/// # Safety
/// The emitter gave this address as the site of a jump, which is still in the cache.
#[inline]
pub unsafe fn target_of(site: u64) -> u64 {
    // SAFETY: the caller's promise.
    Word(unsafe { AtomicU32::from_ptr(site as *mut u32) }.load(Relaxed)).target(Branch::Always, site)
}

/// Has a jump lead somewhere else in the cache.
///
/// # Safety
/// As for [`target_of`].
#[inline]
pub unsafe fn aim(site: u64, target: u64) {
    // SAFETY: the caller's promise.
    unsafe { AtomicU32::from_ptr(site as *mut u32) }.store(Word::JUMP.aimed(site, target).0, Relaxed);
    publish(site..site + 4);
}

/// Readies bytes that were just written to be run by any thread.
pub fn publish(code: Range<u64>) {
    static CACHE_TYPE: LazyLock<u64> = LazyLock::new(crate::cpu::cache_type);
    if code.is_empty() {
        return;
    }
    let lines = |shift: u32| {
        let size: u64 = 4 << (*CACHE_TYPE >> shift & 15);
        (code.start & !(size - 1)..code.end).step_by(size as usize)
    };
    // SAFETY: the lines are mapped, and none of this changes what they hold.
    unsafe {
        if *CACHE_TYPE & NEEDS_NO_CLEANING == 0 {
            lines(16).for_each(|line| asm!("dc cvau, {}", in(reg) line, options(nostack, preserves_flags)));
        }
        asm!("dsb ish", options(nostack, preserves_flags));
        if *CACHE_TYPE & NEEDS_NO_INVALIDATION == 0 {
            lines(0).for_each(|line| asm!("ic ivau, {}", in(reg) line, options(nostack, preserves_flags)));
            asm!("dsb ish", options(nostack, preserves_flags));
        }
    }
}
