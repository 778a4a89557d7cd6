//! The aarch64 back end: decodes the program into the neutral description, and emits instrumented copies of it.
//!
//! Translated code keeps the program's registers in their own places, but for the four in [`registers::TAKEN`].
#![cfg(target_arch = "aarch64")]

mod assembler;
pub mod block;
pub mod calling;
pub mod context;
pub mod cpu;
pub mod debugger;
pub mod decode;
pub mod emit;
pub mod faults;
mod flags;
pub mod flow;
pub mod idioms;
pub mod interrupted;
pub mod kernel;
pub mod lookup;
pub mod marker;
pub mod patch;
pub mod pieces;
pub mod registers;
pub mod returns;
mod routines;
pub mod signal_frame;
mod stepping;
pub mod switch;
pub mod thread_block;
mod word;

// The same for every processor.
#[path = "../../common/forbidden.rs"]
mod forbidden;
#[path = "../../common/keys.rs"]
mod keys;
#[path = "../../common/passages.rs"]
mod passages;
#[path = "../../common/routine_labels.rs"]
mod routine_labels;
#[path = "../../common/source.rs"]
mod source;
