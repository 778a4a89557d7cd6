//! The conditions that stand in for the flags.

use super::Describer;
use crate::registers::{CONDITION_CELL, CONDITIONS};
use Condition::{Carry, Greater, Higher, Negative, NotLess, Overflow, Zero};
use vakt_ir::flow::{Binary, Id, Operation, Relation};

/// In the order of the register file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Zero,
    Carry,
    Negative,
    Overflow,
    Higher,
    NotLess,
    Greater,
}

const ALL: [Condition; 7] = [Zero, Carry, Negative, Overflow, Higher, NotLess, Greater];
/// The conditions that are one flag each, from bit 28 of the flags up.
pub const SINGLE_FLAGS: [Condition; 4] = [Overflow, Carry, Zero, Negative];

/// What sets the flags.
#[derive(Clone, Copy)]
pub enum Source {
    Sum(Id, Id),
    Difference(Id, Id),
    /// A result, which clears the carry and the overflow.
    Logical(Id),
    /// A condition for each of [`SINGLE_FLAGS`].
    Flags([Id; 4]),
    /// A value on which every flag depends in some way.
    Opaque(Id),
}

impl Describer<'_> {
    pub(super) fn condition(&mut self, condition: Condition) -> Id {
        self.summary.reads |= CONDITION_CELL;
        self.flow.push(Operation::Condition(CONDITIONS + condition as u16), 1)
    }

    /// Whether the condition with this code holds.
    pub(super) fn holds(&mut self, code: u32) -> Id {
        let Some(&condition) = ALL.get(code as usize / 2) else { return self.flow.constant(1, 1) };
        let first = self.condition(condition);
        if code % 2 == 1 { self.opposite(first) } else { first }
    }

    /// `a` if the condition with this code holds, else `b`.
    pub(super) fn choose(&mut self, code: u32, a: Id, b: Id) -> Id {
        let first = self.holds(code & !1);
        if code % 2 == 1 && code != 15 { self.flow.select(first, b, a) } else { self.flow.select(first, a, b) }
    }

    pub(super) fn opposite(&mut self, condition: Id) -> Id {
        self.flow.binary_with(Binary::Xor, condition, 1)
    }

    pub(super) fn bit(&mut self, value: Id, index: u32) -> Id {
        let byte = self.flow.extract(value, (index / 8) as u8, 1);
        let moved = self.flow.binary_with(Binary::ShiftRight, byte, (index % 8).into());
        self.flow.binary_with(Binary::And, moved, 1)
    }

    pub(super) fn set_conditions(&mut self, source: Source) {
        self.set_each(|this, condition| this.condition_from(source, condition));
    }

    /// For the conditional comparisons: if their condition fails, the flags are those in the instruction.
    pub(super) fn set_conditions_if(&mut self, source: Source) {
        let (code, flags) = (self.word.bits(15, 12), u64::from(self.word.bits(3, 0)) << 28);
        self.holds(code);
        self.set_each(|this, condition| {
            let compared = this.condition_from(source, condition);
            let given = this.flow.constant(crate::flags::holds(2 * condition as u32, flags).into(), 1);
            this.choose(code, compared, given)
        });
    }

    /// Those that nothing will read become defined.
    fn set_each(&mut self, rule: impl Fn(&mut Self, Condition) -> Id) {
        self.summary.writes |= CONDITION_CELL;
        let (unread, live) = (self.flow.unknown(8), self.live);
        self.flow.put(CONDITIONS, unread);
        for condition in ALL.into_iter().filter(|&condition| live >> condition as u8 & 1 != 0) {
            let value = rule(self, condition);
            self.flow.put(CONDITIONS + condition as u16, value);
        }
    }

    fn sign(&mut self, value: Id) -> Id {
        self.flow.signs(self.flow.size(value), value)
    }

    fn condition_from(&mut self, source: Source, condition: Condition) -> Id {
        match (source, condition) {
            (Source::Difference(a, b), Zero) => self.flow.compare(Relation::Equal, a, b),
            (Source::Difference(a, b), Carry) => self.flow.compare(Relation::BelowOrEqual, b, a),
            (Source::Difference(a, b), Higher) => self.flow.compare(Relation::Below, b, a),
            (Source::Difference(a, b), NotLess) => self.flow.compare(Relation::LessOrEqual, b, a),
            (Source::Difference(a, b), Greater) => self.flow.compare(Relation::Less, b, a),
            // A sum carries, or is not negative as a whole number, just if `a` is above the inverse of `b`.
            (Source::Sum(a, b), Carry | NotLess) => {
                let inverse = self.flow.not(b);
                self.flow.compare(if condition == Carry { Relation::Below } else { Relation::Less }, inverse, a)
            }
            (Source::Sum(a, b) | Source::Difference(a, b), Zero | Negative | Overflow) => {
                let adds = matches!(source, Source::Sum(..));
                let result = self.flow.binary(if adds { Binary::Add } else { Binary::Sub }, a, b);
                if condition != Overflow {
                    return self.condition_from(Source::Logical(result), condition);
                }
                // The result's sign is not that of `a`, though that of what was added is.
                let overflows = self.flow.logic(if adds { 0x42 } else { 0x18 }, a, b, result);
                self.sign(overflows)
            }
            (Source::Logical(result), Zero) => self.flow.equals_zero(result),
            (Source::Logical(result), Negative) => self.sign(result),
            (Source::Logical(_), Carry | Overflow | Higher) => self.flow.constant(0, 1),
            (Source::Logical(result), Greater) => {
                let zero = self.flow.constant(0, self.flow.size(result));
                self.flow.compare(Relation::Less, zero, result)
            }
            (Source::Opaque(value), _) => self.flow.binary_with(Binary::And, value, 1),
            (Source::Flags([flag, ..]), Overflow)
            | (Source::Flags([_, flag, ..]), Carry)
            | (Source::Flags([.., flag, _]), Zero)
            | (Source::Flags([.., flag]), Negative) => flag,
            (_, NotLess) => {
                let [negative, overflow] = [Negative, Overflow].map(|it| self.condition_from(source, it));
                let less = self.flow.binary(Binary::Xor, negative, overflow);
                self.opposite(less)
            }
            (_, Higher | Greater) => {
                let or_equal = self.condition_from(source, if condition == Higher { Carry } else { NotLess });
                let zero = self.condition_from(source, Zero);
                let unequal = self.opposite(zero);
                self.flow.binary(Binary::And, or_equal, unequal)
            }
        }
    }

    /// For the rare instructions that change some flags and keep others.
    pub(super) fn stir_conditions(&mut self, with: Option<Id>) {
        let inputs = Vec::from_iter(SINGLE_FLAGS.map(|flag| self.condition(flag)).into_iter().chain(with));
        let any = self.flow.opaque(1, &inputs, 1);
        self.set_conditions(Source::Opaque(any));
    }
}
