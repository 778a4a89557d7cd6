//! Forms a block: instructions that follow one another, up to a jump or a few branches.

use crate::buffer::Buffer;
use crate::decode::{Decoded, Decoder, Truncated};
use crate::flags::{self, Fate, Scout};
use crate::usage::Remembered;
use vakt_ir::flow::Flow;
use vakt_ir::{Control, Describe, Instruction};

pub use crate::source::{Limits, Source};

const MAX_INSTRUCTIONS: usize = 64;
/// No block is longer than this, even if it is all client requests.
pub const MAX_BLOCK_BYTES: usize = MAX_INSTRUCTIONS * 19;

pub(crate) static ONLY_RETURN: [u8; 1] = [0xc3];

impl Source<'_> {
    /// Whether the code at `pc` reads flags that it has not set.
    pub fn reads_given_flags(self, pc: u64) -> bool {
        Scout::new(self).fate_at(pc) == Fate::Read
    }
}

#[derive(Default)]
pub struct DecodedBlock {
    decoder: Decoder,
    pub decoded: Buffer<Decoded>,
    pub instructions: Buffer<Instruction>,
    /// The block's bytes.
    pub bytes: Buffer<u8>,
    /// It shows that this program passes flags through returns, against the calling convention.
    pub returns_flags: bool,
    pub needs_all_vectors: bool,
}

impl DecodedBlock {
    pub fn decode(&mut self, source: Source, pc: u64, limits: Limits) -> Result<(), Truncated> {
        self.decoded.clear();
        self.instructions.clear();
        (self.returns_flags, self.needs_all_vectors) = (false, false);
        let bytes = source.from(pc).ok_or(Truncated)?;
        let (mut scout, mut remembered) = (Scout::new(source), Remembered::take());
        scout.go_to(pc);
        let mut branches = 0;
        while self.decoded.len() < MAX_INSTRUCTIONS {
            let index = self.decoded.len();
            let ([decoded], [summary]) = (self.decoded.spare(), self.instructions.spare());
            let is_whole = self
                .decoder
                .next_into(&mut scout.reader, source.bytes, remembered.as_deref_mut(), decoded, summary)
                .is_ok();
            // A call ends the block, so the scout need not come back.
            let returns_flags =
                matches!(summary.control, Control::Call(_)) && scout.fate_at(summary.next_pc()) == Fate::Read;
            // What follows a call that never returns proves nothing, so wait until this one is about to run.
            if !is_whole || returns_flags && index > 0 {
                break;
            }
            self.returns_flags |= returns_flags || flags::restores_for_return(source, &decoded.instruction);
            self.needs_all_vectors |= decoded.uses_avx512;
            branches += usize::from(matches!(summary.control, Control::Branch(_)));
            let is_last = branches == limits.branches || !matches!(summary.control, Control::Next | Control::Branch(_));
            self.decoded.advance(1);
            self.instructions.advance(1);
            if is_last {
                break;
            }
        }
        let end = self.instructions.last().ok_or(Truncated)?.next_pc();
        self.bytes.clear();
        self.bytes.extend::<64>(bytes, (end - pc) as usize);
        if limits.flags {
            flags::find_live(&mut scout, limits, &mut self.decoded, &self.instructions);
        }
        Ok(())
    }

    /// If not, there is no need to ask [`Source::reads_given_flags`].
    pub fn may_read_given_flags(&self) -> bool {
        self.decoded[0].flags_live_before() != 0
    }

    /// Whether a trace can go on at the target of this instruction. Checking a guessed target takes the flags.
    pub fn can_turn_at(&self, index: usize, exact_flags: bool) -> bool {
        let decoded = &self.decoded[index];
        match self.instructions[index].control {
            Control::Branch(_) => decoded.instruction.is_jcc_short_or_near(),
            Control::Jump(Some(_)) => decoded.instruction.is_jmp_short_or_near(),
            Control::Call(Some(_)) => true,
            Control::Jump(None) | Control::Call(None) | Control::Return => {
                !exact_flags && decoded.flags_live_before() == 0
            }
            _ => false,
        }
    }

    /// Whether this instruction can be made a [`SideExit`](vakt_ir::SideExit).
    pub fn has_side_exit_at(&self, index: usize) -> bool {
        !matches!(self.instructions[index].control, Control::Branch(_))
            || self.decoded[index].instruction.is_jcc_short_or_near()
    }
}

impl Describe for DecodedBlock {
    fn describe(&self, index: usize, flow: &mut Flow) {
        crate::flow::describe_in_block(&self.decoded, &self.instructions, index, flow);
    }
}
