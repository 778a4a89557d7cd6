//! What each instruction does: its data flow, and with that the registers and memory that it touches.
//!
//! The files follow the groups of Arm's index by encoding. An encoding that is left unallocated within a group is
//! described like its neighbours, and faults when its copy runs. A group that is not described is refused.

mod conditions;
mod control;
mod float;
mod integer;
mod lanewise;
mod memory;
mod operands;
mod resizing;
mod shuffles;
mod structures;

use crate::decode::{Decoded, Kind};
use crate::flags::Conditions;
use crate::registers::{MACHINE, general};
use crate::word::Word;
use vakt_ir::flow::Flow;
use vakt_ir::{Control, Instruction};

/// Replaces `flow` with that of one instruction.
pub fn describe(decoded: &Decoded, summary: &Instruction, flow: &mut Flow) {
    if summary.control == Control::ClientRequest {
        flow.clear();
        let answer = flow.unknown(8);
        summary.writes.indexes().for_each(|number| flow.put(general(number as u8), answer));
    } else {
        study(decoded.word, summary.pc & !3, decoded.live_after, flow);
    }
    flow.finish();
}

/// Only the conditions that are `live` afterwards are worked out.
pub(crate) fn study(word: Word, pc: u64, live: Conditions, flow: &mut Flow) -> (Decoded, Instruction) {
    flow.clear();
    let mut this = Describer { word, live, flow, decoded: Decoded::new(word), summary: Instruction::new(pc, 4) };
    let is_invalid = !pc.is_multiple_of(4) || word.bits(31, 16) == 0;
    if is_invalid || this.describe().is_none() {
        flow.clear();
        let (kind, mut summary) = (if is_invalid { Kind::Invalid } else { Kind::Refused }, Instruction::new(pc, 4));
        summary.control = Control::Engine;
        return (Decoded { kind, ..Decoded::new(word) }, summary);
    }
    let Describer { mut decoded, summary, .. } = this;
    [decoded.general_read, decoded.general_written] =
        [summary.reads, summary.writes].map(|cells| (cells & MACHINE.general).0 as u32);
    (decoded, summary)
}

/// Its methods that give an `Option<()>` give `None` for an encoding that they do not describe.
struct Describer<'a> {
    word: Word,
    live: Conditions,
    flow: &'a mut Flow,
    decoded: Decoded,
    summary: Instruction,
}

impl Describer<'_> {
    fn describe(&mut self) -> Option<()> {
        match self.word.bits(28, 25) {
            0b1000 | 0b1001 => self.with_immediate(),
            0b1010 | 0b1011 => self.control(),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => self.load_or_store(),
            0b0101 | 0b1101 => self.with_registers(),
            0b1111 if !self.word.bit(30) => self.float(),
            0b0111 | 0b1111 => self.simd(),
            _ => None,
        }
    }

    fn simd(&mut self) -> Option<()> {
        let word = self.word;
        if word.bit(31) {
            return self.long_hash();
        }
        if word.bit(24) {
            return match word.bits(22, 19) {
                _ if !word.bit(10) => self.by_element(),
                0 => self.vector_constant(),
                _ => self.shift_by_constant(),
            };
        }
        match (word.bit(21), word.bits(11, 10)) {
            (true, 0) => self.three_different(),
            (true, 2) => match word.bits(20, 17) {
                0b0000 => self.two_registers(),
                0b1000 => self.across_lanes(),
                0b0100 => self.cipher_step(),
                0b1100 => self.unary_on_floats(2),
                _ => None,
            },
            (true, _) => self.three_same(),
            (false, _) if word.bit(15) => self.three_same_extra(),
            (false, 1 | 3) if word.bit(22) => self.binary_on_floats(2, word.bits(13, 11)),
            (false, 1 | 3) => self.copy_lane(),
            (false, _) if self.is_scalar() => self.cipher_step(),
            (false, _) if word.bit(29) => self.extract_bytes(),
            (false, 0) => self.look_up(),
            (false, _) => self.permute(),
        }
    }
}
