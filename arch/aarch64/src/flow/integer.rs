//! Arithmetic on general registers.

use super::Describer;
use super::conditions::{Condition, Source};
use crate::decode::Kind;
use crate::registers::{SP, ZERO};
use vakt_ir::flow::{Binary, Id, Unary};

/// The constant of a logical instruction: a run of ones, rotated and repeated.
fn bit_pattern(is_long: bool, rotation: u32, length: u32) -> Option<u64> {
    let period = 1 << (u32::from(is_long) << 6 | !length & 0x3f).checked_ilog2()?;
    let (all, run) = (u64::MAX >> (64 - period), u64::MAX >> (63 - length % period));
    Some((run * (u64::MAX / all)).rotate_right(rotation % period))
}

impl Describer<'_> {
    pub(super) fn with_immediate(&mut self) -> Option<()> {
        let (word, size) = (self.word, self.word.width());
        match word.bits(25, 23) {
            0 | 1 => {
                self.decoded.kind = Kind::Address;
                let address = self.flow.constant(word.relative_address(self.summary.pc), 8);
                self.write(word.rd(), address);
            }
            2 => {
                let a = self.read_or_sp(word.rn(), size);
                let b = u64::from(word.bits(21, 10)) << (12 * word.bits(22, 22));
                if word.bit(29) {
                    let b = self.flow.constant(b, size);
                    self.add_or_subtract(a, b, false);
                } else {
                    let sum = self.flow.binary_with(Binary::Add, a, if word.bit(30) { b.wrapping_neg() } else { b });
                    self.write_or_sp(word.rd(), sum);
                }
            }
            4 => {
                let b = self.flow.constant(bit_pattern(word.bit(22), word.bits(21, 16), word.bits(15, 10))?, size);
                self.logical(b, true);
            }
            5 => self.move_wide(),
            6 => self.bit_field()?,
            7 => {
                let [high, low] = [word.rn(), word.rm()].map(|number| self.read(number, size));
                let count = u64::from(word.bits(15, 10));
                let high = self.flow.binary_with(Binary::ShiftLeft, high, (8 * u64::from(size)).checked_sub(count)?);
                let low = self.flow.binary_with(Binary::ShiftRight, low, count);
                let both = self.flow.binary(Binary::Or, high, low);
                self.write(word.rd(), both);
            }
            _ => return None,
        }
        Some(())
    }

    fn move_wide(&mut self) {
        let (word, size, shift) = (self.word, self.word.width(), 16 * self.word.bits(22, 21));
        let bits = u64::from(word.bits(20, 5)) << shift;
        let value = if word.bits(30, 29) == 3 {
            let old = self.read(word.rd(), size);
            let kept = self.flow.binary_with(Binary::And, old, !(0xffff << shift));
            self.flow.binary_with(Binary::Or, kept, bits)
        } else {
            self.flow.constant(if word.bit(30) { bits } else { !bits } & u64::MAX >> (64 - 8 * size), 8)
        };
        self.write(word.rd(), value);
    }

    /// Each form moves its field up against the top, and then down to its place.
    fn bit_field(&mut self) -> Option<()> {
        let (word, size) = (self.word, self.word.width());
        let (bits, rotation, top) = (8 * u32::from(size), word.bits(21, 16), word.bits(15, 10));
        let up = (bits - 1).checked_sub(top)?;
        let down = (up + rotation) % bits;
        let source = self.read(word.rn(), size);
        let raised = self.flow.binary_with(Binary::ShiftLeft, source, up.into());
        let shift = if word.bits(30, 29) == 0 { Binary::ShiftRightSigned } else { Binary::ShiftRight };
        let mut value = if down == 0 { raised } else { self.flow.binary_with(shift, raised, down.into()) };
        if word.bit(29) {
            let (old, all) = (self.read(word.rd(), size), u64::MAX >> (64 - bits));
            let kept = self.flow.binary_with(Binary::And, old, !((all << up & all) >> down));
            value = self.flow.binary(Binary::Or, kept, value);
        }
        self.write(word.rd(), value);
        Some(())
    }

    /// Unless it sets the flags, a form that `may_write_sp` does so in place of the zero register.
    fn add_or_subtract(&mut self, a: Id, b: Id, may_write_sp: bool) {
        let (word, subtracts) = (self.word, self.word.bit(30));
        let result = self.flow.binary(if subtracts { Binary::Sub } else { Binary::Add }, a, b);
        if word.bit(29) {
            self.set_conditions(if subtracts { Source::Difference(a, b) } else { Source::Sum(a, b) });
        }
        if may_write_sp && !word.bit(29) { self.write_or_sp(word.rd(), result) } else { self.write(word.rd(), result) }
    }

    fn logical(&mut self, b: Id, may_write_sp: bool) {
        let (word, opcode) = (self.word, self.word.bits(30, 29) as usize);
        let a = self.read(word.rn(), word.width());
        let result = self.flow.binary([Binary::And, Binary::Or, Binary::Xor, Binary::And][opcode], a, b);
        if opcode == 3 {
            self.set_conditions(Source::Logical(result));
        }
        if may_write_sp && opcode != 3 { self.write_or_sp(word.rd(), result) } else { self.write(word.rd(), result) }
    }

    /// `kind` is the field that chooses among the shifts and the rotation to the right.
    fn shift(&mut self, kind: u32, value: Id, count: Id) -> Id {
        if self.flow.is_zero(count) {
            return value;
        }
        let op = [Binary::ShiftLeft, Binary::ShiftRight, Binary::ShiftRightSigned, Binary::RotateLeft][kind as usize];
        let count = if op == Binary::RotateLeft { self.negate(self.flow.size(count), count) } else { count };
        self.flow.binary(op, value, count)
    }

    pub(super) fn negate(&mut self, lane: u8, value: Id) -> Id {
        let zero = self.flow.constant(0, self.flow.size(value));
        self.flow.lanes(Binary::Sub, lane, zero, value)
    }

    pub(super) fn with_registers(&mut self) -> Option<()> {
        let (word, size) = (self.word, self.word.width());
        match (word.bit(28), word.bits(24, 21)) {
            (false, 0b1001) => {
                let (a, from) = (self.read_or_sp(word.rn(), size), size.min(1 << word.bits(14, 13)));
                let b = self.read(word.rm(), from);
                let b = self.flow.resize(b, from, size, word.bit(15));
                let b = self.flow.binary_with(Binary::ShiftLeft, b, word.bits(12, 10).into());
                self.add_or_subtract(a, b, true);
            }
            (false, _) => {
                let (b, count) = (self.read(word.rm(), size), self.flow.constant(word.bits(15, 10).into(), size));
                let b = self.shift(word.bits(23, 22), b, count);
                if word.bit(24) {
                    let a = self.read(word.rn(), size);
                    self.add_or_subtract(a, b, false);
                } else {
                    let b = if word.bit(21) { self.flow.not(b) } else { b };
                    self.logical(b, false);
                }
            }
            (true, 0b0000) => self.with_carry(),
            (true, 0b0010) => {
                let a = self.read(word.rn(), size);
                let b =
                    if word.bit(11) { self.flow.constant(word.rm().into(), size) } else { self.read(word.rm(), size) };
                self.set_conditions_if(if word.bit(30) { Source::Difference(a, b) } else { Source::Sum(a, b) });
            }
            (true, 0b0100) => {
                let [a, b] = [word.rn(), word.rm()].map(|number| self.read(number, size));
                let b = if word.bit(30) { self.flow.not(b) } else { b };
                let b = self.flow.binary_with(Binary::Add, b, word.bit(10).into());
                let chosen = self.choose(word.bits(15, 12), a, b);
                self.write(word.rd(), chosen);
            }
            (true, 0b0110) => {
                let result = if word.bit(30) { self.of_one_register() } else { self.of_two_registers() }?;
                self.write(word.rd(), result);
            }
            (true, 0b1000..) => self.multiply()?,
            _ => return None,
        }
        Some(())
    }

    fn with_carry(&mut self) {
        let (word, size) = (self.word, self.word.width());
        let a = self.read(word.rn(), size);
        // `rmif` and `setf`.
        if word.bits(15, 10) != 0 {
            return self.stir_conditions(Some(a));
        }
        let (b, carry) = (self.read(word.rm(), size), self.condition(Condition::Carry));
        let (b, carry) = (if word.bit(30) && a != b { self.flow.not(b) } else { b }, self.flow.fit(carry, size));
        // A register less itself is a mask of the borrow, whatever the register holds.
        let (a, b) = match word.bit(30) && word.rn() == word.rm() {
            true => (self.flow.constant(0, size), self.flow.constant(u64::MAX, size)),
            false => (a, b),
        };
        let sum = self.flow.binary(Binary::Add, a, b);
        let sum = self.flow.binary(Binary::Add, sum, carry);
        self.write(word.rd(), sum);
        if word.bit(29) {
            let [overflows, carries] = [0x42, 0xd4].map(|table| self.flow.logic(table, a, b, sum));
            let [overflow, carry, negative] = [overflows, carries, sum].map(|it| self.flow.signs(size, it));
            let zero = self.flow.equals_zero(sum);
            self.set_conditions(Source::Flags([overflow, carry, zero, negative]));
        }
    }

    /// Reverses the bits of each byte.
    pub(super) fn mirror_bytes(&mut self, mut value: Id) -> Id {
        for (distance, low) in [(4, 0x0f0f_0f0f_0f0f_0f0f), (2, 0x3333_3333_3333_3333), (1, 0x5555_5555_5555_5555)] {
            let lowered = self.flow.binary_with(Binary::ShiftRight, value, distance);
            let mask = self.flow.constant(low, self.flow.size(value));
            let [lowered, kept] = [lowered, value].map(|it| self.flow.binary(Binary::And, it, mask));
            let raised = self.flow.binary_with(Binary::ShiftLeft, kept, distance);
            value = self.flow.binary(Binary::Xor, lowered, raised);
        }
        value
    }

    /// How many bits below the top one of each lane are like it.
    pub(super) fn leading_signs(&mut self, lane: u8, value: Id) -> Id {
        let raised = self.flow.lanes_with(Binary::ShiftLeft, lane, value, 1);
        let changes = self.flow.binary(Binary::Xor, value, raised);
        let changes = self.flow.lanes_with(Binary::Or, lane, changes, 1);
        self.flow.unary(Unary::LeadingZeros, lane, changes)
    }

    fn of_one_register(&mut self) -> Option<Id> {
        let (word, size) = (self.word, self.word.width());
        if word.rm() == 1 {
            let modifier = if word.bits(15, 13) == 0 { word.rn() } else { SP };
            return Some(self.signed_pointer(word.rd(), modifier));
        }
        let a = self.read(word.rn(), size);
        Some(match word.bits(20, 10) {
            0 => {
                let swapped = self.flow.unary(Unary::SwapBytes, size, a);
                self.mirror_bytes(swapped)
            }
            opcode @ 1..=3 => self.flow.unary(Unary::SwapBytes, size.min(1 << opcode), a),
            4 => self.flow.unary(Unary::LeadingZeros, size, a),
            5 => self.leading_signs(size, a),
            _ => return None,
        })
    }

    /// A pointer that has been signed, checked or stripped is as defined as it was.
    pub(super) fn signed_pointer(&mut self, pointer: u8, modifier: u8) -> Id {
        self.read_or_sp(modifier, 8);
        let pointer = self.read(pointer, 8);
        self.flow.opaque(8, &[pointer], 8)
    }

    fn of_two_registers(&mut self) -> Option<Id> {
        let (word, size, opcode) = (self.word, self.word.width(), self.word.bits(15, 10));
        // Those of CRC-32 take a sum of four bytes, and so many bytes of data.
        let sizes = if opcode >> 3 == 2 { [4, 1 << (opcode % 4)] } else { [size; 2] };
        let (a, b) = (self.read(word.rn(), sizes[0]), self.read(word.rm(), sizes[1]));
        Some(match opcode {
            2 | 3 | 12 | 16..24 => self.flow.opaque(1, &[a, b], sizes[0]),
            8..12 => {
                let count = self.flow.binary_with(Binary::And, b, 8 * u64::from(size) - 1);
                self.shift(opcode % 4, a, count)
            }
            _ => return None,
        })
    }

    fn multiply(&mut self) -> Option<()> {
        let (word, size) = (self.word, self.word.width());
        let from = if word.bit(21) { 4 } else { size };
        let [a, b] = [word.rn(), word.rm()].map(|number| {
            let factor = self.read(number, from);
            self.flow.resize(factor, from, size, !word.bit(23))
        });
        let result = match word.bits(22, 21) {
            2 => self.flow.opaque(1, &[a, b], size),
            3 => return None,
            _ if word.ra() == ZERO && !word.bit(15) => self.flow.binary(Binary::Mul, a, b),
            _ => {
                let (product, addend) = (self.flow.binary(Binary::Mul, a, b), self.read(word.ra(), size));
                self.flow.binary(if word.bit(15) { Binary::Sub } else { Binary::Add }, addend, product)
            }
        };
        self.write(word.rd(), result);
        Some(())
    }
}
