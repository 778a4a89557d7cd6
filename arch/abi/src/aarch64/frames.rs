//! The shape of a call's frame. Registers have DWARF's numbers.

/// x0 to x30, and sp.
pub const REGISTERS: usize = 32;
pub const MACHINE_ORDER: [usize; REGISTERS] = {
    let (mut order, mut number) = ([0; REGISTERS], 0);
    while number < REGISTERS {
        order[number] = number;
        number += 1;
    }
    order
};
pub const SP: u16 = 31;
pub const FP: u16 = 29;
pub const RETURN_ADDRESS: u16 = 30;
pub const LINK_REGISTER: Option<u16> = Some(RETURN_ADDRESS);
pub const CALLEE_SAVED: &[u16] = &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FP];

pub const ABOVE_FRAME_POINTER: u64 = 16;
pub const ABOVE_FRAME_BASE: u64 = 0;
pub const RED_ZONE: u64 = 0;

/// After the `siginfo_t`, the head of the `ucontext_t` and the address of the fault.
const FIRST_SAVED: u64 = 128 + 176 + 8;
pub const SIGNAL_CONTEXT: [u64; REGISTERS] = {
    let (mut offsets, mut number) = ([0; REGISTERS], 0);
    while number < REGISTERS {
        offsets[number] = FIRST_SAVED + 8 * number as u64;
        number += 1;
    }
    offsets
};
pub const SIGNAL_CONTEXT_PC: u64 = FIRST_SAVED + 8 * REGISTERS as u64;

/// The address that a saved return address stands for. Its function may have signed it in its upper bits.
#[inline(always)]
pub fn without_signature(mut return_address: u64) -> u64 {
    // SAFETY: `xpaclri` changes only this register, and does nothing on a processor that signs no pointers.
    unsafe { core::arch::asm!("hint 7", inout("x30") return_address, options(pure, nomem, nostack, preserves_flags)) };
    return_address
}

/// The link register is saved just above the frame pointer.
#[inline(always)]
pub const fn return_address_offset(saved_fp: i64) -> i64 {
    if saved_fp == 0 { -8 } else { saved_fp + 8 }
}
