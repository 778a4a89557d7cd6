//! Mounts, modules, keys, security modules, and numbers that no longer do anything.

use linux_raw_sys::errno::E2BIG;

use super::words::*;

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_mount, &[text("source").or_null(), path("target"), text("type").or_null(), long("flags"),
        carried("data", Bytes(1)).or_null()]),
    call!(__NR_umount2, &[path("path"), int("flags")]),
    call!(__NR_pivot_root, &[path("new_root"), path("old_root")]),
    call!(__NR_open_tree, &[dirfd("dfd"), path("filename"), int("flags")]).gives(Outcome::Fd),
    call!(__NR_open_tree_attr, &[dirfd("dfd"), path("filename"), int("flags"), input("attr", Arg(4)).or_null(),
        long("size")]).gives(Outcome::Fd),
    call!(__NR_move_mount,
        &[dirfd("from_dfd"), path("from_pathname").or_null(), dirfd("to_dfd"), path("to_pathname").or_null(), int("flags")]),
    call!(__NR_fsopen, &[text("fs_name"), int("flags")]).gives(Outcome::Fd),
    call!(__NR_fsconfig, &[fd("fd"), int("cmd"), text("key").or_null(), walk("value", setting).or_null(), int("aux")]),
    call!(__NR_fsmount, &[fd("fd"), int("flags"), int("ms_flags")]).gives(Outcome::Fd),
    call!(__NR_fspick, &[dirfd("dfd"), path("filename"), int("flags")]).gives(Outcome::Fd),
    call!(__NR_mount_setattr,
        &[dirfd("dirfd"), path("path").or_null(), int("flags"), input("attr", Arg(4)).or_null(), long("size")]),
    call!(__NR_statmount, &[walk("req", self_sized), walk("smbuf", mount_status), long("bufsize"), int("flags")]),
    call!(__NR_listmount, &[walk("req", self_sized), address("mnt_ids").writes(array::<u64>(2), Filled::Items(8)),
        long("nr_mnt_ids"), int("flags")]),
    call!(__NR_quotactl, &[int("cmd"), path("special").or_null(), int("id")]).then(&quota_commands(|a| a[0] as u32 >> 8)),
    call!(__NR_quotactl_fd, &[fd("fd"), int("cmd"), int("id")]).then(&quota_commands(|a| a[1] as u32 >> 8)),
    call!(__NR_sysfs, &[int("option")]).then(&FILE_SYSTEM_TYPES),
    call!(__NR_swapon, &[path("path"), int("flags")]),
    call!(__NR_swapoff, &[path("path")]),
    call!(__NR_acct, &[path("filename").or_null()]),

    call!(__NR_sethostname, &[input("name", array::<u8>(1)), int("len")]),
    call!(__NR_setdomainname, &[input("name", array::<u8>(1)), int("len")]),
    // Actions 2 to 4 read the log.
    call!(__NR_syslog,
        &[int("type"), received("bufp", array::<u8>(2)).only_if(|a| matches!(a[0] as u32, 2..=4)), int("len")]),
    call!(__NR_vhangup, &[]),
    call!(__NR_reboot,
        &[int("magic1"), int("magic2"), int("cmd"), short_text("arg", 255).only_if(|a| a[2] as u32 == 0xa1b2_c3d4)]),
    call!(__NR_iopl, &[int("level")]),
    call!(__NR_ioperm, &[long("from"), long("num"), int("turn_on")]),
    call!(__NR_init_module, &[input("umod", Arg(1)), long("len"), text("uargs")]),
    call!(__NR_finit_module, &[fd("fd"), text("params"), int("flags")]),
    call!(__NR_delete_module, &[text("name_user"), int("flags")]),
    call!(__NR_kexec_load, &[address("entry"), long("nr_segments"), input("segments", Len::Count(1, 32)), long("flags")]),
    call!(__NR_kexec_file_load,
        &[fd("kernel_fd"), fd("initrd_fd"), long("cmdline_len"), input("cmdline", Arg(2)), long("flags")]),
    call!(__NR_perf_event_open, &[walk("attr", event_attributes), int("pid"), int("cpu"), fd("group_fd"), int("flags")])
        .gives(Outcome::Fd),

    call!(__NR_add_key,
        &[text("type"), text("description").or_null(), input("payload", Arg(3)), long("plen"), int("keyring")]),
    call!(__NR_request_key, &[text("type"), text("description"), text("callout_info").or_null(), int("keyring")]),
    call!(__NR_keyctl, &[int("option")]).then(&KEY_OPERATIONS),
    // With flags, it gives a version and no descriptor.
    call!(__NR_landlock_create_ruleset, &[input("attr", Arg(1)), long("size"), int("flags")])
        .gives(Outcome::FdIf(|a| a[2] as u32 == 0)),
    // A path's rule is 12 bytes and a port's 16.
    call!(__NR_landlock_add_rule, &[fd("ruleset_fd"), int("rule_type"),
        input("rule_attr", Computed(|a| if a[1] as u32 == 1 { 12 } else { 16 })), int("flags")]),
    call!(__NR_landlock_restrict_self, &[fd("ruleset_fd"), int("flags")]),
    call!(__NR_lsm_get_self_attr,
        &[int("attr"), walk("ctx", |call, list| module_list(call, list, call.args[2])), address("size"), int("flags")]),
    call!(__NR_lsm_set_self_attr, &[int("attr"), carried("ctx", array::<u8>(2)), int("size"), int("flags")]),
    call!(__NR_lsm_list_modules,
        &[walk("ids", |call, list| module_list(call, list, call.args[1])), address("size"), int("flags")]),

    // Only the kernel's own probe trampolines may make these.
    call!(__NR_uretprobe, &[]),
    call!(__NR_uprobe, &[]),
    // These fail with `ENOSYS`, and touch nothing.
    call!(__NR_uselib, &[]),
    call!(__NR__sysctl, &[]),
    call!(__NR_create_module, &[]),
    call!(__NR_get_kernel_syms, &[]),
    call!(__NR_query_module, &[]),
    call!(__NR_nfsservctl, &[]),
    call!(__NR_getpmsg, &[]),
    call!(__NR_putpmsg, &[]),
    call!(__NR_afs_syscall, &[]),
    call!(__NR_tuxcall, &[]),
    call!(__NR_security, &[]),
    call!(__NR_lookup_dcookie, &[]),
    call!(__NR_epoll_ctl_old, &[]),
    call!(__NR_epoll_wait_old, &[]),
    call!(__NR_vserver, &[]),
];

const fn quota_commands(key: fn(&Args) -> u32) -> Commands {
    const CASES: &[crate::syscall::Case] = &[
        // `Q_SYNC`, `Q_QUOTAOFF`; `Q_QUOTAON`; `Q_GETFMT`; `Q_GETINFO`; `Q_SETINFO`.
        case(&[0x80_0001, 0x80_0003], &[]),
        case(&[0x80_0002], &[path("addr").or_null()]),
        case(&[0x80_0004], &[output("addr", INT)]),
        case(&[0x80_0005], &[output("addr", Bytes(24))]),
        case(&[0x80_0006], &[carried("addr", Bytes(24))]),
        // `Q_GETQUOTA`, `Q_GETNEXTQUOTA`; `Q_SETQUOTA`.
        case(&[0x80_0007, 0x80_0009], &[output("addr", Bytes(72))]),
        case(&[0x80_0008], &[carried("addr", Bytes(72))]),
    ];
    Commands { key, cases: CASES, otherwise: &[GUESSED], otherwise_is_known: |_| false }
}

const FILE_SYSTEM_TYPES: Commands = Commands {
    key: |a| a[0] as u32,
    cases: &[case(&[1], &[text("fsname")]), case(&[2], &[int("fs_index"), GUESSED]), case(&[3], &[])],
    otherwise: &[],
    otherwise_is_known: |_| false,
};

const KEY: Param = int("key");

#[rustfmt::skip]
const KEY_OPERATIONS: Commands = Commands {
    key: |a| a[0] as u32,
    cases: &[
        // `SESSION_TO_PARENT`.
        case(&[18], &[]),
        // `REVOKE`, `CLEAR`, `SET_REQKEY_KEYRING`, `ASSUME_AUTHORITY`, `INVALIDATE`.
        case(&[3, 7, 14, 16, 21], &[KEY]),
        // `GET_KEYRING_ID`, `SETPERM`, `LINK`, `UNLINK`, `SET_TIMEOUT`, `GET_PERSISTENT`.
        case(&[0, 5, 8, 9, 15, 22], &[KEY, int("arg3")]),
        // `CHOWN`, `NEGATE`, `WATCH_KEY`.
        case(&[4, 13, 32], &[KEY, int("arg3"), int("arg4")]),
        // `REJECT`, `MOVE`.
        case(&[19, 30], &[KEY, int("arg3"), int("arg4"), int("arg5")]),
        // `JOIN_SESSION_KEYRING`.
        case(&[1], &[text("name").or_null()]),
        // `UPDATE`, `INSTANTIATE`.
        case(&[2, 12], &[KEY, input("payload", array::<u8>(3)).or_null(), int("plen")]),
        // `DESCRIBE`, `READ`, `GET_SECURITY`.
        case(&[6, 11, 17], &[KEY, received("buffer", array::<u8>(3)).or_null(), int("buflen")]),
        // `SEARCH`.
        case(&[10], &[KEY, text("type"), text("description"), int("destring")]),
        // `INSTANTIATE_IOV`.
        case(&[20], &[KEY, walk("iov", |call, vector| super::message::gather(call, ["", "[#]"], vector,
            count(call.args[3]))).or_null(), int("ioc"), int("ringid")]),
        // `DH_COMPUTE`.
        case(&[23], &[input("params", Bytes(12)), received("buffer", array::<u8>(3)).or_null(), int("buflen")]),
        // `RESTRICT_KEYRING`.
        case(&[29], &[KEY, text("type").or_null(), text("restriction").or_null()]),
        // `CAPABILITIES`.
        case(&[31], &[output("buffer", array::<u8>(2)).or_null(), int("buflen")]),
    ],
    otherwise: &[GUESSED; 4],
    otherwise_is_known: |_| false,
};

fn setting(call: &mut Visit, value: u64) {
    if call.args[1] as u32 == linux::fsconfig_command::FSCONFIG_SET_BINARY as u32 {
        call.read("", value, count(call.args[4]));
    } else {
        call.string("", value, 4096);
    }
}

/// A structure that begins with its own size.
fn self_sized(call: &mut Visit, request: u64) {
    call.read("", request, call.memory.u32(request).unwrap_or(0).clamp(4, 4096));
}

fn mount_status(call: &mut Visit, status: u64) {
    call.may_write("", status, call.args[2]);
    call.wrote(status, call.success().and(call.memory.u32(status)).unwrap_or(0).min(call.args[2]));
}

/// `struct perf_event_attr`, whose second word is its size. Zero means the first version.
fn event_attributes(call: &mut Visit, attributes: u64) {
    call.read("", attributes, call.memory.u32(at(attributes, 4)).unwrap_or(0).clamp(64, 4096));
    if call.failed_with(E2BIG) {
        call.wrote(at(attributes, 4), 4);
    }
}

fn module_list(call: &mut Visit, list: u64, size: u64) {
    if list != 0 {
        super::message::sized_result(call, list, size, "size");
    }
    if list == 0 || call.failed_with(E2BIG) {
        call.may_write("", size, 4);
        call.wrote(size, 4);
    }
}
