//! Words that stand for what generated code will compute.
//!
//! The rules are general, and most of what they ask for is dead or constant in any one instruction. So they build a
//! graph first, which folds constants and shares equal terms, and only what the results need is emitted.

use crate::word::{Word, ones};
use std::cell::RefCell;
use std::ops::{BitAnd, BitOr, BitXor, Not};
use vakt_ir::{BinaryOp, Comparison, UnaryOp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Constant(u64),
    Term(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// Something that generated code cannot get at.
    Unavailable,
    Slot {
        offset: u16,
        size: u8,
    },
    Register {
        offset: u16,
        size: u8,
    },
    /// Part of a vector register.
    Vector {
        offset: u16,
        size: u8,
    },
    Memory {
        access: u8,
        offset: u16,
        size: u8,
    },
    MemoryShadow {
        access: u8,
        offset: u16,
        size: u8,
    },
    Unary(UnaryOp, Operand),
    Binary(BinaryOp, Operand, Operand),
    Select(Operand, Operand, Operand),
}

impl Term {
    pub fn operands(self) -> impl Iterator<Item = Operand> {
        let operands = match self {
            Self::Unary(_, a) => [Some(a), None, None],
            Self::Binary(_, a, b) => [Some(a), Some(b), None],
            Self::Select(condition, a, b) => [Some(condition), Some(a), Some(b)],
            _ => [None; 3],
        };
        operands.into_iter().flatten()
    }
}

/// Each term, with the bits that can be set in it; and the most terms that there may be.
pub struct Graph(RefCell<Vec<(Term, u64)>>, u16);

impl Graph {
    pub fn new(most_terms: u16) -> Self {
        let mut terms = Vec::with_capacity(64);
        terms.push((Term::Unavailable, u64::MAX));
        Self(RefCell::new(terms), most_terms)
    }

    pub fn term(&self, index: u16) -> Term {
        self.0.borrow()[usize::from(index)].0
    }

    pub fn is_memory_shadow(&self, index: u16) -> bool {
        matches!(self.term(index), Term::MemoryShadow { .. })
    }

    pub fn term_count(&self) -> usize {
        self.0.borrow().len()
    }

    /// A full graph has made different terms look alike, so nothing in it can be trusted.
    pub fn is_full(&self) -> bool {
        self.term_count() == usize::from(self.1)
    }

    pub fn unavailable(&self) -> Expression<'_> {
        Expression::Term(self, 0)
    }

    pub fn add(&self, term: Term, possible: u64) -> Expression<'_> {
        let mut terms = self.0.borrow_mut();
        if possible == 0 {
            return Expression::Constant(0);
        }
        // A term cannot be older than its operands.
        let mut oldest = 0;
        for operand in term.operands() {
            match operand {
                Operand::Term(0) => return self.unavailable(),
                Operand::Term(index) => oldest = oldest.max(usize::from(index)),
                Operand::Constant(_) => {}
            }
        }
        match terms[oldest..].iter().position(|(other, _)| *other == term) {
            Some(index) => Expression::Term(self, (oldest + index) as u16),
            None if terms.len() < usize::from(self.1) => {
                terms.push((term, possible));
                Expression::Term(self, terms.len() as u16 - 1)
            }
            None => self.unavailable(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Expression<'g> {
    Constant(u64),
    Term(&'g Graph, u16),
}

impl Expression<'_> {
    pub fn operand(self) -> Operand {
        match self {
            Self::Constant(number) => Operand::Constant(number),
            Self::Term(_, index) => Operand::Term(index),
        }
    }

    fn possible(self) -> u64 {
        match self {
            Self::Constant(number) => number,
            Self::Term(graph, index) => graph.0.borrow()[usize::from(index)].1,
        }
    }

    /// The operands of this term, if it is `op` with a constant.
    fn with_constant(self, op: BinaryOp) -> Option<(Self, u64)> {
        let Self::Term(graph, index) = self else { return None };
        match graph.term(index) {
            Term::Binary(found, Operand::Term(a), Operand::Constant(b)) if found == op => {
                Some((Self::Term(graph, a), b))
            }
            _ => None,
        }
    }

    /// If this is a load and these of its bytes are a lane, a load of that alone. It need not hold a temporary for long.
    fn lane(self, skipped: u64, mask: u64) -> Option<Self> {
        let Self::Term(graph, index) = self else { return None };
        let (mut term, possible) = (graph.term(index), self.possible().unbounded_shr(skipped as u32) & mask);
        let (Term::Slot { offset, size } | Term::Vector { offset, size }) = &mut term else { return None };
        let left = ones(*size).unbounded_shr(skipped as u32) & mask;
        *size =
            [1, 2, 4].into_iter().find(|&size| left == ones(size) && skipped.is_multiple_of(8 * u64::from(size)))?;
        *offset += skipped as u16 / 8;
        Some(graph.add(term, possible))
    }

    /// A simpler form of an operation whose operands are not both constant.
    fn simplify(self, op: BinaryOp, other: Self) -> Option<Self> {
        use BinaryOp::{Add, And, Compare, Mul, Or, RotateLeft, ShiftLeft, ShiftRight, ShiftRightSigned, Sub, Xor};
        let same = self.operand() == other.operand() && self.operand() != Operand::Term(0);
        Some(match (op, other.number()) {
            (Add | Mul | And | Or | Xor, _) if self.number().is_some() => other.binary(op, self),
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft, Some(0)) => self,
            (ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft, _) if self.number() == Some(0) => self,
            (And | Or, _) if same => self,
            (Xor | Sub, _) if same => 0.into(),
            (Mul, Some(0)) => other,
            (And, Some(mask)) if self.possible() & !mask == 0 => self,
            (Or, Some(mask)) if self.possible() & !mask == 0 => other,
            (ShiftRight, Some(count)) => match self.with_constant(ShiftLeft) {
                Some((word, raised)) if raised == count && count < 64 => word.masked(u64::MAX >> count),
                _ => self.lane(count, u64::MAX)?,
            },
            (And | Xor, Some(second)) => {
                let shifted_lane = || self.with_constant(ShiftRight).and_then(|(word, count)| word.lane(count, second));
                let lane = (op == And).then(|| self.lane(0, second).or_else(shifted_lane)).flatten();
                let merged = |(inner, first): (Self, u64)| inner.binary(op, op.apply(first, second).into());
                lane.or_else(|| self.with_constant(op).map(merged))?
            }
            (Compare(Comparison::NotEqual), Some(0)) if self.possible() == 1 => self,
            (Compare(Comparison::Below), Some(limit)) if self.possible() < limit => 1.into(),
            _ => return None,
        })
    }
}

impl From<u64> for Expression<'_> {
    fn from(number: u64) -> Self {
        Self::Constant(number)
    }
}

impl Word for Expression<'_> {
    fn binary(self, op: BinaryOp, other: Self) -> Self {
        let graph = match (self, other) {
            (Self::Constant(a), Self::Constant(b)) => return op.apply(a, b).into(),
            (Self::Term(graph, _), _) | (_, Self::Term(graph, _)) => graph,
        };
        if let Some(simpler) = self.simplify(op, other) {
            return simpler;
        }
        let (a, b) = (self.possible(), other.possible());
        let possible = match (op, other) {
            (BinaryOp::And, _) => a & b,
            (BinaryOp::Or | BinaryOp::Xor, _) => a | b,
            (BinaryOp::ShiftLeft | BinaryOp::ShiftRight, Self::Constant(count)) => op.apply(a, count),
            (BinaryOp::ShiftRight, _) => a.fill_down(64),
            (BinaryOp::Compare(_), _) => 1,
            _ => u64::MAX,
        };
        graph.add(Term::Binary(op, self.operand(), other.operand()), possible)
    }

    fn unary(self, op: UnaryOp) -> Self {
        match (self, op) {
            (Self::Constant(number), _) => op.apply(number).into(),
            (_, UnaryOp::SignExtend(size)) if size == 8 || self.possible() <= ones(size) >> 1 => self,
            (Self::Term(graph, _), _) => graph.add(Term::Unary(op, self.operand()), u64::MAX),
        }
    }

    fn select(self, a: Self, b: Self) -> Self {
        match self {
            Self::Constant(0) => b,
            Self::Constant(_) => a,
            _ if a.operand() == b.operand() => a,
            Self::Term(graph, _) => {
                graph.add(Term::Select(self.operand(), a.operand(), b.operand()), a.possible() | b.possible())
            }
        }
    }

    fn number(self) -> Option<u64> {
        match self {
            Self::Constant(number) => Some(number),
            Self::Term(..) => None,
        }
    }

    fn compute(self, other: Self, function: impl Fn(u64, u64) -> u64) -> Self {
        match (self, other) {
            (Self::Constant(a), Self::Constant(b)) => function(a, b).into(),
            (Self::Term(graph, _), _) | (_, Self::Term(graph, _)) => graph.unavailable(),
        }
    }
}

impl BitAnd for Expression<'_> {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        self.binary(BinaryOp::And, other)
    }
}

impl BitOr for Expression<'_> {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        self.binary(BinaryOp::Or, other)
    }
}

impl BitXor for Expression<'_> {
    type Output = Self;
    fn bitxor(self, other: Self) -> Self {
        self.binary(BinaryOp::Xor, other)
    }
}

impl Not for Expression<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self ^ u64::MAX.into()
    }
}
