//! Where each x86 register lies in the neutral register file, and which cell it belongs to.

use iced_x86::Register;
use std::ops::Range;
use vakt_ir::{Cells, Machine, ReturnAddress};

pub const RAX: u8 = 0;
pub const RCX: u8 = 1;
pub const RDX: u8 = 2;
pub const RBX: u8 = 3;
pub const RSP: u8 = 4;
pub const RBP: u8 = 5;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;
pub const R8: u8 = 8;
pub const R9: u8 = 9;
pub const R10: u8 = 10;
pub const R11: u8 = 11;

/// One byte for each pair of condition codes, in the order of their encoding: O, B, E, BE, S, P, L, LE.
///
/// The conditions stand in for the flags because "less" can be certain while neither flag behind it is.
pub const CONDITIONS: u16 = 128;
/// Eight mask registers of eight bytes.
pub const MASKS: u16 = 136;
/// One byte for each x87 stack entry, from the top. It has no value of its own and reads as 0.
pub const X87_STACK: u16 = 200;
/// The x87 status word, in eight bytes. It reads as 0.
pub const X87_STATUS: u16 = 208;
/// Eight MMX registers of eight bytes.
pub const MMX: u16 = 216;
/// Thirty-two vector registers of 64 bytes.
pub const VECTORS: u16 = 320;
/// Not registers, and in no cell: the bases of the two segments, and the direction flag as 0 or 1.
pub const FS_BASE: u16 = VECTORS + 32 * 64;
pub const GS_BASE: u16 = FS_BASE + 8;
pub const DIRECTION: u16 = GS_BASE + 8;

pub const CONDITION_CELL: Cells = Cells::one(16);
pub const X87_CELL: Cells = Cells::one(17);
pub const MMX_CELL: Cells = Cells::one(18);
pub const MASK_CELL: Cells = Cells::one(19);
/// Vector registers 16 to 31, in pairs.
const HIGH_VECTOR_CELLS: usize = 20;
/// The low 16 bytes of vector registers 0 to 15, then the rest of them, which SSE code leaves alone.
const LOW_HALF_CELLS: usize = 32;
const UPPER_HALF_CELLS: usize = 48;
pub const ALL_LOW_HALVES: Cells = Cells(0xffff << LOW_HALF_CELLS);
pub const ALL_UPPER_HALVES: Cells = Cells(0xffff << UPPER_HALF_CELLS);
pub const ALL_HIGH_VECTORS: Cells = Cells(0xff << HIGH_VECTOR_CELLS);

/// Where a function finds its first two floating-point arguments. The first is where it leaves such a result.
pub const FLOAT_ARGUMENTS: [u16; 2] = [vector(0), vector(1)];

pub const fn general(number: u8) -> u16 {
    number as u16 * 8
}

pub const fn vector(number: usize) -> u16 {
    VECTORS + number as u16 * 64
}

const fn cells() -> [Range<u16>; 64] {
    let mut cells = [const { 0..0 }; 64];
    let mut number = 0;
    while number < 16 {
        cells[number] = general(number as u8)..general(number as u8 + 1);
        cells[LOW_HALF_CELLS + number] = vector(number)..vector(number) + 16;
        cells[UPPER_HALF_CELLS + number] = vector(number) + 16..vector(number + 1);
        cells[HIGH_VECTOR_CELLS + number / 2] = vector(16 + number / 2 * 2)..vector(18 + number / 2 * 2);
        number += 1;
    }
    cells[16] = CONDITIONS..MASKS;
    cells[17] = X87_STACK..MMX;
    cells[18] = MMX..MMX + 64;
    cells[19] = MASKS..X87_STACK;
    cells
}

pub const GENERAL_REGISTERS: usize = 16;
pub const ARGUMENT_REGISTERS: usize = 6;
/// Where a function that returns a large structure finds the address to store it at.
pub const LARGE_RESULT: u16 = general(RDI);

pub static MACHINE: Machine<[u16; ARGUMENT_REGISTERS]> = Machine {
    file_size: FS_BASE,
    cells: cells(),
    general: Cells(0xffff),
    scalar: Cells(0xffff | CONDITION_CELL.0),
    readable: |offset| (VECTORS..vector(16)).contains(&offset) && (offset - VECTORS) % 64 < 32,
    preserved: Cells(1 << RBX | 1 << RSP | 1 << RBP | 0xf000),
    stack_pointer: general(RSP),
    frame_pointer: general(RBP),
    arguments: [general(RDI), general(RSI), general(RDX), general(RCX), general(R8), general(R9)],
    return_address: ReturnAddress::OnStack,
    result: general(RAX),
    second_result: general(RDX),
    syscall_number: general(RAX),
    syscall_arguments: [general(RDI), general(RSI), general(RDX), general(R10), general(R8), general(R9)],
    red_zone: 128,
};

/// The number of the 64-bit register that holds a general register.
pub fn general_number(register: Register) -> Option<u8> {
    register.is_gpr().then(|| register.full_register().number() as u8)
}

/// The cells that a register overlaps.
pub fn cells_of(register: Register) -> Cells {
    if let Some(number) = general_number(register) {
        Cells::one(number.into())
    } else if register.is_vector_register() {
        match register.number() {
            number @ 16.. => Cells::one(HIGH_VECTOR_CELLS + (number - 16) / 2),
            number if register.is_xmm() => Cells::one(LOW_HALF_CELLS + number),
            number => Cells::one(LOW_HALF_CELLS + number) | Cells::one(UPPER_HALF_CELLS + number),
        }
    } else if register.is_st() {
        X87_CELL
    } else if register.is_mm() {
        MMX_CELL
    } else if register.is_k() {
        MASK_CELL
    } else {
        Cells::NONE
    }
}
