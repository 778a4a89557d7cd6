//! The sizes of a page and of the address space. On some processors the kernel chooses them, so one build of Vakt must work with several.

use vakt_abi::{ADDRESS_LIMIT, KERNELS_DIFFER_IN_ADDRESS_BITS};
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

/// The end of the addresses that this kernel gives out unasked. It puts the program's name near there.
pub fn address_limit() -> u64 {
    // SAFETY: as in `page_size`.
    let name = || unsafe { libc::getauxval(libc::AT_EXECFN) };
    if KERNELS_DIFFER_IN_ADDRESS_BITS { name().next_power_of_two() } else { ADDRESS_LIMIT }
}
