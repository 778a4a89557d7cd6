//! Indirect branches.
//!
//! The branch puts its target in `rax` and jumps through a table, indexed by the target's low 16 bits, to a chain of
//! *entrances*. Each knows one target: it gives `rax` and `rcx` back and runs that block, or passes the branch on.
//! None of this touches the flags. A branch to another version than the default looks for a [`key`] instead.

use crate::assembler::{Assembler, GS, Memory, fits_i32};
use crate::context::GENERAL;
use crate::cpu;
use crate::registers::{RAX, RCX};
use vakt_ir::Version;

pub use crate::keys::{key, split_key};

/// Where the shadow starts from the base of `gs`. Some processors pair a load with an earlier store by their operands
/// alone, before they add the segment, and stall when a byte and its shadow prove not to be the same place. This much
/// keeps within one byte the displacements of the usual fields and locals, and of what a call and its pushes store.
pub const SHADOW_BIAS: i32 = -0x48;
/// Where the table lies from the base of `gs`. It is just short of two huge pages from the shadow, so that the shadow of one
/// does not reach into a further one.
pub const TABLE_OFFSET: i64 = SHADOW_BIAS as i64 - 0x3f_f800;
pub const TABLE_ENTRIES: usize = 1 << 16;
/// How far before an entrance lies the displacement of the jump that passes a branch on.
pub const NEXT_SITE_DISTANCE: u64 = 4;

pub fn table_index(key: u64) -> usize {
    key as usize % TABLE_ENTRIES
}

pub(crate) fn home(register: u8) -> Memory {
    Memory::thread(GENERAL + 8 * usize::from(register))
}

/// The target is in `rax`, and both it and `rcx` are in their homes.
pub(crate) fn dispatch(code: &mut Assembler, version: Version) {
    if version != Version::default() {
        code.constant(RCX, key(0, version));
        code.lea(RAX, Memory::sum(RAX, RCX));
    }
    code.zero_extend(2, RCX, RAX);
    let entry = Memory { segment: GS, index: Some(RCX), scale: 8, displacement: TABLE_OFFSET, ..Memory::default() };
    code.with_memory(4, &[0xff], 4, entry);
}

/// Adds an entrance for a key, which falls through to what is added next, and returns its address.
pub(crate) fn entrance(code: &mut Assembler, key: u64) -> u64 {
    // The first instruction lies at a multiple of 16, and so the displacement before it within one cache line.
    let padding = (code.here() + 5).wrapping_neg() % 16;
    code.pad(padding as usize);
    let pass_on = code.here();
    code.jump(None, pass_on);
    let start = code.here();
    let quick_loop = cpu::features().quick_loop;
    let addend = u64::from(quick_loop).wrapping_sub(key);
    if fits_i32(addend as i64) {
        code.lea(RCX, Memory::at(RAX, addend as i64));
    } else {
        code.constant(RCX, addend);
        code.lea(RCX, Memory::sum(RCX, RAX));
    }
    code.raw(if quick_loop { &[0xe2] } else { &[0xe3, 2, 0xeb] });
    code.byte(pass_on.wrapping_sub(code.here() + 1) as u8);
    code.load(8, RAX, home(RAX));
    code.load(8, RCX, home(RCX));
    start
}
