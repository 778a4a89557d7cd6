//! A tool's tests and rare paths.

use super::allocator::State;
use super::joins::Open;
use super::operations::{condition_of, immediate};
use super::{Emitter, ExitKind};
use crate::assembler::{Alu, Condition, Memory};
use crate::registers::{R8, RAX, RBP, RCX, RDX, RSP};
use crate::routines;
use vakt_ir::{AccessKind, Anchor, Control, Op, Place, Pointer, Routine, Test, Value, Version, parts};

impl Emitter<'_> {
    /// Adds a jump for one part of a test, to be aimed at the body.
    pub(super) fn jump_to_body(&mut self, condition: Option<Condition>) {
        let site = self.code().patchable_jump(condition, 0);
        self.out.sites.push(site);
    }

    #[inline(never)]
    fn test(&mut self, test: Test) {
        if let Test::Differs { place, size, byte: 0 } = test
            && size <= 8
            && size.is_power_of_two()
            && self.flags_are_live()
            && !self.registers.state.flags_clobbered
        {
            // `jrcxz` needs no flags, and is cheaper than saving them.
            let memory = self.place(place);
            self.borrow(RCX);
            self.may_fault(place);
            self.code().load(size as u8, RCX, memory);
            self.code().raw(&[0xe3, 0]);
            let after = self.code().bytes.len();
            self.jump_to_body(None);
            self.code().bytes[after - 1] = (self.code().bytes.len() - after) as u8;
            return;
        }
        self.borrow_flags();
        match test {
            Test::Declines(routine) => self.try_routine(routine),
            Test::Compare(comparison, a, b) => {
                self.compare(a, b);
                self.jump_to_body(Some(condition_of(comparison)));
            }
            Test::CompareWith(comparison, value, place) => {
                if let (Some(register), Some(_)) = (self.registers.mirror_of(place), immediate(value, 8)) {
                    self.alu(Alu::Cmp, register, value);
                    return self.jump_to_body(Some(condition_of(comparison).mirrored()));
                }
                let memory = self.place(place);
                if let Some(constant) = immediate(value, 8) {
                    self.may_fault(place);
                    self.code().alu_memory_immediate(Alu::Cmp, 8, memory, constant);
                    return self.jump_to_body(Some(condition_of(comparison).mirrored()));
                }
                let register = self.in_register(value);
                self.may_fault(place);
                self.code().with_memory(8, &[0x3b], register, memory);
                self.jump_to_body(Some(condition_of(comparison)));
            }
            Test::Differs { place: place @ Place::Shadow(Pointer::Access(_), _), size: size @ (16 | 32), byte: 0 }
                if self.summary().vector && crate::cpu::features().avx =>
            {
                // Against any register at all, `vptest` sets both the zero and the carry flag only if its operand is 0.
                let memory = self.place(place);
                self.may_fault(place);
                let vector = self.registers.quiet_vector;
                self.code().test_vector(size, vector, memory);
                self.jump_to_body(Some(Condition::NOT_EQUAL));
                self.jump_to_body(Some(Condition::NOT_BELOW));
            }
            Test::Differs { place, size, byte: 0 }
                if size % 8 == 0 && size >= if self.has_free_scratch() { 16 } else { 32 } =>
            {
                let (memory, any) = (self.place(place), self.scratch());
                self.may_fault(place);
                self.code().load(8, any, memory);
                (8..size).step_by(8).for_each(|at| self.code().with_memory(8, &[0x0b], any, memory.plus(at)));
                self.jump_to_body(Some(Condition::NOT_EQUAL));
            }
            Test::Differs { place, size, byte } => {
                let memory = self.place(place);
                self.may_fault(place);
                for (offset, size) in parts(0, size) {
                    self.code().alu_memory_immediate(Alu::Cmp, size, memory.plus(offset), (byte as i8).into());
                    self.jump_to_body(Some(Condition::NOT_EQUAL));
                }
            }
            Test::BelowStack { pointer, lowest } => {
                let (memory, borrowed) = (self.pointer(pointer, 0), self.registers.state.clobbered);
                let (address, lowest) = (self.scratch(), self.place(Place::Slot(lowest)));
                let code = self.code();
                code.lea(address, memory);
                code.with_memory(8, &[0x3b], address, lowest);
                code.with_register(8, &[0x0f, 0x40 | Condition::BELOW.0], address, RSP);
                code.alu(Alu::Cmp, address, RSP);
                // Both ways would have to.
                self.give_back(1 << address & !borrowed);
                self.jump_to_body(Some(Condition::BELOW));
            }
            Test::AnyBits { place, mask } | Test::NoBits { place, mask } => {
                let memory = self.place(place);
                self.may_fault(place);
                let byte = mask.trailing_zeros().min(24) / 8;
                if let Ok(mask) = u8::try_from(mask >> (8 * byte)) {
                    self.code().with_memory_and(4, &[0xf6], 0, memory.plus(byte as u16), (1, mask.into()));
                } else {
                    self.code().with_memory_and(4, &[0xf7], 0, memory, (4, mask as i32));
                }
                let wants_any = matches!(test, Test::AnyBits { .. });
                self.jump_to_body(Some(if wants_any { Condition::NOT_EQUAL } else { Condition::EQUAL }));
            }
        }
    }

    fn try_routine(&mut self, routine: Routine) {
        if !crate::cpu::features().runs_routines {
            return self.jump_to_body(None);
        }
        self.give_back(routines::ARGUMENTS | 1 << RAX | 1 << RBP);
        routines::SCRATCH.into_iter().for_each(|register| self.borrow(register));
        if let Routine::Shortcut(number) = routine {
            let pc = self.summary().pc;
            self.code().constant(RCX, number.into());
            self.code().constant(R8, pc);
        }
        let entry = self.literal(routines::entry(routine));
        self.mark(false);
        self.code().with_memory(4, &[0xff], 2, entry);
        self.registers.state.saved &= !(1 << RAX);
        if let Routine::Copy { gives_end: true, .. } = routine {
            self.code().lea(RAX, Memory::sum(RAX, RDX));
        }
        self.jump_to_body(Some(Condition::NOT_EQUAL));
    }

    #[inline(always)]
    pub(super) fn begin_if(&mut self, test: &Test) {
        let State { clobbered, flags_clobbered, .. } = self.registers.state;
        // The commonest by far: a test of one access, with flags that nothing needs, whose own jump is the exit.
        if let Test::Differs { place: Place::Shadow(Pointer::Access(access), 0), size: size @ (1 | 2 | 4 | 8), byte } =
            *test
            && let Some(&[Op::Exit(version), Op::End]) = self.ops[self.position + 1..].first_chunk()
            && (clobbered == 0) & !flags_clobbered & self.out.open.is_empty() & !self.flags_are_live()
            && let Some(memory) = self.decoded().operands[usize::from(access & 1)].plain_shadow()
        {
            self.mark(false);
            let stub = self.out.parts[1].code.here();
            let site = self.out.parts[0].code.jump_unless_all(size as u8, memory, byte, stub);
            self.stub(site, ExitKind::Link, self.summary().pc, version);
            self.position += 2;
        } else {
            self.begin_any_if(test);
        }
    }

    #[inline(never)]
    fn begin_any_if(&mut self, test: &Test) {
        self.out.sites.clear();
        match *test {
            Test::Differs { place, size: size @ (1 | 2 | 4 | 8), byte } if !self.flags_are_live() => {
                let memory = self.place(place);
                self.may_fault(place);
                let site = self.code().jump_unless_all(size as u8, memory, byte, 0);
                self.out.sites.push(site);
            }
            _ => self.test(*test),
        }
        let State { clobbered, flags_clobbered, .. } = self.registers.state;
        // With nothing to give back, the test's own jump can be the exit.
        if let (&[site], Some(&[Op::Exit(version), Op::End])) =
            (&self.out.sites[..], self.ops.get(self.position + 1..self.position + 3))
            && clobbered == 0
            && !flags_clobbered
        {
            if self.out.open.is_empty() {
                self.link_site(site, self.summary().pc, version);
                return self.position += 2;
            }
            if let Some((_, jump)) = self.registers.latest_exit.filter(|exit| exit.0 == version) {
                self.code().aim(site, jump);
                return self.position += 2;
            }
        }
        let only_leaves = matches!(self.ops[self.position + 1..], [Op::Exit(_), Op::End, ..]);
        let mirror = self.registers.mirror.filter(|_| only_leaves && !matches!(test, Test::Declines(_)));
        self.open_body();
        self.registers.mirror = mirror;
    }

    /// Starts the body that the jumps in `sites` lead to.
    fn open_body(&mut self) {
        // It may come back with anything in the registers that it borrows.
        self.registers.mirror = None;
        let outermost = self.out.open.is_empty();
        let join = match (self.out.sites.len(), self.out.sites[0]) {
            _ if outermost => self.code().here(),
            (1, site) if self.invert_jump(site) => {
                self.out.sites.clear();
                site
            }
            _ => self.code().jump(None, 0),
        };
        let body = self.out.parts[1].code.here();
        for &site in &self.out.sites {
            self.out.parts[self.part].code.aim(site, body);
        }
        self.out.open.push(Open { state: self.registers.state, join });
        self.part = 1;
    }

    /// Turns a conditional jump into its opposite, and says whether it was one.
    fn invert_jump(&mut self, site: u64) -> bool {
        let code = self.code();
        let opcode = &mut code.bytes[(site - code.base) as usize - 1];
        let conditional = *opcode & 0xf0 == 0x80;
        *opcode ^= u8::from(conditional);
        conditional
    }

    pub(super) fn exit(&mut self, version: Version) {
        self.give_back_all();
        match self.registers.latest_exit.filter(|exit| exit.0 == version) {
            Some((_, jump)) => _ = self.code().jump_always(jump),
            None => {
                self.registers.latest_exit = Some((version, self.code().here()));
                self.link(None, self.summary().pc, version);
            }
        }
        self.ended = true;
    }

    /// Compares the program's bytes from the current instruction up to the next that could change them, or leave.
    pub(super) fn verify(&mut self) {
        let instructions = &self.block.instructions;
        let ends_run = |index: &usize| {
            let instruction = &instructions[*index];
            instruction.control != Control::Next
                || instruction
                    .accesses()
                    .iter()
                    .any(|access| access.kind != AccessKind::Read && !matches!(access.anchor, Anchor::Stack(_)))
        };
        let last = (self.index..instructions.len()).find(ends_run).unwrap_or(instructions.len() - 1);
        self.verified = last + 1;
        let pc = self.summary().pc;
        let bytes = &self.block.bytes[self.distance(pc)..self.distance(instructions[last].next_pc())];

        self.out.sites.clear();
        self.borrow_flags();
        let place = Place::Memory(Pointer::Value(Value::Const(pc)), 0);
        let memory: Memory = self.place(place);
        self.may_fault(place);
        // Aligned pieces only, because a program may have turned the processor's alignment check on.
        let mut offset = 0;
        while offset < bytes.len() {
            let size = 1 << (bytes.len() - offset).ilog2().min((pc + offset as u64).trailing_zeros()).min(2);
            let expected =
                bytes[offset..offset + size].iter().rev().fold(0, |value, &byte| value << 8 | i32::from(byte));
            let expected = expected << (32 - 8 * size) >> (32 - 8 * size);
            self.code().alu_memory_immediate(Alu::Cmp, size as u8, memory.plus(offset as u16), expected);
            self.jump_to_body(Some(Condition::NOT_EQUAL));
            offset += size;
        }
        self.leave_rarely(|emitter| emitter.leave(ExitKind::Stale));
    }

    /// Adds a rare path that does not come back, for the jumps in `sites`.
    pub(super) fn leave_rarely(&mut self, path: impl FnOnce(&mut Self)) {
        let mirror = self.registers.mirror;
        self.open_body();
        path(self);
        self.ended = true;
        self.end_if();
        self.registers.mirror = mirror;
    }
}
