//! Why memory was not given back: where the last pointer to a leaked block died, the cycle that holds it, and which
//! variables keep the blocks that have not leaked.
//!
//! The search for leaks itself is in `vakt-heap`, which knows nothing of a process. This crate gives it the memory and
//! the roots of one, and puts the program's own names to what it finds.

mod cycles;
mod history;
mod lost;
mod memory;
mod owners;

pub use history::histories;
pub use lost::{Losses, ThreadLosses};
pub use memory::{Inspector, root_ranges};
pub use owners::{OWNERS_COMMAND, Owners};

/// The size of a pointer.
const WORD: u64 = size_of::<usize>() as u64;
