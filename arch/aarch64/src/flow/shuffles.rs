//! SIMD instructions that move lanes about, or fill them with a constant.

use super::Describer;
use super::lanewise::BLEND;
use vakt_ir::flow::{Binary, Operation, Relation};

impl Describer<'_> {
    pub(super) fn copy_lane(&mut self) -> Option<()> {
        let (word, opcode) = (self.word, self.word.bits(14, 11));
        let scale = Some(word.rm().trailing_zeros()).filter(|&scale| scale < 4)?;
        let (lane, index) = (1_u8 << scale, word.rm() >> (scale + 1));
        let value = match opcode {
            _ if word.bit(29) => self.lane(word.rn(), lane, (opcode >> scale) as u8),
            1 | 3 => self.read(word.rn(), lane),
            _ => self.lane(word.rn(), lane, index),
        };
        match opcode {
            _ if word.bit(29) || opcode == 3 => self.write_lane(word.rd(), index, value),
            0 | 1 => {
                let repeated = self.flow.broadcast(value, self.extent(lane));
                self.write_vector(word.rd(), repeated);
            }
            5 => {
                let extended = self.flow.resize(value, lane, if word.bit(30) { 8 } else { 4 }, true);
                self.write(word.rd(), extended);
            }
            7 => self.write(word.rd(), value),
            _ => return None,
        }
        Some(())
    }

    pub(super) fn vector_constant(&mut self) -> Option<()> {
        let (word, size, mode) = (self.word, self.extent(8), self.word.bits(15, 12));
        let byte = u64::from(word.bits(18, 16) << 5 | word.bits(9, 5));
        let (bits, lane) = match mode {
            0..8 => (byte << (8 * (mode / 2)), 4),
            8..12 => (byte << (8 * (mode / 2 % 2)), 2),
            12 => (byte << 8 | 0xff, 4),
            13 => (byte << 16 | 0xffff, 4),
            14 if word.bit(29) => ((0..8).map(|at| ((byte >> at & 1) * 0xff) << (8 * at)).sum(), 8),
            14 => (byte, 1),
            _ => {
                let floats = self.flow.unknown(size);
                return self.result(floats);
            }
        };
        let is_inverted = word.bit(29) && mode < 14;
        let mut value = self.flow.splat(if is_inverted { !bits } else { bits }, lane, size);
        if mode < 12 && mode % 2 == 1 {
            let old = self.vector(word.rd(), size);
            value = self.flow.binary(if is_inverted { Binary::And } else { Binary::Or }, old, value);
        }
        self.result(value)
    }

    pub(super) fn extract_bytes(&mut self) -> Option<()> {
        let size = self.extent(1);
        let [low, high] = [self.word.rn(), self.word.rm()].map(|number| self.vector(number, size));
        let both = self.flow.concat(low, high);
        let value = self.flow.extract(both, self.word.bits(14, 11) as u8, size);
        self.result(value)
    }

    pub(super) fn permute(&mut self) -> Option<()> {
        let (word, lane) = (self.word, self.lane_size());
        let size = self.extent(lane);
        let [a, b] = [word.rn(), word.rm()].map(|number| self.vector(number, size));
        let (both, lanes, second) = (self.flow.concat(a, b), size / lane, u8::from(word.bit(14)));
        (lanes > 1).then_some(())?;
        let value = self.flow.shuffle(lane, both, size, |at| match word.bits(13, 12) {
            1 => 2 * at + second,
            2 => at % 2 * lanes + (at & !1) + second,
            _ => at % 2 * lanes + at / 2 + second * lanes / 2,
        });
        self.result(value)
    }

    /// An index past the table gives 0, or for `tbx` leaves the lane as it was.
    pub(super) fn look_up(&mut self) -> Option<()> {
        let (word, size, count) = (self.word, self.extent(1), self.word.bits(14, 13) as u8 + 1);
        let table = self.join(count, |this, index| this.vector((word.rn() + index) % 32, 16));
        let (group, indexes) = ((16 * count).next_power_of_two(), self.vector(word.rm(), size));
        let table = self.flow.fit(table, group);
        let found = self.flow.push(Operation::Lookup { lane: 1, group, table, indexes }, size);
        let is_within = self.flow.lanes_with(Binary::Mask(Relation::Below), 1, indexes, (16 * count).into());
        let other = if word.bit(12) { self.vector(word.rd(), size) } else { self.flow.constant(0, size) };
        let value = self.flow.logic(BLEND, is_within, found, other);
        self.result(value)
    }
}
