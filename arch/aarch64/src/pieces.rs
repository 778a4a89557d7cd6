//! The bytes that an access touches, given the registers.

use crate::decode::{Decoded, Index, Operand};
use crate::registers::general;
use vakt_ir::{Instruction, Piece, RegisterFile, UnaryOp};

/// Visits the bytes that an access touches. Here they are always one run.
pub fn for_each_piece(
    decoded: &Decoded,
    summary: &Instruction,
    access: usize,
    registers: &dyn RegisterFile,
    visit: &mut dyn FnMut(Piece),
) {
    let Operand { base, index, displacement, ignored_bits } = decoded.operands[access];
    let base = base.map_or(0, |base| registers.word(general(base))) >> ignored_bits << ignored_bits;
    let index = index.map_or(0, |Index { register, extension, shift }| {
        let extend = if extension < 4 { UnaryOp::ZeroExtend } else { UnaryOp::SignExtend };
        extend(1 << (extension % 4)).apply(registers.word(general(register))) << shift
    });
    let address = vakt_abi::without_tag(base.wrapping_add(index).wrapping_add_signed(displacement));
    visit(Piece { address, size: summary.accesses()[access].size.into(), offset: 0 });
}
