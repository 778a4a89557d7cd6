//! aarch64 Linux.

pub mod arguments;
pub mod bytes;
pub mod frames;
pub mod instructions;
pub mod linux;
pub mod prologue;

pub const NAME: &str = "aarch64";
pub const PLATFORM: &str = "aarch64";
pub const ELF_MACHINE: u16 = 183;
pub const ADDRESS_LIMIT: u64 = 1 << 48;
pub const SMALLEST_PAGE: u64 = 4 << 10;
pub const LARGEST_PAGE: u64 = 64 << 10;
pub const KERNELS_DIFFER_IN_ADDRESS_BITS: bool = true;
pub const UNTAGGED_BITS: u64 = u64::MAX >> 8;
pub const LONG_DOUBLE_BYTES: u8 = 16;
