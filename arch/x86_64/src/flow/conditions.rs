//! The conditions that stand in for the flags.

use super::Describer;
use crate::decode::{ALL_FLAGS, Decoded};
use crate::registers::CONDITIONS;
use iced_x86::{ConditionCode, RflagsBits};
use vakt_ir::flow::{Binary, Id, Operation, Relation};
use vakt_ir::{Control, Instruction};

/// In the order of the register file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Overflow,
    Carry,
    Zero,
    BelowOrEqual,
    Sign,
    Parity,
    Less,
    LessOrEqual,
}

use Condition::{BelowOrEqual, Carry, Less, LessOrEqual, Overflow, Parity, Sign, Zero};

const ALL: [Condition; 8] = [Overflow, Carry, Zero, BelowOrEqual, Sign, Parity, Less, LessOrEqual];
/// The conditions that are one flag each, with its place in the flags register.
pub const SINGLE_FLAGS: [(Condition, u8); 5] = [(Carry, 0), (Parity, 2), (Zero, 6), (Sign, 7), (Overflow, 11)];

impl Condition {
    pub fn flags(self) -> u32 {
        match self {
            Overflow => RflagsBits::OF,
            Carry => RflagsBits::CF,
            Zero => RflagsBits::ZF,
            BelowOrEqual => RflagsBits::CF | RflagsBits::ZF,
            Sign => RflagsBits::SF,
            Parity => RflagsBits::PF,
            Less => RflagsBits::SF | RflagsBits::OF,
            LessOrEqual => RflagsBits::SF | RflagsBits::OF | RflagsBits::ZF,
        }
    }

    /// The one that an instruction tests, and whether it wants the opposite.
    fn tested_by(instruction: &iced_x86::Instruction) -> Option<(Self, bool)> {
        let code = (instruction.condition_code() as usize).checked_sub(ConditionCode::o as usize)?;
        Some((ALL[code / 2], code % 2 == 1))
    }
}

#[derive(Clone, Copy)]
pub struct ConditionSet(u8);

impl ConditionSet {
    /// The conditions that may be read as the first of these instructions leaves them.
    pub fn live_after(decoded: &[Decoded], summaries: &[Instruction]) -> Self {
        let within =
            |flags: u8| -> u8 { ALL.iter().map(|&it| u8::from(it.flags() & !u32::from(flags) == 0) << it as u8).sum() };
        let (mut live, mut standing) = (0, ALL_FLAGS);
        for (index, (this, summary)) in decoded.iter().zip(summaries).enumerate() {
            if index > 0 {
                live |= match Condition::tested_by(&this.instruction) {
                    Some((condition, _)) if this.flags_read & !standing == 0 => 1 << condition as u8,
                    _ => within(this.flags_read & standing),
                };
                standing &= !this.flags_killed;
            }
            standing &= this.flags_live_after;
            if standing == 0 || summary.control != Control::Next {
                break;
            }
        }
        Self(live | within(standing))
    }
}

/// Gives a condition's new value, or `None` if it follows from the flags that make it up.
pub trait ConditionRule<'a>: Fn(&mut Describer<'a>, Condition) -> Option<Id> {}

impl<'a, F: Fn(&mut Describer<'a>, Condition) -> Option<Id>> ConditionRule<'a> for F {}

impl<'a> Describer<'a> {
    pub(super) fn condition(&mut self, condition: Condition) -> Id {
        self.flow.push(Operation::Condition(CONDITIONS + condition as u16), 1)
    }

    /// The condition that the instruction tests, and whether it wants the opposite.
    pub(super) fn tested(&mut self) -> (Id, bool) {
        let (condition, opposite) = Condition::tested_by(self.instruction).expect("the instruction is conditional");
        (self.condition(condition), opposite)
    }

    /// Whether the instruction's test succeeds.
    pub(super) fn holds(&mut self) -> Id {
        let (condition, opposite) = self.tested();
        if opposite { self.opposite(condition) } else { condition }
    }

    pub(super) fn set_conditions(&mut self, rule: impl ConditionRule<'a>) {
        self.set_conditions_unless(None, rule);
    }

    /// Sets the conditions, unless the condition `keep` holds. Those that nothing will read become defined.
    pub(super) fn set_conditions_unless(&mut self, keep: Option<Id>, rule: impl ConditionRule<'a>) {
        if self.instruction.rflags_modified() as u8 & ALL_FLAGS == 0 {
            return;
        }
        self.define(CONDITIONS, 8);
        let live = self.live.0;
        for condition in ALL.into_iter().filter(|&condition| live >> condition as u8 & 1 != 0) {
            let mut value = self.condition_after(condition, &rule);
            if let Some(keep) = keep {
                let old = self.condition(condition);
                value = self.flow.select(keep, old, value);
            }
            self.flow.put(CONDITIONS + condition as u16, value);
        }
    }

    fn condition_after(&mut self, condition: Condition, rule: &impl ConditionRule<'a>) -> Id {
        let (instruction, flags) = (self.instruction, condition.flags());
        if flags & instruction.rflags_modified() == 0 {
            return self.condition(condition);
        }
        let meaningful = flags & (instruction.rflags_undefined() | !instruction.rflags_modified()) == 0;
        if meaningful
            && flags & instruction.rflags_written() != 0
            && let Some(value) = rule(self, condition)
        {
            return value;
        }
        let (op, a, b) = match condition {
            BelowOrEqual => (Binary::Or, Carry, Zero),
            Less => (Binary::Xor, Sign, Overflow),
            LessOrEqual => (Binary::Or, Less, Zero),
            _ if flags & instruction.rflags_cleared() != 0 => return self.flow.constant(0, 1),
            _ => return self.flow.unknown(1),
        };
        let (a, b) = (self.condition_after(a, rule), self.condition_after(b, rule));
        self.flow.binary(op, a, b)
    }

    /// The conditions that describe a result: zero, sign and parity.
    pub(super) fn of_result(&mut self, condition: Condition, result: Id) -> Option<Id> {
        match condition {
            Zero => Some(self.flow.equals_zero(result)),
            Sign => Some(self.sign(result)),
            Parity => {
                let low = self.flow.fit(result, 1);
                Some(self.some_condition(&[low]))
            }
            _ => None,
        }
    }

    /// The conditions of a result that clears the carry and overflow flags.
    pub(super) fn set_logical_conditions(&mut self, result: Id) {
        self.set_conditions(|this, condition| match condition {
            LessOrEqual => {
                let zero = this.flow.constant(0, this.flow.size(result));
                Some(this.flow.compare(Relation::LessOrEqual, result, zero))
            }
            _ => this.of_result(condition, result),
        });
    }

    /// Every flag that is written depends in some way on these values.
    pub(super) fn set_opaque_conditions(&mut self, inputs: &[Id]) {
        let any = self.some_condition(inputs);
        self.set_conditions(|_, _| Some(any));
    }

    pub(super) fn some_condition(&mut self, inputs: &[Id]) -> Id {
        let byte = self.flow.opaque(1, inputs, 1);
        self.flow.binary_with(Binary::And, byte, 1)
    }

    pub(super) fn sign(&mut self, value: Id) -> Id {
        self.flow.signs(self.flow.size(value), value)
    }

    pub(super) fn bit(&mut self, value: Id, index: u8) -> Id {
        let byte = self.flow.extract(value, index / 8, 1);
        let moved = self.flow.binary_with(Binary::ShiftRight, byte, (index % 8).into());
        self.flow.binary_with(Binary::And, moved, 1)
    }

    pub(super) fn opposite(&mut self, condition: Id) -> Id {
        self.flow.binary_with(Binary::Xor, condition, 1)
    }
}
