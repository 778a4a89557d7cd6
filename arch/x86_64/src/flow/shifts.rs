//! Shifts, rotations, and work on single bits and bit fields in the general registers.

use super::Describer;
use super::conditions::Condition;
use crate::registers::general_number;
use vakt_ir::Shape;
use vakt_ir::flow::Binary::{self, And, Or, RotateLeft, ShiftLeft, ShiftRight, ShiftRightSigned, Sub, Xor};
use vakt_ir::flow::{Id, Relation, Unary};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Shift(Binary),
    RotateRight,
    /// Shifts in bits of the second operand.
    ShiftDouble(Binary),
    ThroughCarry(Binary),
    /// Combines the bit with a one, or for `And` with a zero.
    TestBit(Option<Binary>),
    Count(Unary),
    /// Finds a one by counting zeros.
    Scan(Unary),
    AndNot,
    LowestOne,
    UpToLowestOne,
    WithoutLowestOne,
    LowBits,
    Field,
    Scatter(Binary),
}

rows! {
    Shl Sal Shlx => Shift(ShiftLeft);
    Shr Shrx => Shift(ShiftRight);
    Sar Sarx => Shift(ShiftRightSigned);
    Rol => Shift(RotateLeft);
    Ror Rorx => RotateRight;
    Shld => ShiftDouble(ShiftLeft);
    Shrd => ShiftDouble(ShiftRight);
    Rcl => ThroughCarry(ShiftLeft);
    Rcr => ThroughCarry(ShiftRight);
    Bt => TestBit(None);
    Bts => TestBit(Some(Or));
    Btr => TestBit(Some(And));
    Btc => TestBit(Some(Xor));
    Tzcnt => Count(Unary::TrailingZeros);
    Lzcnt => Count(Unary::LeadingZeros);
    Popcnt => Count(Unary::CountOnes);
    Bsf => Scan(Unary::TrailingZeros);
    Bsr => Scan(Unary::LeadingZeros);
    Andn => AndNot;
    Blsi => LowestOne;
    Blsmsk => UpToLowestOne;
    Blsr => WithoutLowestOne;
    Bzhi => LowBits;
    Bextr => Field;
    Pdep => Scatter(Binary::Deposit);
    Pext => Scatter(Binary::Collect);
}

impl Describer<'_> {
    pub(super) fn bits(&mut self, rule: Rule) {
        let last = self.instruction.op_count() - 1;
        let (a, b) = (self.read(last - 1), self.read(last));
        let size = self.size_of(0);
        let result = match rule {
            Rule::ThroughCarry(_) if self.immediate() != Some(1) => return self.rotate_through_carry(a, b),
            Rule::Shift(_) | Rule::RotateRight | Rule::ShiftDouble(_) | Rule::ThroughCarry(_) => self.shift(rule, a, b),
            Rule::TestBit(change) => return self.test_bit(change, b),
            Rule::Scan(count) => return self.scan(count, b),
            Rule::Count(op) => {
                self.set_conditions(|this, condition| match (condition, op) {
                    (Condition::Zero, Unary::TrailingZeros) => Some(this.bit(b, 0)),
                    (Condition::Zero, Unary::LeadingZeros) => Some(this.sign(b)),
                    (Condition::Zero | Condition::Carry, _) => Some(this.flow.equals_zero(b)),
                    _ => None,
                });
                self.flow.unary(op, size, b)
            }
            Rule::AndNot => {
                let result = self.flow.and_not(a, b);
                self.set_logical_conditions(result);
                result
            }
            Rule::LowestOne | Rule::UpToLowestOne | Rule::WithoutLowestOne => self.lowest_one(rule, b),
            Rule::LowBits => {
                let length = self.flow.fit(b, 1);
                let result = self.low_bits(a, length);
                let top = self.flow.constant(8 * u64::from(size) - 1, 1);
                self.set_conditions(|this, condition| match condition {
                    Condition::Carry => Some(this.flow.compare(Relation::Below, top, length)),
                    _ => this.of_result(condition, result),
                });
                result
            }
            Rule::Field => {
                let [start, length] = [0, 1].map(|offset| self.flow.extract(b, offset, 1));
                let start = self.flow.fit(start, size);
                let moved = self.flow.binary(ShiftRight, a, start);
                let result = self.low_bits(moved, length);
                self.set_logical_conditions(result);
                result
            }
            Rule::Scatter(op) => self.flow.binary(op, a, b),
        };
        self.write(0, result);
    }

    fn low_bits(&mut self, value: Id, length: Id) -> Id {
        let size = self.flow.size(value);
        let (ones, length) = (self.flow.constant(u64::MAX, size), self.flow.fit(length, size));
        let above = self.flow.binary(ShiftLeft, ones, length);
        self.flow.and_not(above, value)
    }

    fn lowest_one(&mut self, rule: Rule, value: Id) -> Id {
        let up_to = self.flow.unary(Unary::UpToLowestOne, self.flow.size(value), value);
        let result = match rule {
            Rule::LowestOne => self.flow.binary(And, up_to, value),
            Rule::WithoutLowestOne => self.flow.and_not(up_to, value),
            _ => up_to,
        };
        let none = self.flow.equals_zero(value);
        self.set_conditions(|this, condition| match (condition, rule) {
            (Condition::Carry, Rule::LowestOne) => Some(this.opposite(none)),
            (Condition::Zero, Rule::LowestOne) | (Condition::Carry, _) => Some(none),
            _ => this.of_result(condition, result),
        });
        result
    }

    /// Shifts the lanes of `a`, and fills the room with bits of `b`.
    pub(super) fn funnel(&mut self, op: Binary, lane: u8, a: Id, b: Id, count: Id) -> Id {
        let width = self.flow.splat(8 * u64::from(lane), lane, self.flow.size(a));
        let rest = self.flow.lanes(Sub, lane, width, count);
        let kept = self.flow.lanes(op, lane, a, count);
        let filled = self.flow.lanes(if op == ShiftLeft { ShiftRight } else { ShiftLeft }, lane, b, rest);
        self.flow.binary(Xor, kept, filled)
    }

    pub(super) fn rotate_right(&mut self, lane: u8, a: Id, count: Id) -> Id {
        let zero = self.flow.constant(0, self.flow.size(a));
        let left = self.flow.lanes(Sub, lane, zero, count);
        self.flow.lanes(RotateLeft, lane, a, left)
    }

    fn shift(&mut self, rule: Rule, source: Id, count: Id) -> Id {
        let size = self.size_of(0);
        let count = self.flow.fit(count, size);
        let count = self.flow.binary_with(And, count, if size == 8 { 63 } else { 31 });
        let a = if matches!(rule, Rule::ShiftDouble(_)) { self.read(0) } else { source };
        let (op, result) = match rule {
            Rule::Shift(op) => (op, self.flow.binary(op, a, count)),
            Rule::ShiftDouble(op) => (op, self.funnel(op, size, a, source, count)),
            Rule::ThroughCarry(op) => {
                let carry = self.condition(Condition::Carry);
                let carry = self.flow.fit(carry, size);
                let top = if op == ShiftLeft { 8 * size - 1 } else { 0 };
                let carry = self.flow.binary_with(ShiftLeft, carry, top.into());
                (op, self.funnel(op, size, a, carry, count))
            }
            _ => (RotateLeft, self.rotate_right(size, a, count)),
        };
        let unmoved = self.immediate().is_none().then(|| self.flow.equals_zero(count));
        self.set_conditions_unless(unmoved, |this, condition| match condition {
            Condition::Carry if rule == Rule::RotateRight => Some(this.sign(result)),
            Condition::Carry if op == RotateLeft => Some(this.bit(result, 0)),
            Condition::Carry => {
                let all_but_one = this.flow.binary_with(Sub, count, 1);
                let nearly = this.flow.binary(op, a, all_but_one);
                Some(if op == ShiftLeft { this.sign(nearly) } else { this.bit(nearly, 0) })
            }
            Condition::Overflow => {
                let change = this.flow.binary(Xor, a, result);
                Some(this.sign(change))
            }
            _ => this.of_result(condition, result),
        });
        result
    }

    fn rotate_through_carry(&mut self, a: Id, count: Id) {
        let inputs = [a, count, self.condition(Condition::Carry)];
        let (result, any) = (self.flow.opaque(1, &inputs, self.size_of(0)), self.some_condition(&inputs));
        self.write(0, result);
        let unmoved = self.flow.opaque(1, &[count], 1);
        self.set_conditions_unless(Some(unmoved), |_, _| Some(any));
    }

    fn test_bit(&mut self, change: Option<Binary>, index: Id) {
        // With the index in a register, memory is a string of bits, and the access is to one byte of it.
        let in_string = self.summary.accesses().first().is_some_and(|access| access.shape == Shape::Scattered);
        let value = if in_string { self.flow.load(0, 0, 1) } else { self.read(0) };
        let size = self.flow.size(value);
        if in_string {
            let byte = self.flow.binary_with(ShiftRight, index, 3);
            self.flow.decide(byte);
        }
        let index = self.flow.fit(index, size);
        let index = self.flow.binary_with(And, index, 8 * u64::from(size) - 1);
        let moved = self.flow.binary(ShiftRight, value, index);
        self.set_conditions(|this, _| Some(this.bit(moved, 0)));
        let Some(op) = change else { return };
        let one = self.flow.constant(1, size);
        let bit = self.flow.binary(ShiftLeft, one, index);
        let result = if op == And { self.flow.and_not(bit, value) } else { self.flow.binary(op, value, bit) };
        if in_string { self.flow.store(0, 0, result) } else { self.write(0, result) }
    }

    fn scan(&mut self, count: Unary, value: Id) {
        let size = self.flow.size(value);
        let top = 8 * u64::from(size) - 1;
        let mut place = self.flow.unary(count, size, value);
        if count == Unary::LeadingZeros {
            place = self.flow.binary_with(Xor, place, top);
        }
        let none = self.flow.equals_zero(value);
        let found = self.opposite(none);
        self.write_general_if(general_number(self.instruction.op0_register()).unwrap_or_default(), found, place);
        self.set_conditions(|_, _| Some(none));
    }
}
