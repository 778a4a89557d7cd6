//! Vector moves: whole, partial, widening, masked, gathered and packed.

use super::operands::{offset_of, operand_type};
use super::{Describer, lanewise, shuffles};
use crate::registers::vector;
use iced_x86::{Instruction, OpKind};
use vakt_ir::flow::{Binary, Id, Operation};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Whole,
    /// Moves so many bytes, and clears the rest of a register.
    Low(u8),
    /// Moves so many bytes. Between registers, the lanes above stay.
    Scalar(u8),
    /// Moves eight bytes between these offsets of a register and of the other operand.
    Half(u8, u8),
    /// To or from the lane of this size that the immediate names.
    Insert(u8),
    Extract(u8),
    InsertSingle,
    /// Repeats so many bytes.
    Broadcast(u8),
    /// Repeats so many bytes of a mask register in lanes of the second size.
    BroadcastMask(u8, u8),
    /// To lanes of this size, with or without the sign.
    Extend(u8, bool),
    /// From lanes of this size.
    Narrow(u8, Saturation),
    Signs(u8),
    SpreadMask(u8),
    /// Moves the lanes of this size in which another vector is negative.
    UnderSigns(u8),
    Gather,
    Scatter,
    Compress,
    Expand,
    /// Clears the first sixteen registers from this offset on.
    Clear(u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Saturation {
    None,
    Signed,
    Unsigned,
    SignedToUnsigned,
}

rows! {
    Movaps Movapd Movups Movupd Movdqa Movdqu Lddqu Movntps Movntpd Movntdq Movntdqa Movntq => Whole;
    Vmovaps Vmovapd Vmovups Vmovupd Vmovdqa Vmovdqu Vlddqu Vmovntps Vmovntpd Vmovntdq Vmovntdqa => Whole;
    Vmovdqa32 Vmovdqa64 Vmovdqu8 Vmovdqu16 Vmovdqu32 Vmovdqu64 => Whole;
    Vmovw => Low(2);
    Movd Vmovd Movntss => Low(4);
    Movq Vmovq Movq2dq Movdq2q Movntsd => Low(8);
    Vmovsh => Scalar(2);
    Movss Vmovss => Scalar(4);
    Movsd Vmovsd => Scalar(8);
    Movlps Movlpd Vmovlps Vmovlpd => Half(0, 0);
    Movhps Movhpd Movlhps Vmovhps Vmovhpd Vmovlhps => Half(8, 0);
    Movhlps Vmovhlps => Half(0, 8);
    Pinsrb Vpinsrb => Insert(1);
    Pinsrw Vpinsrw => Insert(2);
    Pinsrd Vpinsrd => Insert(4);
    Pinsrq Vpinsrq => Insert(8);
    Vinsertf128 Vinserti128 Vinsertf32x4 Vinserti32x4 Vinsertf64x2 Vinserti64x2 => Insert(16);
    Vinsertf32x8 Vinserti32x8 Vinsertf64x4 Vinserti64x4 => Insert(32);
    Pextrb Vpextrb => Extract(1);
    Pextrw Vpextrw => Extract(2);
    Pextrd Vpextrd Extractps Vextractps => Extract(4);
    Pextrq Vpextrq => Extract(8);
    Vextractf128 Vextracti128 Vextractf32x4 Vextracti32x4 Vextractf64x2 Vextracti64x2 => Extract(16);
    Vextractf32x8 Vextracti32x8 Vextractf64x4 Vextracti64x4 => Extract(32);
    Insertps Vinsertps => InsertSingle;
    Vpbroadcastb => Broadcast(1);
    Vpbroadcastw => Broadcast(2);
    Vpbroadcastd Vbroadcastss => Broadcast(4);
    Vpbroadcastq Vbroadcastsd Vbroadcastf32x2 Vbroadcasti32x2 => Broadcast(8);
    Vbroadcastf128 Vbroadcasti128 Vbroadcastf32x4 Vbroadcasti32x4 Vbroadcastf64x2 Vbroadcasti64x2 => Broadcast(16);
    Vbroadcastf32x8 Vbroadcasti32x8 Vbroadcastf64x4 Vbroadcasti64x4 => Broadcast(32);
    Vpbroadcastmb2q => BroadcastMask(1, 8);
    Vpbroadcastmw2d => BroadcastMask(2, 4);
    Pmovzxbw Vpmovzxbw => Extend(2, false);
    Pmovzxbd Pmovzxwd Vpmovzxbd Vpmovzxwd => Extend(4, false);
    Pmovzxbq Pmovzxwq Pmovzxdq Vpmovzxbq Vpmovzxwq Vpmovzxdq => Extend(8, false);
    Pmovsxbw Vpmovsxbw => Extend(2, true);
    Pmovsxbd Pmovsxwd Vpmovsxbd Vpmovsxwd => Extend(4, true);
    Pmovsxbq Pmovsxwq Pmovsxdq Vpmovsxbq Vpmovsxwq Vpmovsxdq => Extend(8, true);
    Vpmovwb => Narrow(2, Saturation::None);
    Vpmovdb Vpmovdw => Narrow(4, Saturation::None);
    Vpmovqb Vpmovqw Vpmovqd => Narrow(8, Saturation::None);
    Vpmovswb => Narrow(2, Saturation::Signed);
    Vpmovsdb Vpmovsdw => Narrow(4, Saturation::Signed);
    Vpmovsqb Vpmovsqw Vpmovsqd => Narrow(8, Saturation::Signed);
    Vpmovuswb => Narrow(2, Saturation::Unsigned);
    Vpmovusdb Vpmovusdw => Narrow(4, Saturation::Unsigned);
    Vpmovusqb Vpmovusqw Vpmovusqd => Narrow(8, Saturation::Unsigned);
    Pmovmskb Vpmovmskb Vpmovb2m => Signs(1);
    Vpmovw2m => Signs(2);
    Movmskps Vmovmskps Vpmovd2m => Signs(4);
    Movmskpd Vmovmskpd Vpmovq2m => Signs(8);
    Vpmovm2b => SpreadMask(1);
    Vpmovm2w => SpreadMask(2);
    Vpmovm2d => SpreadMask(4);
    Vpmovm2q => SpreadMask(8);
    Maskmovq Maskmovdqu Vmaskmovdqu => UnderSigns(1);
    Vmaskmovps Vpmaskmovd => UnderSigns(4);
    Vmaskmovpd Vpmaskmovq => UnderSigns(8);
    Vgatherdps Vgatherdpd Vgatherqps Vgatherqpd Vpgatherdd Vpgatherdq Vpgatherqd Vpgatherqq => Gather;
    Vscatterdps Vscatterdpd Vscatterqps Vscatterqpd Vpscatterdd Vpscatterdq Vpscatterqd Vpscatterqq => Scatter;
    Vcompressps Vcompresspd Vpcompressb Vpcompressw Vpcompressd Vpcompressq => Compress;
    Vexpandps Vexpandpd Vpexpandb Vpexpandw Vpexpandd Vpexpandq => Expand;
    Vzeroupper => Clear(16);
    Vzeroall => Clear(0);
}

/// Which bytes of its memory operand a masked instruction touches.
pub enum MaskedMemory {
    /// The mask applies to the result alone.
    Whole,
    /// One element for each of `lanes` bits of the mask register; where there are fewer elements, they repeat.
    Lanes { element: u8, lanes: u8 },
    /// As many elements from the start as the mask register has ones.
    Packed { element: u8 },
    /// The elements for which this vector register is negative.
    Signs { element: u8, register: u16 },
}

pub fn masked_memory(instruction: &Instruction) -> MaskedMemory {
    let operand = operand_type(instruction);
    let (size, element) = (operand.size() as u8, operand.element_size() as u8);
    let lanes = |element: u8, size: u8| MaskedMemory::Lanes { element, lanes: size / element };
    match rule(instruction.mnemonic()) {
        Some(Rule::UnderSigns(element)) => {
            let register = instruction.op_register(signs_operand(instruction));
            MaskedMemory::Signs { element, register: offset_of(register).unwrap_or_default() }
        }
        Some(Rule::Compress | Rule::Expand) => MaskedMemory::Packed { element },
        Some(Rule::Broadcast(_)) => lanes(element, instruction.op0_register().size() as u8),
        Some(Rule::Insert(_)) => MaskedMemory::Whole,
        Some(_) => lanes(element, size),
        None if shuffles::rule(instruction.mnemonic()).is_some() => MaskedMemory::Whole,
        None => lanewise::memory_lane(instruction).map_or(MaskedMemory::Whole, |element| lanes(element, size)),
    }
}

fn signs_operand(instruction: &Instruction) -> u32 {
    if matches!(instruction.op0_kind(), OpKind::Register | OpKind::Memory) { 1 } else { 2 }
}

/// The size of each index of a gather or scatter, and how many elements it moves.
pub fn gathered_lanes(instruction: &Instruction) -> (u8, u8) {
    let index = if instruction.is_vsib64() { 8 } else { 4 };
    let data = instruction.op_register(u32::from(instruction.op0_kind() != OpKind::Register));
    let lanes = (instruction.memory_index().size() / index).min(data.size() / instruction.memory_size().size());
    (index as u8, lanes as u8)
}

impl Describer<'_> {
    pub(super) fn transfer(&mut self, rule: Rule) {
        match rule {
            Rule::Clear(from) => {
                return (0..16).for_each(|number| self.define(vector(number) + u16::from(from), 64 - from));
            }
            Rule::Gather | Rule::Scatter => return self.gather(rule),
            Rule::UnderSigns(lane) => return self.move_under_signs(lane),
            _ => {}
        }
        let ([source], size, element) = (self.sources(), self.size_of(0), self.element_size());
        let (last, place) = (self.places() - 1, self.immediate().unwrap_or(0));
        let (lane, value) = match rule {
            Rule::Low(bytes) => (bytes, self.flow.fit(source, bytes)),
            Rule::Scalar(bytes) => {
                let value = self.flow.fit(source, bytes);
                if self.summary.accesses().is_empty() {
                    return self.write_low_lane(value, last - 1);
                }
                (bytes, value)
            }
            Rule::Half(at, _) if !self.is_register(0) => (8, self.flow.extract(source, at, 8)),
            Rule::Half(at, from) => {
                let (half, whole) = (self.flow.extract(source, from, 8), self.read(last - 1));
                (8, self.flow.insert(whole, at, half))
            }
            Rule::Insert(bytes) => {
                let (part, whole) = (self.flow.fit(source, bytes), self.read(last - 1));
                (element, self.flow.insert(whole, place % (size / bytes) * bytes, part))
            }
            Rule::Extract(bytes) => {
                (element, self.flow.extract(source, place % (self.flow.size(source) / bytes) * bytes, bytes))
            }
            Rule::InsertSingle => {
                let part = self.flow.extract(source, if self.is_register(last) { (place >> 6) * 4 } else { 0 }, 4);
                let whole = self.read(last - 1);
                let inserted = self.flow.insert(whole, (place >> 4 & 3) * 4, part);
                let kept = |lane| if place >> lane & 1 == 0 { lane } else { vakt_ir::flow::Flow::ZERO_LANE };
                (4, self.flow.shuffle(4, inserted, 16, kept))
            }
            Rule::Broadcast(bytes) => {
                let part = self.flow.fit(source, bytes);
                (if element == 0 { bytes } else { element }, self.flow.broadcast(part, size))
            }
            Rule::BroadcastMask(bytes, lane) => {
                let bits = self.flow.fit(source, bytes);
                let part = self.flow.fit(bits, lane);
                (lane, self.flow.broadcast(part, size))
            }
            Rule::Extend(to, signed) => {
                let narrow = self.flow.fit(source, self.operand_size());
                (to, self.flow.resize(narrow, element, to, signed))
            }
            Rule::Narrow(from, saturation) => (element, self.narrow(source, from, element, saturation)),
            Rule::Signs(lane) => (lane, self.flow.signs(lane, source)),
            Rule::SpreadMask(lane) => (lane, self.mask_to_lanes(lane, source, size)),
            Rule::Compress | Rule::Expand => return self.compress(rule, source),
            _ => (element, source),
        };
        self.write_lanes(lane, value);
    }

    /// Lanes of ones where a mask has ones.
    pub(super) fn mask_to_lanes(&mut self, lane: u8, mask: Id, size: u8) -> Id {
        let (ones, zeros) = (self.flow.constant(u64::MAX, size), self.flow.constant(0, size));
        let mask = self.flow.fit(mask, (size / lane).div_ceil(8));
        self.flow.select_lanes(lane, mask, ones, zeros)
    }

    pub(super) fn narrow(&mut self, value: Id, from: u8, to: u8, saturation: Saturation) -> Id {
        let greatest = u64::MAX >> (64 - 8 * to);
        let limits: &[_] = match saturation {
            Saturation::None => &[],
            Saturation::Unsigned => &[(Binary::Min, greatest)],
            Saturation::Signed => &[(Binary::MaxSigned, !(greatest / 2)), (Binary::MinSigned, greatest / 2)],
            Saturation::SignedToUnsigned => &[(Binary::MaxSigned, 0), (Binary::MinSigned, greatest)],
        };
        let limited = limits.iter().fold(value, |value, &(op, limit)| self.flow.lanes_with(op, from, value, limit));
        self.flow.resize(limited, from, to, false)
    }

    fn move_under_signs(&mut self, lane: u8) {
        let operand = signs_operand(self.instruction);
        let (selector, data) = (self.read(operand), self.read(3 - operand));
        let mask = self.flow.signs(lane, selector);
        if self.is_register(0) {
            let zeros = self.flow.constant(0, self.size_of(0));
            let value = self.flow.select_lanes(lane, mask, data, zeros);
            self.write(0, value);
        } else {
            self.flow.decide(mask);
            self.flow.store(0, 0, data);
        }
    }

    fn gather(&mut self, rule: Rule) {
        let ((index_size, lanes), element) = (gathered_lanes(self.instruction), self.operand_size());
        let (size, mask_register) = (lanes * element, self.instruction.op_mask());
        let mask = self.mask(lanes).unwrap_or_else(|| {
            let selector = self.read_as(2, size);
            self.flow.signs(element, selector)
        });
        let indexes = self.register(self.instruction.memory_index());
        let (indexes, zeros) = (self.flow.fit(indexes, lanes * index_size), self.flow.constant(0, lanes * index_size));
        let used = self.flow.select_lanes(index_size, mask, indexes, zeros);
        self.flow.decide(used);
        if rule == Rule::Gather {
            let (loaded, old) = (self.flow.load(0, 0, size), self.read_as(0, size));
            let value = self.flow.select_lanes(element, mask, loaded, old);
            self.write(0, value);
        } else {
            let value = self.read_as(1, size);
            self.flow.decide(mask);
            self.flow.store(0, 0, value);
        }
        let done = self.flow.constant(0, 8);
        self.write_register(if mask_register.is_k() { mask_register } else { self.instruction.op2_register() }, done);
    }

    fn compress(&mut self, rule: Rule, a: Id) {
        let (size, lane) = (self.flow.size(a), self.element_size());
        let Some(mask) = self.mask(size / lane) else { return self.write(0, a) };
        if !self.is_register(0) {
            self.flow.decide(mask);
        }
        let rest = self.masked_off(size);
        let value = match rule {
            Rule::Compress => self.flow.push(Operation::Compress { lane, mask, a, rest }, size),
            _ => self.flow.push(Operation::Expand { lane, mask, a, rest }, size),
        };
        self.write(0, value);
    }
}
