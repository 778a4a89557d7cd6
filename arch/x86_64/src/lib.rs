//! The x86-64 back end: decodes the program into the neutral description, and emits instrumented copies of it.
//!
//! Translated code keeps the program's registers in their own places. It finds its thread's [`context::Context`]
//! through `fs`, and both the shadow and the table of indirect targets through `gs`.
#![cfg(target_arch = "x86_64")]

mod assembler;
pub mod block;
mod buffer;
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
mod readdress;
pub mod registers;
pub mod returns;
mod routines;
pub mod signal_frame;
pub mod switch;
pub mod thread_block;
mod usage;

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
