//! What `vakt-cc -fsanitize=thread` links into a program: the detector of `vakt-races`, fed by the compiler's calls.
//!
//! It stands on the common runtime, which starts the process and has the heap, the options and the reports. This crate
//! adds the compiler's interface (`accesses`, `atomics`), the functions that order threads (`threads`, `locks`, `signals`),
//! what the rest of the C library touches (`library`), and the program's own word (`annotations`). `crates/cc` packages
//! the two as one object, in which a function that is defined here takes the place of the common runtime's.

#[macro_use]
mod export;

mod accesses;
mod annotations;
mod atomics;
mod fiber;
mod inspection;
mod jumps;
mod library;
mod locks;
mod managed;
mod memory;
mod once;
mod process;
mod recent;
mod report;
mod signal_safety;
mod signals;
mod threads;
mod waits;
