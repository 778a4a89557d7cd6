//! A tool's tests and rare paths.

use super::joins::Open;
use super::operations::condition_of;
use super::{Emitter, ExitKind};
use crate::assembler::{Alu, Transfer};
use crate::decode::{Kind, Operand};
use crate::registers::{SP, SPARE, TARGET, ZERO};
use crate::routines;
use crate::word::Word;
use vakt_ir::{Comparison, Control, Op, Place, Pointer, Routine, Test, Value, Version, parts};

impl Emitter<'_> {
    /// Adds a branch for one part of a test, to be aimed at the body. Nothing may be borrowed between two of them.
    pub(super) fn add_site(&mut self, branch: Word) {
        let site = self.code().branch(branch);
        self.out.sites.push(site);
    }

    fn test(&mut self, test: Test) {
        match test {
            Test::Declines(routine) => self.try_routine(routine),
            Test::Compare(comparison, a, b) => {
                let left = self.in_register(a);
                self.compare(comparison, left, b);
            }
            Test::CompareWith(comparison, value, place) => {
                let memory = self.place(place, 8);
                let found = self.scratch_after(memory.base);
                self.may_fault(place);
                self.code().load(found, memory);
                if matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
                    return self.compare(comparison, found, value);
                }
                let left = self.in_register(value);
                self.compare_in_order(comparison, left, found);
            }
            Test::Differs { place, size, byte } => self.differs(place, size, byte),
            Test::BelowStack { pointer, lowest } => self.below_stack(pointer, lowest),
            Test::AnyBits { place, mask } | Test::NoBits { place, mask } => {
                let memory = self.place(place, 4);
                let bits = self.scratch_after(memory.base);
                self.may_fault(place);
                self.code().transfer(Transfer::Load, 4, bits, memory);
                self.alu(Alu::And, bits, bits, u64::from(mask).into());
                let wants_any = matches!(test, Test::AnyBits { .. });
                self.add_site(if wants_any { Word::if_not_zero(bits) } else { Word::if_zero(bits) });
            }
        }
    }

    fn below_stack(&mut self, pointer: Pointer, lowest: u16) {
        let memory = self.addable(pointer, 0);
        let (address, other) = (self.scratch(), self.scratch());
        self.add_address(address, pointer, memory);
        let lowest = self.place(Place::Slot(lowest), 8);
        self.code().load(other, lowest);
        let saved = self.save_flags();
        self.code().compare(address, other);
        self.code().add_constant(other, SP, 0);
        self.code().select(address, condition_of(Comparison::Below), other, address);
        saved.inspect(|&saved| self.code().set_flags(saved));
        self.compare_in_order(Comparison::Below, address, other);
    }

    fn try_routine(&mut self, routine: Routine) {
        self.give_back(routines::ARGUMENTS);
        self.shadow_offset();
        routines::SCRATCH.into_iter().for_each(|register| self.borrow(register));
        self.mark(false);
        self.code().constant(TARGET, routines::entry(routine));
        self.code().call_through(TARGET);
        self.note_writes(routines::RESULT);
        if let Routine::Copy { gives_end: true, .. } = routine {
            // The length is added only after an answer, which leaves 0 in `TARGET` where a refusal leaves 1.
            self.code().add_constant(SPARE, TARGET, -1);
            self.code().alu(Alu::And, SPARE, SPARE, 2);
            self.code().alu(Alu::Add, 0, 0, SPARE);
        }
        self.add_site(Word::if_not_zero(TARGET));
    }

    pub(super) fn compare(&mut self, comparison: Comparison, mut left: u8, right: Value) {
        if !matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
            let right = self.in_register(right);
            return self.compare_in_order(comparison, left, right);
        }
        if right != Value::ZERO {
            let difference = self.scratch_after(left);
            self.alu(Alu::Sub, difference, left, right);
            left = difference;
        }
        self.add_site(if comparison == Comparison::Equal { Word::if_zero(left) } else { Word::if_not_zero(left) });
    }

    fn compare_in_order(&mut self, comparison: Comparison, left: u8, right: u8) {
        let saved = self.save_flags();
        self.code().compare(left, right);
        let Some(saved) = saved else { return self.add_site(Word::if_condition(condition_of(comparison))) };
        let holds = if self.registers.is_scratch(left) { left } else { self.scratch_after(right) };
        self.code().set_if(holds, condition_of(comparison));
        self.code().set_flags(saved);
        self.add_site(Word::if_not_zero(holds));
    }

    fn differs(&mut self, place: Place, size: u16, byte: u8) {
        let memory = self.place(place, size);
        if size == 16 && byte == 0 && memory.is_encodable_as_pair() {
            let both = [self.scratch_after(memory.base), self.scratch()];
            self.may_fault(place);
            self.code().transfer_pair(Transfer::Load, both, memory);
            self.code().alu(Alu::Or, both[0], both[0], both[1]);
            return self.add_site(Word::if_not_zero(both[0]));
        }
        let part = if size <= 8 && size.is_power_of_two() { self.scratch_after(memory.base) } else { self.scratch() };
        self.may_fault(place);
        for (offset, size) in parts(0, size) {
            let kind = if byte == 0 || size == 8 { Transfer::Load } else { Transfer::LoadSigned };
            self.code().transfer(kind, size, part, memory.plus(offset));
            if byte != 0 {
                self.code().alu(Alu::OrNot, part, ZERO, part);
            }
            self.add_site(Word::if_not_zero(part));
        }
    }

    pub(super) fn begin_if(&mut self, test: Test) {
        self.test(test);
        // The commonest shape by far: the test's own branches are the exit, with nothing to give back.
        if let Some(&[Op::Exit(version), Op::End]) = self.ops.get(self.position + 1..self.position + 3)
            && self.out.open.is_empty()
            && !self.out.sites.is_empty()
            && self.registers.state.is_settled()
        {
            self.exit_from_sites(ExitKind::Link, self.summary().pc, version);
            self.position += 2;
            return;
        }
        self.open_body();
    }

    /// Starts the body that the branches in `sites` lead to.
    fn open_body(&mut self) {
        let code = &mut self.out.parts[self.part].code;
        let join = match self.out.sites[..] {
            _ if self.out.open.is_empty() => code.here(),
            [site] if code.word_at(site) != Word::JUMP => {
                code.replace(site, code.word_at(site).inverted().0);
                self.out.sites.clear();
                site
            }
            _ => code.branch(Word::JUMP),
        };
        let body = self.out.parts[1].code.here();
        while let Some(site) = self.out.sites.pop() {
            self.aim_at_cold(site, body, false);
        }
        self.out.open.push(Open { state: self.registers.state, join });
        self.part = 1;
    }

    /// Compares the program's bytes from the current instruction up to the next branch or `isb`. Short of one, the
    /// processor itself may run code that has been changed.
    pub(super) fn verify(&mut self) {
        let (block, pc) = (self.block, self.summary().pc);
        let ends_run = |&at: &usize| {
            block.instructions[at].control != Control::Next || block.decoded[at].kind == Kind::Synchronises
        };
        let last = (self.index..block.instructions.len()).find(ends_run).unwrap_or(block.instructions.len() - 1);
        self.verified = last + 1;
        let bytes = &block.bytes[self.distance(pc)..self.distance(block.instructions[last].next_pc())];
        let start = self.address(Operand::fixed(pc));
        let (start, found, expected) = (self.rebased(start, 0), self.scratch(), self.scratch());
        self.mark(false);
        for (offset, size) in parts(0, bytes.len() as u16) {
            let part = &bytes[offset.into()..][..size.into()];
            self.code().transfer(Transfer::Load, size, found, start.plus(offset));
            self.code().constant(expected, part.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)));
            self.code().alu(Alu::Xor, found, found, expected);
            self.add_site(Word::if_not_zero(found));
        }
        self.leave_rarely(|emitter| emitter.leave(ExitKind::Stale, Version::default()));
    }

    /// Adds a rare path that does not come back, for the branches in `sites`.
    pub(super) fn leave_rarely(&mut self, path: impl FnOnce(&mut Self)) {
        self.registers.unpin_all();
        self.open_body();
        path(self);
        self.ended = true;
        self.end_if();
    }
}
