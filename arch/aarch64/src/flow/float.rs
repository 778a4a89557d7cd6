//! Floating point, on one value or on lanes. A result is undefined as a whole if any bit of an input is.

use super::Describer;
use super::conditions::Source;
use vakt_ir::flow::{Binary, Id};

/// In bytes, by the field that names a scalar's type.
fn size_of_type(field: u32) -> u8 {
    [4, 8, 8, 2][field as usize]
}

impl Describer<'_> {
    pub(super) fn float(&mut self) -> Option<()> {
        let (word, size) = (self.word, size_of_type(self.word.bits(23, 22)));
        if !word.bit(24) && (!word.bit(21) || word.bits(15, 10) == 0) {
            return self.convert(size);
        }
        let form = word.bits(11, 10);
        if !word.bit(24) && form == 0 && word.bit(12) {
            let constant = self.flow.unknown(size);
            return self.result(constant);
        }
        let a = self.vector(word.rn(), size);
        let value = match form {
            _ if word.bit(24) => {
                let [b, c] = [word.rm(), word.ra()].map(|number| self.vector(number, size));
                self.flow.opaque(1, &[a, b, c], size)
            }
            0 if !word.bit(13) => match word.bits(20, 15) {
                0 => a,
                opcode @ (1 | 2) => self.change_signs(size, a, opcode == 2),
                // The last converts a `float` to a `bfloat16`, and has the type field of a `double`.
                opcode @ (4 | 5 | 7) => self.flow.opaque(1, &[a], size_of_type(opcode - 4)),
                6 => {
                    let low = self.flow.fit(a, 4);
                    self.flow.opaque(1, &[low], 2)
                }
                _ => self.flow.opaque(1, &[a], size),
            },
            0 | 1 => {
                let b = if form == 0 && word.bit(3) { a } else { self.vector(word.rm(), size) };
                let order = Source::Opaque(self.flow.opaque(1, &[a, b], 1));
                if form == 0 {
                    self.set_conditions(order)
                } else {
                    self.set_conditions_if(order)
                }
                return Some(());
            }
            _ => {
                let b = self.vector(word.rm(), size);
                if form == 3 { self.choose(word.bits(15, 12), a, b) } else { self.flow.opaque(1, &[a, b], size) }
            }
        };
        self.result(value)
    }

    /// Inverts the sign of each lane, or else clears it.
    fn change_signs(&mut self, lane: u8, value: Id, inverts: bool) -> Id {
        let sign = 1 << (8 * lane - 1);
        self.flow.lanes_with(
            if inverts { Binary::Xor } else { Binary::And },
            lane,
            value,
            if inverts { sign } else { !sign },
        )
    }

    /// Between a general register and a vector register.
    fn convert(&mut self, size: u8) -> Option<()> {
        let (word, width, opcode) = (self.word, self.word.width(), self.word.bits(18, 16));
        let rounding = word.bits(20, 19);
        match opcode {
            // `fjcvtzs`.
            6 if rounding == 3 => {
                let a = self.vector(word.rn(), size);
                let [value, outcome] = [width, 1].map(|size| self.flow.opaque(1, &[a], size));
                self.write(word.rd(), value);
                self.set_conditions(Source::Opaque(outcome));
            }
            6 => {
                let value = self.lane(word.rn(), size, u8::from(rounding == 1));
                self.write(word.rd(), value);
            }
            7 => {
                let value = self.read(word.rn(), size);
                if rounding == 1 { self.write_lane(word.rd(), 1, value) } else { self.write_vector(word.rd(), value) }
            }
            2 | 3 => {
                let a = self.read(word.rn(), width);
                let value = self.flow.opaque(1, &[a], size);
                self.write_vector(word.rd(), value);
            }
            _ => {
                let a = self.vector(word.rn(), size);
                let value = self.flow.opaque(1, &[a], width);
                self.write(word.rd(), value);
            }
        }
        Some(())
    }

    pub(super) fn unary_on_floats(&mut self, lane: u8) -> Option<()> {
        let word = self.word;
        let a = self.vector(word.rn(), self.extent(lane));
        let value = match word.bits(16, 12) {
            0b01111 => self.change_signs(lane, a, word.bit(29)),
            _ => self.opaque_lanes(lane, &[a]),
        };
        self.result(value)
    }

    /// `opcode` is the low three bits of that field.
    pub(super) fn binary_on_floats(&mut self, lane: u8, opcode: u32) -> Option<()> {
        let (word, size) = (self.word, self.extent(lane));
        let is_pairwise = word.bit(29) && (opcode == 0 || opcode == 6 || opcode == 2 && !word.bit(23));
        if opcode == if word.bit(29) { 1 } else { 5 } {
            return self.add_products_of_halves(None);
        }
        let [a, b] = [word.rn(), word.rm()].map(|number| self.vector(number, size));
        let inputs = match opcode {
            _ if is_pairwise => self.neighbours(lane, a, b).to_vec(),
            1 => vec![a, b, self.vector(word.rd(), size)],
            _ => vec![a, b],
        };
        let value = self.opaque_lanes(lane, &inputs);
        self.result(value)
    }

    /// `fmlal` and its kin, which take one half of their operands, or one `element` in place of the second.
    pub(super) fn add_products_of_halves(&mut self, element: Option<Id>) -> Option<()> {
        let (word, size) = (self.word, self.extent(4));
        let half = |this: &mut Self, number| this.lane(number, size / 2, word.bit(29).into());
        let b = match element {
            Some(element) => self.flow.broadcast(element, size / 2),
            None => half(self, word.rm()),
        };
        let inputs = [self.vector(word.rd(), size), half(self, word.rn()), b];
        let value = self.opaque_lanes(4, &inputs);
        self.result(value)
    }
}
