//! Files by name, their attributes, and watching them.

use linux_raw_sys::errno::EOVERFLOW;

use super::words::*;

const STAT: Len = one::<linux::stat>();
const STATFS: Len = one::<linux::statfs>();

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call(2, "open", &[path("filename"), int("flags"), int("mode").only_if(|a| creates(a[1]))]).gives(Outcome::Fd),
    call(257, "openat", &[dirfd("dirfd"), path("pathname"), int("flags"), int("mode").only_if(|a| creates(a[2]))])
        .gives(Outcome::Fd),
    call(437, "openat2", &[dirfd("dirfd"), path("pathname"), input("how", Arg(3)), long("size")]).gives(Outcome::Fd),
    call(85, "creat", &[path("pathname"), int("mode")]).gives(Outcome::Fd),
    call(319, "memfd_create", &[text("uname"), int("flags")]).gives(Outcome::Fd),
    call(303, "name_to_handle_at",
        &[dirfd("dfd"), path("name"), walk("handle", handle_out), walk("mnt_id", mount_id), int("flag")]),
    call(304, "open_by_handle_at", &[dirfd("mountdirfd"), walk("handle", handle_in), int("flags")]).gives(Outcome::Fd),

    call(4, "stat", &[path("file_name"), output("buf", STAT)]),
    call(5, "fstat", &[fd("fd"), output("buf", STAT)]),
    call(6, "lstat", &[path("file_name"), output("buf", STAT)]),
    call(262, "newfstatat", &[dirfd("dfd"), path("file_name").or_null(), output("buf", STAT), int("flags")])
        .labelled("fstatat"),
    // Rust's library probes for this call with two null pointers.
    call(332, "statx", &[dirfd("dirfd"), path("filename").or_null(), int("flags"), int("mask"),
        output("buf", one::<linux::statx>()).only_if(|a| a[1] != 0 || a[4] != 0)]),
    call(137, "statfs", &[path("path"), output("buf", STATFS)]),
    call(138, "fstatfs", &[fd("fd"), output("buf", STATFS)]),
    call(136, "ustat", &[int("dev"), output("ubuf", Bytes(32))]),
    call(21, "access", &[path("pathname"), int("mode")]),
    call(269, "faccessat", &[dirfd("dfd"), path("pathname"), int("mode")]),
    call(439, "faccessat2", &[dirfd("dfd"), path("pathname"), int("mode"), int("flags")]),
    call(468, "file_getattr",
        &[dirfd("dfd"), path("filename").or_null(), output("ufattr", Arg(3)), long("usize"), int("at_flags")]),
    call(469, "file_setattr",
        &[dirfd("dfd"), path("filename").or_null(), carried("ufattr", Arg(3)), long("usize"), int("at_flags")]),

    call(78, "getdents", &[fd("fd"), received("dirp", array::<u8>(2)), int("count")]),
    call(217, "getdents64", &[fd("fd"), received("dirp", array::<u8>(2)), int("count")]),
    call(79, "getcwd", &[received("buf", Arg(1)), long("size")]),
    call(80, "chdir", &[path("path")]),
    call(81, "fchdir", &[fd("fd")]),
    call(161, "chroot", &[path("path")]),
    call(83, "mkdir", &[path("pathname"), int("mode")]),
    call(258, "mkdirat", &[dirfd("dfd"), path("pathname"), int("mode")]),
    call(84, "rmdir", &[path("pathname")]),
    call(133, "mknod", &[path("pathname"), int("mode"), int("dev").only_if(|a| is_device(a[1]))]),
    call(259, "mknodat", &[dirfd("dfd"), path("pathname"), int("mode"), int("dev").only_if(|a| is_device(a[2]))]),
    call(82, "rename", &[path("oldpath"), path("newpath")]),
    call(264, "renameat", &[dirfd("olddfd"), path("oldpath"), dirfd("newdfd"), path("newpath")]),
    call(316, "renameat2", &[dirfd("olddfd"), path("oldpath"), dirfd("newdfd"), path("newpath"), int("flags")]),
    call(86, "link", &[path("oldpath"), path("newpath")]),
    call(265, "linkat", &[dirfd("olddfd"), path("oldpath"), dirfd("newdfd"), path("newpath"), int("flags")]),
    call(87, "unlink", &[path("pathname")]),
    call(263, "unlinkat", &[dirfd("dfd"), path("pathname"), int("flags")]),
    call(88, "symlink", &[text("oldpath"), path("newpath")]),
    call(266, "symlinkat", &[text("oldpath"), dirfd("newdfd"), path("newpath")]),
    call(89, "readlink", &[path("path"), received("buf", array::<u8>(2)), int("bufsiz")]),
    call(267, "readlinkat", &[dirfd("dfd"), path("path"), received("buf", array::<u8>(3)), int("bufsiz")]),
    call(76, "truncate", &[path("path"), long("length")]),
    call(77, "ftruncate", &[fd("fd"), long("length")]),

    call(90, "chmod", &[path("path"), int("mode")]),
    call(91, "fchmod", &[fd("fildes"), int("mode")]),
    call(268, "fchmodat", &[dirfd("dfd"), path("path"), int("mode")]),
    call(452, "fchmodat2", &[dirfd("dfd"), path("path"), int("mode"), int("flags")]),
    call(92, "chown", &[path("path"), int("owner"), int("group")]),
    call(93, "fchown", &[fd("fd"), int("owner"), int("group")]),
    call(94, "lchown", &[path("path"), int("owner"), int("group")]),
    call(260, "fchownat", &[dirfd("dfd"), path("path"), int("owner"), int("group"), int("flags")]),
    call(95, "umask", &[int("mask")]),
    call(132, "utime", &[path("filename"), input("buf", one::<[i64; 2]>()).or_null()]),
    call(235, "utimes", &[path("filename"), fields("tvp", &[Field("[0]", 0, 16), Field("[1]", 16, 16)]).or_null()]),
    call(261, "futimesat",
        &[dirfd("dfd"), path("filename").or_null(), input("tvp", one::<[linux::timeval; 2]>()).or_null()]),
    call(280, "utimensat", &[dirfd("dfd"), path("filename").or_null(),
        walk("utimes", file_times).labelled("times").or_null(), int("flags")]),

    call(188, "setxattr", &[path("path"), text("name"), input("value", Arg(3)), long("size"), int("flags")]),
    call(189, "lsetxattr", &[path("path"), text("name"), input("value", Arg(3)), long("size"), int("flags")]),
    call(190, "fsetxattr", &[fd("fd"), text("name"), input("value", Arg(3)), long("size"), int("flags")]),
    call(191, "getxattr", &[path("path"), text("name"), received("value", Arg(3)), long("size")]),
    call(192, "lgetxattr", &[path("path"), text("name"), received("value", Arg(3)), long("size")]),
    call(193, "fgetxattr", &[fd("fd"), text("name"), received("value", Arg(3)), long("size")]),
    call(194, "listxattr", &[path("path"), received("list", Arg(2)), long("size")]),
    call(195, "llistxattr", &[path("path"), received("list", Arg(2)), long("size")]),
    call(196, "flistxattr", &[fd("fd"), received("list", Arg(2)), long("size")]),
    call(197, "removexattr", &[path("path"), text("name")]),
    call(198, "lremovexattr", &[path("path"), text("name")]),
    call(199, "fremovexattr", &[fd("fd"), text("name")]),
    call(463, "setxattrat",
        &[dirfd("dfd"), path("path").or_null(), int("at_flags"), text("name"), walk("args", xattr_in), long("size")]),
    call(464, "getxattrat",
        &[dirfd("dfd"), path("path").or_null(), int("at_flags"), text("name"), walk("args", xattr_out), long("size")]),
    call(465, "listxattrat",
        &[dirfd("dfd"), path("path").or_null(), int("at_flags"), received("list", Arg(4)), long("size")]),
    call(466, "removexattrat", &[dirfd("dfd"), path("path").or_null(), int("at_flags"), text("name")]),

    call(253, "inotify_init", &[]).gives(Outcome::Fd),
    call(294, "inotify_init1", &[int("flag")]).gives(Outcome::Fd),
    call(254, "inotify_add_watch", &[fd("fd"), path("path"), int("mask")]),
    call(255, "inotify_rm_watch", &[fd("fd"), int("wd")]),
    call(300, "fanotify_init", &[int("flags"), int("event_f_flags")]).gives(Outcome::Fd),
    call(301, "fanotify_mark", &[fd("fanotify_fd"), int("flags"), long("mask"), dirfd("dfd"), path("path").or_null()]),
];

fn creates(flags: u64) -> bool {
    has(flags, linux::O_CREAT | linux::__O_TMPFILE)
}

fn is_device(mode: u64) -> bool {
    matches!(mode as u32 & linux::S_IFMT, linux::S_IFCHR | linux::S_IFBLK)
}

fn file_times(call: &mut Visit, times: u64) {
    for index in 0..2 {
        call.name.index = index;
        let time = at(times, 16 * u64::from(index));
        call.read("[#].tv_nsec", at(time, 8), 8);
        let nanoseconds = call.memory.u64(at(time, 8));
        if nanoseconds != Some(linux::UTIME_NOW.into()) && nanoseconds != Some(linux::UTIME_OMIT.into()) {
            call.read("[#].tv_sec", time, 8);
        }
    }
}

/// `struct file_handle`: a length, a type, then that many bytes.
fn handle_in(call: &mut Visit, handle: u64) {
    call.read("", handle, 8 + call.memory.u32(handle).unwrap_or(0));
}

fn handle_out(call: &mut Visit, handle: u64) {
    call.read("", handle, 4);
    let room = call.earlier_length(handle);
    call.may_write("", handle, 8 + room);
    if call.success().is_some() {
        call.wrote(handle, 8 + room.min(call.memory.u32(handle).unwrap_or(0)));
    } else if call.failed_with(EOVERFLOW) {
        call.wrote(handle, 8);
    }
}

fn mount_id(call: &mut Visit, id: u64) {
    const AT_HANDLE_MNT_ID_UNIQUE: u32 = 1;
    let len = if has(call.args[4], AT_HANDLE_MNT_ID_UNIQUE) { 8 } else { 4 };
    call.output("", id, len);
    if call.failed_with(EOVERFLOW) {
        call.wrote(id, len);
    }
}

/// The buffer that a `struct xattr_args` names.
fn xattr_value(call: &mut Visit, args: u64) -> (u64, u64) {
    call.read("", args, call.args[5]);
    call.memory.u64(args).zip(call.memory.u32(at(args, 8))).unwrap_or_default()
}

fn xattr_in(call: &mut Visit, args: u64) {
    let (value, len) = xattr_value(call, args);
    call.read("->value", value, len);
}

fn xattr_out(call: &mut Visit, args: u64) {
    let (value, len) = xattr_value(call, args);
    call.may_write("->value", value, len);
    call.wrote(value, len.min(call.success().unwrap_or(0)));
}
