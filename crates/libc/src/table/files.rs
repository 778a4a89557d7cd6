//! Descriptors, paths, folders and terminals.

use super::words::*;
use libc::{dirent64, pollfd, statvfs64, termios, timespec};

const POLLED: Parameter = Writes(array::<pollfd>(1));
const SELECTED: Parameter = Walk(descriptor_set, false);
const ENTRY: Parameter = Walk(folder_entry, true);
const MOUNT: Len = one::<libc::mntent>();

#[rustfmt::skip]
pub(super) const CALLS: &[Function] = &[
    transfer("read", "read", 3, "file(), BUF(5), 5"),
    transfer("pread pread64", "pread64", 4, "file(), BUF(5), 5, 0"),
    transfer("readv", "readv", 3, "file(), OBJ(struct iovec, INNER(BUF(5)), 5), 1"),
    transfer("preadv preadv64", "preadv", 4, "file(), OBJ(struct iovec, INNER(BUF(5)), 5), 1, 0"),
    transfer("preadv2 preadv64v2", "preadv", 4, "file(), OBJ(struct iovec, INNER(BUF(5)), 5), 1, 0L, 0"),
    transfer("write", "write", 3, "file(), BUF(5), 5").output(),
    transfer("pwrite pwrite64", "pwrite64", 4, "file(), BUF(5), 5, 0").output(),
    transfer("writev", "writev", 3, "file(), OBJ(struct iovec, INNER(BUF(5)), 5), 1").output(),
    transfer("pwritev pwritev64", "pwritev", 4, "file(), OBJ(struct iovec, INNER(BUF(5)), 5), 1, 0").output(),
    transfer("pwritev2 pwritev64v2", "pwritev", 4, "file(), OBJ(struct iovec, INNER(BUF(5)), 5), 1, 0L, 0").output(),
    call("__read_chk", &[V, filled(1, None), V, room(1, bytes(2))], "file(), BUF(5), 5, ANY"),
    call("__pread_chk __pread64_chk", &[V, filled(1, None), V, V, room(1, bytes(2))], "file(), BUF(5), 5, 0, ANY"),
    kernel("pipe", "pipe", 1, "BUF(8)"),
    kernel("pipe2", "pipe2", 2, "BUF(8), 0"),
    kernel("ioctl", "ioctl", 3, "file(), FIONREAD, BUF(4)"),
    kernel("poll", "poll", 3, "OBJ(struct pollfd, -1), 1, 0"),
    call("__poll_chk", &[POLLED, V, V, V], "OBJ(struct pollfd, -1), 1, 0, ANY"),
    call("ppoll", &[POLLED, V, reads::<timespec>(), SIGNALS], "OBJ(struct pollfd, -1), 1, OBJ(struct timespec), BUF(8)"),
    call("__ppoll_chk", &[POLLED, V, reads::<timespec>(), SIGNALS, V], "OBJ(struct pollfd, -1), 1, OBJ(struct timespec), NULL, ANY"),
    kernel("epoll_ctl", "epoll_ctl", 4, "-1, EPOLL_CTL_ADD, 0, OBJ(struct epoll_event)"),
    kernel("epoll_wait", "epoll_wait", 4, "ready_events(), OBJ(struct epoll_event), 1, 0"),
    kernel("epoll_pwait", "epoll_pwait", 5, "ready_events(), OBJ(struct epoll_event), 1, 0, BUF(8)"),
    call("select", &[V, SELECTED, SELECTED, SELECTED, writes::<libc::timeval>()], "1, BUF(8), NULL, NULL, OBJ(struct timeval)"),
    call("eventfd_read", &[V, Writes(BytesIfZero(8))], "file(), BUF(8)"),
    idle("eventfd_write __fdelt_chk"),

    kernel("open open64", "open", 3, "TEXT('none'), O_RDONLY"),
    kernel("openat openat64", "openat", 4, "AT_FDCWD, TEXT('none'), O_RDONLY"),
    kernel("access", "access", 2, "TEXT('none'), 0"),
    kernel("unlink", "unlink", 1, "TEXT('none')"),
    kernel("rmdir", "rmdir", 1, "TEXT('none')"),
    kernel("chdir", "chdir", 1, "TEXT('none')"),
    kernel("mkdir", "mkdir", 2, "TEXT('file'), 0"),
    kernel("chmod", "chmod", 2, "TEXT('none'), 0"),
    kernel("rename", "rename", 2, "TEXT('none'), TEXT('other')"),
    kernel("symlink", "symlink", 2, "TEXT('abc'), TEXT('link')"),
    call("remove", &[PATH], "TEXT('none')"),
    call("mkstemp mkstemp64 mkdtemp", &[Writes(STRING)], "TEXT('none/XXXXXX')"),
    kernel("stat stat64", "stat", 2, "TEXT('file'), OBJ(struct stat)"),
    kernel("lstat lstat64", "lstat", 2, "TEXT('file'), OBJ(struct stat)"),
    kernel("fstat fstat64", "fstat", 2, "file(), OBJ(struct stat)"),
    kernel("fstatat fstatat64", "newfstatat", 4, "AT_FDCWD, TEXT('file'), OBJ(struct stat), 0"),
    call("__xstat __xstat64 __lxstat __lxstat64", &[V, PATH, writes::<libc::stat>()], "0, TEXT('file'), OBJ(struct stat)"),
    kernel("statfs statfs64", "statfs", 2, "TEXT('file'), OBJ(struct statfs)"),
    kernel("fstatfs fstatfs64", "fstatfs", 2, "file(), OBJ(struct statfs)"),
    call("statvfs statvfs64", &[PATH, writes::<statvfs64>()], "TEXT('file'), OBJ(struct statvfs)"),
    call("fstatvfs fstatvfs64", &[V, writes::<statvfs64>()], "file(), OBJ(struct statvfs)"),
    transfer("readlink", "readlink", 3, "TEXT('link'), BUF(3), 3"),
    transfer("readlinkat", "readlinkat", 4, "AT_FDCWD, TEXT('link'), BUF(3), 3"),
    call("__readlink_chk", &[PATH, filled(1, None), V, room(1, bytes(2))], "TEXT('link'), BUF(3), 3, ANY"),
    call("__readlinkat_chk", &[V, PATH, filled(1, None), V, room(2, bytes(3))], "AT_FDCWD, TEXT('link'), BUF(3), 3, ANY"),
    transfer("getxattr", "getxattr", 4, "TEXT('file'), TEXT('user.a'), NULL, 0"),
    transfer("lgetxattr", "lgetxattr", 4, "TEXT('file'), TEXT('user.a'), NULL, 0"),
    transfer("fgetxattr", "fgetxattr", 4, "file(), TEXT('user.a'), NULL, 0"),
    transfer("listxattr", "listxattr", 3, "TEXT('file'), NULL, 0"),
    transfer("llistxattr", "llistxattr", 3, "TEXT('file'), NULL, 0"),
    transfer("flistxattr", "flistxattr", 3, "file(), NULL, 0"),
    kernel("name_to_handle_at", "name_to_handle_at", 5, "AT_FDCWD, TEXT('none'), spare, spare, 0"),
    kernel("open_by_handle_at", "open_by_handle_at", 3, "-1, OBJ(struct file_handle), 0"),

    call("getcwd", &[TEXT_OUT, V], "BUF(folder_size), folder_size"),
    call("__getcwd_chk", &[TEXT_OUT, V, room(0, bytes(1))], "BUF(folder_size), folder_size, ANY"),
    call("getwd", &[TEXT_OUT], "BUF(folder_size)"),
    call("__getwd_chk", &[TEXT_OUT, V], "BUF(folder_size), folder_size"),
    idle("get_current_dir_name"),
    call("realpath", &[PATH, TEXT_OUT], "TEXT('.'), BUF(folder_size)").versioned(),
    call("__realpath_chk", &[PATH, TEXT_OUT, room(1, LONGEST_PATH)], "TEXT('.'), BUF(folder_size), ANY"),
    call("canonicalize_file_name opendir", &[PATH], "TEXT('none')"),
    call("dirname", &[TEXT], "TEXT('a/b')"),
    call("readdir readdir64 closedir rewinddir", &[STREAM], "opendir('.')"),
    call("readdir_r readdir64_r", &[STREAM, ENTRY, WORD_OUT], "opendir('.'), spare, BUF(8)"),
    call("scandir scandir64", &[PATH, WORD_OUT, V, V], "TEXT('.'), BUF(8), NULL, NULL"),
    call("glob glob64", &[TEXT, V, V, writes::<libc::glob_t>()], "TEXT('f*'), 0, NULL, WHOLE(OBJ(glob_t))").versioned(),
    call("fnmatch", &[TEXT, TEXT, V], "TEXT('abc'), TEXT('abc'), 0"),
    call("getmntent", &[STREAM], "input()").keeps(MOUNT),
    call("getmntent_r", &[STREAM, Writes(MOUNT), Keeps(Int(3)), V], "input(), OBJ(struct mntent), KEPT(BUF(99)), 99"),

    call("tcgetattr", &[V, writes::<termios>()], "terminal(), OBJ(struct termios)"),
    call("tcsetattr", &[V, V, reads::<termios>()], "-1, 0, WHOLE(OBJ(struct termios))"),
    call("ttyname ptsname", &[V], "terminal()").keeps(STRING),
    call("ttyname_r", &[V, Writes(TextIfZero(2)), V], "terminal(), spare, 99"),
    call("__ttyname_r_chk", &[V, Writes(TextIfZero(2)), V, room(1, bytes(2))], "terminal(), spare, 99, ANY"),
    call("ptsname_r", &[V, Writes(TextIfZero(2)), V], "terminal(), BUF(strlen(ptsname(terminal())) + 1), 99"),
    call("__ptsname_r_chk", &[V, Writes(TextIfZero(2)), V, room(1, bytes(2))],
        "terminal(), BUF(strlen(ptsname(terminal())) + 1), 99, ANY"),
];

/// Programs pass their limit of descriptors for a count, and the kernel then looks only as far as any is open.
fn descriptor_set(call: &mut Visit, set: u64) {
    let count = u64::try_from(call.argument(0) as i32).unwrap_or(0).min(libc::FD_SETSIZE as u64);
    call.write(set, count.div_ceil(64) * 8);
}

/// Programs allocate an entry with room for only the longest name that their file system has.
fn folder_entry(call: &mut Visit, entry: u64) {
    const NAME: u64 = std::mem::offset_of!(dirent64, d_name) as u64;
    if call.count() == Some(0) && call.load(call.argument(2), 8) == Some(entry) {
        call.write(entry, NAME + call.text_size(entry + NAME, 1, u64::MAX).unwrap_or(0));
    }
}
