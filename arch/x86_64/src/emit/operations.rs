//! A tool's loads, stores, arithmetic and calls.

use super::temporaries::NO_HOST;
use super::{Emitter, ExitKind};
use crate::assembler::{Alu, Condition, GS, Memory};
use crate::context::{BORROWED_VECTOR, CALL_RESULT, CallFrame, ENGINE_SP, GATES};
use crate::cpu;
use crate::lookup::{SHADOW_BIAS, home};
use crate::registers::{CONDITIONS, RCX, RSP, VECTORS};
use vakt_ir::{BinaryOp, Comparison, Control, HelperId, Op, Place, Temp, UnaryOp, Value, parts};

/// From this size, a fill is worth borrowing a vector register for.
const VECTOR_FILL: u16 = 80;
const MOVUPS_LOAD: &[u8] = &[0x0f, 0x10];
const MOVUPS_STORE: &[u8] = &[0x0f, 0x11];

pub fn condition_of(comparison: Comparison) -> Condition {
    match comparison {
        Comparison::Equal => Condition::EQUAL,
        Comparison::NotEqual => Condition::NOT_EQUAL,
        Comparison::Below => Condition::BELOW,
        Comparison::NotBelow => Condition::NOT_BELOW,
        Comparison::LessSigned => Condition::LESS,
    }
}

/// The immediate that stands for `value` in an instruction on `size` bytes.
pub fn immediate(value: Value, size: u8) -> Option<i32> {
    let Value::Const(constant) = value else { return None };
    i32::try_from(UnaryOp::SignExtend(size).apply(constant) as i64).ok()
}

fn alu_of(op: BinaryOp) -> Option<Alu> {
    match op {
        BinaryOp::Add => Some(Alu::Add),
        BinaryOp::Sub => Some(Alu::Sub),
        BinaryOp::And => Some(Alu::And),
        BinaryOp::Or => Some(Alu::Or),
        BinaryOp::Xor => Some(Alu::Xor),
        _ => None,
    }
}

impl Emitter<'_> {
    #[inline(always)]
    pub(super) fn operation(&mut self, op: &Op) {
        match *op {
            Op::If(ref test) => self.begin_if(test),
            Op::Fill { place, size, byte } => self.fill(place, size, byte),
            Op::Successor(version) => self.successor = version,
            _ => self.rarer_operation(op),
        }
    }

    #[inline(never)]
    fn rarer_operation(&mut self, op: &Op) {
        match *op {
            Op::Begin(_) | Op::Execute | Op::End | Op::If(_) | Op::Fill { .. } | Op::Successor(_) => {
                unreachable!("the commonest operations are spared this dispatch")
            }
            Op::Yield => {
                self.leave(ExitKind::Yield);
                self.ended = true;
            }
            Op::Break => self.break_out(),
            Op::Exit(version) => self.exit(version),
            Op::Assign { to, value } => {
                let register = self.define(to, Some(value));
                self.move_into(register, value);
            }
            Op::Load { to, place, size } => {
                if self.registers.mirror_of(place).filter(|_| size == 8).and_then(|it| self.adopt(to, it)).is_none() {
                    let memory = self.place(place);
                    let register = self.define_from(to, place);
                    self.may_fault(place);
                    self.code().load(size, register, memory);
                    self.note_mirror(register, place, size);
                }
            }
            Op::Lookup { to, place, key } => {
                self.borrow_flags();
                let (memory, wanted) = (self.place(place), self.in_register(key));
                let register =
                    self.define(to, Some(key).filter(|_| ![memory.base, memory.index].contains(&Some(wanted))));
                self.may_fault(place);
                self.code().with_memory(8, &[0x3b], wanted, memory);
                self.code().constant(register, 0);
                self.code().with_memory(8, &[0x0f, 0x40 | Condition::EQUAL.0], register, memory.plus(8));
            }
            Op::Store { place, size, value } => self.store(place, size, None, value),
            Op::Update { place: place @ (Place::Slot(_) | Place::Table(_)), size: 8, op: BinaryOp::Add, value }
                if self.flags_are_live() && !self.registers.state.flags_saved && immediate(value, 8).is_some() =>
            {
                // Borrowing a register is cheaper than borrowing the flags.
                let (memory, sum) = (self.place(place), self.scratch());
                self.will_change(place, 8);
                self.code().load(8, sum, memory);
                self.code().lea(sum, Memory::at(sum, immediate(value, 8).unwrap_or(0).into()));
                self.code().store(8, memory, sum);
            }
            Op::Update { place, size, op, value } => {
                self.borrow_flags();
                self.store(place, size, Some(alu_of(op).expect("a tool updates memory with an odd operation")), value);
            }
            Op::FillShadow { start, end } => self.fill_shadow(start, end),
            Op::Register { to, offset, size } => self.read_register(to, offset, size),
            Op::Address { to, pointer, offset } => {
                let memory = self.pointer(pointer, offset);
                let register = self.define_from(to, Place::Memory(pointer, offset));
                self.code().lea(register, memory);
            }
            Op::Unary { to, op, a } => self.unary(to, op, a),
            Op::Binary { to, op, a, b } => self.binary(to, op, a, b),
            Op::Select { to, condition, a, b } => {
                self.borrow_flags();
                self.compare(condition, Value::ZERO);
                let chosen = self.in_register(a);
                let register = self.define(to, Some(b));
                self.move_into(register, b);
                self.code().with_register(8, &[0x0f, 0x40 | Condition::NOT_EQUAL.0], register, chosen);
            }
            Op::Call { to, helper, arguments, clobbers } => self.call(to, helper, arguments, clobbers),
        }
    }

    /// The register holds what the place does. That is not remembered on a rare path.
    fn note_mirror(&mut self, register: u8, place: Place, size: u8) {
        if let (Place::Slot(_) | Place::Table(_), 8, true) = (place, size, self.out.open.is_empty()) {
            self.registers.mirror = Some((register, place));
        }
    }

    fn will_change(&mut self, place: Place, size: u16) {
        let overlaps = |start: u32, word: u32| word < start + u32::from(size) && start < word + 8;
        self.registers.mirror.take_if(|&mut (_, mirrored)| match (place, mirrored) {
            (Place::Slot(start), Place::Slot(word)) => overlaps(start.into(), word.into()),
            (Place::Table(start), Place::Table(word)) => overlaps(start, word),
            (Place::Entry { .. }, Place::Table(_)) => true,
            _ => false,
        });
    }

    fn store(&mut self, place: Place, size: u8, op: Option<Alu>, value: Value) {
        let memory = self.place(place);
        self.will_change(place, size.into());
        if let Some(value) = immediate(value, size) {
            self.may_fault(place);
            match op {
                Some(op) => self.code().alu_memory_immediate(op, size, memory, value),
                None => self.code().store_immediate(size, memory, value),
            }
        } else {
            let register = self.in_register(value);
            self.may_fault(place);
            match op {
                Some(op) => self.code().with_memory(size, &[(op as u8) << 3 | u8::from(size > 1)], register, memory),
                None => self.code().store(size, memory, register),
            }
            if op.is_none() && matches!(value, Value::Temp(_)) {
                self.note_mirror(register, place, size);
            }
        }
    }

    fn fill(&mut self, place: Place, size: u16, byte: u8) {
        if self.summary().control == Control::Return && self.out.open.is_empty() && size > 8 {
            // The return needs it anyway.
            self.borrow(RCX);
        }
        let memory = self.place(place);
        self.will_change(place, size);
        if (16..VECTOR_FILL).contains(&size) && self.has_free_scratch() {
            let register = self.in_register(Value::Const(i64::from(byte as i8) as u64));
            self.may_fault(place);
            return parts(0, size).for_each(|(offset, size)| self.code().store(size, memory.plus(offset), register));
        }
        self.may_fault(place);
        let code = self.code();
        if size < VECTOR_FILL {
            parts(0, size)
                .for_each(|(offset, size)| code.store_immediate(size, memory.plus(offset), (byte as i8).into()));
            return;
        }
        // The SSE forms leave the rest of the register alone.
        let (vector, saved) = (7, Memory::thread(BORROWED_VECTOR));
        code.with_memory(4, MOVUPS_STORE, vector, saved);
        code.with_register(2, &[0x0f, if byte == 0 { 0xef } else { 0x76 }], vector, vector);
        for offset in (0..size).step_by(16) {
            code.with_memory(4, MOVUPS_STORE, vector, memory.plus(offset.min(size - 16)));
        }
        code.with_memory(4, MOVUPS_LOAD, vector, saved);
    }

    fn fill_shadow(&mut self, start: Value, end: Value) {
        const STEP: u16 = 32;
        self.borrow_flags();
        let (start, next) = (self.in_register(start), self.scratch());
        self.move_into(next, end);
        self.mark(false);
        let code = self.code();
        let again = code.here();
        code.alu_immediate(Alu::Sub, next, STEP.into());
        let shadow = Memory { segment: GS, ..Memory::at(next, SHADOW_BIAS.into()) };
        (0..STEP).step_by(8).for_each(|offset| code.store_immediate(8, shadow.plus(offset), -1));
        code.alu(Alu::Cmp, start, next);
        code.jump(Some(Condition::BELOW), again);
    }

    fn read_register(&mut self, to: Temp, offset: u16, size: u8) {
        if offset >= VECTORS {
            return self.read_vector(to, offset - VECTORS, size);
        }
        if offset >= CONDITIONS {
            self.give_back_flags();
            let register = self.define(to, None);
            self.code().set_if(Condition((offset - CONDITIONS) as u8 * 2), register);
            self.code().zero_extend(1, register, register);
            return;
        }
        let (number, within) = ((offset / 8) as u8, offset % 8);
        if within != 0 && number != RSP {
            self.borrow(number);
        }
        self.registers.pin(1 << number & !self.registers.state.clobbered);
        let register = self.define(to, None);
        if self.registers.state.clobbered & 1 << number == 0 {
            self.code().zero_extend(size, register, number);
        } else {
            self.code().load(size, register, home(number).plus(within));
        }
    }

    /// Above the lowest sixteen bytes, it goes through memory.
    fn read_vector(&mut self, to: Temp, offset: u16, size: u8) {
        let (vector, within, saved) = ((offset / 64) as u8, offset % 64, Memory::thread(BORROWED_VECTOR));
        let register = self.define(to, None);
        let code = self.code();
        if cpu::features().avx && within < 16 && within.is_multiple_of(size.into()) {
            // `vpextrb` and its like.
            let (map, form) = (0xe3 ^ (vector >> 3) << 7 ^ (register >> 3) << 5, 0x79 | u8::from(size == 8) << 7);
            let (opcode, registers) = (0x14 + size.ilog2().min(2) as u8, 0xc0 | (vector & 7) << 3 | register & 7);
            return code.raw(&[0xc4, map, form, opcode, registers, within as u8 / size]);
        }
        if cpu::features().avx {
            // `vextractf128`, since an SSE instruction among AVX ones can stall.
            code.raw(&[saved.segment, 0xc4, 0xe3 ^ (vector >> 3) << 7, 0x7d, 0x19, (vector & 7) << 3 | RSP, 0x25]);
            code.dword(saved.displacement as u32);
            code.byte((within / 16) as u8);
        } else {
            code.with_memory(4, MOVUPS_STORE, vector, saved);
        }
        code.load(size, register, saved.plus(within % 16));
    }

    fn unary(&mut self, to: Temp, op: UnaryOp, a: Value) {
        if matches!(op, UnaryOp::Negate | UnaryOp::Spread) {
            self.borrow_flags();
        }
        let from = self.in_register(a);
        let register = self.define(to, Some(a));
        let code = self.code();
        match op {
            UnaryOp::ZeroExtend(size) => return code.zero_extend(size, register, from),
            UnaryOp::SignExtend(1) => return code.with_register(8, &[0x0f, 0xbe], register, from),
            UnaryOp::SignExtend(2) => return code.with_register(8, &[0x0f, 0xbf], register, from),
            UnaryOp::SignExtend(_) => return code.with_register(8, &[0x63], register, from),
            _ => code.copy(register, from),
        }
        match op {
            UnaryOp::Not => code.with_register(8, &[0xf7], 2, register),
            UnaryOp::SwapBytes => code.raw(&[0x48 | register >> 3, 0x0f, 0xc8 | register & 7]),
            _ => code.with_register(8, &[0xf7], 3, register),
        }
        if op == UnaryOp::Spread {
            code.alu(Alu::Sbb, register, register);
        }
    }

    pub(super) fn compare(&mut self, a: Value, b: Value) {
        let left = self.in_register(a);
        self.alu(Alu::Cmp, left, b);
    }

    pub(super) fn alu(&mut self, op: Alu, register: u8, value: Value) {
        match immediate(value, 8) {
            Some(0) if op == Alu::Cmp => self.code().with_register(8, &[0x85], register, register),
            Some(value) => self.code().alu_immediate(op, register, value),
            None if op == Alu::And && value == Value::Const(u32::MAX.into()) => {
                self.code().zero_extend(4, register, register);
            }
            None => match self.shared_literal(value) {
                Some(literal) => self.code().with_memory(8, &[(op as u8) << 3 | 3], register, literal),
                None => {
                    let right = self.in_register(value);
                    self.code().alu(op, register, right);
                }
            },
        }
    }

    /// Where a constant lies among the translation's literals, if there is room. That spares a register.
    fn shared_literal(&mut self, value: Value) -> Option<Memory> {
        const MOST_BYTES: usize = 512;
        let Value::Const(constant) = value else { return None };
        match self.out.literals.as_chunks().0.iter().position(|known| *known == constant.to_le_bytes()) {
            Some(index) => Some(Memory::absolute(self.placement.literals + 8 * index as u64)),
            None => (self.out.literals.len() < MOST_BYTES).then(|| self.literal(constant)),
        }
    }

    fn binary(&mut self, to: Temp, op: BinaryOp, mut a: Value, mut b: Value) {
        self.borrow_flags();
        if let BinaryOp::Compare(comparison) = op {
            self.compare(a, b);
            let register = self.define(to, Some(a));
            self.code().set_if(condition_of(comparison), register);
            self.code().zero_extend(1, register, register);
            return;
        }
        if let (BinaryOp::Mul, Some(factor)) = (op, immediate(b, 8)) {
            let from = self.in_register(a);
            let register = self.define(to, Some(a));
            self.code().with_register(8, &[0x69], register, from);
            return self.code().dword(factor as u32);
        }
        let commutes = matches!(op, BinaryOp::Add | BinaryOp::Mul | BinaryOp::And | BinaryOp::Or | BinaryOp::Xor);
        if commutes && matches!(b, Value::Temp(temp) if self.dies_here(temp)) {
            (a, b) = (b, a);
        }
        let register = self.define(to, Some(a));
        self.move_into(register, a);
        let shift = match op {
            BinaryOp::RotateLeft => 0,
            BinaryOp::ShiftLeft => 4,
            BinaryOp::ShiftRight => 5,
            BinaryOp::ShiftRightSigned => 7,
            _ => {
                match alu_of(op) {
                    Some(op) => self.alu(op, register, b),
                    None => {
                        let factor = self.in_register(b);
                        self.code().with_register(8, &[0x0f, 0xaf], register, factor);
                    }
                }
                return;
            }
        };
        if let Value::Const(count) = b {
            self.code().with_register(8, &[0xc1], shift, register);
            self.code().byte(count as u8);
        } else {
            self.borrow(RCX);
            self.move_into(RCX, b);
            self.code().with_register(8, &[0xd3], shift, register);
        }
    }

    fn call(&mut self, to: Temp, helper: HelperId, arguments: [Value; 3], clobbers: bool) {
        self.registers.mirror = None;
        self.code().store(8, home(RSP), RSP);
        self.code().load(8, RSP, Memory::thread(ENGINE_SP));
        self.push_constant(self.summary().pc);
        self.push_constant(CallFrame::info(helper.0, self.registers.borrowed()).into());
        for argument in arguments.into_iter().rev() {
            match argument {
                Value::Temp(temp) => {
                    let register = self.host(temp);
                    self.code().push(register);
                }
                Value::Const(constant) => self.push_constant(constant),
            }
        }
        self.code().with_memory(4, &[0xff], 2, Memory::thread(GATES + if clobbers { 16 } else { 8 }));
        self.code().load(8, RSP, home(RSP));
        self.plan_temporaries();
        if self.host(to) != NO_HOST || !self.dies_here(to) {
            let register = self.define(to, None);
            self.code().load(8, register, Memory::thread(CALL_RESULT));
        }
    }
}
