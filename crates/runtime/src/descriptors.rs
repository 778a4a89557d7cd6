//! The runtime's files, in a process whose descriptors are all the program's.
//!
//! A file is opened for each use, so that the program never finds a descriptor that it did not open. That fails in two
//! ways. The program may give up the right to open the file, so just before that it is opened for good, at a high
//! number. And the program may have used up its descriptors, so then the work is done by a short-lived task that
//! shares all but the table of descriptors, and closes some in its copy.

use crate::arena::lock;
use crate::sys;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How many descriptors a report may want at once, and how many files may be kept open.
const WANTED: u64 = 8;

struct Kept {
    path: PathBuf,
    number: c_int,
    /// The program may have put another file at that number.
    inode: (u64, u64),
}

struct Table {
    outputs: Vec<PathBuf>,
    /// Those of the program's descriptors to which reports go.
    logs: Vec<c_int>,
    kept: Vec<Kept>,
}

static TABLE: Mutex<Table> = Mutex::new(Table { outputs: Vec::new(), logs: Vec::new(), kept: Vec::new() });
static KEEPS_ANY: AtomicBool = AtomicBool::new(false);

pub fn lock_for_fork() -> impl Sized {
    lock(&TABLE)
}

fn inode(file: &File) -> Option<(u64, u64)> {
    sys::keeping_errno(|| file.metadata()).ok().map(|about| (about.dev(), about.ino()))
}

impl Kept {
    fn file(&self) -> Option<ManuallyDrop<File>> {
        // SAFETY: it is never closed through this value, and is only asked what it is until it has proved to be ours.
        Some(ManuallyDrop::new(unsafe { File::from_raw_fd(self.number) }))
            .filter(|file| inode(file) == Some(self.inode))
    }
}

fn kept(path: &Path) -> Option<ManuallyDrop<File>> {
    lock(&TABLE).value.kept.iter().filter(|kept| kept.path == path).find_map(Kept::file)
}

/// In rising order.
pub fn kept_numbers() -> Vec<c_int> {
    if !KEEPS_ANY.load(Relaxed) || crate::thread::Busy::is_now() {
        return Vec::new();
    }
    let mut numbers = Vec::from_iter(lock(&TABLE).value.kept.iter().filter_map(Kept::file).map(|it| it.as_raw_fd()));
    numbers.sort_unstable();
    numbers
}

fn limit() -> u64 {
    sys::limit(libc::RLIMIT_NOFILE)
}

/// If this fails, so will the write that needs it, and that is reported.
fn keep(path: &Path, open: impl FnOnce() -> io::Result<File>) -> Option<()> {
    /// The kernel's table is as long as the highest number.
    const HIGHEST: u64 = 1024;
    if kept(path).is_some() {
        return Some(());
    }
    let (file, lowest) = (open().ok()?, limit().min(HIGHEST).saturating_sub(WANTED));
    // SAFETY: it only makes a descriptor.
    let number = unsafe { sys::call(libc::SYS_fcntl, [file.as_raw_fd() as u64, libc::F_DUPFD_CLOEXEC as u64, lowest]) };
    let kept =
        Kept { path: path.into(), number: c_int::try_from(number).ok().filter(|&it| it >= 0)?, inode: inode(&file)? };
    lock(&TABLE).value.kept.push(kept);
    KEEPS_ANY.store(true, Relaxed);
    Some(())
}

fn open_to_append(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Says that this file will be written, which [`keep_outputs`] must know.
pub fn add_output(path: &Path) {
    lock(&TABLE).value.outputs.push(path.into());
}

pub fn add_log(number: c_int) {
    lock(&TABLE).value.logs.push(number);
}

pub fn append(path: &Path, bytes: &[u8]) -> io::Result<usize> {
    match kept(path) {
        Some(file) => sys::write(file.as_raw_fd(), bytes),
        None => sys::write(open_to_append(path)?.as_raw_fd(), bytes),
    }
}

pub fn keep_outputs() {
    let outputs = lock(&TABLE).value.outputs.clone();
    outputs.iter().for_each(|path| _ = keep(path, || open_to_append(path)));
}

/// A child of `fork` must not take its parent's for its own.
fn own_maps() -> PathBuf {
    format!("/proc/{}/maps", std::process::id()).into()
}

pub fn keep_maps() {
    keep(&own_maps(), || File::open("/proc/self/maps"));
}

/// The kernel's list of the process's mappings.
pub fn read_maps() -> io::Result<Vec<u8>> {
    // Unlike `self`, this still works when the main thread has ended.
    std::fs::read("/proc/thread-self/maps").or_else(|error| {
        let (file, mut text, mut part) = (kept(&own_maps()).ok_or(error)?, Vec::new(), vec![0; 1 << 16]);
        while let length @ 1.. = file.read_at(&mut part, text.len() as u64)? {
            text.extend(&part[..length]);
        }
        Ok(text)
    })
}

fn close(number: u64) {
    // SAFETY: each caller's descriptor is its own, or a copy that nothing uses.
    unsafe { sys::call(libc::SYS_close, [number]) };
}

fn are_used_up() -> bool {
    let flags = (libc::O_PATH | libc::O_CLOEXEC) as u64;
    // SAFETY: it only makes a descriptor.
    let trials = [(); 2].map(|()| unsafe { sys::call(libc::SYS_openat, [0, c"/".as_ptr() as u64, flags]) });
    trials.iter().filter(|&&number| number >= 0).for_each(|&number| close(number as u64));
    trials.contains(&-i64::from(libc::EMFILE))
}

/// Runs `work` where it can open files. It has the caller's thread-local variables, but may have another thread id.
pub fn with_spare(mut work: &mut dyn FnMut()) {
    /// For the frames of the call that waits.
    const WAITERS_FRAMES: u64 = 4096;
    const SHARED: c_int = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
    extern "C" fn run(work: *mut c_void) -> c_int {
        let table = lock(&TABLE);
        let is_needed =
            |number: c_int| table.value.logs.contains(&number) || table.value.kept.iter().any(|it| it.number == number);
        (3..limit()).rev().filter(|&number| !is_needed(number as c_int)).take(WANTED as usize).for_each(close);
        drop(table);
        // SAFETY: it points to the closure below, whose owner waits.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    if are_used_up() {
        let _held = sys::hold_signals();
        let top = (vakt_native::stack_pointer() - WAITERS_FRAMES) & !15;
        // SAFETY: this thread stands still until the task has ended, and so lends it the rest of its stack.
        if unsafe { libc::clone(run, top as *mut c_void, SHARED | libc::CLONE_VFORK, (&raw mut work).cast()) } > 0 {
            return;
        }
    }
    work();
}
