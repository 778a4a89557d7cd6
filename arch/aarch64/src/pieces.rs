//! The bytes that an access touches.

use crate::decode::Decoded;
use vakt_ir::{Instruction, Piece, RegisterFile};

pub fn for_each_piece(
    decoded: &Decoded,
    summary: &Instruction,
    access: usize,
    registers: &dyn RegisterFile,
    visit: &mut dyn FnMut(Piece),
) {
    unimplemented!()
}
