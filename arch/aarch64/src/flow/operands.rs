//! Reads and writes registers and memory, and notes each use in the summary.

use super::Describer;
use crate::decode::Operand;
use crate::registers::{FP, SP, ZERO, general, vector, vector_cell};
use vakt_ir::flow::{Binary, Id, Operation};
use vakt_ir::{Access, AccessKind, Anchor, Cells, StackChange, Sum};

impl Describer<'_> {
    /// The low bytes of a general register, or of the zero register.
    pub(super) fn read(&mut self, number: u8, size: u8) -> Id {
        if number == ZERO { self.flow.constant(0, size) } else { self.read_or_sp(number, size) }
    }

    pub(super) fn read_or_sp(&mut self, number: u8, size: u8) -> Id {
        if number != SP {
            self.summary.reads |= Cells::one(number.into());
        }
        self.flow.get(general(number), size)
    }

    /// A short value is extended with zeros.
    pub(super) fn write(&mut self, number: u8, value: Id) {
        if number != ZERO {
            self.summary.writes |= Cells::one(number.into());
            let whole = self.flow.fit(value, 8);
            self.flow.put(general(number), whole);
        }
    }

    pub(super) fn write_or_sp(&mut self, number: u8, value: Id) {
        if number != SP {
            return self.write(number, value);
        }
        let is = |id: Id, number: u8| self.flow.node(id).operation == Operation::Get(general(number));
        let (base, addend) = match self.flow.node(value).operation {
            Operation::Binary { op: Binary::Add, lane: 8, a, b } => match self.flow.node(b).operation {
                Operation::Constant(constant) => (a, Some(constant as i32)),
                _ => (a, None),
            },
            Operation::Binary { op: Binary::Sub, lane: 8, a, .. } => (a, None),
            _ => (value, Some(0)),
        };
        self.summary.stack = match addend {
            Some(0) if is(base, SP) => StackChange::None,
            Some(bytes) if is(base, SP) => StackChange::By(bytes),
            Some(offset) if is(base, FP) => StackChange::ToFrame(offset),
            None if is(base, SP) => StackChange::Adjusted,
            _ => StackChange::Replaced,
        };
        let whole = self.flow.fit(value, 8);
        self.flow.put(general(SP), whole);
    }

    /// Gives a register a value that comes from outside the program's data.
    pub(super) fn define(&mut self, number: u8) {
        let value = self.flow.unknown(8);
        self.write(number, value);
    }

    /// The lane with this index, of any size up to the whole register's.
    pub(super) fn lane(&mut self, number: u8, size: u8, index: u8) -> Id {
        (self.summary.reads, self.summary.vector) = (self.summary.reads | vector_cell(number), true);
        self.flow.get(vector(number) + u16::from(index * size % 16), size)
    }

    pub(super) fn vector(&mut self, number: u8, size: u8) -> Id {
        self.lane(number, size, 0)
    }

    /// Leaves the other lanes as they are.
    pub(super) fn write_lane(&mut self, number: u8, index: u8, value: Id) {
        (self.summary.writes, self.summary.vector) = (self.summary.writes | vector_cell(number), true);
        self.flow.put(vector(number) + u16::from(index * self.flow.size(value) % 16), value);
    }

    /// Clears the rest of the register.
    pub(super) fn write_vector(&mut self, number: u8, value: Id) {
        let whole = self.flow.fit(value, 16);
        self.write_lane(number, 0, whole);
    }

    /// Into the vector register that the instruction names first.
    pub(super) fn result(&mut self, value: Id) -> Option<()> {
        self.write_vector(self.word.rd(), value);
        Some(())
    }

    /// Of a SIMD instruction: whether it works on one lane.
    pub(super) fn is_scalar(&self) -> bool {
        self.word.bit(28)
    }

    /// How many bytes of its registers a SIMD instruction works on.
    pub(super) fn extent(&self, lane: u8) -> u8 {
        match (self.is_scalar(), self.word.bit(30)) {
            (true, _) => lane,
            (false, true) => 16,
            (false, false) => 8,
        }
    }

    /// In bytes, by the usual field.
    pub(super) fn lane_size(&self) -> u8 {
        1 << self.word.bits(23, 22)
    }

    /// Each lane depends in some way on the same lane of each input.
    pub(super) fn opaque_lanes(&mut self, lane: u8, inputs: &[Id]) -> Id {
        let size = self.flow.size(inputs[0]);
        self.flow.opaque(size / lane, inputs, size)
    }

    /// Adds an access, and gives its index.
    pub(super) fn access(&mut self, operand: Operand, kind: AccessKind, size: u16) -> u8 {
        let Operand { base, index, displacement, ignored_bits } = operand;
        let mut access = Access { kind, size, displacement, ..Access::default() };
        access.anchor = match (base, index) {
            (None, _) => Anchor::Fixed(displacement as u64),
            _ if ignored_bits != 0 => Anchor::Unknown,
            (Some(SP), None) => Anchor::Stack(displacement as i32),
            (Some(FP), None) => Anchor::Frame(displacement as i32),
            (Some(base), None) => Anchor::Register(base, displacement as i32),
            (Some(SP), Some(_)) => Anchor::StackIndexed,
            _ => Anchor::Unknown,
        };
        if let Some(base) = base.filter(|&base| base != SP) {
            access.address_cells = Cells::one(base.into());
        }
        match index {
            // The upper half of the register may be undefined, and does not count.
            Some(index) if index.extension % 4 != 3 => {
                let low = self.read(index.register, 4);
                self.flow.decide(low);
            }
            Some(index) => {
                access.address_cells |= Cells::one(index.register.into());
                access.scaled_cells = if index.shift == 0 { Cells::NONE } else { Cells::one(index.register.into()) };
                access.sum = Some(Sum { base, index: index.register, scale: 1 << index.shift });
            }
            None => {}
        }
        self.summary.reads |= access.address_cells;
        let number = self.summary.accesses().len();
        self.decoded.operands[number] = operand;
        self.summary.add_access(access);
        number as u8
    }
}
