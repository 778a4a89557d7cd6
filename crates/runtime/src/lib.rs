//! What `vakt-cc` links into a program: the other half of the checks that gcc and clang compile in.
//!
//! The compiler tests the shadow before each access and calls in here when a test fails. This crate keeps that shadow
//! (`heap`, `stack`, `globals`, `annotations`), checks what the C library does for the program (`intercept`), and hands
//! the evidence to the same reporting session as every other tool (`report`). `crates/cc` packages it.
//!
//! The program's addresses are plain integers here, as are all arguments of the functions that it calls.

#[macro_use]
mod export;

mod annotations;
pub mod arena;
mod checks;
mod deep_binding;
mod descriptors;
pub mod flags;
mod globals;
mod heap;
mod intercept;
mod interface;
mod leaks;
mod library_symbols;
pub mod linked;
mod missing_elements;
pub mod modules;
mod process;
pub mod program;
pub mod report;
mod sandbox;
pub mod settings;
mod shadow;
mod signals;
mod stack;
pub mod sys;
pub mod thread;
mod thread_checks;
mod undefined;

// These, and the public modules, are for `crates/thread-runtime`.
pub use heap::heap;
pub use intercept::{Arguments, ProgramMemory};
pub use interface::{copy_stack, locate_address};
pub use process::{is_ours, start};
pub use sandbox::close;
pub use stack::capture::Call;
pub use thread_checks::{ThreadChecks, add_thread_checks};
