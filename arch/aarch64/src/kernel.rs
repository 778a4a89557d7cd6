//! The system calls, and the parts of a new program's state, that only this processor has.

use crate::context::Registers;
use crate::lookup::TABLE_OFFSET;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_ir::ProgramMemory;

/// The requests of `prctl` that concern SVE, SME and the guarded control stack.
const HIDDEN_REQUESTS: [i32; 7] = [50, 51, 63, 64, 74, 75, 76];
/// Takes new keys for signing pointers, after which the engine's own signed return addresses would be refused.
const RESET_KEYS: i32 = 54;
const SET_TAGGED_ADDRESSES: i32 = 55;

/// `AT_HWCAP` without SVE, the guarded control stack, and the registers through which a program would find those.
const SHOWN: u64 = 0xffff_ffff & !(1 << 22 | 1 << 11);
/// Of `AT_HWCAP2`: DCPODP, FLAGM2, FRINT, I8MM, BF16, DGH, RNG, BTI, ECV, AFP, RPRES and EBF16.
const MORE_SHOWN: u64 = 1 | 3 << 7 | 0x1f << 13 | 7 << 19 | 1 << 32;

pub(crate) static SHADOW_OFFSET: AtomicU64 = AtomicU64::new(0);

/// Answers a call that concerns what is hidden from the program, as a processor without it would have it answered.
/// `None` leaves it to the kernel.
pub fn answer(
    number: i64,
    [request, operand, ..]: [u64; 6],
    _registers: &mut Registers,
    _memory: &impl ProgramMemory,
) -> Option<Result<(), i32>> {
    let request = request as i32;
    let checks_tags = request == SET_TAGGED_ADDRESSES && operand > 1;
    let is_hidden = HIDDEN_REQUESTS.contains(&request) || request == RESET_KEYS || checks_tags;
    (number == libc::SYS_prctl && is_hidden).then_some(Err(libc::EINVAL))
}

/// Tells translated code where the table of indirect targets lies, and with it the shadow. No thread has a context yet.
pub fn locate_table(table: u64) -> Result<(), &'static str> {
    SHADOW_OFFSET.store(table.wrapping_sub(TABLE_OFFSET as u64), Relaxed);
    Ok(())
}

/// The program's values for `AT_HWCAP` and `AT_HWCAP2`. They show only what the back end describes.
pub fn hardware_capabilities() -> [u64; 2] {
    // SAFETY: it takes any key.
    [(libc::AT_HWCAP, SHOWN), (libc::AT_HWCAP2, MORE_SHOWN)].map(|(key, shown)| unsafe { libc::getauxval(key) } & shown)
}
