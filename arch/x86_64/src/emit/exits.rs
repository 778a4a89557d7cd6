//! The ways out of a translation. Each starts as a stub that returns to the engine, which may then link it.

use super::{Emitter, Exit, ExitKind, LEAVE_OFFSET};
use crate::assembler::{Condition, FS, displacement};
use crate::context::EXIT;
use vakt_ir::Version;

impl Exit {
    /// How far before its record a stub starts.
    pub const STUB_SIZE: u64 = 17;
}

impl Emitter<'_> {
    /// Adds a stub to the cold part, and returns the address of its record.
    #[inline(always)]
    pub(super) fn stub(&mut self, site: u64, kind: ExitKind, pc: u64, version: Version) -> u64 {
        let (start, length) = (self.placement.cache.start, self.summary().length);
        let cold = &mut self.out.parts[1].code;
        let record = cold.here() + Exit::STUB_SIZE;
        // `mov fs:[EXIT], record; jmp leave`, and the record. There are so many that each is made in one piece.
        let bytes = cold.bytes.spare::<{ Exit::STUB_SIZE as usize + size_of::<Exit>() }>();
        bytes[..4].copy_from_slice(&[FS, 0xc7, 0x04, 0x25]);
        bytes[4..8].copy_from_slice(&(EXIT as u32).to_le_bytes());
        bytes[8..12].copy_from_slice(&((record - start) as u32).to_le_bytes());
        bytes[12] = 0xe9;
        bytes[13..17].copy_from_slice(&displacement(record - 4, start + LEAVE_OFFSET).to_le_bytes());
        bytes[17..25].copy_from_slice(&pc.to_le_bytes());
        bytes[25..33].copy_from_slice(&u64::from(site.wrapping_sub(start) as u32).to_le_bytes());
        bytes[33..].copy_from_slice(&[kind as u8, version.0, length]);
        cold.bytes.advance(Exit::STUB_SIZE as usize + size_of::<Exit>());
        record
    }

    /// Goes to `pc` in a version, if the condition holds. Nothing may be borrowed.
    pub(super) fn link(&mut self, condition: Option<Condition>, pc: u64, version: Version) {
        let site = self.code().patchable_jump(condition, 0);
        self.link_site(site, pc, version);
    }

    /// Follows one of the program's branches.
    pub(super) fn go_on(&mut self, condition: Option<Condition>, pc: u64) {
        self.link(condition, pc, self.successor);
        self.out.links.push(self.out.parts[1].code.here() - size_of::<Exit>() as u64);
    }

    /// Makes an exit of a jump that has been added.
    pub(super) fn link_site(&mut self, site: u64, pc: u64, version: Version) {
        self.exit_from(site, ExitKind::Link, pc, version);
    }

    pub(super) fn exit_from(&mut self, site: u64, kind: ExitKind, pc: u64, version: Version) {
        let record = self.stub(site, kind, pc, version);
        self.code().aim(site, record - Exit::STUB_SIZE);
    }

    /// Hands the current instruction to the engine.
    pub(super) fn leave(&mut self, kind: ExitKind) {
        self.leave_in(kind, Version::default());
    }

    pub(super) fn leave_in(&mut self, kind: ExitKind, version: Version) {
        self.give_back_all();
        let site = self.code().jump(None, 0);
        self.exit_from(site, kind, self.summary().pc, version);
    }
}
