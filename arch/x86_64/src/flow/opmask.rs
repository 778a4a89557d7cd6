//! Instructions on the mask registers of AVX-512.

use super::Describer;
use super::conditions::Condition;
use vakt_ir::flow::{Binary, Id};

/// The size of the masks is the last field.
#[derive(Clone, Copy)]
pub enum Rule {
    Move(u8),
    Not(u8),
    Combine(Binary, u8),
    AndNot(u8),
    Same(u8),
    Join(u8),
    TestOr(u8),
    TestAnd(u8),
}

use Binary::{Add, And, Or, ShiftLeft, ShiftRight, Xor};

rows! {
    Kmovb => Move(1); Kmovw => Move(2); Kmovd => Move(4); Kmovq => Move(8);
    Knotb => Not(1); Knotw => Not(2); Knotd => Not(4); Knotq => Not(8);
    Kaddb => Combine(Add, 1); Kaddw => Combine(Add, 2); Kaddd => Combine(Add, 4); Kaddq => Combine(Add, 8);
    Kandb => Combine(And, 1); Kandw => Combine(And, 2); Kandd => Combine(And, 4); Kandq => Combine(And, 8);
    Korb => Combine(Or, 1); Korw => Combine(Or, 2); Kord => Combine(Or, 4); Korq => Combine(Or, 8);
    Kxorb => Combine(Xor, 1); Kxorw => Combine(Xor, 2); Kxord => Combine(Xor, 4); Kxorq => Combine(Xor, 8);
    Kshiftlb => Combine(ShiftLeft, 1); Kshiftlw => Combine(ShiftLeft, 2);
    Kshiftld => Combine(ShiftLeft, 4); Kshiftlq => Combine(ShiftLeft, 8);
    Kshiftrb => Combine(ShiftRight, 1); Kshiftrw => Combine(ShiftRight, 2);
    Kshiftrd => Combine(ShiftRight, 4); Kshiftrq => Combine(ShiftRight, 8);
    Kandnb => AndNot(1); Kandnw => AndNot(2); Kandnd => AndNot(4); Kandnq => AndNot(8);
    Kxnorb => Same(1); Kxnorw => Same(2); Kxnord => Same(4); Kxnorq => Same(8);
    Kunpckbw => Join(1); Kunpckwd => Join(2); Kunpckdq => Join(4);
    Kortestb => TestOr(1); Kortestw => TestOr(2); Kortestd => TestOr(4); Kortestq => TestOr(8);
    Ktestb => TestAnd(1); Ktestw => TestAnd(2); Ktestd => TestAnd(4); Ktestq => TestAnd(8);
}

impl Describer<'_> {
    pub(super) fn opmask(&mut self, rule: Rule) {
        use Rule::{AndNot, Combine, Join, Move, Not, Same, TestAnd, TestOr};
        let (Move(size)
        | Not(size)
        | Combine(_, size)
        | AndNot(size)
        | Same(size)
        | Join(size)
        | TestOr(size)
        | TestAnd(size)) = rule;
        let last = self.instruction.op_count() - 1;
        let (a, b) = (self.read_as(last - 1, size), self.read_as(last, size));
        let result = match rule {
            Move(_) => b,
            Not(_) => self.flow.not(b),
            Combine(op, _) => self.flow.binary(op, a, b),
            AndNot(_) => self.flow.and_not(a, b),
            Same(_) => {
                let differences = self.flow.binary(Xor, a, b);
                self.flow.not(differences)
            }
            Join(_) => self.flow.concat(b, a),
            TestOr(_) => {
                let either = self.flow.binary(Or, a, b);
                let neither = self.flow.not(either);
                return self.set_tested(either, neither);
            }
            TestAnd(_) => return self.test_both_ways(a, b),
        };
        self.write(0, result);
    }

    pub(super) fn test_both_ways(&mut self, a: Id, b: Id) {
        let (both, only_second) = (self.flow.binary(And, a, b), self.flow.and_not(a, b));
        self.set_tested(both, only_second);
    }

    /// Each of two flags says whether its value is 0.
    fn set_tested(&mut self, for_zero: Id, for_carry: Id) {
        self.set_conditions(|this, condition| match condition {
            Condition::Zero => Some(this.flow.equals_zero(for_zero)),
            Condition::Carry => Some(this.flow.equals_zero(for_carry)),
            _ => None,
        });
    }
}
