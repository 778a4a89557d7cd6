//! What an instruction does with registers and flags.
//!
//! That is slow to work out and depends only on the instruction's *form*: its opcode, prefixes and registers. A program
//! has few forms, so the answers are remembered.

use crate::decode::{ALL_FLAGS, flag_use};
use crate::registers::{
    ALL_HIGH_VECTORS, ALL_LOW_HALVES, ALL_UPPER_HALVES, CONDITION_CELL, MASK_CELL, MMX_CELL, R11, RAX, RCX, X87_CELL,
    cells_of,
};
use iced_x86::{
    CpuidFeature, EncodingKind, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess,
    OpKind, Register,
};
use std::sync::{Mutex, MutexGuard};
use vakt_ir::{AccessKind, Cells};

const REMEMBERED_BITS: u32 = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Usage {
    /// Both include the stack pointer.
    pub reads: Cells,
    pub writes: Cells,
    /// General registers whose old value matters.
    pub general_read: u16,
    pub flags_read: u8,
    pub flags_killed: u8,
    /// How the written memory operand is used.
    pub memory: Option<AccessKind>,
    pub vector: bool,
    pub atomic: bool,
    /// It goes on to the next instruction, and the engine has no part in it.
    pub goes_on: bool,
    /// It has an operand in memory, written or not, or moves the stack pointer.
    pub may_access: bool,
    /// It does the same wherever it lies, and whatever `fs` and `gs` hold.
    pub is_movable: bool,
    pub uses_avx512: bool,
}

impl Usage {
    const NONE: Self = Self {
        reads: Cells::NONE,
        writes: Cells::NONE,
        general_read: 0,
        flags_read: 0,
        flags_killed: 0,
        memory: None,
        vector: false,
        atomic: false,
        goes_on: false,
        may_access: false,
        is_movable: false,
        uses_avx512: false,
    };

    #[inline(never)]
    pub fn of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        let (mut usage, info) =
            (Self::NONE, factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE));
        for used in info.used_registers() {
            usage.add_register(used.register(), used.access());
        }
        (usage.flags_read, usage.flags_killed) = flag_use(instruction);
        if usage.flags_read != 0 {
            usage.reads |= CONDITION_CELL;
        }
        if instruction.rflags_modified() as u8 & ALL_FLAGS != 0 {
            usage.writes |= CONDITION_CELL;
        }
        usage.add_hidden_registers(instruction);

        let operand = (0..instruction.op_count()).find(|&operand| instruction.op_kind(operand) == OpKind::Memory);
        usage.memory = operand.and_then(|operand| match info.op_access(operand) {
            OpAccess::None | OpAccess::NoMemAccess => None,
            OpAccess::Read | OpAccess::CondRead => Some(AccessKind::Read),
            OpAccess::Write | OpAccess::CondWrite => Some(AccessKind::Write),
            OpAccess::ReadWrite | OpAccess::ReadCondWrite => {
                Some(if saves_state(instruction) { AccessKind::Write } else { AccessKind::Modify })
            }
        });
        usage.atomic = instruction.has_lock_prefix()
            || instruction.mnemonic() == Mnemonic::Mfence
            || (instruction.mnemonic() == Mnemonic::Xchg && usage.memory.is_some());
        usage.uses_avx512 = instruction.encoding() == EncodingKind::EVEX
            || instruction.encoding() == EncodingKind::VEX
                && !saves_state(instruction)
                && (usage.reads | usage.writes) & (MASK_CELL | ALL_HIGH_VECTORS) == MASK_CELL;
        crate::decode::classify(instruction, &mut usage);
        usage
    }

    fn add_register(&mut self, register: Register, access: OpAccess) {
        let cells = cells_of(register);
        let whole = access == OpAccess::Write && !register.is_gpr8() && !register.is_gpr16();
        if access != OpAccess::Write {
            self.reads |= cells;
        }
        if !matches!(access, OpAccess::Read | OpAccess::CondRead) {
            self.writes |= cells;
        }
        if !whole {
            self.general_read |= cells.0 as u16;
        }
        self.vector |= register.is_vector_register();
    }

    /// Registers that the decoder does not list, or lists too widely.
    fn add_hidden_registers(&mut self, instruction: &Instruction) {
        use CpuidFeature::{FPU, FPU287, FPU387};
        let saved_state = ALL_LOW_HALVES | ALL_UPPER_HALVES | ALL_HIGH_VECTORS | X87_CELL | MMX_CELL | MASK_CELL;
        if instruction.mnemonic() == Mnemonic::Vzeroupper {
            (self.reads, self.writes) = (Cells::NONE, ALL_UPPER_HALVES);
        } else if instruction.mnemonic() == Mnemonic::Syscall {
            (self.reads, self.writes) = (Cells::NONE, Cells(1 << RAX | 1 << RCX | 1 << R11));
        } else if saves_state(instruction) {
            self.reads |= saved_state;
        } else if restores_state(instruction) {
            self.writes |= saved_state;
        } else if matches!(instruction.cpuid_features().first(), Some(FPU | FPU287 | FPU387)) {
            self.reads |= X87_CELL;
            self.writes |= X87_CELL;
        }
    }
}

pub(crate) fn saves_state(instruction: &Instruction) -> bool {
    use Mnemonic::{Fxsave, Fxsave64, Xsave, Xsave64, Xsavec, Xsavec64, Xsaveopt, Xsaveopt64};
    matches!(instruction.mnemonic(), Fxsave | Fxsave64 | Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64)
}

pub(crate) fn restores_state(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Fxrstor | Mnemonic::Fxrstor64 | Mnemonic::Xrstor | Mnemonic::Xrstor64)
}

/// All that a [`Usage`] depends on. It is never 0.
#[inline]
fn form_of(it: &Instruction) -> [u64; 2] {
    let operands = [it.op0_register(), it.op1_register(), it.op2_register(), it.op3_register()];
    let registers =
        operands.into_iter().chain([it.memory_base(), it.memory_index(), it.segment_prefix(), it.op_mask()]);
    let prefixes = [true, it.has_lock_prefix(), it.has_rep_prefix(), it.has_repne_prefix(), it.zeroing_masking()];
    // A shift's count decides which flags it sets. The kinds tell memory from a register, and the width of a pointer.
    let kinds = [it.op0_kind(), it.op1_kind(), it.op2_kind()];
    let count = if kinds.contains(&OpKind::Immediate8) { it.immediate8() } else { 0 };
    let rest = kinds.into_iter().fold(u64::from(count) << 16 | it.code() as u64, |all, kind| all << 8 | kind as u64);
    [
        registers.fold(0, |all, register| all << 8 | register as u64),
        prefixes.into_iter().fold(rest, |all, has| all << 1 | u64::from(has)),
    ]
}

/// The latest form that had each hash.
pub(crate) struct Remembered([([u64; 2], Usage); 1 << REMEMBERED_BITS]);

impl Remembered {
    /// `None` while another thread has it.
    pub fn take() -> Option<MutexGuard<'static, Self>> {
        static ALL: Mutex<Remembered> = Mutex::new(Remembered([([0; 2], Usage::NONE); _]));
        ALL.try_lock().ok()
    }

    #[inline]
    pub fn usage(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) -> &Usage {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let form = form_of(instruction);
        let hash = (form[0].wrapping_mul(ODD).rotate_left(32) ^ form[1]).wrapping_mul(ODD);
        let entry = &mut self.0[(hash >> (64 - REMEMBERED_BITS)) as usize];
        if entry.0 != form {
            *entry = (form, Usage::of(instruction, factory));
        }
        &entry.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_of_one_form_have_one_usage() {
        let (mut factory, mut seen, mut state) =
            (InstructionInfoFactory::new(), std::collections::HashMap::new(), 1_u64);
        let noise = std::iter::repeat_with(|| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 56) as u8
        });
        let mut bytes = std::fs::read("/proc/self/exe").unwrap();
        bytes.splice(bytes.len().min(1 << 20).., noise.take(1 << 20));
        let mut repeats = 0;
        for instruction in iced_x86::Decoder::new(64, &bytes, 0) {
            let usage = Usage::of(&instruction, &mut factory);
            let earlier = seen.insert(form_of(&instruction), usage);
            assert!(earlier.is_none_or(|earlier| earlier == usage), "{instruction}: {usage:?}, {earlier:?}");
            repeats += usize::from(earlier.is_some());
        }
        assert!(repeats > 100_000 && seen.len() > 10_000);
    }
}
