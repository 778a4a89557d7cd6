//! The commonest string functions on short operands, which translated code calls without the passage into Rust.
//!
//! They run on the program's own stack, as its C library's would. One that faults has changed nothing that its
//! function would not change again, so it simply declines.

use crate::lookup::SHADOW_BIAS;
use crate::registers::{R8, R9, RCX, RDI, RDX, RSI};
use std::arch::global_asm;
use vakt_ir::Routine;

/// Longer operands are left to Rust. A signal waits while its thread is stepped through a routine.
const LONGEST: u64 = 512;
pub(crate) const ARGUMENTS: u16 = 1 << RDI | 1 << RSI | 1 << RDX;
pub(crate) const SCRATCH: [u8; 3] = [RCX, R8, R9];

global_asm!(include_str!("routines.s"), BIAS = const SHADOW_BIAS, LONGEST = const LONGEST);

unsafe extern "C" {
    safe static vakt_routine_compare_bytes: u8;
    safe static vakt_routine_compare_text: u8;
    safe static vakt_routine_compare_text_up_to: u8;
    safe static vakt_routine_length: u8;
    safe static vakt_routine_find_in_bytes: u8;
    safe static vakt_routine_find_in_text: u8;
    safe static vakt_routine_copy: u8;
    safe static vakt_routine_copy_with_shadow: u8;
    safe static vakt_routine_fill: u8;
    safe static vakt_routine_declines: u8;
    safe static vakt_routines_end: u8;
}

fn address(label: &'static u8) -> u64 {
    std::ptr::from_ref(label) as u64
}

/// `None` if this processor cannot run it.
pub(crate) fn entry(routine: Routine) -> Option<u64> {
    let label = match routine {
        Routine::CompareBytes => &vakt_routine_compare_bytes,
        Routine::CompareText => &vakt_routine_compare_text,
        Routine::CompareTextUpTo => &vakt_routine_compare_text_up_to,
        Routine::Length => &vakt_routine_length,
        Routine::FindInBytes => &vakt_routine_find_in_bytes,
        Routine::FindInText => &vakt_routine_find_in_text,
        Routine::Copy => &vakt_routine_copy,
        Routine::CopyWithShadow => &vakt_routine_copy_with_shadow,
        Routine::Fill => &vakt_routine_fill,
    };
    crate::cpu::features().runs_routines.then(|| address(label))
}

pub(crate) fn holds(pc: u64) -> bool {
    (address(&vakt_routine_compare_bytes)..address(&vakt_routines_end)).contains(&pc)
}

/// Where a routine goes on that has faulted.
pub(crate) fn declining() -> u64 {
    address(&vakt_routine_declines)
}
