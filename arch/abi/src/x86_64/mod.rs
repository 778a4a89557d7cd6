//! x86-64 Linux.

pub mod arguments;
pub mod bytes;
pub mod frames;
pub mod instructions;
pub mod linux;

/// As messages spell it.
pub const NAME: &str = "x86-64";
/// As `uname -m` and the compilers' libraries spell it.
pub const PLATFORM: &str = "x86_64";
pub const ELF_MACHINE: u16 = 62;
/// The kernel maps nothing from here on, unless it is asked for an address that high.
pub const ADDRESS_LIMIT: u64 = 1 << 47;
/// Bytes that do not cross a multiple of this lie in one page, whatever size the kernel has chosen.
pub const SMALLEST_PAGE: u64 = 4096;
/// A multiple of this is a whole number of pages, whatever size the kernel has chosen.
pub const LARGEST_PAGE: u64 = 4096;
/// Whether a kernel may have been built with less than [`ADDRESS_LIMIT`].
pub const KERNELS_DIFFER_IN_ADDRESS_BITS: bool = false;
/// The processor ignores the other bits of an address, so a program may keep a tag there.
pub const UNTAGGED_BITS: u64 = u64::MAX;
/// A `long double` takes up sixteen bytes, and a store of one writes so many.
pub const LONG_DOUBLE_BYTES: u8 = 10;
