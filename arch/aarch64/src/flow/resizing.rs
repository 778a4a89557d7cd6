//! SIMD arithmetic that widens its lanes, narrows them, or folds them into one.

use super::Describer;
use super::lanewise::extreme;
use vakt_ir::flow::{Binary, Id};

impl Describer<'_> {
    /// The half of a register that an instruction widens, or its one lane.
    fn narrow_operand(&mut self, number: u8, lane: u8) -> Id {
        if self.is_scalar() { self.vector(number, lane) } else { self.lane(number, 8, self.word.bit(30).into()) }
    }

    /// `lane` is the narrow size, here and below.
    fn wide_operand(&mut self, number: u8, lane: u8) -> Id {
        self.vector(number, if self.is_scalar() { 2 * lane } else { 16 })
    }

    fn narrow_result(&mut self, value: Id) -> Option<()> {
        if self.is_scalar() || !self.word.bit(30) {
            return self.result(value);
        }
        self.write_lane(self.word.rd(), 1, value);
        Some(())
    }

    fn widen(&mut self, lane: u8, value: Id) -> Id {
        self.flow.resize(value, lane, 2 * lane, !self.word.bit(29))
    }

    /// As saturation and floating point do it.
    fn narrow_somehow(&mut self, lane: u8, wide: Id) -> Id {
        let size = self.flow.size(wide) / 2;
        self.flow.opaque(size / lane, &[wide], size)
    }

    pub(super) fn three_different(&mut self) -> Option<()> {
        let (word, lane, opcode) = (self.word, self.lane_size(), self.word.bits(15, 12));
        (lane < 8 || opcode == 14).then_some(())?;
        let op = if opcode & 2 == 0 { Binary::Add } else { Binary::Sub };
        if opcode == 4 || opcode == 6 {
            let [a, b] = [word.rn(), word.rm()].map(|number| self.wide_operand(number, lane));
            let result = self.flow.lanes(op, 2 * lane, a, b);
            let rounded =
                self.flow.lanes_with(Binary::Add, 2 * lane, result, u64::from(word.bit(29)) << (8 * lane - 1));
            let high = self.flow.lanes_with(Binary::ShiftRight, 2 * lane, rounded, 8 * u64::from(lane));
            let high = self.flow.resize(high, 2 * lane, lane, false);
            return self.narrow_result(high);
        }
        let b = self.narrow_operand(word.rm(), lane);
        if opcode >= 8 {
            return self.multiply_long(lane, b, opcode);
        }
        let a = match opcode {
            1 | 3 => self.wide_operand(word.rn(), lane),
            _ => self.narrow_operand(word.rn(), lane),
        };
        let value = if opcode < 4 {
            let (a, b) = (if opcode % 2 == 0 { self.widen(lane, a) } else { a }, self.widen(lane, b));
            self.flow.lanes(op, 2 * lane, a, b)
        } else {
            let distance = self.opaque_lanes(lane, &[a, b]);
            let distance = self.flow.resize(distance, lane, 2 * lane, false);
            if opcode == 5 { self.accumulate(2 * lane, distance, false) } else { distance }
        };
        self.result(value)
    }

    /// `opcode` is that of the form with three registers. An odd one saturates, and the last has no carries.
    pub(super) fn multiply_long(&mut self, lane: u8, b: Id, opcode: u32) -> Option<()> {
        let a = self.narrow_operand(self.word.rn(), lane);
        let size = 2 * self.flow.size(a);
        let value = if opcode % 2 == 1 || opcode == 14 {
            let product = self.flow.opaque(size / 2 / lane, &[a, b], size);
            if opcode < 12 { self.accumulate_somehow(2 * lane, product, product) } else { product }
        } else {
            (self.flow.size(b) == size / 2).then_some(())?;
            let [a, b] = [a, b].map(|factor| self.widen(lane, factor));
            let product = self.flow.lanes(Binary::Mul, 2 * lane, a, b);
            if opcode < 12 { self.accumulate(2 * lane, product, opcode == 10) } else { product }
        };
        self.result(value)
    }

    pub(super) fn add_neighbours(&mut self, lane: u8, accumulates: bool) -> Option<()> {
        (lane < 8 && !self.is_scalar()).then_some(())?;
        let size = self.extent(lane);
        let a = self.vector(self.word.rn(), size);
        let [first, second] = [0, 1].map(|side| {
            let half = self.flow.shuffle(lane, a, size / 2, |at| 2 * at + side);
            self.widen(lane, half)
        });
        let sum = self.flow.lanes(Binary::Add, 2 * lane, first, second);
        let value = if accumulates { self.accumulate(2 * lane, sum, false) } else { sum };
        self.result(value)
    }

    pub(super) fn change_width(&mut self, opcode: u32) -> Option<()> {
        let word = self.word;
        let lane = if opcode >= 0b10110 { 2 << word.bits(22, 22) } else { self.lane_size() };
        (lane < 8).then_some(())?;
        match opcode {
            0b10011 => self.widen_and_shift(lane, 8 * u64::from(lane), false),
            0b10111 => {
                let a = self.narrow_operand(word.rn(), lane);
                let value = self.flow.opaque(self.flow.size(a) / lane, &[a], 2 * self.flow.size(a));
                self.result(value)
            }
            _ => {
                let a = self.wide_operand(word.rn(), lane);
                let cuts = opcode == 0b10010 && !word.bit(29);
                let value =
                    if cuts { self.flow.resize(a, 2 * lane, lane, false) } else { self.narrow_somehow(lane, a) };
                self.narrow_result(value)
            }
        }
    }

    pub(super) fn widen_and_shift(&mut self, lane: u8, count: u64, is_signed: bool) -> Option<()> {
        (lane < 8).then_some(())?;
        let a = self.narrow_operand(self.word.rn(), lane);
        let wide = self.flow.resize(a, lane, 2 * lane, is_signed);
        let value = self.flow.lanes_with(Binary::ShiftLeft, 2 * lane, wide, count);
        self.result(value)
    }

    pub(super) fn shift_and_narrow(&mut self, lane: u8, count: u64, opcode: u32) -> Option<()> {
        (lane < 8).then_some(())?;
        let a = self.wide_operand(self.word.rn(), lane);
        let mut lowered = self.flow.lanes_with(Binary::ShiftRight, 2 * lane, a, count);
        if opcode % 2 == 1 {
            lowered = self.round(2 * lane, a, lowered, count);
        }
        let saturates = self.word.bit(29) || opcode & 0b10 != 0;
        let value = if saturates {
            self.narrow_somehow(lane, lowered)
        } else {
            self.flow.resize(lowered, 2 * lane, lane, false)
        };
        self.narrow_result(value)
    }

    /// Also the scalar forms, which fold a pair.
    pub(super) fn across_lanes(&mut self) -> Option<()> {
        let (word, opcode) = (self.word, self.word.bits(16, 12));
        let is_float = (0b01100..0b10000).contains(&opcode);
        let mut lane = match is_float {
            true if word.bit(29) => 4 << word.bits(22, 22),
            true => 2,
            false => self.lane_size(),
        };
        let mut value = self.vector(word.rn(), if self.is_scalar() { 2 * lane } else { self.extent(lane) });
        let op = match opcode {
            _ if is_float => {
                let folded = self.flow.opaque(1, &[value], lane);
                return self.result(folded);
            }
            0b00011 if lane < 8 => {
                (value, lane) = (self.widen(lane, value), 2 * lane);
                Binary::Add
            }
            0b11011 => Binary::Add,
            0b01010 | 0b11010 => extreme(word.bit(16), word.bit(29)),
            _ => return None,
        };
        while self.flow.size(value) > lane {
            let half = self.flow.size(value) / 2;
            let [low, high] = [0, half].map(|offset| self.flow.extract(value, offset, half));
            value = self.flow.lanes(op, lane, low, high);
        }
        self.result(value)
    }
}
