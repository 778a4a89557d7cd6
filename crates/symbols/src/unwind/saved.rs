//! The part of a frame in which a function keeps what belongs to its caller.

use gimli::{CfaRule, Register, RegisterRule};
use vakt_abi::frames::CALLEE_SAVED;

use super::cfi::{self, Description};
use super::registers::{FP, RETURN_ADDRESS, SP};
use crate::Module;

/// The saved registers and the return address.
#[derive(Clone, Copy, Debug)]
pub struct SavedArea {
    /// From its start to the canonical frame address.
    pub size: u64,
    /// How much of that lies above the last register. Some compilers put the locals there.
    pub above: u64,
    /// `start` is from the frame pointer, and not from the stack pointer.
    pub is_from_frame_pointer: bool,
    pub start: i64,
}

impl Module {
    /// That of the function at `address`, as it stands there.
    pub fn saved_area_at(&self, address: u64) -> Option<SavedArea> {
        let Description::Row(row) = cfi::describe(self, address) else { return None };
        let &CfaRule::RegisterAndOffset { register: base @ (SP | FP), offset } = row.cfa() else { return None };
        let saved = CALLEE_SAVED.iter().copied().map(Register).chain([RETURN_ADDRESS]);
        let places = saved.filter_map(|register| match row.rule(register)? {
            RegisterRule::Offset(place @ ..0) => Some(place),
            _ => None,
        });
        let (lowest, highest) = (places.clone().min()?, places.max()?);
        Some(SavedArea {
            size: lowest.unsigned_abs(),
            above: highest.unsigned_abs().saturating_sub(8),
            is_from_frame_pointer: base == FP,
            start: offset + lowest,
        })
    }
}
