//! The string comparisons of SSE 4.2.

use super::Describer;
use super::conditions::Condition;
use crate::registers::{RAX, RCX, RDX};
use iced_x86::Register;
use vakt_ir::flow::{Binary, Id, Operation, Relation, Search, Unary};

/// Each has the size of the registers that hold the lengths, or `None` if a zero ends each string.
#[derive(Clone, Copy)]
pub enum Rule {
    Index(Option<u8>),
    Mask(Option<u8>),
}

rows! {
    Pcmpistri Vpcmpistri => Index(None);
    Pcmpestri Vpcmpestri => Index(Some(4));
    Pcmpestri64 Vpcmpestri64 => Index(Some(8));
    Pcmpistrm Vpcmpistrm => Mask(None);
    Pcmpestrm Vpcmpestrm => Mask(Some(4));
    Pcmpestrm64 Vpcmpestrm64 => Mask(Some(8));
}

/// Two lanes agree if they are equal and both valid, or if neither is valid.
const AGREE: u8 = 0b1001_0001;

impl Describer<'_> {
    pub(super) fn text(&mut self, rule: Rule) {
        let (Rule::Index(lengths) | Rule::Mask(lengths)) = rule;
        let control = self.instruction.immediate8();
        let (lane, from_top) = (1 + (control & 1), control & 0x40 != 0);
        let (lanes, mask_size) = (16 / lane, 2 / lane);
        let [pattern, text] = self.sources();
        let [pattern_mask, text_mask] = [(pattern, RAX), (text, RDX)].map(|(string, length)| {
            let valid = match lengths {
                Some(size) => self.within_length(length, size, lanes),
                None => self.before_zero(string, lane),
            };
            self.flow.fit(valid, mask_size)
        });
        let search = |search| Operation::Search { search, lane, pattern, pattern_mask, text, text_mask };
        let found = match control >> 2 & 3 {
            0 => self.flow.push(search(Search::Set), mask_size),
            1 => {
                self.flow.push(search(if control & 2 == 0 { Search::Ranges } else { Search::SignedRanges }), mask_size)
            }
            2 => {
                let equal = self.flow.compare_lanes(Relation::Equal, lane, pattern, text);
                self.flow.logic(AGREE, equal, pattern_mask, text_mask)
            }
            _ => self.flow.push(search(Search::Substring), mask_size),
        };
        let found = match control >> 4 & 3 {
            1 => self.flow.not(found),
            3 => self.flow.binary(Binary::Xor, found, text_mask),
            _ => found,
        };
        let none = self.flow.equals_zero(found);
        self.set_conditions(|this, condition| {
            let holds_not = match condition {
                Condition::Carry => none,
                Condition::Zero => this.sign(text_mask),
                Condition::Sign => this.sign(pattern_mask),
                Condition::Overflow => return Some(this.bit(found, 0)),
                _ => return None,
            };
            Some(this.opposite(holds_not))
        });
        if let Rule::Mask(_) = rule {
            let result = if from_top { self.mask_to_lanes(lane, found, 16) } else { found };
            return self.write_register(Register::XMM0, result);
        }
        let index = if from_top {
            let above = self.flow.unary(Unary::LeadingZeros, mask_size, found);
            let last = self.flow.binary_with(Binary::Xor, above, u64::from(lanes) - 1);
            let past = self.flow.constant(lanes.into(), mask_size);
            self.flow.select(none, past, last)
        } else {
            self.flow.unary(Unary::TrailingZeros, mask_size, found)
        };
        let index = self.flow.fit(index, 8);
        self.write_general(RCX, index);
    }

    fn before_zero(&mut self, string: Id, lane: u8) -> Id {
        let zero = self.flow.constant(0, 16);
        let zeros = self.flow.compare_lanes(Relation::Equal, lane, string, zero);
        let wide = self.flow.fit(zeros, 4);
        let up_to = self.flow.unary(Unary::UpToLowestOne, 4, wide);
        self.flow.binary_with(Binary::ShiftRight, up_to, 1)
    }

    fn within_length(&mut self, register: u8, size: u8, lanes: u8) -> Id {
        let (length, zero) = (self.general_register(register, size), self.flow.constant(0, size));
        let negated = self.flow.binary(Binary::Sub, zero, length);
        let magnitude = self.flow.binary(Binary::Min, length, negated);
        let ones = self.flow.constant((1 << lanes) - 1, size);
        let beyond = self.flow.binary(Binary::ShiftLeft, ones, magnitude);
        self.flow.not(beyond)
    }
}
