//! Branches, calls of the kernel, hints, barriers and system registers.

use super::Describer;
use super::conditions::{SINGLE_FLAGS, Source};
use crate::decode::{Kind, Operand};
use crate::registers::{LINK, SP, ZERO};
use crate::word::Branch;
use vakt_ir::flow::Binary;
use vakt_ir::{AccessKind, Control, Order};

// System registers and operations, by bits 20 to 5 of the instruction.
const THREAD_POINTER: u32 = 0xde82;
const FLAGS: u32 = 0xda10;
const RANDOM_NUMBERS: [u32; 2] = [0xd920, 0xd921];
const STREAMING_MODE: u32 = 0xda12;
const CLEAR_BLOCK: u32 = 0x5ba1;
/// These set the tags of MTE.
const CLEAR_TAGS: [u32; 2] = [0x5ba3, 0x5ba4];

impl Describer<'_> {
    pub(super) fn control(&mut self) -> Option<()> {
        let word = self.word;
        if let Some(branch) = word.branch() {
            self.direct_branch(branch);
        } else if word.bits(31, 25) == 0b110_1011 {
            self.indirect_branch()?;
        } else if word.matches(0xffe0_001f, 0xd400_0001) {
            self.summary.control = Control::Syscall;
            self.define(0);
        } else if word.matches(0xffe0_001f, 0xd420_0000) {
            (self.summary.control, self.decoded.kind) = (Control::Engine, Kind::Breakpoint);
        } else if word.bits(31, 22) == 0b11_0101_0100 {
            self.system()?;
        } else {
            // The others of this group are for a hypervisor or a debugger, and their copies fault.
            (word.bits(31, 24) == 0xd4).then_some(())?;
        }
        Some(())
    }

    fn set_link(&mut self) {
        let next_pc = self.flow.constant(self.summary.next_pc(), 8);
        self.write(LINK, next_pc);
    }

    fn direct_branch(&mut self, branch: Branch) {
        let (word, target) = (self.word, self.word.target(branch, self.summary.pc));
        let is_taken = match branch {
            Branch::Call => {
                self.summary.control = Control::Call(Some(target));
                return self.set_link();
            }
            Branch::OnFlags if word.bits(3, 1) != 7 => self.holds(word.bits(3, 0)),
            Branch::Always | Branch::OnFlags => return self.summary.control = Control::Jump(Some(target)),
            Branch::OnZero => {
                let tested = self.read(word.rd(), word.width());
                let is_zero = self.flow.equals_zero(tested);
                if word.bit(24) { self.opposite(is_zero) } else { is_zero }
            }
            Branch::OnBit => {
                let tested = self.read(word.rd(), 8);
                let is_set = self.bit(tested, word.tested_bit());
                if word.bit(24) { is_set } else { self.opposite(is_set) }
            }
        };
        self.summary.control = Control::Branch(target);
        self.flow.decide(is_taken);
    }

    fn indirect_branch(&mut self) -> Option<()> {
        let (word, opcode) = (self.word, self.word.bits(24, 21));
        let is_signed = word.bits(20, 11) == 0b11_1110_0001;
        (is_signed || word.matches(0x011f_fc1f, 0x001f_0000)).then_some(())?;
        let through = if is_signed && opcode == 2 { LINK } else { word.rn() };
        self.summary.control = match opcode {
            2 if through == LINK => Control::Return,
            // So `longjmp` ends.
            0 if through == LINK && !is_signed => Control::Return,
            0 | 2 | 8 => Control::Jump(None),
            1 | 9 => Control::Call(None),
            _ => return None,
        };
        if is_signed {
            self.decoded.kind = Kind::Authenticated;
            self.read_or_sp(word.rd(), 8);
        }
        let target = self.read(through, 8);
        self.flow.decide(target);
        if opcode % 8 == 1 {
            self.set_link();
        }
        Some(())
    }

    fn system(&mut self) -> Option<()> {
        let (word, name) = (self.word, self.word.bits(20, 5));
        match (word.bit(21), name) {
            (_, STREAMING_MODE) => return None,
            (false, _) if word.bits(20, 19) == 0 => self.hint_or_barrier()?,
            (false, CLEAR_BLOCK) => self.clear_block()?,
            (false, _) if CLEAR_TAGS.contains(&name) => return None,
            (false, FLAGS) => {
                let value = self.read(word.rd(), 8);
                let flags = [28, 29, 30, 31].map(|index| self.bit(value, index));
                self.set_conditions(Source::Flags(flags));
            }
            (true, FLAGS) => {
                let mut value = self.flow.constant(0, 8);
                for (index, flag) in (28..).zip(SINGLE_FLAGS) {
                    let flag = self.condition(flag);
                    let flag = self.flow.fit(flag, 8);
                    let moved = self.flow.binary_with(Binary::ShiftLeft, flag, index);
                    value = self.flow.binary(Binary::Xor, value, moved);
                }
                self.write(word.rd(), value);
            }
            (true, _) => self.define(word.rd()),
            (false, _) => _ = self.read(word.rd(), 8),
        }
        if name == THREAD_POINTER {
            self.decoded.kind = if word.bit(21) { Kind::ReadsThreadPointer } else { Kind::SetsThreadPointer };
        } else if RANDOM_NUMBERS.contains(&name) {
            let outcome = self.flow.unknown(1);
            self.set_conditions(Source::Opaque(outcome));
        }
        Some(())
    }

    /// `dc zva`.
    fn clear_block(&mut self) -> Option<()> {
        let (base, ignored_bits) = (Some(self.word.rd()).filter(|&base| base != ZERO)?, crate::cpu::zeroed_bits());
        let size = 1_u16 << ignored_bits;
        let access = self.access(Operand { ignored_bits, ..Operand::at(base, 0) }, AccessKind::Write, size);
        let zeros = self.flow.constant(0, size.min(64) as u8);
        (0..size).step_by(64).for_each(|offset| self.flow.store(access, offset, zeros));
        Some(())
    }

    fn hint_or_barrier(&mut self) -> Option<()> {
        let word = self.word;
        match (word.bits(18, 12), word.bits(11, 8), word.bits(7, 5)) {
            (0b011_0010, ..) => self.hint(word.bits(11, 5)),
            (0b011_0011, _, 2) => self.decoded.kind = Kind::EndsExclusive,
            (0b011_0011, _, 6) => self.decoded.kind = Kind::Synchronises,
            (0b011_0011, kinds, 4 | 5) => {
                self.summary.atomic = true;
                self.summary.order = [Order::Acquire, Order::Release]
                    .get((kinds as usize % 4).wrapping_sub(1))
                    .map_or(Order::SequentiallyConsistent, |&order| order);
            }
            // `cfinv`, `xaflag` and `axflag`.
            (0b000_0100, _, 0..3) => self.stir_conditions(None),
            // `smstart` and `smstop`.
            (0b011_0100, _, 3) => return None,
            _ => _ = self.read(word.rd(), 8),
        }
        Some(())
    }

    fn hint(&mut self, number: u32) {
        let (pointer, modifier) = match number {
            7 | 24..32 => (LINK, SP),
            8 | 10 | 12 | 14 => (17, 16),
            // `nop`, `bti`, and `chkfeat`, which then finds no feature.
            0 | 32 | 34 | 36 | 38 | 40 => return self.decoded.kind = Kind::Dropped,
            _ => return,
        };
        let signed = self.signed_pointer(pointer, modifier);
        self.write(pointer, signed);
    }
}
