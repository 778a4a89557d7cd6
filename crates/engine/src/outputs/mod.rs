//! The log and its kin, and the run's ledger, on descriptors that the program cannot see.
//!
//! Each is opened once and passed on through `fork` and `exec`, so it outlives `chroot` and `setuid`, and no child
//! empties it. It is found by a label that is made from its destination.

mod parked;

use crate::descriptors::{self, Hidden};
use crate::{file_limits, sys};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use vakt_report::finding::fnv1a;
use vakt_report::{Destination, Ledger, Open};

/// Set in the label of the socket in which an output is [`parked`].
const PARKED: u64 = 1;
const LEDGER: u64 = 2;
const STANDARD_ERROR: u64 = label_of_descriptor(libc::STDERR_FILENO);

const fn label_of_descriptor(fd: RawFd) -> u64 {
    (fd as u64 + 2) << 1
}

fn label(destination: &Destination) -> u64 {
    match destination {
        Destination::Descriptor(fd) => label_of_descriptor(*fd),
        Destination::File { path, .. } => fnv1a(path.as_os_str().as_bytes()) << 1,
        Destination::Socket(address) => fnv1a(address.to_string().as_bytes()) << 1,
    }
}

struct Output {
    label: u64,
    /// One of the user's descriptors cannot be opened again, so it is never closed.
    is_permanent: bool,
}

impl Drop for Output {
    fn drop(&mut self) {
        if !self.is_permanent {
            withdraw_one(self.label);
            [self.label, self.label | PARKED].into_iter().for_each(descriptors::close);
        }
    }
}

struct Writer(Arc<Output>);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        file_limits::lifted(libc::RLIMIT_FSIZE, || with_descriptor(self.0.label, |fd| write_waiting(fd, bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn with_descriptor<T>(label: u64, work: impl FnOnce(RawFd) -> io::Result<T>) -> io::Result<T> {
    if let Some(fd) = descriptors::find(label) {
        return work(fd);
    }
    match descriptors::find(label | PARKED).and_then(parked::fetch) {
        Some(fd) => work(fd.as_raw_fd()),
        None if label == STANDARD_ERROR => work(libc::STDERR_FILENO),
        None => Err(io::Error::other("the run has ended")),
    }
}

/// The program may have made a pipe or a terminal that it shares non-blocking.
fn write_waiting(fd: RawFd, bytes: &[u8]) -> io::Result<usize> {
    loop {
        match descriptors::borrow(fd).write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                // SAFETY: the kernel writes only to this one entry.
                unsafe { libc::poll(&mut libc::pollfd { fd, events: libc::POLLOUT, revents: 0 }, 1, -1) };
            }
            result => return result,
        }
    }
}

/// Writes to the user's standard error, wherever the program has put its own.
pub fn write_error(line: &[u8]) {
    _ = with_descriptor(STANDARD_ERROR, |fd| write_waiting(fd, line));
}

pub fn error_is_terminal() -> bool {
    with_descriptor(STANDARD_ERROR, |fd| Ok(descriptors::borrow(fd).is_terminal())).unwrap_or(false)
}

/// With `parks`, children get pipes and sockets only while the first process lives.
pub fn opener(parks: bool) -> Open {
    let mut opened: Vec<Weak<Output>> = Vec::new();
    Box::new(move |destination| {
        let label = label(destination);
        if descriptors::find(label).or(descriptors::find(label | PARKED)).is_none() {
            match open(destination) {
                Ok(hidden) => keep(hidden, label, parks),
                // A program may be started with no standard error, and must still run.
                Err(_) if label == STANDARD_ERROR => return Ok(Box::new(io::sink())),
                Err(error) => return Err(error),
            }
        }
        if let (Destination::File { truncate: true, .. }, Some(fd)) = (destination, descriptors::find(label))
            && descriptors::metadata_of(fd)?.is_file()
        {
            descriptors::borrow(fd).set_len(0)?;
        }
        let is_permanent = matches!(destination, Destination::Descriptor(_));
        let shared = opened.iter().filter_map(Weak::upgrade).find(|output| output.label == label);
        let output = shared.unwrap_or_else(|| Arc::new(Output { label, is_permanent }));
        opened.push(Arc::downgrade(&output));
        Ok(Box::new(Writer(output)))
    })
}

fn open(destination: &Destination) -> io::Result<Hidden> {
    match destination {
        Destination::Descriptor(fd) => Hidden::duplicate(*fd),
        Destination::File { path, .. } => {
            let open = || File::options().create(true).append(true).open(path);
            Hidden::new(&file_limits::lifted(libc::RLIMIT_NOFILE, open)?)
        }
        Destination::Socket(address) => Hidden::new(&TcpStream::connect(address)?),
    }
}

fn keep(output: Hidden, label: u64, parks: bool) {
    let has_reader = |about: std::fs::Metadata| about.file_type().is_fifo() || about.file_type().is_socket();
    if parks
        && output.borrow().metadata().is_ok_and(has_reader)
        && let Some(socket) = parked::park(output.number())
    {
        socket.keep_as(label | PARKED);
    }
    output.keep_as(label);
}

/// Whether this is the first process's own descriptor for an output that the others fetch.
fn is_also_parked(label: u64) -> bool {
    label & PARKED == 0 && descriptors::find(label | PARKED).is_some()
}

/// Call in the child.
pub fn after_fork() {
    descriptors::labelled().filter(|kept| is_also_parked(kept.0)).for_each(|kept| descriptors::close(kept.0));
}

/// In the first process, at its end: takes the pipes and sockets away from the children that outlive it.
pub fn withdraw() {
    descriptors::labelled().for_each(|(label, _)| withdraw_one(label));
}

fn withdraw_one(label: u64) {
    if let (0, Some(_), Some(socket)) = (label & PARKED, descriptors::find(label), descriptors::find(label | PARKED)) {
        parked::remove(socket);
    }
}

/// The labels and numbers of the descriptors that the engine after an `exec` is to have.
pub fn to_hand_over(is_first: bool) -> Vec<(u64, RawFd)> {
    descriptors::labelled().filter(|kept| is_first || !is_also_parked(kept.0)).collect()
}

pub fn take_over(handed: &[(u64, RawFd)]) {
    for &(label, fd) in handed {
        descriptors::set_inherited(fd, false);
        _ = Hidden::adopt(fd).map(|hidden| hidden.keep_as(label));
    }
}

/// The ledger that was handed over, or for the first process a new one. A hard limit on files' sizes may forbid that.
pub fn ledger(is_first: bool) -> Option<Ledger> {
    if is_first && sys::limit(libc::RLIMIT_FSIZE)[1] >= Ledger::BYTES {
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"vakt-run".as_ptr(), libc::MFD_CLOEXEC) };
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })?;
        file_limits::lifted(libc::RLIMIT_FSIZE, || file.set_len(Ledger::BYTES)).ok()?;
        Hidden::new(&file).ok()?.keep_as(LEDGER);
    }
    // With no file, it still serves the children of `fork`.
    let file = descriptors::find(LEDGER);
    let flags = libc::MAP_SHARED | if file.is_some() { 0 } else { sys::ANONYMOUS & !libc::MAP_PRIVATE };
    // SAFETY: no existing mapping is replaced.
    let start = unsafe { sys::map(0, Ledger::BYTES, sys::READ_WRITE, flags, file.unwrap_or(-1), 0) };
    let words = Ledger::BYTES as usize / size_of::<AtomicU64>();
    // SAFETY: the mapping has that size and is never removed, and every process uses it through atomics alone.
    Ledger::new((!sys::is_failure(start)).then(|| unsafe { std::slice::from_raw_parts(start as *const _, words) })?)
}

pub fn can_hand_over_ledger() -> bool {
    descriptors::find(LEDGER).is_some()
}
