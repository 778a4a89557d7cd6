//! The system calls: how one is made, and what differs between processors.

use core::arch::asm;

macro_rules! absent {
    ($($name:ident)*) => {
        #[allow(non_camel_case_types, clippy::enum_variant_names)]
        enum Absent { $($name),* }
        $(pub const $name: u32 = crate::FIRST_ABSENT_CALL + Absent::$name as u32;)*
    };
}

/// The kernel's `__NR_` constants.
#[allow(non_upper_case_globals)]
pub mod numbers {
    pub use linux_raw_sys::general::*;

    absent! {
        __NR__sysctl __NR_access __NR_afs_syscall __NR_alarm __NR_arch_prctl __NR_chmod __NR_chown __NR_creat
        __NR_create_module __NR_dup2 __NR_epoll_create __NR_epoll_ctl_old __NR_epoll_wait __NR_epoll_wait_old
        __NR_eventfd __NR_fork __NR_futimesat __NR_get_kernel_syms __NR_get_thread_area __NR_getdents
        __NR_getpgrp __NR_getpmsg __NR_inotify_init __NR_ioperm __NR_iopl __NR_lchown __NR_link __NR_lstat
        __NR_mkdir __NR_mknod __NR_modify_ldt __NR_open __NR_pause __NR_pipe __NR_poll __NR_putpmsg
        __NR_query_module __NR_readlink __NR_rename __NR_rmdir __NR_security __NR_select __NR_set_thread_area
        __NR_signalfd __NR_stat __NR_symlink __NR_sysfs __NR_time __NR_tuxcall __NR_unlink __NR_uprobe
        __NR_uretprobe __NR_uselib __NR_ustat __NR_utime __NR_utimes __NR_vfork __NR_vserver
    }
}

pub mod ptrace {
    pub use linux_raw_sys::ptrace::*;

    absent! {
        PTRACE_SINGLEBLOCK PTRACE_OLDSETOPTIONS PTRACE_GETREGS PTRACE_SETREGS PTRACE_GETFPREGS PTRACE_SETFPREGS
        PTRACE_GET_THREAD_AREA PTRACE_SET_THREAD_AREA PTRACE_ARCH_PRCTL
    }
}

pub const AUDIT_ARCH: u32 = 0xc000_00b7;
pub const CLONE_CHILD_ID: usize = 4;
pub const CLONE_THREAD_POINTER: usize = 3;
/// There are no such requests here.
pub const PTRACE_REGISTERS: usize = 0;
pub const PTRACE_FLOATING_REGISTERS: usize = 0;

/// # Safety
/// The call must be sound with these arguments, as any `libc` call must.
#[inline]
pub unsafe fn syscall<const N: usize>(number: i64, given: [u64; N]) -> i64 {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let result;
    // SAFETY: the caller's promise; these are the registers that the kernel uses.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") arguments[0] => result, in("x1") arguments[1],
            in("x2") arguments[2], in("x3") arguments[3], in("x4") arguments[4], in("x5") arguments[5],
            options(nostack));
    }
    result
}
