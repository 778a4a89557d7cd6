//! Vector instructions that move lanes about. Most work within each block of sixteen bytes.

use super::Describer;
use super::transfers::Saturation;
use iced_x86::Register;
use vakt_ir::flow::{Binary, Flow, Id, Operation};

const BLOCK: u8 = 16;

/// A number is the size of a lane.
#[derive(Clone, Copy)]
pub enum Rule {
    /// The immediate has two bits for each of four lanes. Without one, a vector holds the indexes.
    Quads(u8),
    /// The same for the four words from this one on in each block.
    HalfOfWords(u8),
    /// The immediate has one bit for each lane. Without one, a vector holds the indexes.
    Pairs,
    /// Each pair of lanes gets its even (0) or odd (1) lane twice.
    Duplicate(u8, u8),
    /// The lower half of each block comes from the first source, and the upper from the second.
    TwoSources(u8),
    /// The same with whole blocks, under a mask for lanes of this size.
    Blocks(u8),
    TwoBlocks,
    /// Takes turns between the lower (0) or upper (1) halves of two blocks.
    Interleave(u8, u8),
    /// Shifts bytes up (-1) or down (1).
    ShiftBytes(i16),
    AlignBytes,
    AlignLanes(u8),
    Blend(u8),
    BlendBySigns(u8),
    /// Halves the lanes of two sources.
    Pack(u8, Saturation),
    /// Combines neighbouring lanes, exactly if there is an operation.
    Horizontal(u8, Option<Binary>),
    LookUpBytes,
    /// The indexes and the table are the last two operands.
    Permute(u8),
    /// The table has two registers; the indexes are in this operand.
    PermuteTwo(u8, u32),
}

rows! {
    Pshufw => Quads(2);
    Pshufd Vpshufd Vpermilps => Quads(4);
    Vpermq Vpermpd => Quads(8);
    Pshuflw Vpshuflw => HalfOfWords(0);
    Pshufhw Vpshufhw => HalfOfWords(4);
    Vpermilpd => Pairs;
    Movsldup Vmovsldup => Duplicate(4, 0);
    Movshdup Vmovshdup => Duplicate(4, 1);
    Movddup Vmovddup => Duplicate(8, 0);
    Shufps Vshufps => TwoSources(4);
    Shufpd Vshufpd => TwoSources(8);
    Vshuff32x4 Vshufi32x4 => Blocks(4);
    Vshuff64x2 Vshufi64x2 => Blocks(8);
    Vperm2f128 Vperm2i128 => TwoBlocks;
    Punpcklbw Vpunpcklbw => Interleave(1, 0);
    Punpcklwd Vpunpcklwd => Interleave(2, 0);
    Punpckldq Vpunpckldq Unpcklps Vunpcklps => Interleave(4, 0);
    Punpcklqdq Vpunpcklqdq Unpcklpd Vunpcklpd => Interleave(8, 0);
    Punpckhbw Vpunpckhbw => Interleave(1, 1);
    Punpckhwd Vpunpckhwd => Interleave(2, 1);
    Punpckhdq Vpunpckhdq Unpckhps Vunpckhps => Interleave(4, 1);
    Punpckhqdq Vpunpckhqdq Unpckhpd Vunpckhpd => Interleave(8, 1);
    Pslldq Vpslldq => ShiftBytes(-1);
    Psrldq Vpsrldq => ShiftBytes(1);
    Palignr Vpalignr => AlignBytes;
    Valignd => AlignLanes(4);
    Valignq => AlignLanes(8);
    Pblendw Vpblendw => Blend(2);
    Blendps Vblendps Vpblendd => Blend(4);
    Blendpd Vblendpd => Blend(8);
    Pblendvb Vpblendvb => BlendBySigns(1);
    Blendvps Vblendvps => BlendBySigns(4);
    Blendvpd Vblendvpd => BlendBySigns(8);
    Packsswb Vpacksswb => Pack(2, Saturation::Signed);
    Packssdw Vpackssdw => Pack(4, Saturation::Signed);
    Packuswb Vpackuswb => Pack(2, Saturation::SignedToUnsigned);
    Packusdw Vpackusdw => Pack(4, Saturation::SignedToUnsigned);
    Phaddw Vphaddw => Horizontal(2, Some(Binary::Add));
    Phaddd Vphaddd => Horizontal(4, Some(Binary::Add));
    Phsubw Vphsubw => Horizontal(2, Some(Binary::Sub));
    Phsubd Vphsubd => Horizontal(4, Some(Binary::Sub));
    Phaddsw Vphaddsw Phsubsw Vphsubsw => Horizontal(2, None);
    Haddps Vhaddps Hsubps Vhsubps => Horizontal(4, None);
    Haddpd Vhaddpd Hsubpd Vhsubpd => Horizontal(8, None);
    Pshufb Vpshufb => LookUpBytes;
    Vpermb => Permute(1);
    Vpermw => Permute(2);
    Vpermd Vpermps => Permute(4);
    Vpermi2b => PermuteTwo(1, 0);
    Vpermi2w => PermuteTwo(2, 0);
    Vpermi2d Vpermi2ps => PermuteTwo(4, 0);
    Vpermi2q Vpermi2pd => PermuteTwo(8, 0);
    Vpermt2b => PermuteTwo(1, 1);
    Vpermt2w => PermuteTwo(2, 1);
    Vpermt2d Vpermt2ps => PermuteTwo(4, 1);
    Vpermt2q Vpermt2pd => PermuteTwo(8, 1);
}

impl Describer<'_> {
    pub(super) fn shuffle(&mut self, rule: Rule) {
        let size = self.size_of(0);
        let [a, b] = self.sources().map(|source| self.flow.fit(source, size));
        let (lane, value) = match (rule, self.immediate()) {
            (Rule::Quads(4), None) => (4, self.look_up(4, 4, a, b)),
            (Rule::Quads(lane) | Rule::Permute(lane), None) => (lane, self.look_up(lane, size / lane, b, a)),
            (Rule::Pairs, None) => {
                let indexes = self.flow.lanes_with(Binary::ShiftRight, 8, b, 1);
                (8, self.look_up(8, 2, a, indexes))
            }
            (Rule::PermuteTwo(lane, operand), _) => {
                let (indexes, low) = (self.read(operand), self.read(1 - operand));
                let table = self.flow.concat(low, b);
                (lane, self.look_up(lane, 2 * (size / lane), table, indexes))
            }
            (Rule::LookUpBytes, _) => {
                let (found, zeros) = (self.look_up(1, size.min(BLOCK), a, b), self.flow.constant(0, size));
                let cleared = self.flow.signs(1, b);
                (1, self.flow.select_lanes(1, cleared, zeros, found))
            }
            (Rule::BlendBySigns(lane), _) => {
                let (from, selector) = if self.is_legacy() { (0, self.register(Register::XMM0)) } else { (1, b) };
                let (unpicked, picked, mask) = (self.read(from), self.read(from + 1), self.flow.signs(lane, selector));
                (lane, self.flow.select_lanes(lane, mask, picked, unpicked))
            }
            (Rule::Pack(from, saturation), _) => {
                let [low, high] = [a, b].map(|source| self.narrow(source, from, from / 2, saturation));
                let (both, half) = (self.flow.concat(low, high), size.min(BLOCK) / 2);
                (from / 2, self.flow.shuffle(half, both, size, |index| index / 2 + index % 2 * (size / half / 2)))
            }
            (Rule::Horizontal(lane, op), _) => {
                let (both, lanes, in_block) = (self.flow.concat(a, b), size / lane, size.min(BLOCK) / lane);
                let [even, odd] = [0, 1].map(|parity| {
                    self.flow.shuffle(lane, both, size, |index| {
                        let (start, pair) = (index - index % in_block, 2 * (index % in_block));
                        start + pair / in_block * lanes + pair % in_block + parity
                    })
                });
                match op {
                    Some(op) => (lane, self.flow.lanes(op, lane, even, odd)),
                    None => (lane, self.flow.opaque(lanes, &[even, odd], size)),
                }
            }
            (_, control) => {
                let (lane, both) = (moved_lane(rule), self.flow.concat(a, b));
                let value =
                    self.flow.shuffle(lane, both, size, |index| source(rule, control.unwrap_or(0), size, index));
                (if let Rule::Blocks(masked) = rule { masked } else { lane }, value)
            }
        };
        self.write_lanes(lane, value);
    }

    fn look_up(&mut self, lane: u8, group: u8, table: Id, indexes: Id) -> Id {
        self.flow.push(Operation::Lookup { lane, group, table, indexes }, self.flow.size(indexes))
    }
}

/// The size of the lanes that a fixed shuffle moves.
fn moved_lane(rule: Rule) -> u8 {
    use Rule::{AlignLanes, Blend, Duplicate, Interleave, Quads, TwoSources};
    match rule {
        Quads(lane) | Duplicate(lane, _) | TwoSources(lane) | Interleave(lane, _) | AlignLanes(lane) | Blend(lane) => {
            lane
        }
        Rule::HalfOfWords(_) => 2,
        Rule::Pairs | Rule::Blocks(_) | Rule::TwoBlocks => 8,
        _ => 1,
    }
}

/// Where a lane of a fixed shuffle comes from, among the lanes of the last operand but one and then those of the last.
fn source(rule: Rule, control: u8, size: u8, index: u8) -> u8 {
    let (lanes, in_block) = (size / moved_lane(rule), size.min(BLOCK) / moved_lane(rule));
    let (start, within) = (index - index % in_block, index % in_block);
    let (two_bits, one_bit) = (control >> (2 * (index % 4)) & 3, control >> (index % 8) & 1);
    let last = lanes;
    match rule {
        Rule::Quads(_) => last + (index & !3) + two_bits,
        Rule::HalfOfWords(first) if within & 4 == first => last + (index & !3) + two_bits,
        Rule::Pairs => last + start + one_bit,
        Rule::Duplicate(_, parity) => last + (index & !1) + parity,
        Rule::TwoSources(lane) => within / (in_block / 2) * last + start + if lane == 4 { two_bits } else { one_bit },
        Rule::Blocks(_) => {
            let (block, blocks) = (index / 2, size / BLOCK);
            index / (lanes / 2) * last + (control >> (block * blocks.ilog2() as u8)) % blocks * 2 + within
        }
        Rule::TwoBlocks => match control >> (4 * (index / 2)) {
            choice if choice & 8 != 0 => Flow::ZERO_LANE,
            choice => (choice & 3) * 2 + within,
        },
        Rule::Interleave(_, half) => within % 2 * last + start + half * in_block / 2 + within / 2,
        Rule::ShiftBytes(direction) => match i16::from(within) + direction * i16::from(control) {
            from @ 0..16 => last + start + from as u8,
            _ => Flow::ZERO_LANE,
        },
        Rule::AlignBytes => match within.saturating_add(control) {
            from if from < in_block => last + start + from,
            from if from < 2 * in_block => start + from - in_block,
            _ => Flow::ZERO_LANE,
        },
        Rule::AlignLanes(_) => (last + index + control % lanes) % (2 * lanes),
        Rule::Blend(_) => one_bit * last + index,
        _ => last + index,
    }
}
