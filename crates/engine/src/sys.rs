//! The engine's own system calls, made raw: the C library hides two signals, and its wrappers keep state.

use std::ffi::c_long;
use std::ops::Range;

pub use vakt_abi::linux::syscall;
pub use vakt_pages::{page_ceil, page_floor, page_size};

/// The numbers of the calls that `libc` does not have for every processor. Where there is no such call, none matches.
#[allow(non_upper_case_globals)]
pub mod number {
    use vakt_abi::linux::numbers::*;

    pub const SYS_creat: i64 = __NR_creat as i64;
    pub const SYS_fork: i64 = __NR_fork as i64;
    pub const SYS_getrlimit: i64 = __NR_getrlimit as i64;
    pub const SYS_io_pgetevents: i64 = __NR_io_pgetevents as i64;
    pub const SYS_lstat: i64 = __NR_lstat as i64;
    pub const SYS_open: i64 = __NR_open as i64;
    pub const SYS_readlink: i64 = __NR_readlink as i64;
    pub const SYS_setrlimit: i64 = __NR_setrlimit as i64;
    pub const SYS_time: i64 = __NR_time as i64;
    pub const SYS_vfork: i64 = __NR_vfork as i64;
}

/// What a system call returns for this error.
pub fn failure(error: i32) -> i64 {
    -i64::from(error)
}

pub fn is_failure(result: i64) -> bool {
    (-4095..0).contains(&result)
}

pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
pub const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// Maps zeros where nothing is mapped: anywhere, or exactly at `place`.
pub fn map_fresh(place: Option<u64>, length: u64, protection: i32, flags: i32) -> Option<u64> {
    let flags = flags | ANONYMOUS | if place.is_some() { libc::MAP_FIXED_NOREPLACE } else { 0 };
    // SAFETY: no existing mapping is replaced.
    let result = unsafe { map(place.unwrap_or(0), length, protection, flags, -1, 0) };
    (!is_failure(result)).then_some(result as u64)
}

/// # Safety
/// Nothing may rely on what a fixed mapping replaces.
pub unsafe fn map(address: u64, length: u64, protection: i32, flags: i32, fd: i32, offset: u64) -> i64 {
    // SAFETY: the caller's promise.
    unsafe { syscall(libc::SYS_mmap, [address, length, protection as u64, flags as u64, fd as u64, offset]) }
}

/// Advice that changes no contents.
pub fn hint(range: Range<u64>, advice: i32) {
    use libc::{MADV_COLLAPSE, MADV_DONTDUMP, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_POPULATE_READ, MADV_POPULATE_WRITE};
    assert!(matches!(
        advice,
        MADV_HUGEPAGE | MADV_NOHUGEPAGE | MADV_COLLAPSE | MADV_DONTDUMP | MADV_POPULATE_READ | MADV_POPULATE_WRITE
    ));
    // SAFETY: these kinds of advice leave memory as it is.
    unsafe { syscall(libc::SYS_madvise, [range.start, range.end - range.start, advice as u64]) };
}

/// For a vast range of which little is touched. Unless told, some kernels give a huge page for each byte, and where pages
/// have 16 KiB, that is 32 MiB.
pub fn hint_sparse(range: Range<u64>) {
    hint(range.clone(), libc::MADV_NOHUGEPAGE);
    hint(range, libc::MADV_DONTDUMP);
}

/// # Safety
/// No Rust value lies in the range.
pub unsafe fn change_pages(call: c_long, range: Range<u64>, how: i32) -> bool {
    // SAFETY: the caller's promise.
    unsafe { syscall(call, [range.start, range.end - range.start, how as u64]) == 0 }
}

pub fn is_mapped(page: u64) -> bool {
    // SAFETY: with this flag it only looks the range up.
    unsafe { syscall(libc::SYS_msync, [page, page_size(), libc::MS_ASYNC as u64]) == 0 }
}

pub fn process_id() -> u32 {
    std::process::id()
}

pub fn thread_id() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { syscall(libc::SYS_gettid, []) as u32 }
}

/// `info` is a `siginfo_t`, which starts with the signal's number.
pub fn queue_signal(process: u32, thread: u32, info: &[u64; 16]) {
    let arguments = [process.into(), thread.into(), info[0] & 0xff, info.as_ptr() as u64];
    // SAFETY: the kernel reads these 128 bytes.
    unsafe { syscall(libc::SYS_rt_tgsigqueueinfo, arguments) };
}

/// Whether a process that shared this one's memory has let go of it, even if nobody has waited for it yet.
pub fn has_ended(process: u32) -> bool {
    let mut byte = 0_u8;
    let place = [&raw mut byte as u64, 1];
    let list = place.as_ptr() as u64;
    // SAFETY: at most `byte` is written.
    unsafe { syscall(libc::SYS_process_vm_readv, [process.into(), list, 1, list, 1, 0]) == failure(libc::ESRCH) }
}

/// Sets the host's signal mask, and returns the old one.
pub fn set_signal_mask(mask: u64) -> u64 {
    change_signal_mask(libc::SIG_SETMASK, mask)
}

pub fn change_signal_mask(how: i32, set: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both pointers are to eight valid bytes.
    unsafe { syscall(libc::SYS_rt_sigprocmask, [how as u64, &raw const set as u64, &raw mut old as u64, 8]) };
    old
}

/// Takes one of these signals, if the kernel has one pending, and gives its `siginfo_t`.
pub fn take_pending_signal(set: u64) -> Option<[u64; 16]> {
    let (mut info, no_time) = ([0; 16], [0_u64; 2]);
    let arguments = [&raw const set as u64, &raw mut info as u64, &raw const no_time as u64, 8];
    // SAFETY: the kernel reads the set and the time, and writes these 128 bytes.
    (unsafe { syscall(libc::SYS_rt_sigtimedwait, arguments) } > 0).then_some(info)
}

/// `[soft, hard]`.
pub fn limit(resource: u32) -> [u64; 2] {
    let mut limit = [0; 2];
    // SAFETY: the kernel writes these sixteen bytes.
    unsafe { syscall(libc::SYS_prlimit64, [0, resource.into(), 0, &raw mut limit as u64]) };
    limit
}

pub fn set_limit(resource: u32, limit: [u64; 2]) -> bool {
    // SAFETY: the kernel reads these sixteen bytes.
    unsafe { syscall(libc::SYS_prlimit64, [0, resource.into(), &raw const limit as u64, 0]) == 0 }
}

pub fn exit_process(status: i32) -> ! {
    // SAFETY: it ends the process, and runs nothing first.
    unsafe { libc::_exit(status) }
}
