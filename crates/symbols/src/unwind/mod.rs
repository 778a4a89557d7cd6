//! Walks a thread's stack by the call frame information that compilers leave for exceptions.
//!
//! `full` interprets that information for every register. `fast` keeps the outcome for each address as one small rule
//! about the stack and frame pointers, and turns to `full` for the rare frame that needs more.

mod cfi;
mod fast;
mod full;
mod memory;
mod registers;
mod saved;

pub(crate) use cfi::FrameIndexes;
pub use fast::{Basis, Unwinder};
pub use full::CallFrame;
pub use memory::{KnownStacks, StackShape, StackShapes, WalkStart};
pub use registers::Registers;
pub use saved::SavedArea;

/// No code lies in the first page, so a smaller return address ends the stack.
const LOWEST_CODE: u64 = vakt_abi::SMALLEST_PAGE;
