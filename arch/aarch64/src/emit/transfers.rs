//! The program's branches, calls and returns, also where a trace goes on at their target.

use super::Emitter;
use super::allocator::home;
use crate::assembler::{Alu, Memory, fields};
use crate::context::DETOUR_RESUME;
use crate::decode::Kind;
use crate::lookup;
use crate::registers::{LINK, SP, SPARE, TARGET, ZERO};
use crate::word::{Branch, Word};
use vakt_ir::{Comparison, Control, Turn};

impl Emitter<'_> {
    fn set_link_if_call(&mut self) {
        if matches!(self.summary().control, Control::Call(_)) {
            let next_pc = self.summary().next_pc();
            self.set_register(LINK, |code, link| code.constant(link, next_pc));
        }
    }

    pub(super) fn direct(&mut self, target: u64) {
        self.set_link_if_call();
        self.settle();
        self.go_on(Word::JUMP, target);
        self.ended = true;
    }

    /// Copies the program's value of a register, which may be the zero register, into a taken one that has been saved.
    fn fetch(&mut self, to: u8, register: u8) {
        if self.registers.is_clobbered(register) {
            self.code().load(to, home(register));
        } else {
            self.code().alu(Alu::Or, to, ZERO, register);
        }
        self.borrow(to);
    }

    /// Leaves for `target` if the current instruction's condition holds, or if it does not.
    pub(super) fn branch(&mut self, target: u64, is_inverted: bool) {
        self.settle();
        let word = self.decoded().word;
        let mut tested = word.rd();
        if word.branch() != Some(Branch::OnFlags) && self.registers.is_clobbered(tested) {
            self.fetch(TARGET, tested);
            tested = TARGET;
        }
        let branch = match word.branch() {
            Some(Branch::OnZero) => Word(word.0 & 0xff00_0000 | u32::from(tested)),
            Some(Branch::OnBit) => {
                // That kind reaches only 32 KiB.
                self.borrow(TARGET);
                self.code().field(TARGET, tested, word.tested_bit(), 1, false);
                Word(Word::if_zero(TARGET).0 | word.0 & 1 << 24)
            }
            _ => Word::if_condition(word.bits(3, 0)),
        };
        self.go_on(if is_inverted { branch.inverted() } else { branch }, target);
    }

    /// The register that an indirect branch or a return goes through.
    fn target_register(&self) -> u8 {
        if self.summary().control == Control::Return { LINK } else { self.decoded().word.rn() }
    }

    pub(super) fn indirect(&mut self) {
        self.settle();
        self.fetch(TARGET, self.target_register());
        match self.decoded().kind {
            Kind::Authenticated => self.authenticate(),
            Kind::StandInReturn => {
                self.borrow(SPARE);
                self.code().load(SPARE, Memory::context(DETOUR_RESUME));
                self.code().skip(Word::if_zero(SPARE), 2);
                self.code().copy(LINK, SPARE);
                self.code().store(ZERO, Memory::context(DETOUR_RESUME));
            }
            _ => {}
        }
        self.set_link_if_call();
        self.note_target();
        let version = self.successor;
        lookup::dispatch(self.code(), version);
        self.ended = true;
    }

    /// Checks the signature of the target, with the key and the modifier that the branch would use.
    fn authenticate(&mut self) {
        const AUTHENTICATE: u32 = 0xdac1_1000;
        let word = self.decoded().word;
        let mut modifier = SP;
        if self.summary().control != Control::Return && !(word.bit(24) && word.rd() == SP) {
            self.fetch(SPARE, if word.bit(24) { word.rd() } else { ZERO });
            modifier = SPARE;
        }
        self.mark(false);
        self.code().word(AUTHENTICATE | word.0 & 1 << 10 | fields(TARGET, modifier, 0));
    }

    /// Runs the current instruction, and falls through if it goes to the turn's target.
    pub(super) fn turn(&mut self, Turn { target, is_certain, .. }: Turn) {
        match self.summary().control {
            Control::Branch(_) => self.branch(self.summary().next_pc(), true),
            Control::Jump(None) | Control::Call(None) | Control::Return if !is_certain => {
                let found = self.program_register(self.target_register());
                self.compare(Comparison::NotEqual, found, target.into());
                self.leave_rarely(Self::indirect);
            }
            _ => {}
        }
        self.set_link_if_call();
    }
}
