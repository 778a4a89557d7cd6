//! Reads of memory that may be null, unaligned or changing, which Rust's own pointers do not allow.

use core::arch::asm;

#[derive(Clone, Copy)]
pub struct Sixteen([u8; 16]);

impl Sixteen {
    /// # Safety
    /// The bytes can be read, or a fault is caught.
    #[inline(always)]
    pub unsafe fn load(address: *const u8) -> Self {
        // SAFETY: the caller's promise.
        let [low, high] = [0, 8].map(|offset| u128::from(unsafe { load_word(address.wrapping_add(offset)) }));
        Self((high << 64 | low).to_le_bytes())
    }

    #[inline(always)]
    pub fn splat(byte: u8) -> Self {
        Self([byte; 16])
    }

    #[inline(always)]
    pub fn equal(self, other: Self) -> u16 {
        (0..16).map(|at| u16::from(self.0[at] == other.0[at]) << at).sum()
    }
}

/// # Safety
/// The eight bytes can be read, or a fault is caught.
#[inline(always)]
pub unsafe fn load_word(address: *const u8) -> u64 {
    let word;
    // SAFETY: the caller's promise.
    unsafe { asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack)) };
    word
}

#[inline(always)]
pub fn prefetch(address: u64) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}

#[inline(always)]
pub fn prefetch_for_writing(address: u64) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}
