//! Files by name, their attributes, and watching them.

use linux_raw_sys::errno::EOVERFLOW;

use super::words::*;

const STAT: Len = one::<linux::stat>();
const STATFS: Len = one::<linux::statfs>();

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_open, &[path("filename"), int("flags"), int("mode").only_if(|a| creates(a[1]))]).gives(Outcome::Fd),
    call!(__NR_openat, &[dirfd("dirfd"), path("pathname"), int("flags"), int("mode").only_if(|a| creates(a[2]))])
        .gives(Outcome::Fd),
    call!(__NR_openat2, &[dirfd("dirfd"), path("pathname"), input("how", Arg(3)), long("size")]).gives(Outcome::Fd),
    call!(__NR_creat, &[path("pathname"), int("mode")]).gives(Outcome::Fd),
    call!(__NR_memfd_create, &[text("uname"), int("flags")]).gives(Outcome::Fd),
    call!(__NR_name_to_handle_at,
        &[dirfd("dfd"), path("name"), walk("handle", handle_out), walk("mnt_id", mount_id), int("flag")]),
    call!(__NR_open_by_handle_at, &[dirfd("mountdirfd"), walk("handle", handle_in), int("flags")]).gives(Outcome::Fd),

    call!(__NR_stat, &[path("file_name"), output("buf", STAT)]),
    call!(__NR_fstat, &[fd("fd"), output("buf", STAT)]),
    call!(__NR_lstat, &[path("file_name"), output("buf", STAT)]),
    call!(__NR_newfstatat, &[dirfd("dfd"), path("file_name").or_null(), output("buf", STAT), int("flags")])
        .labelled("fstatat"),
    // Rust's library probes for this call with two null pointers.
    call!(__NR_statx, &[dirfd("dirfd"), path("filename").or_null(), int("flags"), int("mask"),
        output("buf", one::<linux::statx>()).only_if(|a| a[1] != 0 || a[4] != 0)]),
    call!(__NR_statfs, &[path("path"), output("buf", STATFS)]),
    call!(__NR_fstatfs, &[fd("fd"), output("buf", STATFS)]),
    call!(__NR_ustat, &[int("dev"), output("ubuf", Bytes(32))]),
    call!(__NR_access, &[path("pathname"), int("mode")]),
    call!(__NR_faccessat, &[dirfd("dfd"), path("pathname"), int("mode")]),
    call!(__NR_faccessat2, &[dirfd("dfd"), path("pathname"), int("mode"), int("flags")]),
    call!(__NR_file_getattr,
        &[dirfd("dfd"), path("filename").or_null(), output("ufattr", Arg(3)), long("usize"), int("at_flags")]),
    call!(__NR_file_setattr,
        &[dirfd("dfd"), path("filename").or_null(), carried("ufattr", Arg(3)), long("usize"), int("at_flags")]),

    call!(__NR_getdents, &[fd("fd"), received("dirp", array::<u8>(2)), int("count")]),
    call!(__NR_getdents64, &[fd("fd"), received("dirp", array::<u8>(2)), int("count")]),
    call!(__NR_getcwd, &[received("buf", Arg(1)), long("size")]),
    call!(__NR_chdir, &[path("path")]),
    call!(__NR_fchdir, &[fd("fd")]),
    call!(__NR_chroot, &[path("path")]),
    call!(__NR_mkdir, &[path("pathname"), int("mode")]),
    call!(__NR_mkdirat, &[dirfd("dfd"), path("pathname"), int("mode")]),
    call!(__NR_rmdir, &[path("pathname")]),
    call!(__NR_mknod, &[path("pathname"), int("mode"), int("dev").only_if(|a| is_device(a[1]))]),
    call!(__NR_mknodat, &[dirfd("dfd"), path("pathname"), int("mode"), int("dev").only_if(|a| is_device(a[2]))]),
    call!(__NR_rename, &[path("oldpath"), path("newpath")]),
    call!(__NR_renameat, &[dirfd("olddfd"), path("oldpath"), dirfd("newdfd"), path("newpath")]),
    call!(__NR_renameat2, &[dirfd("olddfd"), path("oldpath"), dirfd("newdfd"), path("newpath"), int("flags")]),
    call!(__NR_link, &[path("oldpath"), path("newpath")]),
    call!(__NR_linkat, &[dirfd("olddfd"), path("oldpath"), dirfd("newdfd"), path("newpath"), int("flags")]),
    call!(__NR_unlink, &[path("pathname")]),
    call!(__NR_unlinkat, &[dirfd("dfd"), path("pathname"), int("flags")]),
    call!(__NR_symlink, &[text("oldpath"), path("newpath")]),
    call!(__NR_symlinkat, &[text("oldpath"), dirfd("newdfd"), path("newpath")]),
    call!(__NR_readlink, &[path("path"), received("buf", array::<u8>(2)), int("bufsiz")]),
    call!(__NR_readlinkat, &[dirfd("dfd"), path("path"), received("buf", array::<u8>(3)), int("bufsiz")]),
    call!(__NR_truncate, &[path("path"), long("length")]),
    call!(__NR_ftruncate, &[fd("fd"), long("length")]),

    call!(__NR_chmod, &[path("path"), int("mode")]),
    call!(__NR_fchmod, &[fd("fildes"), int("mode")]),
    call!(__NR_fchmodat, &[dirfd("dfd"), path("path"), int("mode")]),
    call!(__NR_fchmodat2, &[dirfd("dfd"), path("path"), int("mode"), int("flags")]),
    call!(__NR_chown, &[path("path"), int("owner"), int("group")]),
    call!(__NR_fchown, &[fd("fd"), int("owner"), int("group")]),
    call!(__NR_lchown, &[path("path"), int("owner"), int("group")]),
    call!(__NR_fchownat, &[dirfd("dfd"), path("path"), int("owner"), int("group"), int("flags")]),
    call!(__NR_umask, &[int("mask")]),
    call!(__NR_utime, &[path("filename"), input("buf", one::<[i64; 2]>()).or_null()]),
    call!(__NR_utimes, &[path("filename"), fields("tvp", &[Field("[0]", 0, 16), Field("[1]", 16, 16)]).or_null()]),
    call!(__NR_futimesat,
        &[dirfd("dfd"), path("filename").or_null(), input("tvp", one::<[linux::timeval; 2]>()).or_null()]),
    call!(__NR_utimensat, &[dirfd("dfd"), path("filename").or_null(),
        walk("utimes", file_times).labelled("times").or_null(), int("flags")]),

    call!(__NR_setxattr, &[path("path"), text("name"), input("value", Arg(3)), long("size"), int("flags")]),
    call!(__NR_lsetxattr, &[path("path"), text("name"), input("value", Arg(3)), long("size"), int("flags")]),
    call!(__NR_fsetxattr, &[fd("fd"), text("name"), input("value", Arg(3)), long("size"), int("flags")]),
    call!(__NR_getxattr, &[path("path"), text("name"), received("value", Arg(3)), long("size")]),
    call!(__NR_lgetxattr, &[path("path"), text("name"), received("value", Arg(3)), long("size")]),
    call!(__NR_fgetxattr, &[fd("fd"), text("name"), received("value", Arg(3)), long("size")]),
    call!(__NR_listxattr, &[path("path"), received("list", Arg(2)), long("size")]),
    call!(__NR_llistxattr, &[path("path"), received("list", Arg(2)), long("size")]),
    call!(__NR_flistxattr, &[fd("fd"), received("list", Arg(2)), long("size")]),
    call!(__NR_removexattr, &[path("path"), text("name")]),
    call!(__NR_lremovexattr, &[path("path"), text("name")]),
    call!(__NR_fremovexattr, &[fd("fd"), text("name")]),
    call!(__NR_setxattrat,
        &[dirfd("dfd"), path("path").or_null(), int("at_flags"), text("name"), walk("args", xattr_in), long("size")]),
    call!(__NR_getxattrat,
        &[dirfd("dfd"), path("path").or_null(), int("at_flags"), text("name"), walk("args", xattr_out), long("size")]),
    call!(__NR_listxattrat,
        &[dirfd("dfd"), path("path").or_null(), int("at_flags"), received("list", Arg(4)), long("size")]),
    call!(__NR_removexattrat, &[dirfd("dfd"), path("path").or_null(), int("at_flags"), text("name")]),

    call!(__NR_inotify_init, &[]).gives(Outcome::Fd),
    call!(__NR_inotify_init1, &[int("flag")]).gives(Outcome::Fd),
    call!(__NR_inotify_add_watch, &[fd("fd"), path("path"), int("mask")]),
    call!(__NR_inotify_rm_watch, &[fd("fd"), int("wd")]),
    call!(__NR_fanotify_init, &[int("flags"), int("event_f_flags")]).gives(Outcome::Fd),
    call!(__NR_fanotify_mark, &[fd("fanotify_fd"), int("flags"), long("mask"), dirfd("dfd"), path("path").or_null()]),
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
