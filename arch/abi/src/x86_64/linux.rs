//! The system calls: how one is made, and what differs between processors.

use core::arch::asm;

/// The kernel's `__NR_` constants.
#[allow(non_upper_case_globals)]
pub mod numbers {
    pub use linux_raw_sys::general::*;

    pub const __NR_uprobe: u32 = 336;
}

pub use linux_raw_sys::ptrace;

/// What a seccomp filter sees as the call's architecture.
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// Which arguments of `clone` are the place for the child's id, and its thread pointer.
pub const CLONE_CHILD_ID: usize = 3;
pub const CLONE_THREAD_POINTER: usize = 4;
/// The sizes of what `PTRACE_GETREGS` and `PTRACE_GETFPREGS` copy.
pub const PTRACE_REGISTERS: usize = 27 * 8;
pub const PTRACE_FLOATING_REGISTERS: usize = 512;

/// Makes a call, and gives its raw result. Unlike the C library's, this leaves `errno` alone.
///
/// # Safety
/// The call must be sound with these arguments, as any `libc` call must.
#[inline]
pub unsafe fn syscall<const N: usize>(number: i64, given: [u64; N]) -> i64 {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let result;
    // SAFETY: the caller's promise; these are the registers that the kernel uses.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") arguments[0], in("rsi") arguments[1],
            in("rdx") arguments[2], in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            out("rcx") _, out("r11") _, options(nostack));
    }
    result
}
