//! The size of a page. On some processors the kernel chooses it, so one build of Vakt must work with several.

pub use vakt_abi::{LARGEST_PAGE, SMALLEST_PAGE};

/// Costs nothing where the processor has only one size.
#[inline]
pub fn page_size() -> u64 {
    // SAFETY: it takes any key, and only reads what the kernel passed.
    if SMALLEST_PAGE == LARGEST_PAGE { SMALLEST_PAGE } else { unsafe { libc::getauxval(libc::AT_PAGESZ) } }
}

#[inline]
pub fn page_floor(address: u64) -> u64 {
    address & !(page_size() - 1)
}

/// Stops at the start of the last page of all.
#[inline]
pub fn page_ceil(address: u64) -> u64 {
    page_floor(address.saturating_add(page_size() - 1))
}
