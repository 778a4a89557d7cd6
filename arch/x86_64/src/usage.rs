//! What an instruction does with registers and flags.
//!
//! That is slow to work out and depends only on the instruction's *form*: its opcode, its prefixes and the registers
//! that are its operands. A program has few forms, so the answers are remembered.

use crate::decode::{ALL_FLAGS, flag_use};
use crate::registers::{
    ALL_HIGH_VECTORS, ALL_LOW_HALVES, ALL_UPPER_HALVES, CONDITION_CELL, MASK_CELL, MMX_CELL, R11, RAX, RCX, X87_CELL,
    cells_of,
};
use iced_x86::{
    CpuidFeature, EncodingKind, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess,
    OpKind, Register,
};
use std::sync::{LazyLock, Mutex, MutexGuard};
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
    /// The constants below.
    traits: u8,
}

impl Usage {
    /// It works out the address of its written operand in memory, whether or not it then goes there.
    const READS_ADDRESS: u8 = 1;
    pub const VECTOR: u8 = 2;
    pub const ATOMIC: u8 = 4;
    /// It goes on to the next instruction, and the engine has no part in it.
    pub const GOES_ON: u8 = 8;
    /// It has an operand in memory, written or not, or moves the stack pointer.
    pub const MAY_ACCESS: u8 = 16;
    /// It does the same wherever it lies, and whatever `fs` and `gs` hold.
    pub const MOVABLE: u8 = 32;
    pub const AVX512: u8 = 64;

    const NONE: Self = Self {
        reads: Cells::NONE,
        writes: Cells::NONE,
        general_read: 0,
        flags_read: 0,
        flags_killed: 0,
        memory: None,
        traits: 0,
    };

    /// Whether it has all of these traits.
    #[inline(always)]
    pub fn is(&self, traits: u8) -> bool {
        self.traits & traits == traits
    }

    pub fn note(&mut self, traits: u8, has_them: bool) {
        self.traits |= if has_them { traits } else { 0 };
    }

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
        usage.note(Self::READS_ADDRESS, operand.is_some_and(|operand| info.op_access(operand) != OpAccess::None));
        usage.memory = operand.and_then(|operand| match info.op_access(operand) {
            OpAccess::None | OpAccess::NoMemAccess => None,
            OpAccess::Read | OpAccess::CondRead => Some(AccessKind::Read),
            OpAccess::Write | OpAccess::CondWrite => Some(AccessKind::Write),
            OpAccess::ReadWrite | OpAccess::ReadCondWrite => {
                Some(if saves_state(instruction) { AccessKind::Write } else { AccessKind::Modify })
            }
        });
        let is_atomic = instruction.has_lock_prefix()
            || instruction.mnemonic() == Mnemonic::Mfence
            || (instruction.mnemonic() == Mnemonic::Xchg && usage.memory.is_some());
        let uses_avx512 = instruction.encoding() == EncodingKind::EVEX
            || instruction.encoding() == EncodingKind::VEX
                && !saves_state(instruction)
                && (usage.reads | usage.writes) & (MASK_CELL | ALL_HIGH_VECTORS) == MASK_CELL;
        usage.note(Self::ATOMIC, is_atomic);
        usage.note(Self::AVX512, uses_avx512);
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
        self.note(Self::VECTOR, register.is_vector_register());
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

/// The bit of a whole general register, or 0.
#[inline]
fn general_bit(register: Register) -> u16 {
    1_u16.unbounded_shl((register as u32).wrapping_sub(Register::RAX as u32))
}

/// All that a [`Usage`] depends on, but for the whole general registers of an address. It is never 0. The few
/// instructions that have more to them have no form.
#[inline]
fn form_of(it: &Instruction) -> Option<u64> {
    use Mnemonic::{And, Cmp, Mov, Or, Test};
    let [base, index] = odd_address_registers(it);
    let is_usual = matches!(base, Register::None | Register::RIP)
        & ([index, it.op3_register(), it.op_mask()] == [Register::None; 3])
        & !it.zeroing_masking();
    // A shift's count decides which flags it sets. The kinds tell memory from a register, and the width of a pointer.
    let has_byte = [it.op0_kind(), it.op1_kind(), it.op2_kind()].contains(&OpKind::Immediate8);
    let count = if has_byte && !matches!(it.mnemonic(), And | Cmp | Mov | Or | Test) { it.immediate8() } else { 0 };
    let fields = [
        (1, 1),
        (13, it.code() as u64),
        (8, it.op0_register() as u64),
        (8, it.op1_register() as u64),
        (8, it.op2_register() as u64),
        (5, it.op0_kind() as u64),
        (5, it.op1_kind() as u64),
        (8, count.into()),
        (3, (it.segment_prefix() as u64).saturating_sub(Register::ES as u64 - 1)),
        (1, (base == Register::RIP).into()),
        (1, it.has_lock_prefix().into()),
        (1, it.has_rep_prefix().into()),
        (1, it.has_repne_prefix().into()),
    ];
    is_usual.then(|| fields.into_iter().fold(0, |form, (bits, field)| form << bits | field))
}

/// The base and the index, unless they are whole general registers.
#[inline]
fn odd_address_registers(it: &Instruction) -> [Register; 2] {
    [it.memory_base(), it.memory_index()]
        .map(|register| if general_bit(register) == 0 { register } else { Register::None })
}

/// The latest form that had each hash.
pub(crate) struct Remembered(Box<[Entry; 1 << REMEMBERED_BITS]>);

/// It takes half a cache line.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Entry(u64, Usage);

const _: () = assert!(size_of::<Entry>() == 32);

impl Default for Remembered {
    fn default() -> Self {
        let entries = vec![Entry(0, Usage::NONE); 1 << REMEMBERED_BITS];
        Self(entries.try_into().ok().expect("it has that length"))
    }
}

impl Remembered {
    /// `None` while another thread has it. It lies in the heap, whose first pages are cheaper than a static's.
    pub fn take() -> Option<MutexGuard<'static, Self>> {
        static ALL: LazyLock<Mutex<Remembered>> = LazyLock::new(Default::default);
        ALL.try_lock().ok()
    }

    #[inline]
    pub fn usage(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Usage {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let Some(form) = form_of(instruction) else { return Usage::of(instruction, factory) };
        let entry = &mut self.0[((form ^ form >> 32).wrapping_mul(ODD) >> (64 - REMEMBERED_BITS)) as usize];
        if entry.0 != form {
            let (mut bare, [base, index]) = (*instruction, odd_address_registers(instruction));
            bare.set_memory_base(base);
            bare.set_memory_index(index);
            *entry = Entry(form, Usage::of(&bare, factory));
        }
        let address = general_bit(instruction.memory_base()) | general_bit(instruction.memory_index());
        let (usage, address) = (entry.1, if entry.1.is(Usage::READS_ADDRESS) { address } else { 0 });
        Usage { reads: usage.reads | Cells(address.into()), general_read: usage.general_read | address, ..usage }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_remembered_of_a_form_holds_for_each_of_its_instructions() {
        let (mut factory, mut seen, mut state) =
            (InstructionInfoFactory::new(), std::collections::HashMap::new(), 1_u64);
        let mut remembered = Remembered::default();
        let noise = std::iter::repeat_with(|| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 56) as u8
        });
        let mut bytes = std::fs::read("/proc/self/exe").unwrap();
        bytes.splice(bytes.len().min(1 << 20).., noise.take(1 << 20));
        let mut repeats = 0;
        for instruction in iced_x86::Decoder::new(64, &bytes, 0) {
            let usage = Usage::of(&instruction, &mut factory);
            assert_eq!(remembered.usage(&instruction, &mut factory), usage, "{instruction}");
            // The table is small, so this also asks it after another instruction of the form, however long ago.
            let earlier = seen.insert(form_of(&instruction), instruction);
            if let Some(earlier) = earlier {
                assert_eq!(remembered.usage(&earlier, &mut factory), Usage::of(&earlier, &mut factory), "{earlier}");
            }
            repeats += usize::from(earlier.is_some());
        }
        assert!(repeats > 100_000 && seen.len() > 10_000);
    }
}
