//! Decodes one instruction into its neutral summary and the details that only the back end needs.
//!
//! What each encoding does is written once, in [`flow`](crate::flow). The summary is what that touches.

use crate::flags::{ALL_CONDITIONS, Conditions};
use crate::marker::Marker;
use crate::word::Word;
use vakt_ir::flow::Flow;
use vakt_ir::{Cells, Control, Instruction};

/// A register that is extended, and then shifted left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    pub register: u8,
    /// As in the instruction: the logarithm of the size that is read, plus 4 if it is signed.
    pub extension: u8,
    pub shift: u8,
}

/// `base + index + displacement`. An address relative to the instruction has only a displacement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operand {
    pub base: Option<u8>,
    pub index: Option<Index>,
    pub displacement: i64,
    /// This many low bits of the base count as 0.
    pub ignored_bits: u8,
}

impl Operand {
    pub fn at(base: u8, displacement: i64) -> Self {
        Self { base: Some(base), displacement, ..Self::default() }
    }

    pub fn fixed(address: u64) -> Self {
        Self { displacement: address as i64, ..Self::default() }
    }
}

/// How an instruction is translated, where its control says too little.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Copied,
    /// It has no effect that a copy could have.
    Dropped,
    /// `adr` and `adrp`.
    Address,
    Literal,
    ReadsThreadPointer,
    SetsThreadPointer,
    ExclusiveLoad,
    ExclusiveStore,
    EndsExclusive,
    /// `isb`, after which changed code must be seen.
    Synchronises,
    /// A branch that checks its target's signature.
    Authenticated,
    StandInReturn,
    Breakpoint,
    /// It belongs to an extension whose registers or accesses are not described, or to none.
    Refused,
    /// It is meant to be refused, or lies at an address that is no multiple of four.
    Invalid,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Decoded {
    pub(crate) word: Word,
    pub kind: Kind,
    /// The address of each access in the summary.
    pub operands: [Operand; 2],
    /// General registers, one bit each, without the stack pointer.
    pub general_read: u32,
    pub general_written: u32,
    pub(crate) live_before: Conditions,
    pub(crate) live_after: Conditions,
}

impl Decoded {
    pub(crate) fn new(word: Word) -> Self {
        Self { word, live_before: ALL_CONDITIONS, live_after: ALL_CONDITIONS, ..Self::default() }
    }

    pub fn is_valid(&self) -> bool {
        self.kind != Kind::Invalid
    }

    /// The word without the fields that name its result and its first operand. The others may hold an opcode.
    pub fn operation(&self) -> u64 {
        (self.word.0 >> 10).into()
    }
}

/// The instruction runs past the bytes that may be executed.
#[derive(Debug, PartialEq, Eq)]
pub struct Truncated;

/// A position in some code.
pub struct Reader {
    start: u64,
    pc: u64,
}

pub fn reader(_bytes: &[u8], pc: u64) -> Reader {
    Reader { start: pc, pc }
}

#[derive(Default)]
pub struct Decoder {
    /// Only its room is kept.
    flow: Flow,
}

impl Decoder {
    /// Decodes the instruction at the start of `bytes`, taking all conditions to be live after it.
    pub fn decode(&mut self, bytes: &[u8], pc: u64) -> Result<(Decoded, Instruction), Truncated> {
        let word = Word::at_start_of(bytes).ok_or(Truncated)?;
        let Some(marker) = Marker::at_start_of(bytes) else {
            return Ok(crate::flow::study(word, pc, 0, &mut self.flow));
        };
        let mut summary = Instruction::new(pc, Marker::LENGTH as u8);
        summary.control = Control::ClientRequest;
        if marker != Marker::CallOriginal {
            summary.writes = Cells::one(usize::from(Marker::ANSWER / 8));
        }
        Ok((Decoded::new(word), summary))
    }

    /// Decodes the next instruction of `reader`, which reads `bytes`.
    pub fn next(&mut self, reader: &mut Reader, bytes: &[u8]) -> Result<(Decoded, Instruction), Truncated> {
        let next = self.decode(&bytes[(reader.pc - reader.start) as usize..], reader.pc)?;
        reader.pc = next.1.next_pc();
        Ok(next)
    }
}
