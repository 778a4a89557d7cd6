//! The program's own instructions: copied where they can be, rewritten where they name `rip`, `fs` or `gs`, or branch.

use super::allocator::State;
use super::{Emitter, ExitKind};
use crate::assembler::{Condition, Memory, fits_i32};
use crate::context::{FS_BASE, GS_BASE};
use crate::decode::{Operand, Segment, is_prefetch};
use crate::lookup;
use crate::registers::{CONDITION_CELL, RAX, RBP, RCX, RSP, general_number};
use iced_x86::{Code, Mnemonic, OpKind, Register};
use vakt_ir::{Control, Op, Place, Shape, Test};

const PREFETCH: &[u8] = &[0x0f, 0x18];

impl<'a> Emitter<'a> {
    #[inline]
    pub(super) fn begin(&mut self, index: usize) {
        (self.index, self.executed, self.registers.latest_exit) = (index, false, None);
        self.forget_temporaries();
        if !self.flags_are_live() {
            self.registers.state.flags_saved = false;
            self.registers.state.flags_clobbered = false;
        }
        self.mark(true);
        self.count();
        if self.placement.verify && index >= self.verified {
            self.verify();
        }
        if matches!(self.summary().control, Control::Branch(_)) && self.decoded().is_stepped_repeat() {
            self.give_back_all();
            self.short_branch(&[0xe3], self.summary().next_pc());
        }
    }

    fn bytes(&self) -> &'a [u8] {
        &self.block.bytes[self.distance(self.summary().pc)..][..self.summary().length.into()]
    }

    #[inline]
    pub(super) fn execute(&mut self) {
        let State { clobbered, flags_clobbered, .. } = self.registers.state;
        if !self.decoded().is_copied | (clobbered != 0) | flags_clobbered {
            return self.execute_any();
        }
        self.mark(false);
        self.copy_bytes();
        self.note_writes();
        self.executed = true;
        self.copy_following();
    }

    /// Half of all instructions get nothing added, and those that come next are copied in one piece. Nothing is borrowed.
    #[inline(always)]
    fn copy_following(&mut self) {
        let (first, decoded) = (self.index + 1, &self.block.decoded[..]);
        let (mut end, mut written) = (first, 0);
        while let Some([Op::Begin(_), Op::Execute, Op::Begin(_)]) = self.ops[self.position + 1..].first_chunk()
            && decoded[end].is_copied & (end != self.counts_at) & !self.placement.verify
        {
            written |= decoded[end].general_written;
            (end, self.position) = (end + 1, self.position + 2);
        }
        if end > first {
            let [start, after] = [first, end].map(|index| self.distance(self.block.instructions[index].pc));
            self.mark_copies(start);
            self.out.parts[0].code.bytes.extend::<32>(self.block.bytes.with_spare(start), after - start);
            (self.registers.state.saved, self.registers.state.flags_saved) =
                (self.registers.state.saved & !written, false);
        }
    }

    #[inline(never)]
    fn execute_any(&mut self) {
        let (summary, instruction) = (self.summary(), &self.decoded().instruction);
        if let Some(turn) = self.leg.turn.filter(|turn| turn.index == self.index) {
            self.turn(turn);
            self.executed = true;
            return;
        }
        match summary.control {
            Control::Next => self.copy_instruction(),
            Control::Branch(target) => self.branch(target),
            Control::Jump(Some(target)) | Control::Call(Some(target)) => {
                self.give_back_all();
                self.push_return_address();
                if instruction.mnemonic() == Mnemonic::Xbegin {
                    // A transaction may always abort, and one that held translated code soon would.
                    self.code().constant(RAX, 0);
                }
                self.go_on(None, target);
            }
            Control::Jump(None) | Control::Call(None) => self.indirect(),
            Control::Return => self.return_to_caller(),
            Control::Syscall => self.leave(ExitKind::Syscall),
            Control::ClientRequest => self.leave(ExitKind::ClientRequest),
            Control::Engine => self.leave(match instruction.code() {
                Code::Cpuid => ExitKind::Identify,
                Code::Int3 | Code::Int_imm8 => ExitKind::Breakpoint,
                Code::Int1 => ExitKind::DebugTrap,
                _ => ExitKind::Unsupported,
            }),
        }
        self.executed = true;
        self.ended = !matches!(summary.control, Control::Next | Control::Branch(_));
    }

    pub(super) fn push_return_address(&mut self) {
        if matches!(self.summary().control, Control::Call(_)) {
            self.mark(false);
            self.push_constant(self.summary().next_pc());
        }
    }

    /// Tells the allocator what the instruction just added has overwritten.
    #[inline]
    fn note_writes(&mut self) {
        let (written, sets_flags) =
            (self.decoded().general_written, !(self.summary().writes & CONDITION_CELL).is_empty());
        let state = &mut self.registers.state;
        state.saved &= !written;
        state.clobbered &= !written;
        state.flags_saved &= !sets_flags;
    }

    fn copy_instruction(&mut self) {
        let (decoded, summary) = (self.decoded(), self.summary());
        let instruction = &decoded.instruction;
        if !((summary.reads | summary.writes) & CONDITION_CELL).is_empty() {
            self.give_back_flags();
        }
        self.give_back(decoded.general_read);
        self.registers.pin(decoded.general_read | decoded.general_written);
        let segmented = matches!(instruction.segment_prefix(), Register::FS | Register::GS)
            && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        match instruction.mnemonic() {
            Mnemonic::Nop | Mnemonic::Endbr64 => {}
            Mnemonic::Rdfsbase | Mnemonic::Rdgsbase | Mnemonic::Wrfsbase | Mnemonic::Wrgsbase => self.segment_base(),
            Mnemonic::Lea if decoded.relative_at != 0 && !instruction.op0_register().is_gpr16() => {
                let (address, to) = (instruction.memory_displacement64(), instruction.op0_register());
                let address = if to.is_gpr32() { address & u64::from(u32::MAX) } else { address };
                self.code().constant(general_number(to).unwrap_or_default(), address);
            }
            Mnemonic::Lea if decoded.relative_at == 0 => self.verbatim(),
            _ if segmented => self.rewrite(),
            _ if decoded.relative_at != 0 => self.relative(),
            _ if is_prefetch(instruction) => self.prefetch(),
            _ => self.verbatim(),
        }
        self.note_writes();
    }

    fn verbatim(&mut self) {
        // The processor can stop a block copy half way, and take it up again from its start.
        self.mark(self.summary().accesses().first().is_some_and(|access| access.shape == Shape::Repeated));
        self.copy_bytes();
    }

    #[inline]
    fn copy_bytes(&mut self) {
        let (bytes, length) = (self.block.bytes.with_spare(self.distance(self.summary().pc)), self.summary().length);
        self.code().bytes.extend::<16>(bytes, length.into());
    }

    /// The access that the program prepares for would otherwise wait for its shadow.
    fn prefetch(&mut self) {
        self.verbatim();
        let reads_shadow = |op: &Op| {
            matches!(
                op,
                Op::If(Test::Differs { place: Place::Shadow(..), .. }) | Op::Load { place: Place::Shadow(..), .. }
            )
        };
        let shadow = Operand::explicit(&self.decoded().instruction).plain_shadow();
        if let Some(shadow) = shadow.filter(|_| self.ops.iter().any(reads_shadow)) {
            self.code().with_memory(4, PREFETCH, 1, shadow);
        }
    }

    fn segment_base(&mut self) {
        let instruction = &self.decoded().instruction;
        let (mnemonic, operand) = (instruction.mnemonic(), instruction.op0_register());
        let base =
            Memory::thread(if matches!(mnemonic, Mnemonic::Rdfsbase | Mnemonic::Wrfsbase) { FS_BASE } else { GS_BASE });
        let (register, size) = (general_number(operand).unwrap_or_default(), operand.size() as u8);
        if matches!(mnemonic, Mnemonic::Rdfsbase | Mnemonic::Rdgsbase) {
            self.code().load(size, register, base);
        } else {
            self.code().store_immediate(8, base, 0);
            self.code().store(size, base, register);
        }
    }

    /// An operand relative to `rip` gets a new displacement where one reaches.
    fn relative(&mut self) {
        let (decoded, bytes) = (self.decoded(), self.bytes());
        let (target, at) = (decoded.instruction.memory_displacement64(), usize::from(decoded.relative_at));
        if decoded.instruction.memory_base() != Register::RIP || !(self.in_reach(target) || fits_i32(target as i64)) {
            return self.rewrite();
        }
        let near = self.in_reach(target);
        // An absolute address takes an index field, which a stray REX.X would fill.
        let plain = bytes.len() < 15 && !bytes[..at - 1].iter().any(|byte| matches!(byte & 0xf2, 0x42 | 0x62 | 0xc0));
        if !near && !plain {
            return self.rewrite();
        }
        self.mark(false);
        let code = self.code();
        let end = code.here() + bytes.len() as u64;
        code.raw(&bytes[..at - 1]);
        if near {
            code.byte(bytes[at - 1]);
            code.dword(target.wrapping_sub(end) as u32);
        } else {
            code.raw(&[bytes[at - 1] & !7 | RSP, RSP << 3 | RBP]);
            code.dword(target as u32);
        }
        code.raw(&bytes[at + 4..]);
    }

    /// Encodes the instruction again, with its address in a borrowed register.
    fn rewrite(&mut self) {
        let instruction = &self.decoded().instruction;
        let mut operand = Operand::explicit(instruction);
        if instruction.mnemonic() == Mnemonic::Lea {
            operand.segment = Segment::Flat;
        }
        let mut memory = self.address(operand);
        if instruction.mnemonic() == Mnemonic::Xlatb {
            let (table, index) = (self.scratch(), self.scratch());
            self.code().lea(table, memory);
            self.code().zero_extend(1, index, RAX);
            memory = Memory::sum(table, index);
        }
        let (base, displacement) = match memory {
            Memory { base: Some(base @ ..8), index: None, narrow: false, displacement, .. } => (base, displacement),
            _ => {
                self.registers.unpin_all();
                self.registers.pin(self.decoded().general_read | self.decoded().general_written);
                let base = self.legacy_scratch();
                self.code().lea(base, memory);
                (base, 0)
            }
        };
        self.mark(false);
        let bytes = self.bytes();
        self.code().readdressed(instruction, bytes, base, displacement);
    }

    /// An instruction with only an eight-bit displacement, which jumps to an exit.
    fn short_branch(&mut self, opcode: &[u8], target: u64) {
        self.code().raw(opcode);
        self.code().raw(&[2, 0xeb, 0]);
        let after = self.code().bytes.len();
        self.go_on(None, target);
        self.code().bytes[after - 1] = (self.code().bytes.len() - after) as u8;
    }

    /// That of the current instruction, which is an ordinary conditional jump.
    pub(super) fn condition(&self) -> Condition {
        let bytes = self.bytes();
        Condition(bytes[bytes.len() - if self.decoded().instruction.is_jcc_short() { 2 } else { 5 }] & 15)
    }

    fn branch(&mut self, target: u64) {
        let (instruction, bytes) = (&self.decoded().instruction, self.bytes());
        if instruction.is_jcc_short_or_near() {
            return self.leave_if(self.condition(), target);
        }
        self.give_back_all();
        if self.decoded().is_stepped_repeat() {
            self.mark(false);
            bytes.iter().filter(|byte| !matches!(byte, 0xf2 | 0xf3)).for_each(|&byte| self.code().byte(byte));
            self.code().lea(RCX, Memory::at(RCX, -1));
            let goes_on = if instruction.has_repne_prefix() { Condition::EQUAL.inverse() } else { Condition::EQUAL };
            self.go_on((instruction.rflags_modified() != 0).then_some(goes_on), target);
        } else {
            self.short_branch(&bytes[..bytes.len() - 1], target);
        }
        self.note_writes();
    }

    pub(super) fn indirect(&mut self) {
        self.give_back_flags();
        let instruction = &self.decoded().instruction;
        if let Some(register) = general_number(instruction.op0_register()) {
            self.give_back(1 << register);
            self.borrow(RAX);
            self.code().copy(RAX, register);
        } else {
            let memory = self.address(Operand::explicit(instruction));
            self.borrow(RAX);
            self.mark(false);
            self.code().load(8, RAX, memory);
        }
        self.push_return_address();
        self.dispatch();
    }

    pub(super) fn return_to_caller(&mut self) {
        let arguments = self.decoded().instruction.stack_pointer_increment() - 8;
        self.give_back_flags();
        self.borrow(RAX);
        self.mark(false);
        self.code().pop(RAX);
        if arguments != 0 {
            self.code().lea(RSP, Memory::at(RSP, arguments.into()));
        }
        self.dispatch();
        self.ended = true;
    }

    fn dispatch(&mut self) {
        self.note_target();
        self.borrow(RCX);
        self.give_back(!(1 << RAX | 1 << RCX));
        let version = self.successor;
        lookup::dispatch(self.code(), version);
    }
}
