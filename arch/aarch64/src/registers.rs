//! The register file. It has only the general registers so far.

use std::ops::Range;
use vakt_ir::{Cells, Machine, ReturnAddress};

/// x0 to x30, and sp.
pub const GENERAL_REGISTERS: usize = 32;
pub const ARGUMENT_REGISTERS: usize = 8;
pub const LARGE_RESULT: u16 = general(8);

pub const fn general(number: u8) -> u16 {
    number as u16 * 8
}

const fn cells() -> [Range<u16>; 64] {
    let (mut cells, mut number) = ([const { 0..0 }; 64], 0);
    while number < GENERAL_REGISTERS {
        cells[number] = general(number as u8)..general(number as u8 + 1);
        number += 1;
    }
    cells
}

pub static MACHINE: Machine<[u16; ARGUMENT_REGISTERS]> = Machine {
    file_size: general(32),
    cells: cells(),
    general: Cells(0xffff_ffff),
    scalar: Cells(0xffff_ffff),
    readable: |_| false,
    preserved: Cells(0x7ff << 19 | 1 << 31),
    stack_pointer: general(31),
    frame_pointer: general(29),
    return_address: ReturnAddress::InRegister(general(30)),
    result: general(0),
    second_result: general(1),
    syscall_number: general(8),
    syscall_arguments: [general(0), general(1), general(2), general(3), general(4), general(5)],
    red_zone: 0,
    arguments: [general(0), general(1), general(2), general(3), general(4), general(5), general(6), general(7)],
};
