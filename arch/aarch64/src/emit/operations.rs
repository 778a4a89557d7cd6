//! A tool's loads, stores, arithmetic and calls.

use super::exits::CALL_OFFSETS;
use super::{Emitter, ExitKind};
use crate::assembler::{Alu, Memory, Transfer};
use crate::context::{CALL_ARGUMENTS, CALL_RESULT, PARKED_LINK};
use crate::registers::{CONDITIONS, LINK, SP, VECTORS, ZERO};
use crate::word::Word;
use vakt_ir::{BinaryOp, Comparison, HelperId, Op, Place, Pointer, Temp, UnaryOp, Value, Version, parts};

/// The code of the condition that holds after a `cmp`.
pub fn condition_of(comparison: Comparison) -> u32 {
    match comparison {
        Comparison::Equal => 0,
        Comparison::NotEqual => 1,
        Comparison::NotBelow => 2,
        Comparison::Below => 3,
        Comparison::LessSigned => 11,
    }
}

fn alu_of(op: BinaryOp) -> Alu {
    match op {
        BinaryOp::Add => Alu::Add,
        BinaryOp::Sub => Alu::Sub,
        BinaryOp::Mul => Alu::Mul,
        BinaryOp::And => Alu::And,
        BinaryOp::Or => Alu::Or,
        BinaryOp::Xor => Alu::Xor,
        BinaryOp::ShiftLeft => Alu::ShiftLeft,
        BinaryOp::ShiftRight => Alu::ShiftRight,
        BinaryOp::ShiftRightSigned => Alu::ShiftRightSigned,
        BinaryOp::RotateLeft | BinaryOp::Compare(_) => unreachable!("no one instruction does that"),
    }
}

impl Emitter<'_> {
    pub(super) fn operation(&mut self, op: &Op) {
        match *op {
            Op::Begin(_) | Op::Execute | Op::End => unreachable!("the commonest operations are spared this dispatch"),
            Op::Yield => self.leave(ExitKind::Yield, Version::default()),
            Op::Successor(version) => self.successor = version,
            Op::If(test) => self.begin_if(test),
            Op::Break => self.break_out(),
            Op::Exit(version) => self.leave(ExitKind::Link, version),
            Op::Assign { to, value } => {
                let register = self.define(to, &[value]);
                self.move_into(register, value);
            }
            Op::Load { to, place, size } => {
                let memory = self.place(place, size.into());
                let register = self.define_from(to, place);
                self.may_fault(place);
                self.code().transfer(Transfer::Load, size, register, memory);
            }
            Op::Lookup { to, place, key } => self.lookup(to, place, key),
            Op::Store { place, size, value } => {
                let (memory, register) = (self.place(place, size.into()), self.in_register(value));
                self.may_fault(place);
                self.code().transfer(Transfer::Store, size, register, memory);
            }
            Op::Update { place, size, op, value } => {
                let (memory, register) = (self.place(place, size.into()), self.scratch());
                self.may_fault(place);
                self.code().transfer(Transfer::Load, size, register, memory);
                self.alu(alu_of(op), register, register, value);
                self.may_fault(place);
                self.code().transfer(Transfer::Store, size, register, memory);
            }
            Op::Fill { size: 0, .. } => {}
            Op::Fill { place, size, byte } => self.fill(place, size, byte),
            Op::FillShadow { start, end } => self.fill_shadow(start, end),
            Op::Register { to, offset, size } => self.read_register(to, offset, size),
            Op::Address { to, pointer, offset } => self.address_of(to, pointer, offset),
            Op::Unary { to, op, a } => self.unary(to, op, a),
            Op::Binary { to, op, a, b } => self.binary(to, op, a, b),
            Op::Select { to, condition, a, b } => {
                let [tested, chosen, other] = [condition, a, b].map(|value| self.in_register(value));
                let saved = self.save_flags();
                self.code().compare(tested, ZERO);
                self.finish_with_flags(to, &[condition, a, b], saved, |code, register| {
                    code.select(register, condition_of(Comparison::NotEqual), chosen, other);
                });
            }
            Op::Call { to, helper, arguments, clobbers } => self.call(to, helper, arguments, clobbers),
        }
    }

    /// Gives the register that has them, unless they are dead.
    pub(super) fn save_flags(&mut self) -> Option<u8> {
        let saved = self.flags_are_live().then(|| self.scratch())?;
        self.code().read_flags(saved);
        Some(saved)
    }

    /// Has `result` make a temporary's value from the flags, and then puts the program's back.
    fn finish_with_flags(
        &mut self,
        to: Temp,
        inputs: &[Value],
        saved: Option<u8>,
        result: impl FnOnce(&mut crate::assembler::Assembler, u8),
    ) {
        saved.inspect(|&saved| self.registers.keep(saved));
        let register = self.define(to, inputs);
        result(self.code(), register);
        saved.inspect(|&saved| self.code().set_flags(saved));
    }

    /// `to` is written last.
    pub(super) fn alu(&mut self, op: Alu, to: u8, a: u8, b: Value) {
        if !matches!(b, Value::Const(constant) if self.code().alu_constant(op, to, a, constant)) {
            let b = self.in_register(b);
            self.code().alu(op, to, a, b);
        }
    }

    fn lookup(&mut self, to: Temp, place: Place, key: Value) {
        let (memory, found) = (self.place(place, 16), self.scratch());
        self.may_fault(place);
        self.code().load(found, memory);
        self.alu(Alu::Sub, found, found, key);
        self.registers.keep(found);
        let register = self.define(to, &[key]);
        self.may_fault(place);
        self.code().load(register, memory.plus(8));
        self.code().skip(Word::if_zero(found), 1);
        self.code().constant(register, 0);
    }

    fn fill(&mut self, place: Place, size: u16, byte: u8) {
        let (memory, register) = (self.place(place, size), self.in_register(Value::Const(byte as i8 as u64)));
        self.may_fault(place);
        let mut done = 0;
        while size - done >= 16 && memory.plus(done).is_encodable_as_pair() {
            self.code().transfer_pair(Transfer::Store, [register; 2], memory.plus(done));
            done += 16;
        }
        for (offset, size) in parts(done, size - done) {
            self.code().transfer(Transfer::Store, size, register, memory.plus(offset));
        }
    }

    /// Goes down from the end, 32 bytes at a time.
    fn fill_shadow(&mut self, start: Value, end: Value) {
        let (shadow, next, left, ones) = (self.shadow_offset(), self.scratch(), self.scratch(), self.scratch());
        self.move_into(next, end);
        self.alu(Alu::Sub, left, next, start);
        self.code().add_constant(left, left, -1);
        self.code().alu(Alu::Add, next, next, shadow);
        self.code().constant(ones, u64::MAX);
        self.mark(false);
        let code = self.code();
        let again = code.here();
        code.add_constant(next, next, -32);
        code.transfer_pair(Transfer::Store, [ones; 2], Memory::at(next, 0));
        code.transfer_pair(Transfer::Store, [ones; 2], Memory::at(next, 16));
        code.add_constant(left, left, -32);
        code.branch_to(Word::if_not_negative(left), again);
    }

    fn address_of(&mut self, to: Temp, pointer: Pointer, offset: i32) {
        let memory = self.addable(pointer, offset);
        let register = self.define_from(to, Place::Memory(pointer, offset));
        self.add_address(register, pointer, memory);
    }

    /// The pointer as a base and an offset that one instruction can add.
    pub(super) fn addable(&mut self, pointer: Pointer, offset: i32) -> Memory {
        let memory = self.pointer(pointer, offset);
        if crate::assembler::Assembler::can_add(memory.offset) { memory } else { self.rebased(memory, 0) }
    }

    pub(super) fn add_address(&mut self, register: u8, pointer: Pointer, memory: Memory) {
        self.code().add_constant(register, memory.base, memory.offset);
        if matches!(pointer, Pointer::Access(_)) && memory.base != SP {
            self.code().alu_constant(Alu::And, register, register, vakt_abi::UNTAGGED_BITS);
        }
    }

    fn read_register(&mut self, to: Temp, offset: u16, size: u8) {
        if let Some(within) = offset.checked_sub(VECTORS) {
            let register = self.define(to, &[]);
            return self.code().read_lane(register, (within / 16) as u8, (within % 16) as u8, size);
        }
        if let Some(pair) = offset.checked_sub(CONDITIONS) {
            let register = self.define(to, &[]);
            return if pair < 7 {
                self.code().set_if(register, 2 * u32::from(pair))
            } else {
                self.code().constant(register, 0)
            };
        }
        let number = (offset / 8) as u8;
        self.registers.pin(1 << number & !self.registers.state.clobbered);
        let register = self.define(to, &[]);
        let from = if number == SP || self.registers.is_clobbered(number) { register } else { number };
        if self.registers.is_clobbered(number) {
            self.code().load(register, super::allocator::home(number));
        } else if number == SP || size == 8 {
            self.code().copy(register, number);
        }
        if size < 8 {
            self.code().field(register, from, 8 * u32::from(offset % 8), 8 * u32::from(size), false);
        }
    }

    fn unary(&mut self, to: Temp, op: UnaryOp, a: Value) {
        let from = self.in_register(a);
        let register = self.define(to, &[a]);
        let code = self.code();
        match op {
            UnaryOp::Not => code.alu(Alu::OrNot, register, ZERO, from),
            UnaryOp::Negate => code.alu(Alu::Sub, register, ZERO, from),
            UnaryOp::SwapBytes => code.swap_bytes(register, from),
            UnaryOp::ZeroExtend(size) => code.field(register, from, 0, 8 * u32::from(size), false),
            UnaryOp::SignExtend(size) => code.field(register, from, 0, 8 * u32::from(size), true),
            UnaryOp::Spread => {
                code.is_zero(register, from);
                code.add_constant(register, register, -1);
            }
        }
    }

    fn binary(&mut self, to: Temp, op: BinaryOp, a: Value, b: Value) {
        let left = self.in_register(a);
        match (op, b) {
            (BinaryOp::Compare(comparison @ (Comparison::Equal | Comparison::NotEqual)), _) => {
                let register = self.define(to, &[a, b]);
                let difference = if b == Value::ZERO { left } else { register };
                if b != Value::ZERO {
                    self.alu(Alu::Sub, register, left, b);
                }
                self.code().is_zero(register, difference);
                if comparison == Comparison::NotEqual {
                    self.code().alu_constant(Alu::Xor, register, register, 1);
                }
            }
            (BinaryOp::Compare(comparison), _) => {
                let (right, saved) = (self.in_register(b), self.save_flags());
                self.code().compare(left, right);
                self.finish_with_flags(to, &[a, b], saved, |code, register| {
                    code.set_if(register, condition_of(comparison));
                });
            }
            (BinaryOp::RotateLeft, Value::Const(count)) => {
                let register = self.define(to, &[a]);
                self.alu(Alu::RotateRight, register, left, count.wrapping_neg().into());
            }
            (BinaryOp::RotateLeft, Value::Temp(count)) => {
                let (count, opposite) = (self.host(count), self.scratch());
                self.code().alu(Alu::Sub, opposite, ZERO, count);
                let register = self.define(to, &[a, b]);
                self.code().alu(Alu::RotateRight, register, left, opposite);
            }
            _ => {
                let register = self.define(to, &[a, b]);
                self.alu(alu_of(op), register, left, b);
            }
        }
    }

    fn call(&mut self, to: Temp, helper: HelperId, arguments: [Value; 3], clobbers: bool) {
        for (argument, offset) in arguments.into_iter().zip((CALL_ARGUMENTS..).step_by(8)) {
            let register = self.in_register(argument);
            self.code().store(register, Memory::context(offset));
            self.registers.unpin_all();
        }
        let (pc, borrowed) = (self.summary().pc, self.registers.borrowed());
        let gate = self.placement.cache.start + CALL_OFFSETS[usize::from(clobbers)];
        let code = self.code();
        code.store(LINK, Memory::context(PARKED_LINK));
        code.branch_to(Word::CALL, gate);
        code.load(LINK, Memory::context(PARKED_LINK));
        // The passage copies these words into the frame.
        code.skip(Word::JUMP, 4);
        [pc as u32, (pc >> 32) as u32, borrowed.0, helper.0.into()].into_iter().for_each(|word| code.word(word));
        if self.is_wanted(to) {
            let register = self.define(to, &arguments);
            self.code().load(register, Memory::context(CALL_RESULT));
        }
    }
}
