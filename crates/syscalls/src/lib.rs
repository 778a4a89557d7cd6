//! The Linux system calls as data: the registers that each uses, the memory that it reads and writes, and the
//! descriptors that it opens and closes. This crate describes calls; it never makes the program's.
//!
//! ```
//! use vakt_abi::linux::numbers::__NR_read;
//! use vakt_syscalls::{Access, Memory, UNKNOWN, lookup};
//!
//! struct Unmapped;
//! impl Memory for Unmapped {
//!     fn read(&self, _address: u64, _buffer: &mut [u8]) -> bool {
//!         false
//!     }
//! }
//!
//! let (call, args) = (lookup(__NR_read.into()).unwrap_or(&UNKNOWN), [3, 0x1000, 100, 0, 0, 0]);
//! let saved = call.before(&args, &Unmapped, &mut |effect| {
//!     assert_eq!(effect.name.to_string(), "read(buf)");
//!     assert_eq!((effect.access, effect.range), (Access::MayWrite, 0x1000..0x1064));
//! });
//! let result = 16;
//! call.after(&args, result, &saved, &Unmapped, &mut |written| assert_eq!(written, 0x1000..0x1010));
//! ```
#![forbid(unsafe_code)]

mod effect;
mod io_uring;
mod param;
mod syscall;
mod table;
mod trace;
mod visit;

pub use effect::{Access, Effect, FdChange, Memory, Name, Register, Role};
pub use io_uring::IoUrings;
pub use syscall::Syscall;
pub use table::{UNKNOWN, lookup, named};
pub use visit::Saved;

/// The six argument registers.
pub type Args = [u64; 6];

/// Whether a call's raw result is a negated error number.
pub fn is_error(result: i64) -> bool {
    (-4095..0).contains(&result)
}
