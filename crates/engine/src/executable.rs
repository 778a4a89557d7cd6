//! The file that the program runs from.
//!
//! To the kernel the running executable is Vakt's, so it would let the program's be truncated under it. The engine
//! refuses in its place. Processes under Vakt know each other's files by a lock on one byte, far past any file's end, which
//! lasts as the kernel's own mark would: across `fork`, and until `exec` or exit.

use crate::descriptors::Hidden;
use crate::sys;
use std::fs::File;
use std::hash::BuildHasher;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

struct Held {
    file: Option<Hidden>,
    locked_byte: i64,
}

static HELD: OnceLock<Held> = OnceLock::new();

/// The offset names the file, since `/proc/locks` may give it another device than `stat` does.
fn byte_to_lock(device: u64, inode: u64) -> i64 {
    (rustc_hash::FxBuildHasher.hash_one((device, inode)) >> 3 | 1 << 62) as i64
}

/// Marks the file as running, and keeps it open.
pub fn hold(file: &File) {
    let Ok(about) = file.metadata() else { return };
    let locked_byte = byte_to_lock(about.dev(), about.ino());
    let lock = libc::flock { l_type: libc::F_RDLCK as i16, l_whence: 0, l_start: locked_byte, l_len: 1, l_pid: 0 };
    // SAFETY: the kernel reads the structure.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) };
    HELD.get_or_init(|| Held { file: Hidden::new(file).ok(), locked_byte });
}

/// A path that leads to the file even once it has been moved or deleted.
pub fn link() -> Option<String> {
    Some(format!("/proc/thread-self/fd/{}", HELD.get()?.file.as_ref()?.number()))
}

/// Whether the program's path names a running executable that it could otherwise write. `restrictions` are `openat2`'s.
pub fn is_busy(folder: i32, path: u64, follows_link: bool, restrictions: u64) -> bool {
    if restrictions == 0 {
        return is_busy_at(folder, path, if follows_link { 0 } else { libc::AT_SYMLINK_NOFOLLOW });
    }
    // Unlike any other descriptor, one for the path alone can be closed without dropping the program's locks.
    let how =
        [(libc::O_PATH | libc::O_CLOEXEC | if follows_link { 0 } else { libc::O_NOFOLLOW }) as u64, 0, restrictions];
    // SAFETY: the kernel only reads, and nothing else owns the new descriptor.
    let found = unsafe {
        let fd =
            sys::syscall(libc::SYS_openat2, [folder as u64, path, &raw const how as u64, size_of_val(&how) as u64]);
        (fd >= 0).then(|| File::from_raw_fd(fd as i32))
    };
    found.is_some_and(|file| is_busy_at(file.as_raw_fd(), c"".as_ptr() as u64, libc::AT_EMPTY_PATH))
}

fn is_busy_at(folder: i32, path: u64, flags: i32) -> bool {
    // SAFETY: the structure is plain numbers, which the kernel fills in or leaves alone.
    let about = unsafe {
        let mut about: libc::stat = std::mem::zeroed();
        sys::syscall(libc::SYS_newfstatat, [folder as u64, path, &raw mut about as u64, flags as u64]);
        about
    };
    let byte = byte_to_lock(about.st_dev, about.st_ino);
    let is_own = HELD.get().is_some_and(|held| held.locked_byte == byte);
    let could_run = about.st_mode & libc::S_IFMT == libc::S_IFREG && about.st_mode & 0o111 != 0 && about.st_size != 0;
    let is_locked =
        || std::fs::read_to_string("/proc/locks").is_ok_and(|all| all.contains(&format!(" {byte} {byte}\n")));
    let is_refused_anyway = || {
        let arguments = [folder as u64, path, libc::W_OK as u64, (flags | libc::AT_EACCESS) as u64];
        // SAFETY: the kernel only reads.
        let result = unsafe { sys::syscall(libc::SYS_faccessat2, arguments) };
        [libc::EACCES, libc::EROFS].map(sys::failure).contains(&result)
    };
    (is_own || could_run && is_locked()) && !is_refused_anyway()
}
