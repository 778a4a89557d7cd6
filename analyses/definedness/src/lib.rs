//! How undefined bits spread through an instruction. A shadow bit is 1 where the program's bit is undefined.
//!
//! The shadow of the register file lies in the tool's per-thread slots, at the same offsets. A mask of cells beside it
//! says where it may be other than zero.
#![forbid(unsafe_code)]

mod evaluate;
mod graph;
mod hoisted;
mod interpret;
mod lanes;
mod lookahead;
mod plan;
mod propagate;
mod rules;
mod spills;
mod way;
mod word;

pub use evaluate::evaluate;
pub use hoisted::{Copies, Mark, Meeting, Outlook, Rivals};
pub use lookahead::is_harmless_branch;
pub use propagate::propagate;
pub use way::{Content, Spot, Surroundings, word_at};

use std::ops::Range;
use vakt_ir::{Code, Machine, RegisterFile, Value};

/// No back end's register file is larger.
const LARGEST_FILE: u16 = 2560;
const SPILLS_SIZE: u16 = 32 * 8;

vakt_ir::slots! {
    from vakt_ir::Slots::ALL.after(LARGEST_FILE);
    /// The mask of cells that hold an undefined bit.
    pub UNDEFINED_CELLS: 8;
    /// Where the terms of a long rule wait.
    SPILLS: SPILLS_SIZE;
    /// The tool's own.
    pub leaving FREE_SLOTS;
}

/// What generated code leaves to the tool. Offsets are within the access; sizes are 1, 2, 4 or 8.
pub trait Inline {
    /// The shadow of part of a plain access. Takes up to four temporaries.
    fn load(&mut self, code: &mut Code, access: u8, offset: u16, size: u8) -> Value;
    fn store(&mut self, code: &mut Code, access: u8, offset: u16, size: u8, shadow: Value);
    /// Reports the instruction if `shadow`, that of a branch's condition or target, is not 0.
    fn decide(&mut self, code: &mut Code, shadow: Value);
    /// Has [`evaluate`] called on this instruction. Only this method is ever used within a rare path. By then, plain
    /// accesses of up to 64 bytes have been through `load` or `store`, unless another access is masked or scattered.
    fn evaluate(&mut self, code: &mut Code);
}

/// A thread that is about to run an instruction.
pub trait Stopped {
    fn registers(&self) -> &dyn RegisterFile;
    /// The tool's slots, from the shadow of the register file up to and including [`UNDEFINED_CELLS`].
    fn slots(&mut self) -> &mut [u8];
    /// The value and shadow of the bytes that an access touches; the others are left as they are. The buffers have the
    /// access's size, or 64 bytes if it is scattered.
    fn load(&mut self, access: u8, value: &mut [u8], shadow: &mut [u8]);
    /// Sets the shadow of the bytes that the access touches.
    fn store(&mut self, access: u8, shadow: &[u8]);
    /// Reports that an undefined value decides a branch, or which bytes are touched.
    fn decide(&mut self);
}

/// The stack pointer always counts as defined.
#[inline(always)]
fn is_stack_pointer(machine: &Machine, offset: u16) -> bool {
    offset & !7 == machine.stack_pointer
}

#[inline(always)]
fn cell_range(machine: &Machine, index: usize) -> Range<u16> {
    machine.cells[index].clone()
}
