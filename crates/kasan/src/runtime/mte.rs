//! Hardware tags: Arm's Memory Tagging Extension, at EL1.

use core::arch::asm;

use super::tags::{TagStore, Tagged};
use super::{Access, Mode, Operation, Refusal, Region, Runtime, require};
use crate::sys::Config;

pub struct Mte;
pub type HardwareTags = Tagged<Mte>;

/// TCR_EL1: ignore the top byte (TBI0, TBI1), and do not check pointers without a tag (TCMA0, TCMA1).
const TCR_TAGS: u64 = 0b11 << 37 | 0b11 << 57;
const SCTLR_ALLOW_TAG_ACCESS: u64 = 1 << 43;
const SCTLR_FAULT_MODE_SHIFT: u32 = 40;
/// PSTATE.TCO, as it lies in SPSR_EL1.
pub const CHECKS_OFF: u64 = 1 << 25;

macro_rules! read_register {
    ($name:literal) => {{
        let value: u64;
        // SAFETY: reading a system register changes nothing.
        unsafe { asm!(".arch_extension memtag", concat!("mrs {}, ", $name), out(reg) value, options(nostack)) };
        value
    }};
}

impl TagStore for Mte {
    const MASK: u8 = 0xf;
    const HARDWARE: bool = true;

    fn start_cpu(config: &Config) -> Result<(), Refusal> {
        require(read_register!("CurrentEL") >> 2 == 1, c"hardware tags need the kernel to run at EL1")?;
        // Level 1 has the instructions but keeps no tags.
        require(
            read_register!("id_aa64pfr1_el1") >> 8 & 0xf >= 2,
            c"this processor has no Memory Tagging Extension: use sw-tags or generic (in QEMU, -M virt,mte=on)",
        )?;
        let tcr = read_register!("tcr_el1") | TCR_TAGS;
        let fault_mode = if config.asynchronous { 2 } else { 1 };
        let sctlr = read_register!("sctlr_el1") & !(0b11 << SCTLR_FAULT_MODE_SHIFT)
            | fault_mode << SCTLR_FAULT_MODE_SHIFT
            | SCTLR_ALLOW_TAG_ACCESS;
        // SAFETY: we are at EL1 with MTE, and only the bits for tags change. The TLB may hold the old ones.
        unsafe {
            asm!(
                ".arch_extension memtag",
                "msr tfsr_el1, xzr",
                "msr tcr_el1, {tcr}",
                "isb",
                "msr sctlr_el1, {sctlr}",
                "isb",
                "tlbi vmalle1",
                "dsb nsh",
                "isb",
                tcr = in(reg) tcr,
                sctlr = in(reg) sctlr,
                options(nostack),
            );
        }
        resume_checks();
        Ok(())
    }

    fn get(_: Region, address: usize) -> u8 {
        let mut pointer = address;
        // SAFETY: the address is in a region, and so mapped.
        unsafe { asm!(".arch_extension memtag", "ldg {0}, [{0}]", inout(reg) pointer, options(nostack, readonly)) };
        HardwareTags::tag(pointer)
    }

    fn set(_: Region, address: usize, granules: usize, tag: u8) {
        let mut pointer = HardwareTags::with_tag(address, tag);
        // SAFETY: the granules are in a region, and their data does not change.
        unsafe {
            for _ in 0..granules / 2 {
                asm!(".arch_extension memtag", "st2g {0}, [{0}], #32", inout(reg) pointer, options(nostack));
            }
            if granules % 2 == 1 {
                asm!(".arch_extension memtag", "stg {0}, [{0}]", in(reg) pointer, options(nostack));
            }
        }
    }

    fn run_of(region: Region, address: usize, granules: usize, tag: u8) -> usize {
        (0..granules).take_while(|i| Self::get(region, address + 16 * i) == tag).count()
    }
}

impl Runtime<HardwareTags> {
    pub fn poll(&self) {
        // Before `init` has succeeded, the processor may lack these registers.
        let Some(host) = self.host() else { return };
        if host.config.asynchronous && take_pending_fault() {
            self.report(Access { operation: Operation::Unknown, pointer: 0, size: 0, bad: 0, pc: None });
        }
        resume_checks();
    }
}

/// Clears PSTATE.TCO, which the processor sets on each exception.
fn resume_checks() {
    // SAFETY: callers have seen `start_cpu` succeed; this only turns checking on.
    unsafe { asm!(".arch_extension memtag", "msr tco, #0", options(nostack)) }
}

/// Whether an asynchronous fault has happened on this processor since the last call.
fn take_pending_fault() -> bool {
    // SAFETY: barriers, which make the faults of earlier accesses visible.
    unsafe { asm!("dsb nsh", "isb", options(nostack)) };
    let pending = read_register!("tfsr_el1") & 0b11 != 0;
    if pending {
        // SAFETY: the register holds nothing but these faults.
        unsafe { asm!(".arch_extension memtag", "msr tfsr_el1, xzr", options(nostack)) };
    }
    pending
}
