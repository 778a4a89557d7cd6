//! Forms a block of instructions.

use crate::decode::Truncated;
use std::ops::Range;
use vakt_ir::flow::Flow;
use vakt_ir::{Describe, Instruction};

pub const MAX_BLOCK_BYTES: usize = 64 * crate::marker::Marker::LENGTH;

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    pub settled: bool,
    pub stubs: &'a [Range<u64>],
}

impl Source<'_> {
    pub fn only_return(start: u64) -> Self {
        unimplemented!()
    }

    pub fn reads_given_flags(self, pc: u64) -> bool {
        unimplemented!()
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub branches: usize,
    pub flags: bool,
    pub calls_keep_flags: bool,
}

#[derive(Default)]
pub struct DecodedBlock {
    pub instructions: Vec<Instruction>,
    pub bytes: Vec<u8>,
    pub returns_flags: bool,
    pub needs_all_vectors: bool,
}

impl DecodedBlock {
    pub fn decode(&mut self, source: Source, pc: u64, limits: Limits) -> Result<(), Truncated> {
        unimplemented!()
    }

    pub fn can_turn_at(&self, index: usize, exact_flags: bool) -> bool {
        unimplemented!()
    }
}

impl Describe for DecodedBlock {
    fn describe(&self, index: usize, flow: &mut Flow) {
        unimplemented!()
    }
}
