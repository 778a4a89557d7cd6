//! Stands in for the program's functions when they are translated, which serves static programs too.
//!
//! [`Hooks`] finds the functions. [`AllocatorFunctions`] knows the `malloc` and `new` families, and [`Allocator`]
//! carries out their calls on a heap of the tool's own, telling an [`Observer`] what happens. [`LibraryCall`] says what
//! a function that runs as it is does with its caller's memory.

mod allocator;
mod arena;
mod call;
mod functions;
mod heap;
mod hooks;
mod library;
mod own;
mod pools;
mod stale;
mod stand_in;
mod trees;
mod usual;

pub use allocator::Allocator;
pub use call::AllocatorFunction;
pub use functions::AllocatorFunctions;
pub use heap::{Observer, ProgramHeap};
pub use hooks::Hooks;
pub use library::{LibraryCall, LibraryFunctions, Searched, text_effects};
pub use stand_in::{ORIGINAL, Outcome, RESUME, call_stand_in};
