//! The rule for each operation on one lane of `size` bytes.
//!
//! A rule is *exact* if it marks a bit undefined only when some choice of the undefined input bits changes it. Most
//! get there by trying the least and the greatest value that each input can have.

use crate::word::{Bits, Word, ones};
use vakt_ir::Comparison::{Below, Equal, NotBelow};
use vakt_ir::flow::{Binary, Relation, Unary};
use vakt_ir::{BinaryOp, UnaryOp};

#[inline(always)]
fn width(size: u8) -> u64 {
    8 * u64::from(size)
}

#[inline(always)]
fn sign_bit(size: u8) -> u64 {
    1 << (width(size) - 1)
}

#[inline(always)]
pub fn and<W: Word>(a: Bits<W>, b: Bits<W>) -> Bits<W> {
    Bits { value: a.value & b.value, shadow: a.shadow & b.greatest() | b.shadow & a.value }
}

#[inline(always)]
pub fn or<W: Word>(a: Bits<W>, b: Bits<W>) -> Bits<W> {
    Bits { value: a.value | b.value, shadow: a.shadow & (b.shadow | !b.value) | b.shadow & !a.value }
}

/// A bit is undefined if the rows of the table that its inputs can reach disagree.
pub fn logic<W: Word>(table: u8, inputs: [Bits<W>; 3]) -> Bits<W> {
    let mut reachable = [W::from(0); 2];
    let mut value = W::from(0);
    for row in 0..8 {
        let (mut possible, mut actual) = (W::from(u64::MAX), W::from(u64::MAX));
        for (input, weight) in inputs.iter().zip([4, 2, 1]) {
            let matches = if row & weight != 0 { input.value } else { !input.value };
            (possible, actual) = (possible & (matches | input.shadow), actual & matches);
        }
        let entry = usize::from(table >> row & 1);
        reachable[entry] = reachable[entry] | possible;
        value = if entry == 1 { value | actual } else { value };
    }
    Bits { value, shadow: reachable[0] & reachable[1] }
}

/// A condition: 1 or 0, with a shadow of 1 or 0.
#[inline(always)]
pub fn compare<W: Word>(relation: Relation, size: u8, a: Bits<W>, b: Bits<W>) -> Bits<W> {
    let ordered = |comparison, a: Bits<W>, b: Bits<W>| Bits {
        value: a.value.is(comparison, b.value),
        shadow: a.least().is(comparison, b.greatest()) ^ a.greatest().is(comparison, b.least()),
    };
    let sign = sign_bit(size);
    match relation {
        Relation::Equal | Relation::Unchanged => {
            // Bits that are undefined both in a value and in its earlier copy, such as padding, are the same bits.
            let undefined = if relation == Relation::Equal { a.shadow | b.shadow } else { a.shadow ^ b.shadow };
            let may_be_equal = ((a.value ^ b.value) & !undefined).is(Equal, 0.into());
            Bits { value: a.value.is(Equal, b.value), shadow: undefined.any() & may_be_equal }
        }
        Relation::Below => ordered(Below, a, b),
        Relation::BelowOrEqual => ordered(NotBelow, b, a),
        Relation::Less => ordered(Below, a.flip(sign), b.flip(sign)),
        Relation::LessOrEqual => ordered(NotBelow, b.flip(sign), a.flip(sign)),
    }
}

/// With an undefined condition, only the bits on which both sides agree are defined.
#[inline(always)]
pub fn select<W: Word>(condition: Bits<W>, a: Bits<W>, b: Bits<W>, may_differ: W) -> Bits<W> {
    let chosen = condition.value.select(a.shadow, b.shadow);
    Bits {
        value: condition.value.select(a.value, b.value),
        shadow: condition.shadow.select(may_differ | a.shadow | b.shadow, chosen),
    }
}

/// The lesser of two lanes, in the order that flipping the bits of `order` gives.
#[inline(always)]
fn minimum<W: Word>(size: u8, order: u64, a: Bits<W>, b: Bits<W>) -> Bits<W> {
    let (a, b) = (a.flip(order), b.flip(order));
    // Whether one side can be the result, and which of its bits can then still vary.
    let candidate = |this: Bits<W>, other: Bits<W>| {
        let possible = other.greatest().is(NotBelow, this.least()).negate();
        let room = other.greatest().minus(this.least()) & possible;
        (possible, this.shadow & room.fill_down(width(size)))
    };
    let ((a_possible, a_varies), (b_possible, b_varies)) = (candidate(a, b), candidate(b, a));
    let shadow = a_varies | b_varies | a_possible & b_possible & (a.least() ^ b.least());
    Bits { value: a.value.is(Below, b.value).select(a.value, b.value), shadow }.flip(order)
}

#[inline(always)]
fn shift<W: Word>(op: Binary, size: u8, a: Bits<W>, count: Bits<W>) -> Bits<W> {
    let bits = W::from(width(size));
    let in_range = count.value.is(Below, bits);
    let moved = a.map(|word| {
        let moved = match op {
            Binary::ShiftLeft => in_range.select(word.binary(BinaryOp::ShiftLeft, count.value), 0.into()),
            Binary::ShiftRight => in_range.select(word.binary(BinaryOp::ShiftRight, count.value), 0.into()),
            Binary::ShiftRightSigned => word
                .unary(UnaryOp::SignExtend(size))
                .binary(BinaryOp::ShiftRightSigned, in_range.select(count.value, 63.into())),
            _ if size == 8 => word.binary(BinaryOp::RotateLeft, count.value),
            _ => {
                let wide = word.binary(BinaryOp::ShiftLeft, count.value.masked(width(size) - 1));
                wide | wide.shr(width(size))
            }
        };
        moved.masked(ones(size))
    });
    let count_shadow = if op == Binary::RotateLeft { count.shadow.masked(width(size) - 1) } else { count.shadow };
    Bits { shadow: moved.shadow | count_shadow.spread().masked(ones(size)), ..moved }
}

/// The lowest bit that can change is found by multiplying; carries may take it anywhere above.
#[inline(always)]
fn multiply<W: Word>(a: Bits<W>, b: Bits<W>) -> Bits<W> {
    let times = |a: W, b: W| a.binary(BinaryOp::Mul, b);
    let lowest = times(a.shadow, b.greatest()) | times(b.shadow, a.greatest());
    Bits { value: times(a.value, b.value), shadow: lowest.fill_up() }
}

fn one_bits(mut mask: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros())?;
        mask &= mask - 1;
        Some(index)
    })
}

fn deposit(bits: u64, mask: u64) -> u64 {
    one_bits(mask).enumerate().map(|(from, to)| (bits >> from & 1) << to).sum()
}

fn collect(bits: u64, mask: u64) -> u64 {
    one_bits(mask).enumerate().map(|(to, from)| (bits >> from & 1) << to).sum()
}

#[inline(always)]
pub fn binary<W: Word>(op: Binary, size: u8, a: Bits<W>, b: Bits<W>) -> Bits<W> {
    let either = a.shadow | b.shadow;
    let result = match op {
        Binary::And => and(a, b),
        Binary::Or => or(a, b),
        Binary::Xor => Bits { value: a.value ^ b.value, shadow: either },
        Binary::Add => {
            let carries = a.least().plus(b.least()) ^ a.greatest().plus(b.greatest());
            Bits { value: a.value.plus(b.value), shadow: either | carries }
        }
        Binary::Sub => {
            let borrows = a.least().minus(b.greatest()) ^ a.greatest().minus(b.least());
            Bits { value: a.value.minus(b.value), shadow: either | borrows }
        }
        Binary::Mul => multiply(a, b),
        Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned | Binary::RotateLeft => shift(op, size, a, b),
        Binary::Min => minimum(size, 0, a, b),
        Binary::Max => minimum(size, ones(size), a, b),
        Binary::MinSigned => minimum(size, sign_bit(size), a, b),
        Binary::MaxSigned => minimum(size, sign_bit(size) - 1, a, b),
        Binary::Mask(relation) => compare(relation, size, a, b).map(W::negate),
        // Everything from the first undefined bit of the mask on may move.
        Binary::Deposit => {
            let moved = a.map(|word| word.compute(b.value, deposit));
            Bits { shadow: moved.shadow | b.shadow.fill_up() & b.greatest(), ..moved }
        }
        Binary::Collect => {
            let moved = a.map(|word| word.compute(b.value, collect));
            Bits { shadow: moved.shadow | b.shadow.fill_up().compute(b.greatest(), collect), ..moved }
        }
    };
    result.map(|word| word.masked(ones(size)))
}

/// The bits in which the places of some ones differ. `or_none` is 1 if the lane's width may stand for a place too.
fn varying_places<W: Word>(size: u8, places: W, or_none: W, from_top: bool) -> W {
    const HAS_BIT: [u64; 6] = [
        0xaaaa_aaaa_aaaa_aaaa,
        0xcccc_cccc_cccc_cccc,
        0xf0f0_f0f0_f0f0_f0f0,
        0xff00_ff00_ff00_ff00,
        0xffff_0000_ffff_0000,
        0xffff_ffff_0000_0000,
    ];
    let count_bits = u64::from(width(size).ilog2());
    (0..count_bits).fold((places.any() & or_none).shl(count_bits), |varying, bit| {
        let set = if from_top { !HAS_BIT[bit as usize] } else { HAS_BIT[bit as usize] };
        varying | (places.masked(set).any() & (places.masked(!set) | or_none).any()).shl(bit)
    })
}

#[inline(always)]
pub fn unary<W: Word>(op: Unary, size: u8, a: Bits<W>) -> Bits<W> {
    let up_to_lowest = |word: W| (word ^ word.minus(1.into())).masked(ones(size));
    let counted = |count: fn(u64, u64) -> u64| a.value.compute(width(size).into(), count);
    let may_be_zero = || a.least().is(Equal, 0.into());
    match op {
        Unary::SwapBytes => a.map(|word| word.unary(UnaryOp::SwapBytes).shr(64 - width(size))),
        Unary::UpToLowestOne => {
            Bits { value: up_to_lowest(a.value), shadow: up_to_lowest(a.least()) ^ up_to_lowest(a.greatest()) }
        }
        Unary::TrailingZeros => Bits {
            value: counted(|value, width| u64::from(value.trailing_zeros()).min(width)),
            shadow: varying_places(size, a.greatest() & up_to_lowest(a.least()), may_be_zero(), false),
        },
        Unary::LeadingZeros => Bits {
            value: counted(|value, width| u64::from(value.leading_zeros()) + width - 64),
            shadow: varying_places(size, a.greatest() & !a.least().fill_down(width(size)).shr(1), may_be_zero(), true),
        },
        Unary::CountOnes => Bits {
            value: counted(|value, _| value.count_ones().into()),
            shadow: a.shadow.spread().masked(2 * width(size) - 1),
        },
    }
}
