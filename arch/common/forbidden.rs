//! What a program can forbid its thread, and the engine still needs.

use vakt_abi::linux::syscall;

/// Reads the processor's counter of time on a thread that is forbidden to. `None` if the kernel has no such ban.
pub fn with_counter_allowed(read: fn() -> u64) -> Option<u64> {
    // SAFETY: it concerns this thread's use of the counter alone.
    let set_mode = |mode: i32| unsafe { syscall(libc::SYS_prctl, [libc::PR_SET_TSC as u64, mode as u64]) } == 0;
    let count = set_mode(libc::PR_TSC_ENABLE).then(read)?;
    set_mode(libc::PR_TSC_SIGSEGV);
    Some(count)
}
