//! What this processor offers, and what the program is told about it.

use crate::context::Registers;
use std::arch::asm;

/// Why Vakt cannot run on this processor, if it cannot. ARMv8.0 has all that it needs.
pub fn refusal() -> Option<&'static str> {
    None
}

/// The program is shown no protection keys here.
#[inline]
pub fn open_all_keys() -> impl Sized {}

/// Runs `work` with the default floating-point mode, so that it neither obeys nor changes the program's.
pub fn with_default_rounding<T>(work: impl FnOnce() -> T) -> T {
    let (control, status): (u64, u64);
    // SAFETY: the default mode is the one that Rust assumes.
    unsafe { asm!("mrs {}, fpcr", "mrs {}, fpsr", "msr fpcr, xzr", out(reg) control, out(reg) status) };
    let result = work();
    // SAFETY: this puts back the mode that was in force, for code that does no floating-point work.
    unsafe { asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) control, in(reg) status) };
    result
}

/// A program learns of this processor from its auxiliary vector, so translated code never asks for this.
pub fn identify(_registers: &mut Registers, _shows_everything: bool) {
    unreachable!("no instruction leaves with `ExitKind::Identify`")
}

pub(crate) fn time_stamp() -> u64 {
    let count;
    // SAFETY: it only reads the counter, and not ahead of the instructions before it.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
    count
}

/// The logarithm of the number of bytes that `dc zva` clears.
pub(crate) fn zeroed_bits() -> u8 {
    let description: u64;
    // SAFETY: any program may read the register.
    unsafe { asm!("mrs {}, dczid_el0", out(reg) description, options(nomem, nostack, preserves_flags)) };
    2 + (description & 15) as u8
}

/// CTR_EL0. Where cores differ, the kernel answers with what is safe for all.
pub(crate) fn cache_type() -> u64 {
    let description;
    // SAFETY: as in `zeroed_bits`.
    unsafe { asm!("mrs {}, ctr_el0", out(reg) description, options(nomem, nostack, preserves_flags)) };
    description
}
