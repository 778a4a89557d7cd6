//! The checker's logic on the host, in a kernel that is only a buffer and some callbacks.

mod heap;
mod kernel;
mod reports;
mod set_up;
mod strings;

use std::ops::Range;

/// Stands for the library's code in the made-up backtraces.
pub fn text() -> Range<usize> {
    0x9000..0xa000
}

pub fn caller() -> Option<usize> {
    Some(0xca11)
}
