//! The sequences with which compilers keep a frame.

use vakt_ir::Instruction;
use vakt_ir::flow::Flow;
use vakt_ir::idiom::FrameIdioms;

pub fn of_frame(code: &[(Instruction, Flow)]) -> FrameIdioms {
    unimplemented!()
}
