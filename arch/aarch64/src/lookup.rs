//! Indirect branches.
//!
//! The branch jumps through a table, indexed by its target's low bits, to a chain of *entrances*. Each knows one target:
//! it runs that block, or passes the branch on. None of this touches the flags. A branch to another version than the
//! default looks for a [`key`] instead.

use crate::assembler::{Alu, Assembler, Memory};
use crate::registers::{SHADOW, SPARE, TARGET};
use crate::word::Word;
use vakt_ir::Version;

pub use crate::keys::{key, split_key};

pub const SHADOW_BIAS: i32 = 0;
/// Where the table lies from the shadow of address 0.
pub const TABLE_OFFSET: i64 = -0x20_0800;
pub const TABLE_ENTRIES: usize = 1 << 16;
/// How far before an entrance lies the jump that passes a branch on.
pub const NEXT_SITE_DISTANCE: u64 = 4;

pub fn table_index(key: u64) -> usize {
    (key / 4) as usize % TABLE_ENTRIES
}

/// The registers are as they must be between translations, and [`TARGET`] has the target.
pub(crate) fn dispatch(code: &mut Assembler, version: Version) {
    if version != Version::default() {
        code.constant(SPARE, key(0, version));
        code.alu(Alu::Add, TARGET, TARGET, SPARE);
    }
    code.field(SPARE, TARGET, 2, TABLE_ENTRIES.ilog2(), false);
    code.add_extended(SPARE, SHADOW, SPARE, Assembler::WHOLE, 3);
    code.add_constant(SPARE, SPARE, TABLE_OFFSET & !0xfff);
    code.load(SPARE, Memory::at(SPARE, TABLE_OFFSET & 0xfff));
    code.jump_through(SPARE);
}

/// Adds an entrance for a key, which falls through to what is added next, and returns its address.
pub(crate) fn entrance(code: &mut Assembler, key: u64) -> u64 {
    let pass_on = code.branch(Word::JUMP);
    let start = code.here();
    code.constant(SPARE, key);
    code.alu(Alu::Sub, SPARE, SPARE, TARGET);
    code.branch_to(Word::if_not_zero(SPARE), pass_on);
    start
}
