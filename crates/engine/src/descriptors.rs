//! The engine's own descriptors. They have high numbers, and to the program they are not open.
//!
//! They belong above the program's limit. A high number makes the kernel's table large, which `fork` copies, so under a
//! high limit they start lower and move up when the program's own come near.

use crate::{file_limits, sys};
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

pub const CAPACITY: usize = 16;
const FREE: RawFd = -1;
const FIRST_BASE: u64 = 2048;
/// One message on a socket can bring nearly this many descriptors.
const NEAR: u64 = 256;

static NUMBERS: [AtomicI32; CAPACITY] = [const { AtomicI32::new(FREE) }; CAPACITY];
/// Not 0 for a descriptor that no [`Hidden`] owns. It is found by its label, and may outlive an `exec`.
static LABELS: [AtomicU64; CAPACITY] = [const { AtomicU64::new(0) }; CAPACITY];
/// They lie from here up, or from the program's limit if that is lower.
static BASE: AtomicU64 = AtomicU64::new(FIRST_BASE);

pub struct Hidden(usize);

/// The lowest number that a new one takes.
pub fn lowest() -> u64 {
    let [soft, hard] = sys::limit(libc::RLIMIT_NOFILE);
    soft.min(BASE.load(Relaxed)).min(hard.saturating_sub(CAPACITY as u64)).max(3)
}

fn duplicate_high(fd: RawFd) -> io::Result<RawFd> {
    let arguments = [fd as u64, libc::F_DUPFD_CLOEXEC as u64, lowest()];
    // SAFETY: this only makes a new descriptor.
    let result = file_limits::lifted(libc::RLIMIT_NOFILE, || unsafe { sys::syscall(libc::SYS_fcntl, arguments) });
    if result < 0 { Err(io::Error::from_raw_os_error(-result as i32)) } else { Ok(result as RawFd) }
}

/// Treats an open descriptor as a file, without owning it.
pub fn borrow(fd: RawFd) -> ManuallyDrop<File> {
    // SAFETY: the file is never dropped, and a call on a descriptor that is not open only fails.
    ManuallyDrop::new(unsafe { File::from_raw_fd(fd) })
}

pub fn path_of(fd: i32) -> Option<std::path::PathBuf> {
    std::fs::read_link(format!("/proc/thread-self/fd/{fd}")).ok()
}

/// What one of the program's descriptors is open on.
pub fn metadata_of(fd: RawFd) -> io::Result<std::fs::Metadata> {
    if fd < 0 { Err(io::Error::from_raw_os_error(libc::EBADF)) } else { borrow(fd).metadata() }
}

impl Hidden {
    pub fn new(file: &impl AsFd) -> io::Result<Self> {
        Self::duplicate(file.as_fd().as_raw_fd())
    }

    pub fn duplicate(fd: RawFd) -> io::Result<Self> {
        Self::adopt(duplicate_high(fd)?)
    }

    /// Takes one that has a high number already, and that nothing else owns.
    pub(crate) fn adopt(number: RawFd) -> io::Result<Self> {
        let claim = |slot: &AtomicI32| slot.compare_exchange(FREE, number, SeqCst, SeqCst).is_ok();
        NUMBERS.iter().position(claim).map(Self).ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
    }

    pub fn number(&self) -> RawFd {
        NUMBERS[self.0].load(SeqCst)
    }

    pub fn borrow(&self) -> ManuallyDrop<File> {
        borrow(self.number())
    }

    /// Keeps it open, to be found by [`find`] until [`close`] is called.
    pub(crate) fn keep_as(self, label: u64) {
        LABELS[ManuallyDrop::new(self).0].store(label, SeqCst);
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { libc::close(NUMBERS[self.0].swap(FREE, SeqCst)) };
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

/// Each label, with its descriptor's present number.
pub fn labelled() -> impl Iterator<Item = (u64, RawFd)> {
    LABELS.iter().zip(&NUMBERS).map(|(label, fd)| (label.load(SeqCst), fd.load(SeqCst))).filter(|kept| kept.0 != 0)
}

pub fn find(label: u64) -> Option<RawFd> {
    labelled().find(|kept| kept.0 == label).map(|kept| kept.1)
}

pub fn close(label: u64) {
    drop(LABELS.iter().position(|slot| slot.compare_exchange(label, 0, SeqCst, SeqCst).is_ok()).map(Hidden));
}

/// Says whether the next program is to have the descriptor.
pub fn set_inherited(fd: RawFd, is_inherited: bool) {
    // SAFETY: it changes only that flag.
    unsafe { libc::fcntl(fd, libc::F_SETFD, if is_inherited { 0 } else { libc::FD_CLOEXEC }) };
}

#[inline]
pub fn is_hidden(fd: RawFd) -> bool {
    fd > 2 && NUMBERS.iter().any(|slot| slot.load(Relaxed) == fd)
}

/// In order.
pub fn hidden_numbers() -> Vec<RawFd> {
    let mut numbers: Vec<_> = NUMBERS.iter().map(|slot| slot.load(SeqCst)).filter(|&fd| fd != FREE).collect();
    numbers.sort_unstable();
    numbers
}

/// Moves the engine's descriptor away from a number that the program has asked for.
pub fn vacate(fd: RawFd) {
    if let Some(slot) = NUMBERS.iter().find(|slot| fd != FREE && slot.load(SeqCst) == fd)
        && let Ok(number) = duplicate_high(fd)
    {
        slot.store(number, SeqCst);
        // SAFETY: the slot that owned the descriptor now has its duplicate.
        unsafe { libc::close(fd) };
    }
}

/// Whether a call's result, if it is a new descriptor, is just below the engine's.
#[inline]
pub fn is_near(result: i64) -> bool {
    BASE.load(Relaxed).wrapping_sub(result as u64) <= NEAR
}

/// Moves them out of the program's way: a step, or as far as they go. Says whether any has moved.
pub fn move_up(all_the_way: bool) -> bool {
    BASE.store(if all_the_way { i32::MAX as u64 } else { BASE.load(Relaxed) * 4 }, Relaxed);
    let floor = lowest() as RawFd;
    let before = hidden_numbers();
    before.iter().copied().filter(|&fd| fd < floor).for_each(vacate);
    hidden_numbers() != before
}
