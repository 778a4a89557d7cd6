//! Loads and stores of up to four vector registers, whose lanes may take turns in memory.

use super::Describer;
use crate::decode::Operand;
use crate::registers::ZERO;
use vakt_ir::AccessKind;
use vakt_ir::flow::Id;

impl Describer<'_> {
    pub(super) fn structure(&mut self) -> Option<()> {
        let word = self.word;
        let size = if word.bit(24) { self.one_structure() } else { self.all_structures() }?;
        if word.bit(23) {
            let by = if word.rm() == ZERO { self.flow.constant(size.into(), 8) } else { self.read(word.rm(), 8) };
            self.advance_base(by);
        }
        Some(())
    }

    /// The register that comes so many after the first.
    fn member(&self, index: u8) -> u8 {
        (self.word.rd() + index) % 32
    }

    /// The parts one after another.
    pub(super) fn join(&mut self, count: u8, mut part: impl FnMut(&mut Self, u8) -> Id) -> Id {
        let first = part(self, 0);
        (1..count).fold(first, |low, index| {
            let high = part(self, index);
            self.flow.concat(low, high)
        })
    }

    fn load_all(&mut self, size: u8) -> Id {
        let access = self.access(Operand::at(self.word.rn(), 0), AccessKind::Read, size.into());
        self.flow.load(access, 0, size)
    }

    fn store_all(&mut self, value: Id) {
        let access = self.access(Operand::at(self.word.rn(), 0), AccessKind::Write, self.flow.size(value).into());
        self.flow.store(access, 0, value);
    }

    /// Gives the number of bytes.
    fn all_structures(&mut self) -> Option<u8> {
        let word = self.word;
        let (count, takes_turns) = match word.bits(15, 12) {
            opcode @ (0 | 4 | 8) => (4 - opcode as u8 / 4, true),
            opcode @ (2 | 6 | 10) => (4 - opcode as u8 / 4, false),
            7 => (1, false),
            _ => return None,
        };
        let (lane, each) = (1 << word.bits(11, 10), if word.bit(30) { 16 } else { 8 });
        let (lanes, size) = (each / lane, count * each);
        if word.bit(22) {
            let all = self.load_all(size);
            for index in 0..count {
                let value = match takes_turns {
                    true => self.flow.shuffle(lane, all, each, |at| at * count + index),
                    false => self.flow.extract(all, index * each, each),
                };
                self.write_vector(self.member(index), value);
            }
        } else {
            let all = self.join(count, |this, index| this.vector(this.member(index), each));
            let mixed = takes_turns.then(|| self.flow.shuffle(lane, all, size, |at| at % count * lanes + at / count));
            self.store_all(mixed.unwrap_or(all));
        }
        Some(size)
    }

    fn one_structure(&mut self) -> Option<u8> {
        let word = self.word;
        let (count, position) =
            ((2 * word.bits(13, 13) + word.bits(21, 21) + 1) as u8, word.bits(30, 30) << 3 | word.bits(12, 10));
        let (lane, repeats) = match word.bits(15, 14) {
            3 => (1 << word.bits(11, 10), true),
            2 if word.bit(10) => (8, false),
            scale => (1 << scale, false),
        };
        let at = position as u8 / lane;
        if !word.bit(22) {
            let all = self.join(count, |this, index| this.lane(this.member(index), lane, at));
            self.store_all(all);
            return Some(count * lane);
        }
        let all = self.load_all(count * lane);
        for index in 0..count {
            let value = self.flow.extract(all, index * lane, lane);
            if repeats {
                let repeated = self.flow.broadcast(value, if word.bit(30) { 16 } else { 8 });
                self.write_vector(self.member(index), repeated);
            } else {
                self.write_lane(self.member(index), at, value);
            }
        }
        Some(count * lane)
    }
}
