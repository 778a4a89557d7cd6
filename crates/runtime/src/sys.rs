//! The system calls that the runtime makes for itself.

use std::ffi::c_int;
use std::ops::Range;

/// A step that skips no page, whatever size the kernel has chosen.
pub use vakt_abi::SMALLEST_PAGE as PAGE;
pub use vakt_abi::linux::syscall as call;

pub const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// Private zeroed pages that cost nothing until touched, at exactly `place` if one is given.
pub fn map(place: Option<u64>, len: u64, protection: c_int) -> Option<u64> {
    let exactly = if place.is_some() { libc::MAP_FIXED_NOREPLACE } else { 0 };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | exactly;
    // SAFETY: it replaces no mapping.
    let start = unsafe { call(libc::SYS_mmap, [place.unwrap_or(0), len, protection as u64, flags as u64, u64::MAX]) };
    u64::try_from(start).ok().filter(|&start| place.is_none_or(|place| place == start))
}

/// For pages of the shadow and the heap.
pub fn open(pages: Range<u64>) {
    protect(pages, READ_WRITE);
}

/// For pages that hold no Rust value.
pub fn protect(pages: Range<u64>, protection: c_int) -> bool {
    // SAFETY: as the caller says, nothing in the runtime relies on access to them.
    unsafe { call(libc::SYS_mprotect, [pages.start, pages.end - pages.start, protection as u64]) == 0 }
}

/// For pages of the shadow that are not needed.
pub fn unmap(pages: Range<u64>) {
    // SAFETY: no Rust value lies in such pages.
    unsafe { call(libc::SYS_munmap, [pages.start, pages.end - pages.start]) };
}

/// For pages of the shadow, the heap and the program's stacks.
pub fn advise(pages: Range<u64>, advice: c_int) -> bool {
    // SAFETY: no Rust value lies in such pages.
    unsafe { call(libc::SYS_madvise, [pages.start, pages.end - pages.start, advice as u64]) == 0 }
}

/// Whether the kernel would let an ordinary allocator have this much.
pub fn would_grant(len: u64) -> bool {
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
    // SAFETY: it unmaps only what it has just mapped.
    unsafe {
        let start = call(libc::SYS_mmap, [0, len, READ_WRITE as u64, flags, u64::MAX]);
        start >= 0 && call(libc::SYS_munmap, [start as u64, len]) == 0
    }
}

/// The kernel fetches the new signal mask before it finds that the request makes no sense. Sandboxes allow this call.
pub fn is_readable(page: u64) -> bool {
    // SAFETY: the call always fails.
    page != 0 && unsafe { call(libc::SYS_rt_sigprocmask, [u64::MAX, page, 0, 8]) } != -i64::from(libc::EFAULT)
}

/// Returns the mask as it was.
pub fn change_signal_mask(how: c_int, signals: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: both addresses are of local words.
    unsafe { call(libc::SYS_rt_sigprocmask, [how as u64, &raw const signals as u64, &raw mut old as u64, 8]) };
    old
}

/// No signal but a fault comes until this is dropped.
pub struct HeldSignals {
    mask_before: u64,
}

pub fn hold_signals() -> HeldSignals {
    const FAULTS: u64 = signal_bit(libc::SIGSEGV) | signal_bit(libc::SIGBUS) | signal_bit(libc::SIGILL);
    HeldSignals { mask_before: change_signal_mask(libc::SIG_BLOCK, !FAULTS) }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        change_signal_mask(libc::SIG_SETMASK, self.mask_before);
    }
}

pub const fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

pub fn thread_id() -> u64 {
    // SAFETY: it has no effects.
    unsafe { call(libc::SYS_gettid, []) as u64 }
}

pub fn exit(status: i32) -> ! {
    loop {
        // SAFETY: it has no conditions.
        unsafe { call(libc::SYS_exit_group, [status as u64]) };
    }
}

/// The soft limit.
pub fn limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: it only fills in the local.
    unsafe { libc::getrlimit(resource, &mut limit) };
    limit.rlim_cur
}

pub fn sleep(seconds: u64) {
    if seconds != 0 {
        std::thread::sleep(std::time::Duration::from_secs(seconds));
    }
}

pub fn errno() -> c_int {
    // SAFETY: it is this thread's own.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(number: c_int) {
    // SAFETY: it is this thread's own.
    unsafe { *libc::__errno_location() = number };
}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let before = errno();
    let result = work();
    set_errno(before);
    result
}

pub fn write(descriptor: c_int, bytes: &[u8]) -> std::io::Result<usize> {
    // SAFETY: it only reads the slice.
    let result = unsafe { call(libc::SYS_write, [descriptor as u64, bytes.as_ptr() as u64, bytes.len() as u64]) };
    usize::try_from(result).map_err(|_| std::io::Error::from_raw_os_error(-result as i32))
}

/// One line on standard error, for what cannot go through a reporting session. It allocates nothing.
pub fn say(text: &str) {
    for part in ["vakt: ", text, "\n"] {
        _ = write(libc::STDERR_FILENO, part.as_bytes());
    }
}

pub fn give_up(why: &str) -> ! {
    say(why);
    exit(1)
}
