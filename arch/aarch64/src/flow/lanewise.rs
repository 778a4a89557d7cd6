//! SIMD arithmetic whose results are as wide as its operands.

use super::Describer;
use vakt_ir::flow::{Binary, Id, Relation, Unary};

/// For [`Flow::logic`](vakt_ir::flow::Flow::logic): the second input where the first has ones, and the third elsewhere.
pub const BLEND: u8 = 0xca;

/// The greater or the lesser of two lanes.
pub fn extreme(is_least: bool, is_unsigned: bool) -> Binary {
    [[Binary::MaxSigned, Binary::Max], [Binary::MinSigned, Binary::Min]][usize::from(is_least)]
        [usize::from(is_unsigned)]
}

impl Describer<'_> {
    /// The first and the second of each pair of lanes, of one value and then the other.
    pub(super) fn neighbours(&mut self, lane: u8, a: Id, b: Id) -> [Id; 2] {
        let (both, size) = (self.flow.concat(a, b), self.flow.size(a));
        [0, 1].map(|side| self.flow.shuffle(lane, both, size, |at| 2 * at + side))
    }

    /// Adds to, or takes from, what the result's register has.
    pub(super) fn accumulate(&mut self, lane: u8, value: Id, subtracts: bool) -> Id {
        let old = self.vector(self.word.rd(), self.flow.size(value));
        self.flow.lanes(if subtracts { Binary::Sub } else { Binary::Add }, lane, old, value)
    }

    /// The same, where any bit of a lane may reach any other.
    pub(super) fn accumulate_somehow(&mut self, lane: u8, a: Id, b: Id) -> Id {
        let old = self.vector(self.word.rd(), self.flow.size(a));
        self.opaque_lanes(lane, &[a, b, old])
    }

    pub(super) fn three_same(&mut self) -> Option<()> {
        let (word, lane, opcode) = (self.word, self.lane_size(), self.word.bits(15, 11));
        if opcode >= 0b11000 {
            return self.binary_on_floats(4 << word.bits(22, 22), opcode % 8);
        }
        let (size, is_unsigned) = (self.extent(lane), word.bit(29));
        let [a, b] = [word.rn(), word.rm()].map(|number| self.vector(number, size));
        let value = match opcode {
            0b00011 => self.bitwise(a, b),
            0b00110 | 0b00111 => {
                let relations = [[Relation::Less, Relation::LessOrEqual], [Relation::Below, Relation::BelowOrEqual]];
                self.flow.lanes(Binary::Mask(relations[usize::from(is_unsigned)][opcode as usize % 2]), lane, b, a)
            }
            0b01000..0b01100 => self.shift_by_lanes(lane, a, b, opcode == 0b01000),
            0b01100 | 0b01101 => self.flow.lanes(extreme(opcode % 2 == 1, is_unsigned), lane, a, b),
            0b01111 => {
                let distance = self.opaque_lanes(lane, &[a, b]);
                self.accumulate(lane, distance, false)
            }
            0b10000 => self.flow.lanes(if is_unsigned { Binary::Sub } else { Binary::Add }, lane, a, b),
            0b10001 if is_unsigned => self.flow.lanes(Binary::Mask(Relation::Equal), lane, a, b),
            0b10001 => {
                let common = self.flow.binary(Binary::And, a, b);
                let has_none = self.flow.lanes_with(Binary::Mask(Relation::Equal), lane, common, 0);
                self.flow.not(has_none)
            }
            0b10010 => {
                let product = self.flow.lanes(Binary::Mul, lane, a, b);
                self.accumulate(lane, product, is_unsigned)
            }
            0b10011 if !is_unsigned => self.flow.lanes(Binary::Mul, lane, a, b),
            0b10100 | 0b10101 | 0b10111 => {
                let [first, second] = self.neighbours(lane, a, b);
                let op = if opcode == 0b10111 { Binary::Add } else { extreme(opcode % 2 == 1, is_unsigned) };
                self.flow.lanes(op, lane, first, second)
            }
            _ => self.opaque_lanes(lane, &[a, b]),
        };
        self.result(value)
    }

    fn bitwise(&mut self, a: Id, b: Id) -> Id {
        let opcode = self.word.bits(29, 29) << 2 | self.word.bits(23, 22);
        match opcode {
            0 => self.flow.binary(Binary::And, a, b),
            1 => self.flow.and_not(b, a),
            2 => self.flow.binary(Binary::Or, a, b),
            3 => {
                let cleared = self.flow.and_not(a, b);
                self.flow.not(cleared)
            }
            4 => self.flow.binary(Binary::Xor, a, b),
            _ => {
                let old = self.vector(self.word.rd(), self.flow.size(a));
                let [mask, ones, zeros] = [[old, a, b], [b, a, old], [b, old, a]][opcode as usize - 5];
                self.flow.logic(BLEND, mask, ones, zeros)
            }
        }
    }

    /// The count is the low byte of each lane, and one that is negative shifts to the right.
    fn shift_by_lanes(&mut self, lane: u8, a: Id, b: Id, is_plain: bool) -> Id {
        let left = self.flow.lanes_with(Binary::And, lane, b, 0xff);
        if !is_plain {
            return self.opaque_lanes(lane, &[a, left]);
        }
        let right = self.negate(lane, b);
        let right = self.flow.lanes_with(Binary::And, lane, right, 0xff);
        let op = if self.word.bit(29) { Binary::ShiftRight } else { Binary::ShiftRightSigned };
        let (raised, lowered) =
            (self.flow.lanes(Binary::ShiftLeft, lane, a, left), self.flow.lanes(op, lane, a, right));
        let goes_left = self.flow.lanes_with(Binary::Mask(Relation::Below), lane, left, 0x80);
        self.flow.logic(BLEND, goes_left, raised, lowered)
    }

    pub(super) fn two_registers(&mut self) -> Option<()> {
        let (word, lane, opcode, variant) = (self.word, self.lane_size(), self.word.bits(16, 12), self.word.bit(29));
        match opcode {
            0b00010 | 0b00110 => return self.add_neighbours(lane, opcode == 0b00110),
            0b10010..=0b10111 => return self.change_width(opcode),
            0b01100.. => return self.unary_on_floats(4 << word.bits(22, 22)),
            _ => {}
        }
        let size = self.extent(lane);
        let (a, zero) = (self.vector(word.rn(), size), self.flow.constant(0, size));
        let value = match (opcode, variant) {
            (0b00000 | 0b00001, _) => {
                let group = [8, 4, 2, 1][(2 * opcode + u32::from(variant)) as usize];
                let last = (group / lane).checked_sub(1)?;
                self.flow.shuffle(lane, a, size, |at| at ^ last)
            }
            (0b00011, _) => self.accumulate_somehow(lane, a, a),
            (0b00100, false) => self.leading_signs(lane, a),
            (0b00100, true) => self.flow.unary(Unary::LeadingZeros, lane, a),
            (0b00101, false) => self.flow.unary(Unary::CountOnes, 1, a),
            (0b00101, true) if lane == 1 => self.flow.not(a),
            (0b00101, true) => self.mirror_bytes(a),
            (0b01000, false) => self.flow.lanes(Binary::Mask(Relation::Less), lane, zero, a),
            (0b01000, true) => self.flow.lanes(Binary::Mask(Relation::LessOrEqual), lane, zero, a),
            (0b01001, false) => self.flow.lanes(Binary::Mask(Relation::Equal), lane, a, zero),
            (0b01001, true) => self.flow.lanes(Binary::Mask(Relation::LessOrEqual), lane, a, zero),
            (0b01010, _) => self.flow.lanes(Binary::Mask(Relation::Less), lane, a, zero),
            (0b01011, true) => self.negate(lane, a),
            _ => self.opaque_lanes(lane, &[a]),
        };
        self.result(value)
    }

    pub(super) fn shift_by_constant(&mut self) -> Option<()> {
        let (word, opcode, is_unsigned) = (self.word, self.word.bits(15, 11), self.word.bit(29));
        let lane = 1_u8 << word.bits(22, 19).ilog2();
        let left = u64::from(word.bits(22, 16)) - 8 * u64::from(lane);
        let (right, all) = (8 * u64::from(lane) - left, u64::MAX >> (64 - 8 * lane));
        match opcode {
            0b10000..0b10100 => return self.shift_and_narrow(lane, right, opcode),
            0b10100 => return self.widen_and_shift(lane, left, !is_unsigned),
            _ => {}
        }
        let a = self.vector(word.rn(), self.extent(lane));
        let value = match opcode {
            ..0b01000 => {
                let op = if is_unsigned { Binary::ShiftRight } else { Binary::ShiftRightSigned };
                let mut lowered = self.flow.lanes_with(op, lane, a, right);
                if opcode & 0b100 != 0 {
                    lowered = self.round(lane, a, lowered, right);
                }
                if opcode & 0b10 != 0 { self.accumulate(lane, lowered, false) } else { lowered }
            }
            0b01010 if !is_unsigned => self.flow.lanes_with(Binary::ShiftLeft, lane, a, left),
            0b01000 | 0b01010 => {
                let (op, count, filled) = match opcode {
                    0b01000 => (Binary::ShiftRight, right, all.unbounded_shr(right as u32)),
                    _ => (Binary::ShiftLeft, left, all << left),
                };
                let (moved, old) =
                    (self.flow.lanes_with(op, lane, a, count), self.vector(word.rd(), self.flow.size(a)));
                let kept = self.flow.lanes_with(Binary::And, lane, old, !filled);
                self.flow.binary(Binary::Xor, kept, moved)
            }
            _ => self.opaque_lanes(lane, &[a]),
        };
        self.result(value)
    }

    /// Adds the last bit that was shifted out of `a`.
    pub(super) fn round(&mut self, lane: u8, a: Id, lowered: Id, count: u64) -> Id {
        let last = self.flow.lanes_with(Binary::ShiftRight, lane, a, count - 1);
        let last = self.flow.lanes_with(Binary::And, lane, last, 1);
        self.flow.lanes(Binary::Add, lane, lowered, last)
    }

    /// One lane of the second operand serves each lane of the first.
    pub(super) fn by_element(&mut self) -> Option<()> {
        let (word, opcode, variant) = (self.word, self.word.bits(15, 12), self.word.bit(29));
        let is_of_halves = word.bits(23, 22) == 2 && opcode % 4 == 0 && (opcode >= 8) == variant;
        let lane = match (word.bits(23, 22), opcode) {
            _ if is_of_halves => 2,
            (3, 15) if !variant => 2,
            (_, 14 | 15) if opcode == 14 || !variant => 4,
            // Those of complex numbers take a pair.
            (size, 1 | 3 | 5 | 7) if variant => 2 << size.min(2),
            (0, _) => 2,
            _ => self.lane_size(),
        };
        let index = (word.bits(11, 11) << 2 | word.bits(21, 20)) as u8 / (lane / 2);
        let element = self.lane(if lane == 2 { word.rm() % 16 } else { word.rm() }, lane, index);
        match (opcode, variant) {
            _ if is_of_halves => return self.add_products_of_halves(Some(element)),
            (2 | 6 | 10, _) | (3 | 7 | 11, false) => {
                let b = self.flow.broadcast(element, if self.is_scalar() { lane } else { 8 });
                return self.multiply_long(lane.min(4), b, 8 + opcode / 4 * 2 + opcode % 2);
            }
            _ => {}
        }
        let size = if word.bits(23, 22) == 3 && opcode == 15 && !variant { 16 } else { self.extent(lane) };
        let (a, b) = (self.vector(word.rn(), size), self.flow.broadcast(element, size));
        let value = match (opcode, variant) {
            (8, false) => self.flow.lanes(Binary::Mul, lane, a, b),
            (0 | 4, true) => {
                let product = self.flow.lanes(Binary::Mul, lane, a, b);
                self.accumulate(lane, product, opcode == 4)
            }
            (9, _) | (12 | 13, false) => self.opaque_lanes(lane, &[a, b]),
            (15, false) => self.accumulate_somehow(4, a, b),
            _ => self.accumulate_somehow(lane, a, b),
        };
        self.result(value)
    }

    /// Later additions: rounding products, dot products, complex numbers and matrices.
    pub(super) fn three_same_extra(&mut self) -> Option<()> {
        let (word, opcode) = (self.word, self.word.bits(14, 11));
        let is_of_bfloats = opcode == 15 || opcode == 13;
        let size = if is_of_bfloats && word.bits(23, 22) == 3 { 16 } else { self.extent(self.lane_size()) };
        let [a, b] = [word.rn(), word.rm()].map(|number| self.vector(number, size));
        let pair = size.min(2 * self.lane_size());
        let value = match opcode {
            0 | 1 => self.accumulate_somehow(self.lane_size(), a, b),
            2 | 3 | 15 => self.accumulate_somehow(size.min(4), a, b),
            8..12 => self.accumulate_somehow(pair, a, b),
            12 | 14 => self.opaque_lanes(pair, &[a, b]),
            _ => self.accumulate_somehow(size, a, b),
        };
        self.result(value)
    }

    /// A round of AES, SHA-1 or SHA-256.
    pub(super) fn cipher_step(&mut self) -> Option<()> {
        let (word, opcode) = (self.word, self.word.bits(14, 12));
        let has_three = !word.bit(21);
        // SHA-1 has one word of its state in a register of its own.
        let is_word = self.is_scalar() && if has_three { opcode < 3 } else { opcode == 0 };
        let mut inputs = vec![self.vector(word.rn(), if is_word { 4 } else { 16 })];
        if has_three {
            inputs.push(self.vector(word.rm(), 16));
        }
        if has_three || (1..6).contains(&opcode) {
            inputs.push(self.vector(word.rd(), 16));
        }
        let value = self.flow.opaque(1, &inputs, if is_word && !has_three { 4 } else { 16 });
        self.result(value)
    }

    /// A step of SHA-3, SHA-512, SM3 or SM4.
    pub(super) fn long_hash(&mut self) -> Option<()> {
        let word = self.word;
        (word.bits(31, 24) == 0xce).then_some(())?;
        let (others, parts) = match word.bits(23, 21) {
            0..3 if !word.bit(15) => (vec![word.rm(), word.ra()], if word.bit(22) { 1 } else { 16 }),
            // `rax1` and `xar`, and then the key schedule of SM4.
            3 if word.bits(15, 10) == 0b10_0011 => (vec![word.rm()], 2),
            4 => (vec![word.rm()], 2),
            3 if word.bits(15, 10) == 0b11_0010 => (vec![word.rm()], 1),
            6 => (vec![word.rd()], 1),
            _ => (vec![word.rm(), word.rd()], 1),
        };
        let inputs = Vec::from_iter([word.rn()].into_iter().chain(others).map(|number| self.vector(number, 16)));
        let value = self.flow.opaque(parts, &inputs, 16);
        self.result(value)
    }
}
