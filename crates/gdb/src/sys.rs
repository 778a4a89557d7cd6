//! The system calls that the standard library lacks.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

pub fn user() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { libc::geteuid() }
}

/// The process and the user at the other end of a local socket.
pub fn peer(socket: &impl AsRawFd) -> Option<(u32, u32)> {
    let (mut peer, mut size) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as u32);
    // SAFETY: the kernel writes at most `size` bytes.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    (result == 0).then_some((peer.pid as u32, peer.uid))
}

/// Unlike `write`, it raises no `SIGPIPE`, which the program would take for its own.
pub fn send_all(socket: i32, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // SAFETY: the kernel reads this many bytes of the slice.
        match unsafe { libc::send(socket, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) } {
            sent @ 0.. => bytes = &bytes[sent as usize..],
            _ if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            _ => return Err(io::Error::last_os_error()),
        }
    }
    Ok(())
}

/// Whether a read would return within this time.
pub fn is_readable(fd: i32, milliseconds: i32) -> bool {
    let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: it is given one entry.
    unsafe { libc::poll(&mut entry, 1, milliseconds) > 0 }
}

/// `info` is a `siginfo_t`.
pub fn queue_signal(process: u32, info: &[u64; 16]) -> io::Result<()> {
    // SAFETY: the kernel reads these 128 bytes.
    let result = unsafe { libc::syscall(libc::SYS_rt_sigqueueinfo, process, info[0] as i32, info.as_ptr()) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn kill(process: u32, signal: i32) -> bool {
    // SAFETY: it touches no memory. The id names one process, since 0 and negative numbers are kept out.
    (process as i32) > 0 && unsafe { libc::kill(process as i32, signal) == 0 }
}

pub fn empty_file_named(name: &std::ffi::CStr) -> io::Result<OwnedFd> {
    // SAFETY: the name is a C string.
    match unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) } {
        // SAFETY: the descriptor is new, and nothing else owns it.
        fd @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Sets the mask of blocked signals, and answers with the old one.
pub fn block_signals(mask: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both pointers are to eight valid bytes.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, &mut old, 8) };
    old
}

/// Takes one of these blocked signals, if one comes within this time: its number and its sender.
pub fn take_signal(mask: u64, milliseconds: i64) -> Option<(i32, u32)> {
    let (mut info, time) = ([0_u32; 32], libc::timespec { tv_sec: 0, tv_nsec: milliseconds * 1_000_000 });
    // SAFETY: the kernel reads the mask and the time, and writes a `siginfo_t` of 128 bytes.
    let signal = unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, &mask, &mut info, &time, 8) };
    (signal > 0).then_some((signal as i32, info[4]))
}

/// `None` in the child. The process must have one thread.
pub fn fork() -> io::Result<Option<u32>> {
    // SAFETY: with one thread, the child has all that the parent had.
    match unsafe { libc::fork() } {
        0 => Ok(None),
        child @ 1.. => Ok(Some(child as u32)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The child's status, if it has ended.
pub fn reap(child: u32) -> Option<i32> {
    let mut status = 0;
    // SAFETY: the kernel writes one number.
    (unsafe { libc::waitpid(child as i32, &mut status, libc::WNOHANG) } != 0).then_some(status)
}

/// Ends this process as a child ended.
pub fn end_like(status: i32) -> ! {
    if libc::WIFSIGNALED(status) {
        // SAFETY: neither call touches memory.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(libc::WTERMSIG(status), libc::SIG_DFL);
        }
        kill(std::process::id(), libc::WTERMSIG(status));
        block_signals(!(1 << (libc::WTERMSIG(status) - 1)));
    }
    std::process::exit(libc::WEXITSTATUS(status))
}
