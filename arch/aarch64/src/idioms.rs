//! The sequences with which compilers keep a frame.

use crate::registers::general;
use vakt_ir::Instruction;
use vakt_ir::flow::Flow;
use vakt_ir::idiom::FrameIdioms;

/// The register in which a function returns the second half of a pair.
pub const SECOND_RESULT: u16 = general(1);
/// How far a prologue lowers the stack pointer before it copies that to the frame pointer.
pub const SAVED_FRAME_POINTER: i32 = 16;

/// Whether the instruction reads the thread's canary.
pub fn reads_canary(instruction: &Instruction) -> bool {
    unimplemented!()
}

/// Where the canary of the thread with this thread pointer lies.
pub fn canary_of(thread_pointer: u64) -> u64 {
    unimplemented!()
}

pub fn of_frame(code: &[(Instruction, Flow)]) -> FrameIdioms {
    unimplemented!()
}
