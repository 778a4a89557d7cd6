//! The program's own instructions: copied where they can be, and rewritten where they name their own address.

use super::allocator::home;
use super::{Emitter, ExitKind};
use crate::assembler::{Memory, fields};
use crate::context::{DETOUR_CALLER, EXCLUSIVE, THREAD_POINTER};
use crate::decode::Kind;
use crate::registers::{CONTEXT, LINK, ZERO};
use vakt_ir::{Control, Version};

impl Emitter<'_> {
    pub(super) fn begin(&mut self, index: usize) {
        (self.index, self.executed) = (index, false);
        self.forget_temporaries();
        self.mark(true);
        self.count();
        if self.placement.verify && index >= self.verified {
            self.verify();
        }
        // Nothing is mapped that low, so a detour resumes here.
        if self.decoded().kind == Kind::StandInReturn && self.summary().pc < vakt_abi::SMALLEST_PAGE {
            self.set_register(LINK, |code, link| code.load(link, Memory::context(DETOUR_CALLER)));
        }
    }

    pub(super) fn execute(&mut self) {
        let leave = |emitter: &mut Self, kind| emitter.leave(kind, Version::default());
        match (self.leg.turn.filter(|turn| turn.index == self.index), self.summary().control) {
            (Some(turn), _) => self.turn(turn),
            (_, Control::Next) => self.go_through(),
            (_, Control::Branch(target)) => self.branch(target, false),
            (_, Control::Jump(Some(target)) | Control::Call(Some(target))) => self.direct(target),
            (_, Control::Jump(None) | Control::Call(None) | Control::Return) => self.indirect(),
            (_, Control::Syscall) => leave(self, ExitKind::Syscall),
            (_, Control::ClientRequest) => leave(self, ExitKind::ClientRequest),
            (_, Control::Engine) if self.decoded().kind == Kind::Breakpoint => leave(self, ExitKind::Breakpoint),
            (_, Control::Engine) => leave(self, ExitKind::Unsupported),
        }
        self.executed = true;
    }

    /// Has `write` give one of the program's registers its new value, in the register that it is passed.
    pub(super) fn set_register(&mut self, register: u8, write: impl FnOnce(&mut crate::assembler::Assembler, u8)) {
        if register == CONTEXT {
            let value = self.scratch();
            write(self.code(), value);
            self.code().store(value, home(CONTEXT));
        } else if register != ZERO {
            write(self.code(), register);
            self.note_writes(1 << register);
        }
    }

    fn go_through(&mut self) {
        let (decoded, pc) = (self.decoded(), self.summary().pc);
        let word = decoded.word;
        match decoded.kind {
            Kind::Dropped => {}
            Kind::Address => self.set_register(word.rd(), |code, to| code.constant(to, word.relative_address(pc))),
            Kind::Literal => self.load_literal(),
            Kind::ReadsThreadPointer => {
                self.set_register(word.rd(), |code, to| code.load(to, Memory::context(THREAD_POINTER)));
            }
            Kind::SetsThreadPointer => {
                let value = self.program_register(word.rd());
                self.code().store(value, Memory::context(THREAD_POINTER));
            }
            Kind::ExclusiveLoad => self.load_exclusive(),
            Kind::ExclusiveStore => self.store_exclusive(),
            Kind::EndsExclusive => self.code().store(ZERO, Memory::context(EXCLUSIVE)),
            _ => self.copy(word.0),
        }
    }

    /// Adds a word that uses the same registers of the program's as the current instruction.
    fn copy(&mut self, word: u32) {
        let (read, written) = (self.decoded().general_read, self.decoded().general_written);
        self.give_back(read);
        if (read | written) & 1 << CONTEXT == 0 {
            self.mark(false);
            self.code().word(word);
            return self.note_writes(written);
        }
        // For this one instruction, another register points to the context.
        self.registers.pin(read | written);
        let context = self.scratch();
        let home = Memory { base: context, ..home(CONTEXT) };
        self.code().copy(context, CONTEXT);
        if read & 1 << CONTEXT != 0 {
            self.code().load(CONTEXT, home);
        }
        self.mark(false);
        self.code().word(word);
        if written & 1 << CONTEXT != 0 {
            self.code().store(CONTEXT, home);
        }
        self.code().copy(CONTEXT, context);
        self.note_writes(written);
    }

    /// It becomes a load through a register.
    fn load_literal(&mut self) {
        let (decoded, word) = (self.decoded(), self.decoded().word);
        let opcode = match (word.bit(26), word.bits(31, 30)) {
            (false, 0) => 0xb940_0000,
            (false, 1) => 0xf940_0000,
            (false, _) => 0xb980_0000,
            (true, 0) => 0xbd40_0000,
            (true, 1) => 0xfd40_0000,
            (true, _) => 0x3dc0_0000,
        };
        let address = self.scratch();
        self.code().constant(address, decoded.operands[0].displacement as u64);
        self.copy(opcode | fields(word.rd(), address, 0));
    }
}
