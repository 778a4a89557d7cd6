//! What tools see of the program, and what they add to it, with no processor in sight.
//!
//! The program's own instructions are copied, never compiled again, so this crate only *describes* them. There are two
//! levels: a cheap [`Instruction`] summary, made for everything that runs, and the SSA data [`flow`] of one instruction,
//! made on request. A tool answers with [`Code`]: its own operations around each of the program's instructions.
#![forbid(unsafe_code)]

mod addresses;
mod code;
pub mod flow;
pub mod idiom;
mod instruction;
mod order;
mod registers;
mod routine;
mod slots;
mod trace;
mod uses;

pub use addresses::{Addresses, Span};
pub use code::{BinaryOp, Code, Comparison, HelperId, Op, Place, Pointer, Temp, Test, UnaryOp, Value, Version, parts};
pub use instruction::{
    Access, AccessKind, Anchor, Block, Control, Describe, Instruction, Piece, Shape, StackChange, Sum,
};
pub use order::{Exclusive, Order};
pub use registers::{Cells, Machine, ProgramMemory, RegisterFile, ReturnAddress};
pub use routine::{FunctionEntry, Routine};
pub use slots::Slots;
pub use trace::{Leg, SideExit, Turn};
