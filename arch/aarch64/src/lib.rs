//! A placeholder for the aarch64 back end. It runs nothing: [`cpu::refusal`] stops Vakt before a program is loaded.
//!
//! It has each item that the engine and the tools ask of a back end, and no other, so that a check of the workspace for
//! aarch64 proves that they ask for nothing of x86-64's. The item of the same name in `arch/x86_64` says what it must do.
#![allow(unused_variables, clippy::missing_safety_doc, reason = "no function has a body yet")]

pub mod block;
pub mod calling;
pub mod context;
pub mod cpu;
pub mod debugger;
pub mod decode;
pub mod emit;
pub mod faults;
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
pub mod signal_frame;
pub mod switch;
pub mod thread_block;
