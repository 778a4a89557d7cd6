//! Reads from an instruction's data flow how it moves pointers.

use vakt_engine::MACHINE;
use vakt_ir::Cells;
use vakt_ir::flow::{Binary, Effect, Flow, Id, Operation};

/// A sum of whole registers, a constant, and perhaps something else.
#[derive(Clone, Copy, Default)]
pub struct Linear {
    pub cells: Cells,
    pub constant: i64,
    pub has_other: bool,
    /// The access whose eight bytes are a term.
    pub loaded: Option<u8>,
}

const OTHER: Linear = Linear { cells: Cells::NONE, constant: 0, has_other: true, loaded: None };

impl Linear {
    pub fn of(flow: &Flow, id: Id) -> Self {
        let node = flow.node(id);
        match node.operation {
            Operation::Constant(bits) => {
                let constant = (bits & u64::MAX >> (64 - 8 * u32::from(node.size.min(8)))) as i64;
                Self { constant, ..Self::default() }
            }
            Operation::Resize { a, signed: false, .. } | Operation::Extract { a, offset: 0 }
                if matches!(flow.node(a).operation, Operation::Constant(_)) && flow.size(a) <= node.size =>
            {
                Self::of(flow, a)
            }
            // An address with no registers has this for their sum.
            Operation::Binary { op: Binary::ShiftLeft, a, .. } if flow.is_zero(a) => Self::default(),
            _ if node.size != 8 => OTHER,
            Operation::Get(offset) if !(MACHINE.cell_of(offset) & MACHINE.general).is_empty() => {
                Self { cells: MACHINE.cell_of(offset), ..Self::default() }
            }
            Operation::Load { access, offset: 0 } => Self { loaded: Some(access), ..Self::default() },
            Operation::Binary { op: Binary::Add, lane: 8, a, b } => Self::of(flow, a).plus(Self::of(flow, b)),
            // The difference of two pointers is none, and compilers add a negated index.
            Operation::Binary { op: Binary::Sub, lane: 8, a, b } => match Self::of(flow, b) {
                taken if taken.is_constant() => {
                    Self::of(flow, a).plus(Self { constant: taken.constant.wrapping_neg(), ..taken })
                }
                _ => OTHER,
            },
            _ => OTHER,
        }
    }

    fn plus(self, other: Self) -> Self {
        if !(self.cells & other.cells).is_empty() {
            return OTHER;
        }
        let (cells, constant) = (self.cells | other.cells, self.constant.wrapping_add(other.constant));
        Self { cells, constant, has_other: self.has_other || other.has_other, loaded: self.loaded.or(other.loaded) }
    }

    pub fn is_constant(&self) -> bool {
        self.cells.is_empty() && !self.has_other && self.loaded.is_none()
    }

    pub fn is_in_frame(&self) -> bool {
        !(self.cells & frame_cell()).is_empty()
    }

    /// Whether a pointer plus the rest cannot get past a guard zone.
    pub fn stays_close(&self) -> bool {
        !self.is_indexed() && self.constant.unsigned_abs() < 64
    }

    /// Whether there are two terms that are not constant.
    pub fn is_indexed(&self) -> bool {
        self.cells.0.count_ones() + u32::from(self.has_other) + u32::from(self.loaded.is_some()) > 1
    }
}

pub fn frame_cell() -> Cells {
    Cells::one(usize::from(MACHINE.frame_pointer / 8))
}

/// The general registers that are given a whole new value, by cell.
pub fn results(flow: &Flow) -> impl Iterator<Item = (usize, Linear)> {
    flow.effects().iter().filter_map(|effect| match *effect {
        Effect::Put { offset, value } if flow.size(value) == 8 && offset != MACHINE.stack_pointer => {
            let cell = (MACHINE.cell_of(offset) & MACHINE.general).indexes().next()?;
            Some((cell, Linear::of(flow, value)))
        }
        _ => None,
    })
}

/// For a choice between two registers: the condition, and the register for when it holds and when it does not.
pub fn choice(flow: &Flow) -> Option<(u16, Cells, Cells)> {
    let [Effect::Put { value, .. }] = *flow.effects() else { return None };
    let Operation::Select { lane: 8, mask, a, b } = flow.node(value).operation else { return None };
    let Operation::Condition(condition) = flow.node(mask).operation else { return None };
    Some((condition, Linear::of(flow, a).cells, Linear::of(flow, b).cells))
}
