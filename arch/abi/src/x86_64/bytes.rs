//! Reads of memory that may be null, unaligned or changing, which Rust's own pointers do not allow.

use core::arch::asm;
use core::arch::x86_64::{__m128i, _MM_HINT_T0, _mm_cmpeq_epi8, _mm_movemask_epi8, _mm_prefetch, _mm_set1_epi8};

/// Sixteen bytes in a vector register.
#[derive(Clone, Copy)]
pub struct Sixteen(__m128i);

impl Sixteen {
    /// # Safety
    /// The bytes can be read, or a fault is caught.
    #[inline(always)]
    pub unsafe fn load(address: *const u8) -> Self {
        let vector;
        // SAFETY: the caller's promise.
        unsafe {
            asm!("movdqu {}, [{}]", out(xmm_reg) vector, in(reg) address, options(nostack, readonly, preserves_flags))
        };
        Self(vector)
    }

    #[inline(always)]
    pub fn splat(byte: u8) -> Self {
        // SAFETY: every x86-64 processor has SSE2.
        Self(unsafe { _mm_set1_epi8(byte as i8) })
    }

    /// A bit for each byte that is the same in both, from the lowest address.
    #[inline(always)]
    pub fn equal(self, other: Self) -> u16 {
        // SAFETY: as in `splat`.
        unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(self.0, other.0)) as u16 }
    }
}

/// # Safety
/// The eight bytes can be read, or a fault is caught.
#[inline(always)]
pub unsafe fn load_word(address: *const u8) -> u64 {
    let word;
    // SAFETY: the caller's promise.
    unsafe { asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack)) };
    word
}

/// Says that these bytes will soon be used. Any address will do.
#[inline(always)]
pub fn prefetch(address: u64) {
    // SAFETY: a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) };
}

/// The same for bytes that will be written, which takes them from other processors' caches in one step.
#[inline(always)]
pub fn prefetch_for_writing(address: u64) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}
