//! Where the routines lie that every back end's `routines.s` has.

use crate::passages::address;
use vakt_ir::Routine;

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
    safe static vakt_routine_shortcut: u8;
    safe static vakt_routine_declines: u8;
    safe static vakt_routines_end: u8;
}

pub(crate) fn entry(routine: Routine) -> u64 {
    address(match routine {
        Routine::CompareBytes => &vakt_routine_compare_bytes,
        Routine::CompareText => &vakt_routine_compare_text,
        Routine::CompareTextUpTo => &vakt_routine_compare_text_up_to,
        Routine::Length => &vakt_routine_length,
        Routine::FindInBytes => &vakt_routine_find_in_bytes,
        Routine::FindInText => &vakt_routine_find_in_text,
        Routine::Copy { with_shadow: false, .. } => &vakt_routine_copy,
        Routine::Copy { with_shadow: true, .. } => &vakt_routine_copy_with_shadow,
        Routine::Fill => &vakt_routine_fill,
        Routine::Shortcut(_) => &vakt_routine_shortcut,
    })
}

pub(crate) fn holds(pc: u64) -> bool {
    (address(&vakt_routine_compare_bytes)..address(&vakt_routines_end)).contains(&pc)
}

/// Where a routine goes on that has faulted.
pub(crate) fn declining() -> u64 {
    address(&vakt_routine_declines)
}
