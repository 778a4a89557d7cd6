//! Turns blocks and a tool's operations into machine code.

use crate::block::DecodedBlock;
use crate::context::Borrowed;
use std::ops::Range;
use vakt_ir::{Code, Op, Turn, Version};

pub const MISSED_OFFSET: u64 = 16;
pub const PRELUDE_SIZE: u64 = 64;

pub fn prelude(missed: u64) -> Vec<u8> {
    unimplemented!()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExitKind {
    Link,
    Syscall,
    ClientRequest,
    Identify,
    Breakpoint,
    DebugTrap,
    Unsupported,
    Stale,
    Yield,
    Hot,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub pc: u64,
    pub site: u32,
    pub next_linked: u32,
    pub kind: ExitKind,
    pub version: u8,
    pub length: u8,
}

impl Exit {
    pub const STUB_SIZE: u64 = 16;
}

#[derive(Clone, Copy)]
pub struct Mark {
    pub offset: u32,
}

impl Mark {
    pub fn distance(&self) -> u64 {
        unimplemented!()
    }

    pub fn borrowed(&self) -> Borrowed {
        unimplemented!()
    }

    pub fn is_boundary(&self) -> bool {
        unimplemented!()
    }
}

#[derive(Clone, Copy)]
pub struct Counting {
    pub address: u64,
    pub countdown: u32,
}

pub struct Placement {
    pub cache: Range<u64>,
    pub hot: u64,
    pub cold: u64,
    pub literals: u64,
    pub entrance: bool,
    pub verify: bool,
    pub exact_flags: bool,
    pub counting: Option<Counting>,
}

pub struct Leg<'a> {
    pub block: &'a DecodedBlock,
    pub version: Version,
    pub ops: &'a [Op],
    pub turn: Option<Turn>,
    pub is_entry: bool,
}

pub struct Placed {
    pub starts: [u64; 2],
}

#[derive(Default)]
pub struct Translation {
    pub literals: Vec<u8>,
    pub counters: Vec<u8>,
    pub countdown: Option<u64>,
    pub legs: Vec<Placed>,
    pub links: Vec<u64>,
    pub entry: u64,
    pub entrance: Option<u64>,
}

impl Translation {
    pub fn hot(&self) -> (&[u8], &[Mark]) {
        unimplemented!()
    }

    pub fn cold(&self) -> (&[u8], &[Mark]) {
        unimplemented!()
    }

    pub fn marks_of(&self, leg: usize) -> [&[Mark]; 2] {
        unimplemented!()
    }

    pub fn emit_entrance(&mut self, placement: &Placement, key: u64, entry: u64) {
        unimplemented!()
    }

    pub fn emit(&mut self, block: &DecodedBlock, version: Version, code: &Code, placement: &Placement) {
        unimplemented!()
    }

    pub fn emit_trace(&mut self, legs: &[Leg], placement: &Placement) {
        unimplemented!()
    }
}
