//! Where each register lies in the neutral register file, and which of them translated code takes for itself.

use std::ops::Range;
use vakt_ir::{Cells, Machine, ReturnAddress};

pub const FP: u8 = 29;
pub const LINK: u8 = 30;
/// The same number names the stack pointer in some fields, and a register of zeros in the others.
pub const SP: u8 = 31;
pub const ZERO: u8 = 31;

/// Always points to the thread's context. There is no other way to find that without a free register.
pub(crate) const CONTEXT: u8 = 18;
/// Between translations, holds the distance from a byte to its shadow.
pub(crate) const SHADOW: u8 = 17;
/// Between translations these two are free, and an indirect branch has its target in the first.
pub(crate) const TARGET: u8 = 16;
pub(crate) const SPARE: u8 = 15;
/// Between translations, the program's values of these are in the context. Compilers choose them last.
pub const TAKEN: u32 = 1 << CONTEXT | 1 << SHADOW | 1 << TARGET | 1 << SPARE;

/// One byte for each pair of conditions, in the order of their encoding: EQ, CS, MI, VS, HI, GE, GT. The eighth is 0.
///
/// The conditions stand in for the flags because "less" can be certain while neither flag behind it is.
pub const CONDITIONS: u16 = 256;
/// Thirty-two vector registers of sixteen bytes.
pub const VECTORS: u16 = 272;
/// Not a register. To set it is to ask for a [detour](crate::calling::detour) that resumes at the value.
pub(crate) const DETOUR: u16 = vector(32);

pub const CONDITION_CELL: Cells = Cells::one(32);
/// There are not enough cells, so the last two vector registers share one.
const FIRST_VECTOR_CELL: usize = 33;

pub const GENERAL_REGISTERS: usize = 32;
pub const ARGUMENT_REGISTERS: usize = 8;
/// Where a function that returns a large structure finds the address to store it at.
pub const LARGE_RESULT: u16 = general(8);

/// Where a function finds its first two floating-point arguments. The first is where it leaves such a result.
pub const FLOAT_ARGUMENTS: [u16; 2] = [vector(0), vector(1)];

pub const fn general(number: u8) -> u16 {
    number as u16 * 8
}

pub const fn vector(number: u8) -> u16 {
    VECTORS + number as u16 * 16
}

pub fn vector_cell(number: u8) -> Cells {
    Cells::one((FIRST_VECTOR_CELL + usize::from(number)).min(63))
}

const fn cells() -> [Range<u16>; 64] {
    let (mut cells, mut number) = ([const { 0..0 }; 64], 0);
    while number < 32 {
        cells[number as usize] = general(number)..general(number + 1);
        if number < 30 {
            cells[FIRST_VECTOR_CELL + number as usize] = vector(number)..vector(number + 1);
        }
        number += 1;
    }
    cells[32] = CONDITIONS..CONDITIONS + 8;
    cells[63] = vector(30)..vector(32);
    cells
}

pub static MACHINE: Machine<[u16; ARGUMENT_REGISTERS]> = Machine {
    file_size: vector(32),
    cells: cells(),
    general: Cells(0xffff_ffff),
    scalar: Cells(0xffff_ffff | CONDITION_CELL.0),
    readable: |offset| (VECTORS..vector(32)).contains(&offset),
    // x19 to x29, sp, and v8 to v15.
    preserved: Cells(0x7ff << 19 | 1 << SP | 0xff << (FIRST_VECTOR_CELL + 8)),
    stack_pointer: general(SP),
    frame_pointer: general(FP),
    return_address: ReturnAddress::InRegister(general(LINK)),
    result: general(0),
    second_result: general(1),
    syscall_number: general(8),
    syscall_arguments: [general(0), general(1), general(2), general(3), general(4), general(5)],
    red_zone: 0,
    arguments: [general(0), general(1), general(2), general(3), general(4), general(5), general(6), general(7)],
};
