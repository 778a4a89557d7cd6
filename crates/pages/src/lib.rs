//! What the engine and the `vakt-cc` runtime both need in order to share an address space with a program.

mod ranges;
mod reserve;

pub use ranges::{gaps, touched};
pub use reserve::{Blocks, Reserve};

pub const PAGE: u64 = 4096;
