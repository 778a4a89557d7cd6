//! Processes: starting and ending them, their identity, limits and scheduling.

use linux_raw_sys::errno::{E2BIG, EFAULT, EINVAL};
use linux_raw_sys::system;

use super::words::*;

const RLIMIT: Len = one::<linux::rlimit64>();
const RUSAGE: Len = one::<linux::rusage>();

const fn strings(name: &'static str) -> Param {
    walk(name, string_list).or_null()
}

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call(57, "fork", &[]),
    call(58, "vfork", &[]),
    call(59, "execve", &[path("filename"), strings("argv"), strings("envp")]),
    call(322, "execveat", &[dirfd("fd"), path("filename"), strings("argv"), strings("envp"), int("flags")]),
    call(60, "exit", &[int("status")]),
    call(231, "exit_group", &[int("status")]),
    call(61, "wait4", &[int("pid"), address("status").writes(INT, Filled::IfPositive).or_null(), int("options"),
        address("rusage").writes(RUSAGE, Filled::IfPositive).or_null()]),
    call(247, "waitid", &[int("which"), int("pid").only_if(|a| a[0] as u32 != linux::P_ALL),
        walk("infop", child_state).or_null(), int("options"), walk("ru", child_usage).or_null()]),
    call(272, "unshare", &[int("flags")]),
    call(308, "setns", &[fd("fd"), int("nstype")]),
    call(434, "pidfd_open", &[int("pid"), int("flags")]).gives(Outcome::Fd),
    call(438, "pidfd_getfd", &[fd("pidfd"), int("targetfd"), int("flags")]).gives(Outcome::Fd),
    call(312, "kcmp", &[int("pid1"), int("pid2"), int("type"), int("idx1").only_if(|a| matches!(a[2] as u32, 0 | 7)),
        int("idx2").only_if(|a| matches!(a[2] as u32, 0 | 7))]),
    call(135, "personality", &[int("persona")]),

    call(39, "getpid", &[]),
    call(110, "getppid", &[]),
    call(111, "getpgrp", &[]),
    call(121, "getpgid", &[int("pid")]),
    call(109, "setpgid", &[int("pid"), int("pgid")]),
    call(124, "getsid", &[int("pid")]),
    call(112, "setsid", &[]),
    call(102, "getuid", &[]),
    call(104, "getgid", &[]),
    call(107, "geteuid", &[]),
    call(108, "getegid", &[]),
    call(105, "setuid", &[int("uid")]),
    call(106, "setgid", &[int("gid")]),
    call(113, "setreuid", &[int("ruid"), int("euid")]),
    call(114, "setregid", &[int("rgid"), int("egid")]),
    call(117, "setresuid", &[int("ruid"), int("euid"), int("suid")]),
    call(119, "setresgid", &[int("rgid"), int("egid"), int("sgid")]),
    call(118, "getresuid", &[output("ruid", INT), output("euid", INT), output("suid", INT)]),
    call(120, "getresgid", &[output("rgid", INT), output("egid", INT), output("sgid", INT)]),
    call(122, "setfsuid", &[int("uid")]),
    call(123, "setfsgid", &[int("gid")]),
    call(115, "getgroups", &[int("size"), address("list").writes(array::<u32>(0), Filled::Items(4))]),
    call(116, "setgroups", &[int("size"), input("list", array::<u32>(0))]),
    call(125, "capget", &[walk("header", capability_header), walk("data", capabilities_out).or_null()]),
    call(126, "capset", &[walk("header", capability_header), walk("data", capabilities_in)]),

    call(63, "uname", &[output("buf", one::<system::new_utsname>())]),
    call(99, "sysinfo", &[output("info", one::<system::sysinfo>())]),
    call(100, "times", &[output("buf", one::<[i64; 4]>()).or_null()]),
    call(98, "getrusage", &[int("who"), output("usage", RUSAGE)]),
    call(97, "getrlimit", &[int("resource"), output("rlim", RLIMIT)]),
    call(160, "setrlimit", &[int("resource"), input("rlim", RLIMIT)]),
    call(302, "prlimit64",
        &[int("pid"), int("resource"), input("new_rlim", RLIMIT).or_null(), output("old_rlim", RLIMIT).or_null()]),

    call(24, "sched_yield", &[]),
    call(140, "getpriority", &[int("which"), int("who")]),
    call(141, "setpriority", &[int("which"), int("who"), int("prio")]),
    call(251, "ioprio_set", &[int("which"), int("who"), int("ioprio")]),
    call(252, "ioprio_get", &[int("which"), int("who")]),
    call(142, "sched_setparam", &[int("pid"), input("p", INT).or_null()]),
    call(143, "sched_getparam", &[int("pid"), output("p", INT).or_null()]),
    call(144, "sched_setscheduler", &[int("pid"), int("policy"), input("p", INT).or_null()]),
    call(145, "sched_getscheduler", &[int("pid")]),
    call(146, "sched_get_priority_max", &[int("policy")]),
    call(147, "sched_get_priority_min", &[int("policy")]),
    call(148, "sched_rr_get_interval", &[int("pid"), output("tp", TIMESPEC)]),
    call(203, "sched_setaffinity", &[int("pid"), int("len"), input("mask", array::<u8>(1))]),
    call(204, "sched_getaffinity", &[int("pid"), int("len"), received("mask", array::<u8>(1))]),
    call(314, "sched_setattr", &[int("pid"), walk("attr", schedule_in), int("flags")]),
    call(315, "sched_getattr", &[int("pid"), walk("attr", schedule_out), int("size"), int("flags")]),
    call(309, "getcpu", &[output("cpu", INT).or_null(), output("node", INT).or_null()]),
];

fn string_list(call: &mut Visit, list: u64) {
    const LONGEST_ARGUMENT: u64 = 128 << 10;
    let mut slot = list;
    while call.is_before() {
        call.read("", slot, 8);
        let Some(string @ 1..) = call.memory.u64(slot) else { return };
        call.string("[i]", string, LONGEST_ARGUMENT);
        slot = at(slot, 8);
    }
}

/// `waitid` stores six fields of the `siginfo_t`, even when it fails.
fn child_state(call: &mut Visit, info: u64) {
    for offset in [0, 16] {
        call.may_write("", at(info, offset), 12);
        if !call.failed_with(EFAULT) {
            call.wrote(at(info, offset), 12);
        }
    }
}

fn child_usage(call: &mut Visit, usage: u64) {
    let found_no_child = call.memory.u32(at(call.args[2], 16)) == Some(0);
    if call.is_before() || !found_no_child {
        call.output("", usage, RUSAGE.of(call.args));
    }
}

/// A wrong version is answered with the right one, and the process id is then not looked at.
fn capability_header(call: &mut Visit, header: u64) {
    let is_probe = call.args[1] == 0;
    call.read("", header, if is_probe { 4 } else { 8 });
    call.may_write("", header, 4);
    if call.failed_with(EINVAL) || is_probe {
        call.wrote(header, 4);
    }
}

fn capabilities_size(call: &Visit) -> u64 {
    match call.memory.u32(call.args[0]).map(|version| version as u32) {
        Some(linux::_LINUX_CAPABILITY_VERSION_1) => 12,
        Some(linux::_LINUX_CAPABILITY_VERSION_2 | linux::_LINUX_CAPABILITY_VERSION_3) => 24,
        _ => 0,
    }
}

fn capabilities_in(call: &mut Visit, data: u64) {
    call.read("", data, capabilities_size(call));
}

fn capabilities_out(call: &mut Visit, data: u64) {
    call.output("", data, capabilities_size(call));
}

/// `struct sched_attr` begins with its size. The later fields count only for some policies.
fn schedule_in(call: &mut Visit, attributes: u64) {
    call.read("", attributes, 16);
    call.carry("", attributes, call.memory.u32(attributes).unwrap_or(0).min(4096));
    if call.failed_with(E2BIG) {
        call.wrote(attributes, 4);
    }
}

/// Since Linux 6.13 the rest of a larger buffer is cleared.
fn schedule_out(call: &mut Visit, attributes: u64) {
    call.output("", attributes, count(call.args[2]));
}
