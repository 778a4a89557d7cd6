//! What this crate must know about x86-64 Linux: its registers, its frames and a few instructions.

use gimli::{Register, X86_64};

pub(crate) const SP: Register = X86_64::RSP;
pub(crate) const FP: Register = X86_64::RBP;
pub(crate) const RETURN_ADDRESS: Register = X86_64::RA;
pub(crate) const CALLEE_SAVED: [Register; 6] = [X86_64::RBX, FP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

const COUNT: usize = 16;

/// The saved frame pointer and the return address.
pub const ABOVE_FRAME_POINTER: u64 = 16;
/// A function that calls no other may keep variables this far below its stack pointer.
pub const RED_ZONE: u64 = 128;

/// Where `ucontext_t` keeps each register, in DWARF's order, and the program counter.
pub(crate) const SIGNAL_CONTEXT: [u64; COUNT] =
    [144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96];
pub(crate) const SIGNAL_CONTEXT_PC: u64 = 168;

/// The general registers, each known or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    values: [u64; COUNT],
    known: u16,
}

impl Registers {
    pub fn from_sp_fp(sp: u64, fp: u64) -> Self {
        let mut registers = Self::default();
        registers.set(SP, Some(sp));
        registers.set(FP, Some(fp));
        registers
    }

    /// From values in the order of the instruction encoding: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15.
    pub fn from_machine_order(values: [u64; COUNT]) -> Self {
        Self::from_dwarf_order([0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15].map(|index| values[index]))
    }

    /// From values in DWARF's order: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15.
    pub fn from_dwarf_order(values: [u64; COUNT]) -> Self {
        Self { values, known: u16::MAX }
    }

    pub fn sp(&self) -> Option<u64> {
        self.get(SP)
    }

    pub fn fp(&self) -> Option<u64> {
        self.get(FP)
    }

    /// The values that are known.
    pub fn values(&self) -> impl Iterator<Item = u64> {
        Self::all().filter_map(|register| self.get(register))
    }

    pub(crate) fn all() -> impl Iterator<Item = Register> {
        (0..COUNT as u16).map(Register)
    }

    pub(crate) fn get(&self, register: Register) -> Option<u64> {
        self.values.get(usize::from(register.0)).copied().filter(|_| self.known & (1 << register.0) != 0)
    }

    pub(crate) fn set(&mut self, register: Register, value: Option<u64>) {
        self.values[usize::from(register.0)] = value.unwrap_or(0);
        self.known = self.known & !(1 << register.0) | u16::from(value.is_some()) << register.0;
    }
}

/// Whether `code` begins with the `rt_sigreturn` system call, to which signal handlers return.
pub(crate) fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05") || code.starts_with(b"\xb8\x0f\0\0\0\x0f\x05")
}

pub(crate) const LONGEST_CALL: usize = 7;

/// Whether `code` could end with a call instruction.
pub fn ends_with_call(code: &[u8]) -> bool {
    (0..code.len()).any(|start| match code[start..] {
        [0xe8, _, _, _, _] => true,
        [0xff, modrm, ref rest @ ..] if modrm >> 3 & 7 == 2 => {
            let (mode, has_sib) = (modrm >> 6, modrm >> 6 != 3 && modrm & 7 == 4);
            let base = if has_sib { rest.first().map_or(0, |sib| sib & 7) } else { modrm & 7 };
            let displacement = match (mode, base) {
                (0, 5) | (2, _) => 4,
                (1, _) => 1,
                _ => 0,
            };
            rest.len() == usize::from(has_sib) + displacement
        }
        _ => false,
    })
}

/// Each place in `code`, which lies at `start`, that could be a direct call: its address and its target.
pub(crate) fn direct_calls(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    code.windows(5).zip(0..).filter_map(move |(bytes, offset)| {
        let [0xe8, a, b, c, d] = *bytes else { return None };
        let at = start.wrapping_add(offset);
        Some((at, at.wrapping_add(5).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())))
    })
}

/// Whether a function with this code begins by saving the frame pointer and setting its own.
pub(crate) fn sets_frame_pointer(code: &[u8]) -> bool {
    const BRANCH_TARGET: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    code.strip_prefix(BRANCH_TARGET).unwrap_or(code).starts_with(&[0x55, 0x48, 0x89, 0xe5])
}
