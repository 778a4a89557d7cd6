//! The x86-64 back end: decodes the program into the neutral description, and emits instrumented copies of it.

pub mod decode;
pub mod flow;
pub mod pieces;
pub mod registers;
