//! Forms a block: instructions that follow one another, up to a jump or a few branches.

use crate::decode::{Decoded, Decoder, Kind, Truncated};
use crate::flags::{self, ALL_CONDITIONS, PASSED_ON};
use crate::marker::Marker;
use vakt_ir::flow::Flow;
use vakt_ir::{Control, Describe, Instruction};

pub use crate::source::{Limits, Source};

const MAX_INSTRUCTIONS: usize = 64;
/// No block is longer than this. A client request ends one.
pub const MAX_BLOCK_BYTES: usize = MAX_INSTRUCTIONS * 4 + Marker::LENGTH;

pub(crate) static ONLY_RETURN: [u8; 4] = 0xd65f_03c0_u32.to_le_bytes();

impl Source<'_> {
    /// The engine asks in order to keep the flags across calls, which this back end always does.
    pub fn reads_given_flags(self, _pc: u64) -> bool {
        false
    }
}

#[derive(Default)]
pub struct DecodedBlock {
    decoder: Decoder,
    pub decoded: Vec<Decoded>,
    pub instructions: Vec<Instruction>,
    /// The block's bytes.
    pub bytes: Vec<u8>,
    /// Neither is ever so here: flags live through every return, and every call keeps all vector registers.
    pub returns_flags: bool,
    pub needs_all_vectors: bool,
}

impl DecodedBlock {
    pub fn decode(&mut self, source: Source, pc: u64, limits: Limits) -> Result<(), Truncated> {
        self.decoded.clear();
        self.instructions.clear();
        let bytes = source.from(pc).ok_or(Truncated)?;
        if bytes.as_ptr() == ONLY_RETURN.as_ptr() {
            // A stand-in may have any address.
            let (decoded, mut summary) = self.decoder.decode(bytes, 0)?;
            summary.pc = pc;
            self.decoded.push(Decoded { kind: Kind::StandInReturn, ..decoded });
            self.instructions.push(summary);
        } else {
            self.decode_run(bytes, pc, limits.branches);
        }
        let end = self.instructions.last().ok_or(Truncated)?.next_pc();
        self.bytes.clear();
        self.bytes.extend_from_slice(&bytes[..(end - pc) as usize]);
        if limits.flags {
            self.find_live_conditions(source);
        }
        Ok(())
    }

    /// If not, there is no need to ask [`Source::reads_given_flags`].
    pub fn may_read_given_flags(&self) -> bool {
        false
    }

    fn decode_run(&mut self, bytes: &[u8], start: u64, mut branches: usize) {
        let mut pc = start;
        while self.decoded.len() < MAX_INSTRUCTIONS
            && let Ok((decoded, summary)) = self.decoder.decode(&bytes[(pc - start) as usize..], pc)
        {
            self.decoded.push(decoded);
            self.instructions.push(summary);
            pc = summary.next_pc();
            branches -= usize::from(matches!(summary.control, Control::Branch(_)));
            if branches == 0 || !matches!(summary.control, Control::Next | Control::Branch(_)) {
                break;
            }
        }
    }

    fn find_live_conditions(&mut self, source: Source) {
        let mut live = None;
        for (decoded, summary) in self.decoded.iter_mut().zip(&self.instructions).rev() {
            let onward = || live.unwrap_or_else(|| flags::live_at(source, summary.next_pc()));
            decoded.live_after = match summary.control {
                Control::Next => onward(),
                Control::Branch(target) => onward() | flags::live_at(source, target),
                Control::Jump(Some(target)) => flags::live_at(source, target),
                Control::Call(_) | Control::Return => PASSED_ON,
                _ => ALL_CONDITIONS,
            };
            decoded.live_before = flags::live_before(decoded.word, decoded.live_after);
            live = Some(decoded.live_before);
        }
    }

    /// Whether a trace can go on at the target of this instruction.
    pub fn can_turn_at(&self, index: usize, _exact_flags: bool) -> bool {
        let control = self.instructions[index].control;
        matches!(control, Control::Branch(_) | Control::Jump(_) | Control::Call(_) | Control::Return)
            && self.decoded[index].kind != Kind::Authenticated
    }

    /// No branch is made a [`SideExit`](vakt_ir::SideExit), since one seldom has anything to give back here.
    pub fn has_side_exit_at(&self, _index: usize) -> bool {
        false
    }
}

impl Describe for DecodedBlock {
    fn describe(&self, index: usize, flow: &mut Flow) {
        crate::flow::describe(&self.decoded[index], &self.instructions[index], flow);
    }
}
