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
    call!(__NR_fork, &[]),
    call!(__NR_vfork, &[]),
    call!(__NR_execve, &[path("filename"), strings("argv"), strings("envp")]),
    call!(__NR_execveat, &[dirfd("fd"), path("filename"), strings("argv"), strings("envp"), int("flags")]),
    call!(__NR_exit, &[int("status")]),
    call!(__NR_exit_group, &[int("status")]),
    call!(__NR_wait4, &[int("pid"), address("status").writes(INT, Filled::IfPositive).or_null(), int("options"),
        address("rusage").writes(RUSAGE, Filled::IfPositive).or_null()]),
    call!(__NR_waitid, &[int("which"), int("pid").only_if(|a| a[0] as u32 != linux::P_ALL),
        walk("infop", child_state).or_null(), int("options"), walk("ru", child_usage).or_null()]),
    call!(__NR_unshare, &[int("flags")]),
    call!(__NR_setns, &[fd("fd"), int("nstype")]),
    call!(__NR_pidfd_open, &[int("pid"), int("flags")]).gives(Outcome::Fd),
    call!(__NR_pidfd_getfd, &[fd("pidfd"), int("targetfd"), int("flags")]).gives(Outcome::Fd),
    call!(__NR_kcmp, &[int("pid1"), int("pid2"), int("type"), int("idx1").only_if(|a| matches!(a[2] as u32, 0 | 7)),
        int("idx2").only_if(|a| matches!(a[2] as u32, 0 | 7))]),
    call!(__NR_personality, &[int("persona")]),

    call!(__NR_getpid, &[]),
    call!(__NR_getppid, &[]),
    call!(__NR_getpgrp, &[]),
    call!(__NR_getpgid, &[int("pid")]),
    call!(__NR_setpgid, &[int("pid"), int("pgid")]),
    call!(__NR_getsid, &[int("pid")]),
    call!(__NR_setsid, &[]),
    call!(__NR_getuid, &[]),
    call!(__NR_getgid, &[]),
    call!(__NR_geteuid, &[]),
    call!(__NR_getegid, &[]),
    call!(__NR_setuid, &[int("uid")]),
    call!(__NR_setgid, &[int("gid")]),
    call!(__NR_setreuid, &[int("ruid"), int("euid")]),
    call!(__NR_setregid, &[int("rgid"), int("egid")]),
    call!(__NR_setresuid, &[int("ruid"), int("euid"), int("suid")]),
    call!(__NR_setresgid, &[int("rgid"), int("egid"), int("sgid")]),
    call!(__NR_getresuid, &[output("ruid", INT), output("euid", INT), output("suid", INT)]),
    call!(__NR_getresgid, &[output("rgid", INT), output("egid", INT), output("sgid", INT)]),
    call!(__NR_setfsuid, &[int("uid")]),
    call!(__NR_setfsgid, &[int("gid")]),
    call!(__NR_getgroups, &[int("size"), address("list").writes(array::<u32>(0), Filled::Items(4))]),
    call!(__NR_setgroups, &[int("size"), input("list", array::<u32>(0))]),
    call!(__NR_capget, &[walk("header", capability_header), walk("data", capabilities_out).or_null()]),
    call!(__NR_capset, &[walk("header", capability_header), walk("data", capabilities_in)]),

    call!(__NR_uname, &[output("buf", one::<system::new_utsname>())]),
    call!(__NR_sysinfo, &[output("info", one::<system::sysinfo>())]),
    call!(__NR_times, &[output("buf", one::<[i64; 4]>()).or_null()]),
    call!(__NR_getrusage, &[int("who"), output("usage", RUSAGE)]),
    call!(__NR_getrlimit, &[int("resource"), output("rlim", RLIMIT)]),
    call!(__NR_setrlimit, &[int("resource"), input("rlim", RLIMIT)]),
    call!(__NR_prlimit64,
        &[int("pid"), int("resource"), input("new_rlim", RLIMIT).or_null(), output("old_rlim", RLIMIT).or_null()]),

    call!(__NR_sched_yield, &[]),
    call!(__NR_getpriority, &[int("which"), int("who")]),
    call!(__NR_setpriority, &[int("which"), int("who"), int("prio")]),
    call!(__NR_ioprio_set, &[int("which"), int("who"), int("ioprio")]),
    call!(__NR_ioprio_get, &[int("which"), int("who")]),
    call!(__NR_sched_setparam, &[int("pid"), input("p", INT).or_null()]),
    call!(__NR_sched_getparam, &[int("pid"), output("p", INT).or_null()]),
    call!(__NR_sched_setscheduler, &[int("pid"), int("policy"), input("p", INT).or_null()]),
    call!(__NR_sched_getscheduler, &[int("pid")]),
    call!(__NR_sched_get_priority_max, &[int("policy")]),
    call!(__NR_sched_get_priority_min, &[int("policy")]),
    call!(__NR_sched_rr_get_interval, &[int("pid"), output("tp", TIMESPEC)]),
    call!(__NR_sched_setaffinity, &[int("pid"), int("len"), input("mask", array::<u8>(1))]),
    call!(__NR_sched_getaffinity, &[int("pid"), int("len"), received("mask", array::<u8>(1))]),
    call!(__NR_sched_setattr, &[int("pid"), walk("attr", schedule_in), int("flags")]),
    call!(__NR_sched_getattr, &[int("pid"), walk("attr", schedule_out), int("size"), int("flags")]),
    call!(__NR_getcpu, &[output("cpu", INT).or_null(), output("node", INT).or_null()]),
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
