//! The data flow of each instruction.

use crate::decode::Decoded;
use vakt_ir::Instruction;
use vakt_ir::flow::Flow;

pub fn describe(decoded: &Decoded, summary: &Instruction, flow: &mut Flow) {
    unimplemented!()
}
