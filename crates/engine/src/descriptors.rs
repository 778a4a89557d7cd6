//! The engine's own descriptors. They have high numbers, and to the program they are not open.

use crate::sys;
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering};

const CAPACITY: usize = 16;
const FREE: RawFd = -1;
/// Higher numbers would make the kernel's table, which `fork` copies, large.
const HIGHEST_BASE: u64 = 2048;

static NUMBERS: [AtomicI32; CAPACITY] = [const { AtomicI32::new(FREE) }; CAPACITY];

pub struct Hidden(&'static AtomicI32);

/// Duplicates `fd` to a number that the program is unlikely to want: above its limit, where that can be done.
fn duplicate_high(fd: RawFd) -> io::Result<RawFd> {
    let limit @ [soft, hard] = sys::limit(libc::RLIMIT_NOFILE);
    let base = soft.min(HIGHEST_BASE).min(hard.saturating_sub(CAPACITY as u64));
    let raised = base + CAPACITY as u64 > soft && sys::set_limit(libc::RLIMIT_NOFILE, [hard, hard]);
    // SAFETY: this only makes a new descriptor.
    let result = unsafe { sys::syscall(libc::SYS_fcntl, [fd as u64, libc::F_DUPFD_CLOEXEC as u64, base.max(3)]) };
    if raised {
        sys::set_limit(libc::RLIMIT_NOFILE, limit);
    }
    if result < 0 { Err(io::Error::from_raw_os_error(-result as i32)) } else { Ok(result as RawFd) }
}

/// What one of the program's descriptors is open on.
pub fn metadata_of(fd: RawFd) -> io::Result<std::fs::Metadata> {
    if fd < 0 {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: the file is never dropped, and asking about a descriptor that is not open only fails.
    ManuallyDrop::new(unsafe { File::from_raw_fd(fd) }).metadata()
}

impl Hidden {
    pub fn new(file: &impl AsFd) -> io::Result<Self> {
        Self::duplicate(file.as_fd().as_raw_fd())
    }

    pub fn duplicate(fd: RawFd) -> io::Result<Self> {
        let number = duplicate_high(fd)?;
        let claim = |slot: &&AtomicI32| slot.compare_exchange(FREE, number, Ordering::SeqCst, Ordering::SeqCst).is_ok();
        NUMBERS.iter().find(claim).map(Self).ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
    }

    pub fn number(&self) -> RawFd {
        self.0.load(Ordering::SeqCst)
    }

    pub fn borrow(&self) -> ManuallyDrop<File> {
        // SAFETY: the descriptor is open while `self` lives, and the file is never dropped.
        ManuallyDrop::new(unsafe { File::from_raw_fd(self.number()) })
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { libc::close(self.0.swap(FREE, Ordering::SeqCst)) };
    }
}

impl Write for &Hidden {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.borrow().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Hidden {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[inline]
pub fn is_hidden(fd: RawFd) -> bool {
    fd > 2 && NUMBERS.iter().any(|slot| slot.load(Ordering::Relaxed) == fd)
}

/// In order.
pub fn hidden_numbers() -> Vec<RawFd> {
    let mut numbers: Vec<_> = NUMBERS.iter().map(|slot| slot.load(Ordering::SeqCst)).filter(|&fd| fd != FREE).collect();
    numbers.sort_unstable();
    numbers
}

/// Moves the engine's descriptor away from a number that the program has asked for.
pub fn vacate(fd: RawFd) {
    if let Some(slot) = NUMBERS.iter().find(|slot| fd != FREE && slot.load(Ordering::SeqCst) == fd)
        && let Ok(number) = duplicate_high(fd)
    {
        slot.store(number, Ordering::SeqCst);
        // SAFETY: the slot that owned the descriptor now has its duplicate.
        unsafe { libc::close(fd) };
    }
}
