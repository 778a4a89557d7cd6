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
mod arena;
mod checks;
mod deep_binding;
mod descriptors;
mod flags;
mod globals;
mod heap;
mod intercept;
mod interface;
mod leaks;
mod linked;
mod modules;
mod process;
mod program;
mod report;
mod sandbox;
mod settings;
mod shadow;
mod signals;
mod stack;
mod sys;
mod thread;
mod undefined;
