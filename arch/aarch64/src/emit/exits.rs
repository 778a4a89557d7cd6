//! The ways out of a translation. Each starts as a stub that returns to the engine, which may then link it.

use super::{Emitter, Exit, ExitKind, Part, Placement};
use crate::assembler::{Alu, Assembler, Memory, Transfer};
use crate::context::{EXIT, GATES, PARKED_SHADOW};
use crate::registers::{SHADOW, SPARE, TARGET};
use crate::word::Word;
use std::mem::offset_of;
use vakt_ir::Version;

// The start of the cache holds what translations share, at these offsets.
const LEAVE_OFFSET: u64 = 0;
pub const MISSED_OFFSET: u64 = 32;
/// For a call that keeps the vector registers, and for one that need not.
pub(super) const CALL_OFFSETS: [u64; 2] = [64, 80];
pub const PRELUDE_SIZE: u64 = 128;

pub fn prelude(missed: u64) -> Vec<u8> {
    // No address is within reach of this one, so the code can lie anywhere.
    let mut code = Assembler { base: 1 << 63, bytes: Vec::new() };
    code.nearby(SPARE, code.base);
    code.alu(Alu::Sub, TARGET, TARGET, SPARE);
    code.transfer(Transfer::Store, 4, TARGET, Memory::context(EXIT));
    code.load(SPARE, Memory::context(GATES));
    code.jump_through(SPARE);
    code.bytes.resize(MISSED_OFFSET as usize, 0);
    code.constant(SPARE, missed);
    code.jump_through(SPARE);
    for (offset, gate) in CALL_OFFSETS.into_iter().zip([GATES + 8, GATES + 16]) {
        code.bytes.resize(offset as usize, 0);
        code.store(SHADOW, Memory::context(PARKED_SHADOW));
        code.load(SHADOW, Memory::context(gate));
        code.jump_through(SHADOW);
    }
    code.bytes
}

impl Exit {
    /// How far before its record a stub starts.
    pub const STUB_SIZE: u64 = 8;
}

/// A conditional branch of the hot part, and where it is to lead.
struct Relay {
    branch: u64,
    target: u64,
    /// The target is an exit's stub, whose site the relay will be.
    is_exit: bool,
}

/// What is added at a translation's end.
#[derive(Default)]
pub struct Postponed {
    relays: Vec<Relay>,
}

impl Postponed {
    pub(super) fn finish(&mut self, parts: &mut [Part; 2], placement: &Placement) {
        let [hot, cold] = parts.each_mut().map(|part| &mut part.code);
        for relays in self.relays.chunk_by(|a, b| a.target == b.target) {
            let site = hot.jump_always(relays[0].target);
            relays.iter().for_each(|relay| hot.aim(relay.branch, site));
            if relays[0].is_exit {
                let field = relays[0].target + Exit::STUB_SIZE + offset_of!(Exit, site) as u64;
                cold.replace(field, (site - placement.cache.start) as u32);
            }
        }
        self.relays.clear();
    }
}

impl Emitter<'_> {
    /// Has a branch of the current part lead to an address in the cold part.
    pub(super) fn aim_at_cold(&mut self, branch: u64, target: u64, is_exit: bool) {
        if self.part == 1 || self.code().word_at(branch) == Word::JUMP {
            self.code().aim(branch, target);
        } else {
            self.out.postponed.relays.push(Relay { branch, target, is_exit });
        }
    }

    /// Makes one exit of the branches in `sites`: a jump, or conditional ones of the hot part. Gives its record.
    pub(super) fn exit_from_sites(&mut self, kind: ExitKind, pc: u64, version: Version) -> u64 {
        let start = self.placement.cache.start;
        // The processor stays at a breakpoint.
        let length = if kind == ExitKind::Breakpoint { 0 } else { self.summary().length };
        let cold = &mut self.out.parts[1].code;
        let stub = cold.here();
        cold.nearby(TARGET, stub + Exit::STUB_SIZE);
        cold.jump_always(start + LEAVE_OFFSET);
        cold.bytes.extend_from_slice(&pc.to_le_bytes());
        cold.word((self.out.sites[0] - start) as u32);
        cold.word(0);
        cold.bytes.extend_from_slice(&[kind as u8, version.0, length, 0]);
        while let Some(branch) = self.out.sites.pop() {
            self.aim_at_cold(branch, stub, true);
        }
        stub + Exit::STUB_SIZE
    }

    /// The registers are [settled](Self::settle).
    pub(super) fn exit_by(&mut self, branch: Word, kind: ExitKind, pc: u64, version: Version) -> u64 {
        self.add_site(branch);
        self.exit_from_sites(kind, pc, version)
    }

    /// Follows one of the program's branches.
    pub(super) fn go_on(&mut self, branch: Word, pc: u64) {
        let record = self.exit_by(branch, ExitKind::Link, pc, self.successor);
        self.out.links.push(record);
    }

    /// Hands the current instruction to the engine, or to another version.
    pub(super) fn leave(&mut self, kind: ExitKind, version: Version) {
        self.settle();
        self.exit_by(Word::JUMP, kind, self.summary().pc, version);
        self.ended = true;
    }
}
