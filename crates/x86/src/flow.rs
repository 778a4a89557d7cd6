//! The data flow of each instruction.

use crate::decode::Decoded;
use vakt_ir::Instruction;
use vakt_ir::flow::Flow;

pub fn describe(_decoded: &Decoded, _summary: &Instruction, _flow: &mut Flow) {}
