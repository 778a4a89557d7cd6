//! The commonest [rules](crate::rules), for all the lanes of a word at once. They give the same answers in far less code.
//!
//! A carry is kept within its lane by setting the lanes' top bits aside, and a condition is held in those bits.

use crate::word::{Bits, Word, ones};
use vakt_ir::flow::{Binary, Relation};

/// Lanes of so many bytes, fewer than eight.
#[derive(Clone, Copy)]
pub struct Lanes(pub u8);

impl Lanes {
    #[inline(always)]
    fn width(self) -> u64 {
        8 * u64::from(self.0)
    }

    #[inline(always)]
    fn each(self, lane: u64) -> u64 {
        u64::MAX / ones(self.0) * lane
    }

    #[inline(always)]
    fn tops(self) -> u64 {
        self.each(1 << (self.width() - 1))
    }

    #[inline(always)]
    fn add<W: Word>(self, a: W, b: W) -> W {
        a.masked(!self.tops()).plus(b.masked(!self.tops())) ^ (a ^ b).masked(self.tops())
    }

    /// A lane's top bit stays set unless the bits below it borrow.
    #[inline(always)]
    fn subtract_below_tops<W: Word>(self, a: W, b: W) -> W {
        (a | self.tops().into()).minus(b.masked(!self.tops()))
    }

    #[inline(always)]
    fn subtract<W: Word>(self, a: W, b: W) -> W {
        self.subtract_below_tops(a, b) ^ (a ^ !b).masked(self.tops())
    }

    #[inline(always)]
    fn not_below<W: Word>(self, a: W, b: W) -> W {
        (a & !b | (a | !b) & self.subtract_below_tops(a, b)).masked(self.tops())
    }

    #[inline(always)]
    fn not_zero<W: Word>(self, word: W) -> W {
        (word.masked(!self.tops()).plus((!self.tops()).into()) | word).masked(self.tops())
    }

    /// Fills each lane whose top bit is set. No other bit may be.
    #[inline(always)]
    fn widen<W: Word>(self, tops: W) -> W {
        tops.minus(tops.shr(self.width() - 1)) | tops
    }

    #[inline(always)]
    fn shift_right<W: Word>(self, word: W, count: u64) -> W {
        word.shr(count).masked(self.each(ones(self.0) >> count))
    }

    #[inline(always)]
    fn minimum<W: Word>(self, order: u64, a: Bits<W>, b: Bits<W>) -> Bits<W> {
        let (a, b) = (a.flip(self.each(order)), b.flip(self.each(order)));
        let candidate = |this: Bits<W>, other: Bits<W>| {
            let possible = self.widen(self.not_below(other.greatest(), this.least()));
            // Where a lane could borrow from the next, both sides are 0.
            let room = (other.greatest() & possible).minus(this.least() & possible);
            let below = (0..self.width().ilog2()).fold(room, |room, step| room | self.shift_right(room, 1 << step));
            (possible, this.shadow & below)
        };
        let ((a_possible, a_varies), (b_possible, b_varies)) = (candidate(a, b), candidate(b, a));
        let shadow = a_varies | b_varies | a_possible & b_possible & (a.least() ^ b.least());
        let value = a.value ^ (a.value ^ b.value) & self.widen(self.not_below(a.value, b.value));
        Bits { value, shadow }.flip(self.each(order))
    }

    #[inline(always)]
    fn compare<W: Word>(self, relation: Relation, a: Bits<W>, b: Bits<W>) -> Option<Bits<W>> {
        let not_below = |a: Bits<W>, b: Bits<W>| Bits {
            value: self.not_below(a.value, b.value),
            shadow: self.not_below(a.least(), b.greatest()) ^ self.not_below(a.greatest(), b.least()),
        };
        let tops = self.tops();
        Some(match relation {
            Relation::Equal => {
                let (undefined, difference) = (a.shadow | b.shadow, a.value ^ b.value);
                let shadow = self.not_zero(undefined) & !self.not_zero(difference & !undefined);
                Bits { value: self.not_zero(difference), shadow }.flip(tops)
            }
            Relation::Below => not_below(a, b).flip(tops),
            Relation::BelowOrEqual => not_below(b, a),
            Relation::Less => not_below(a.flip(tops), b.flip(tops)).flip(tops),
            Relation::LessOrEqual => not_below(b.flip(tops), a.flip(tops)),
            Relation::Unchanged => return None,
        })
    }

    /// By a count that is known now, is less than the width, and is the same in every lane.
    #[inline(always)]
    fn shift<W: Word>(self, op: Binary, a: Bits<W>, counts: Bits<W>) -> Option<Bits<W>> {
        let all = counts.value.number().filter(|_| counts.shadow.number() == Some(0))?;
        let count = Some(all & ones(self.0)).filter(|&count| count < self.width() && all == self.each(count))?;
        let kept = self.each(ones(self.0) >> count);
        Some(a.map(|word| match op {
            Binary::ShiftLeft => word.masked(kept).shl(count),
            Binary::ShiftRight => self.shift_right(word, count),
            _ => self.shift_right(word, count) | self.widen(word.masked(self.tops())).masked(!kept),
        }))
    }

    /// `None` if the operation must be followed lane by lane.
    #[inline(always)]
    pub fn binary<W: Word>(self, op: Binary, a: Bits<W>, b: Bits<W>) -> Option<Bits<W>> {
        let (either, top) = (a.shadow | b.shadow, self.tops() & ones(self.0));
        Some(match op {
            Binary::Add => {
                let carries = self.add(a.least(), b.least()) ^ self.add(a.greatest(), b.greatest());
                Bits { value: self.add(a.value, b.value), shadow: either | carries }
            }
            Binary::Sub => {
                let borrows = self.subtract(a.least(), b.greatest()) ^ self.subtract(a.greatest(), b.least());
                Bits { value: self.subtract(a.value, b.value), shadow: either | borrows }
            }
            Binary::Min => self.minimum(0, a, b),
            Binary::Max => self.minimum(ones(self.0), a, b),
            Binary::MinSigned => self.minimum(top, a, b),
            Binary::MaxSigned => self.minimum(top - 1, a, b),
            Binary::Mask(relation) => self.compare(relation, a, b)?.map(|tops| self.widen(tops)),
            Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned => self.shift(op, a, b)?,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules;

    #[test]
    fn each_lane_gets_what_its_own_rule_gives() {
        use Binary::*;
        use Relation::*;
        let masks = [Equal, Below, BelowOrEqual, Less, LessOrEqual].map(Mask);
        let others = [Add, Sub, Min, Max, MinSigned, MaxSigned, ShiftLeft, ShiftRight, ShiftRightSigned];
        let mut seed = 1_u64;
        let mut next = || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            seed ^ seed >> 29
        };
        for op in masks.into_iter().chain(others) {
            for (round, size) in (0..3000).zip([1, 2, 4].into_iter().cycle()) {
                let a = Bits { value: next(), shadow: next() & next() & next() };
                let b = match op {
                    ShiftLeft | ShiftRight | ShiftRightSigned => Bits::defined(Lanes(size).each(round % 8)),
                    _ => Bits { value: a.value ^ next() & next() & next(), shadow: next() & next() & next() & next() },
                };
                let all = Lanes(size).binary(op, a, b).unwrap();
                for at in (0..64).step_by(8 * usize::from(size)) {
                    let cut = |bits: Bits<u64>| bits.map(|word| word >> at & ones(size));
                    let (own, found) = (rules::binary(op, size, cut(a), cut(b)), cut(all));
                    assert_eq!((found.value, found.shadow), (own.value, own.shadow), "{op:?}, {size} bytes");
                }
            }
        }
    }
}
