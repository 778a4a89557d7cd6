//! The bytes that an access touches, given the registers.

use crate::decode::Decoded;
use vakt_ir::{Instruction, Piece, RegisterFile};

pub fn for_each_piece(
    _decoded: &Decoded,
    _summary: &Instruction,
    _access: usize,
    _registers: &dyn RegisterFile,
    _visit: &mut dyn FnMut(Piece),
) {
}
