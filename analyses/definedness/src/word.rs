//! The arithmetic that the rules are written in. A word is a number, or an expression that generated code computes.

use std::ops::{BitAnd, BitOr, BitXor, Not};
use vakt_ir::{BinaryOp, Comparison, UnaryOp};

pub trait Word:
    Copy + From<u64> + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
    fn binary(self, op: BinaryOp, other: Self) -> Self;
    fn unary(self, op: UnaryOp) -> Self;
    /// `a` unless this word is 0.
    fn select(self, a: Self, b: Self) -> Self;
    /// The number, if it is known now.
    fn number(self) -> Option<u64>;
    /// Applies a function that generated code does not have.
    fn compute(self, other: Self, function: impl Fn(u64, u64) -> u64) -> Self;

    /// Sets every bit below the highest one, in a word that has no more than `bits`.
    fn fill_down(self, bits: u64) -> Self {
        (0..bits.ilog2()).fold(self, |word, step| word | word.shr(1 << step))
    }

    /// Sets every bit above the lowest one.
    #[inline(always)]
    fn fill_up(self) -> Self {
        self | self.negate()
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.binary(BinaryOp::Add, other)
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        self.binary(BinaryOp::Sub, other)
    }

    #[inline(always)]
    fn shl(self, count: u64) -> Self {
        self.binary(BinaryOp::ShiftLeft, count.into())
    }

    #[inline(always)]
    fn shr(self, count: u64) -> Self {
        self.binary(BinaryOp::ShiftRight, count.into())
    }

    #[inline(always)]
    fn masked(self, mask: u64) -> Self {
        self & mask.into()
    }

    #[inline(always)]
    fn negate(self) -> Self {
        self.unary(UnaryOp::Negate)
    }

    /// All ones unless this word is 0.
    #[inline(always)]
    fn spread(self) -> Self {
        self.unary(UnaryOp::Spread)
    }

    /// 1 or 0.
    #[inline(always)]
    fn is(self, comparison: Comparison, other: Self) -> Self {
        self.binary(BinaryOp::Compare(comparison), other)
    }

    #[inline(always)]
    fn any(self) -> Self {
        self.is(Comparison::NotEqual, 0.into())
    }
}

impl Word for u64 {
    #[inline(always)]
    fn binary(self, op: BinaryOp, other: Self) -> Self {
        op.apply(self, other)
    }

    #[inline(always)]
    fn unary(self, op: UnaryOp) -> Self {
        op.apply(self)
    }

    #[inline(always)]
    fn select(self, a: Self, b: Self) -> Self {
        std::hint::select_unpredictable(self != 0, a, b)
    }

    #[inline(always)]
    fn number(self) -> Option<u64> {
        Some(self)
    }

    #[inline(always)]
    fn compute(self, other: Self, function: impl Fn(u64, u64) -> u64) -> Self {
        function(self, other)
    }

    #[inline(always)]
    fn fill_down(self, _bits: u64) -> Self {
        u64::MAX.unbounded_shr(self.leading_zeros())
    }
}

/// A word of ones in the low `size` bytes, of which there are 1 to 8.
#[inline(always)]
pub fn ones(size: u8) -> u64 {
    u64::MAX >> (64 - 8 * u32::from(size))
}

/// Up to eight bytes of the program's data. Both words are 0 above its size.
#[derive(Clone, Copy)]
pub struct Bits<W> {
    pub value: W,
    pub shadow: W,
}

impl<W: Word> Bits<W> {
    #[inline(always)]
    pub fn defined(value: u64) -> Self {
        Self { value: value.into(), shadow: 0.into() }
    }

    /// Moves the value and the shadow in the same way.
    #[inline(always)]
    pub fn map(self, function: impl Fn(W) -> W) -> Self {
        Self { value: function(self.value), shadow: function(self.shadow) }
    }

    /// Joins two sets of bits that do not overlap.
    #[inline(always)]
    pub fn join(self, other: Self) -> Self {
        Self { value: self.value | other.value, shadow: self.shadow | other.shadow }
    }

    #[inline(always)]
    pub fn flip(self, bits: u64) -> Self {
        Self { value: self.value ^ bits.into(), ..self }
    }

    #[inline(always)]
    pub fn bit(self, index: u8) -> Self {
        self.map(|word| word.shr(index.into()).masked(1))
    }

    /// The least value that the undefined bits allow.
    #[inline(always)]
    pub fn least(self) -> W {
        self.value & !self.shadow
    }

    #[inline(always)]
    pub fn greatest(self) -> W {
        self.value | self.shadow
    }
}
