//! Changes to the code cache while other threads may be running it.

use crate::assembler::displacement;
use std::arch::asm;
use std::ops::Range;

/// A displacement reaches no further.
pub const LARGEST_CACHE: u64 = 1 << 31;

/// Where a jump leads.
///
/// # Safety
/// The emitter gave this address as the site of a jump, which is still in the cache.
#[inline]
pub unsafe fn target_of(site: u64) -> u64 {
    // SAFETY: the caller's promise.
    (site + 4).wrapping_add_signed(unsafe { (site as *const i32).read_unaligned() }.into())
}

/// Has a jump lead somewhere else in the cache.
///
/// # Safety
/// As for [`target_of`].
#[inline]
pub unsafe fn aim(site: u64, target: u64) {
    // SAFETY: the displacement lies in one cache line, so one store changes it whole for a thread that runs it.
    unsafe { asm!("mov [{}], {:e}", in(reg) site, in(reg) displacement(site, target), options(nostack)) };
}

/// Readies bytes that were just written to be run by any thread. This processor sees to that itself.
#[inline]
pub fn publish(_code: Range<u64>) {}
