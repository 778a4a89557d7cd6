//! Signals.

use super::words::*;

/// The kernel takes the number from the argument, and what follows the code depends on it.
const QUEUED: &[Field] = &[Field("", 8, 4)];

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_rt_sigaction, &[int("signum"), walk("act", action).or_null(),
        output("oldact", one::<linux::kernel_sigaction>()).or_null(), long("sigsetsize")]),
    call!(__NR_rt_sigprocmask, &[int("how").only_if(|a| a[1] != 0), input("set", SIGSET).or_null(),
        output("oldset", SIGSET).or_null(), long("sigsetsize")]),
    call!(__NR_rt_sigreturn, &[]),
    call!(__NR_rt_sigpending, &[output("set", Computed(|a| a[1].min(8))), long("sigsetsize")]),
    call!(__NR_rt_sigtimedwait, &[input("set", SIGSET), output("info", SIGINFO).or_null(),
        input("timeout", TIMESPEC).or_null(), long("sigsetsize")]),
    call!(__NR_rt_sigsuspend, &[input("mask", SIGSET), long("size")]),
    call!(__NR_sigaltstack, &[walk("ss", stack).or_null(), output("oss", one::<linux::stack_t>()).or_null()]),
    call!(__NR_pause, &[]),
    call!(__NR_restart_syscall, &[]),
    call!(__NR_kill, &[int("pid"), int("signal")]),
    call!(__NR_tkill, &[int("tid"), int("sig")]),
    call!(__NR_tgkill, &[int("tgid"), int("tid"), int("sig")]),
    call!(__NR_rt_sigqueueinfo, &[int("pid"), int("sig"), fields("uinfo", QUEUED)]),
    call!(__NR_rt_tgsigqueueinfo, &[int("tgid"), int("pid"), int("sig"), fields("uinfo", QUEUED)]),
    call!(__NR_pidfd_send_signal, &[fd("pidfd"), int("sig"), fields("info", QUEUED).or_null(), int("flags")]),
    call!(__NR_signalfd, &[fd("fd"), input("sigmask", SIGSET), long("sigsetsize")])
        .gives(Outcome::FdIf(|a| a[0] as i32 == -1)),
    call!(__NR_signalfd4, &[fd("fd"), input("sigmask", SIGSET), long("sigsetsize"), int("flags")])
        .gives(Outcome::FdIf(|a| a[0] as i32 == -1)),
];

fn action(call: &mut Visit, action: u64) {
    call.fields(action, &[Field("->sa_handler", 0, 8), Field("->sa_mask", 24, 8), Field("->sa_flags", 8, 4)], 32);
    if call.memory.u32(at(action, 8)).is_some_and(|flags| has(flags, linux::SA_RESTORER)) {
        call.read("->sa_restorer", at(action, 16), 8);
    }
}

fn stack(call: &mut Visit, stack: u64) {
    call.read("->ss_flags", at(stack, 8), 4);
    if call.memory.u32(at(stack, 8)).is_some_and(|flags| !has(flags, linux::SS_DISABLE)) {
        call.fields(stack, &[Field("->ss_sp", 0, 8), Field("->ss_size", 16, 8)], 24);
    }
}

/// `struct sigevent`. The value is a union that the kernel only hands back.
pub(super) fn notification(call: &mut Visit, event: u64) {
    call.read(".sigev_notify", at(event, 12), 4);
    let Some(how) = call.memory.u32(at(event, 12)).filter(|&how| how != linux::SIGEV_NONE.into()) else { return };
    call.carry(".sigev_value", event, 8);
    call.read(".sigev_signo", at(event, 8), 4);
    if has(how, linux::SIGEV_THREAD_ID) {
        call.read(".sigev_notify_thread_id", at(event, 16), 4);
    }
}
