//! The shape of a call's frame. Registers have DWARF's numbers.

/// The general registers: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15.
pub const REGISTERS: usize = 16;
/// Where each of those lies in the order of the instruction encoding.
pub const MACHINE_ORDER: [usize; REGISTERS] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];
pub const SP: u16 = 7;
pub const FP: u16 = 6;
/// The column of the unwind tables that has the return address.
pub const RETURN_ADDRESS: u16 = 16;
/// The register in which a call leaves the return address, if it does not push it.
pub const LINK_REGISTER: Option<u16> = None;
pub const CALLEE_SAVED: &[u16] = &[3, FP, 12, 13, 14, 15];

/// The saved frame pointer and the return address.
pub const ABOVE_FRAME_POINTER: u64 = 16;
/// The same for the frame's base, from which the offsets of its locals are counted.
pub const ABOVE_FRAME_BASE: u64 = ABOVE_FRAME_POINTER;
/// A function that calls no other may keep variables this far below its stack pointer.
pub const RED_ZONE: u64 = 128;

/// Where a signal's frame keeps each register, and the program counter, from the stack pointer that its handler leaves.
pub const SIGNAL_CONTEXT: [u64; REGISTERS] = [144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96];
pub const SIGNAL_CONTEXT_PC: u64 = 168;

/// The address that a saved return address stands for. Nothing is added to one here.
#[inline(always)]
pub const fn without_signature(return_address: u64) -> u64 {
    return_address
}

/// Where an ordinary frame has its return address, given where it has saved the frame pointer (0 if nowhere). Both are
/// from the canonical frame address.
#[inline(always)]
pub const fn return_address_offset(_saved_fp: i64) -> i64 {
    -8
}
