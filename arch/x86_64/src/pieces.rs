//! The bytes that an access touches, given the registers.

use crate::decode::{Decoded, Operand, Segment};
use crate::flow::{MaskedMemory, gathered_lanes, masked_memory};
use crate::registers::{DIRECTION, FS_BASE, GS_BASE, MASKS, RAX, RCX, general, general_number, vector};
use vakt_ir::{Instruction, Piece, RegisterFile, Shape, UnaryOp};

/// Visits each run of bytes that an access touches. Those of a scatter come in the order in which they are written.
pub fn for_each_piece(
    decoded: &Decoded,
    summary: &Instruction,
    access: usize,
    registers: &dyn RegisterFile,
    visit: &mut dyn FnMut(Piece),
) {
    let (instruction, operand) = (&decoded.instruction, decoded.operands[access]);
    let (shape, size) = (summary.accesses()[access].shape, summary.accesses()[access].size);
    let address = |extra: u64| address_of(operand, registers, extra);
    match shape {
        Shape::Plain => visit(Piece { address: address(0), size: size.into(), offset: 0 }),
        Shape::Masked => {
            let mut rest = touched_bytes(instruction, size as u8, registers);
            while rest != 0 {
                let start = rest.trailing_zeros();
                let length = (rest >> start).trailing_ones();
                visit(Piece { address: address(start.into()), size: length.into(), offset: start as u16 });
                rest &= u64::MAX.unbounded_shl(start + length);
            }
        }
        Shape::Repeated => {
            let count = registers.word(general(RCX)) & if operand.narrow { u32::MAX.into() } else { u64::MAX };
            let length = count.saturating_mul(size.into());
            let first = if registers.word(DIRECTION) == 0 { 0 } else { u64::from(size).wrapping_sub(length) };
            if length != 0 {
                visit(Piece { address: address(first), size: length, offset: 0 });
            }
        }
        Shape::Scattered if instruction.is_vsib() => {
            let (index_size, lanes) = gathered_lanes(instruction);
            let indexes = vector_bytes(registers, vector(instruction.memory_index().number()), lanes * index_size);
            let mask = match instruction.has_op_mask() {
                true => mask_register(instruction, registers),
                false => signs(registers, vector(instruction.op2_register().number()), size as u8, lanes),
            };
            for lane in (0..lanes).filter(|lane| mask >> lane & 1 != 0) {
                let bytes = &indexes[usize::from(lane * index_size)..][..index_size.into()];
                let index = bytes.iter().rev().fold(0, |index, &byte| index << 8 | u64::from(byte));
                let distance = UnaryOp::SignExtend(index_size).apply(index).wrapping_mul(operand.scale.into());
                visit(Piece { address: address(distance), size: size.into(), offset: u16::from(lane) * size });
            }
        }
        // One byte: of a string of bits, or of the table of `xlat`.
        Shape::Scattered => {
            let distance = match general_number(instruction.op1_register()) {
                Some(bit) => (UnaryOp::SignExtend(size as u8).apply(registers.word(general(bit))) as i64 >> 3) as u64,
                None => registers.word(general(RAX)) & 0xff,
            };
            visit(Piece { address: address(distance), size: 1, offset: 0 });
        }
    }
}

fn address_of(operand: Operand, registers: &dyn RegisterFile, extra: u64) -> u64 {
    let [base, index] = [operand.base, operand.index].map(|it| it.map_or(0, |number| registers.word(general(number))));
    let sum = base.wrapping_add(index.wrapping_mul(operand.scale.into())).wrapping_add_signed(operand.displacement);
    let sum = sum.wrapping_add(extra) & if operand.narrow { u32::MAX.into() } else { u64::MAX };
    sum.wrapping_add(match operand.segment {
        Segment::Flat => 0,
        Segment::Fs => registers.word(FS_BASE),
        Segment::Gs => registers.word(GS_BASE),
    })
}

fn vector_bytes(registers: &dyn RegisterFile, register: u16, size: u8) -> [u8; 64] {
    let mut bytes = [0; 64];
    registers.read(register, &mut bytes[..size.into()]);
    bytes
}

fn signs(registers: &dyn RegisterFile, register: u16, element: u8, lanes: u8) -> u64 {
    let bytes = vector_bytes(registers, register, element * lanes);
    (0..lanes).map(|lane| u64::from(bytes[usize::from((lane + 1) * element - 1)] >> 7) << lane).sum()
}

fn mask_register(instruction: &iced_x86::Instruction, registers: &dyn RegisterFile) -> u64 {
    registers.word(MASKS + 8 * instruction.op_mask().number() as u16)
}

/// One bit for each of the `size` bytes of a masked access.
fn touched_bytes(instruction: &iced_x86::Instruction, size: u8, registers: &dyn RegisterFile) -> u64 {
    let low_bits = |count: u8| !u64::MAX.unbounded_shl(count.into());
    let (element, lanes, mask) = match masked_memory(instruction) {
        MaskedMemory::Whole => return low_bits(size),
        MaskedMemory::Packed { element } => {
            let picked = mask_register(instruction, registers) & low_bits(size / element);
            return low_bits(picked.count_ones() as u8 * element);
        }
        MaskedMemory::Lanes { element, lanes } => (element, lanes, mask_register(instruction, registers)),
        MaskedMemory::Signs { element, register } => {
            (element, size / element, signs(registers, register, element, size / element))
        }
    };
    let picked = (0..lanes).filter(|lane| mask >> lane & 1 != 0);
    picked.fold(0, |bytes, lane| bytes | low_bits(element) << (lane * element % size))
}
