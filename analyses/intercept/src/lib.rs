//! Stands in for the program's functions when they are translated, which serves static programs too.
//!
//! [`Hooks`] finds the functions. [`AllocatorFunctions`] knows the `malloc` and `new` families, and [`Allocator`]
//! carries out their calls on a heap of the tool's own, telling an [`Observer`] what happens. [`BUFFERS`] says what
//! functions that run as they are do with their callers' memory.

mod allocator;
mod arena;
mod buffers;
mod call;
mod functions;
mod heap;
mod hooks;
mod own;
mod stand_in;

pub use allocator::Allocator;
pub use buffers::{BUFFERS, Buffer, Used};
pub use call::AllocatorFunction;
pub use functions::AllocatorFunctions;
pub use heap::{Observer, ProgramHeap};
pub use hooks::Hooks;
pub use stand_in::{ORIGINAL, Outcome, RESUME, call_stand_in};
