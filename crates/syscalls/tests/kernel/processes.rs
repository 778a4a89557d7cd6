use libc::*;

use crate::scene::{Scene, play, run};

/// A child that sleeps and exits. It is a new program, since a fork's registers may hold the scene's pattern.
fn child(seconds: u32) -> u32 {
    std::process::Command::new("sleep").arg(seconds.to_string()).spawn().unwrap().id()
}

#[test]
fn identity_and_limits() {
    play(|s| {
        run!(s => SYS_uname, s.blank(390));
        run!(s => SYS_sysinfo, s.blank(112));
        run!(s => SYS_times, s.blank(32));
        run!(s => SYS_getrusage, RUSAGE_SELF, s.blank(144));
        run!(s => SYS_getrlimit, RLIMIT_STACK, s.blank(16));
        run!(s => SYS_prlimit64, 0, RLIMIT_STACK, 0, s.blank(16));
        run!(s => SYS_getresuid, s.blank(4), s.blank(4), s.blank(4));
        run!(s => SYS_getresgid, s.blank(4), s.blank(4), s.blank(4));
        run!(s => SYS_getgroups, 200, s.blank(800));
        run!(s => SYS_getgroups, 0, 0);
        let header = s.partly(8, &[(0, 4, 0)]);
        run!(s => SYS_capget, header, 0);
        s.put(header + 4, &[0; 4]);
        run!(s => SYS_capget, header, s.blank(24));
        run!(s => SYS_sched_getaffinity, 0, 1024, s.blank(1024));
        run!(s => SYS_sched_getparam, 0, s.blank(4));
        run!(s => SYS_sched_getattr, 0, s.blank(48), 48, 0);
        run!(s => SYS_sched_rr_get_interval, 0, s.blank(16));
        run!(s => SYS_getcpu, s.blank(4), s.blank(4));
        run!(s => SYS_get_robust_list, 0, s.blank(8), s.blank(8));
        for (option, size) in [(PR_GET_NAME, 16), (PR_GET_PDEATHSIG, 4), (PR_GET_CHILD_SUBREAPER, 4), (PR_GET_TSC, 4)] {
            run!(s => SYS_prctl, option, s.blank(size));
        }
        run!(s => SYS_prctl, PR_SET_NAME, s.bytes(b"fifteen letters"));
        run!(s => SYS_arch_prctl, 0x1003, s.blank(8));
        run!(s => SYS_seccomp, SECCOMP_GET_NOTIF_SIZES, 0, s.blank(6));
    });
}

#[test]
fn memory() {
    play(|s| {
        let pages = s.blank(3 * 4096);
        run!(s => SYS_mincore, pages, 2 * 4096 + 1, s.blank(3));
        let (from, to) = (s.bytes(b"abcdef"), s.blank(32));
        run!(s => SYS_process_vm_readv, std::process::id(), s.words(&[to, 32]), 1, s.words(&[from, 6]), 1, 0);
        run!(s => SYS_get_mempolicy, s.blank(4), s.blank(128), 1025, 0, 0);
        run!(s => SYS_move_pages, 0, 2, s.words(&[pages, pages + 4096]), 0, s.blank(8), 0);
    });
}

#[test]
fn children() {
    play(|s| {
        run!(s => SYS_wait4, child(0), s.blank(4), 0, s.blank(144));
        run!(s => SYS_waitid, P_PID, child(0), s.blank(128), WEXITED, s.blank(144));
        let sleeper = child(60);
        assert_eq!(run!(s => SYS_wait4, sleeper, s.blank(4), WNOHANG, s.blank(144)), 0);
        run!(s => SYS_waitid, P_PID, sleeper, s.blank(128), WEXITED | WNOHANG, s.blank(144));

        run!(s => SYS_ptrace, PTRACE_ATTACH, sleeper);
        run!(s => SYS_wait4, sleeper, 0, 0, 0);
        for (request, size) in
            [(PTRACE_GETREGS, 216), (PTRACE_GETFPREGS, 512), (PTRACE_GETSIGINFO, 128), (PTRACE_GETEVENTMSG, 8)]
        {
            run!(s => SYS_ptrace, request, sleeper, 0, s.blank(size));
        }
        run!(s => SYS_ptrace, PTRACE_PEEKUSER, sleeper, 0, s.blank(8));
        run!(s => SYS_ptrace, PTRACE_GET_SYSCALL_INFO, sleeper, 88, s.blank(88));
        let registers = s.blank(400);
        run!(s => SYS_ptrace, PTRACE_GETREGSET, sleeper, NT_PRSTATUS, s.words(&[registers, 400]));
        run!(s => SYS_kill, sleeper, SIGKILL);
        run!(s => SYS_wait4, sleeper, s.blank(4), 0, 0);
        run!(s => fails ECHILD, SYS_waitid, P_PID, sleeper, s.blank(128), WEXITED, s.blank(144));

        let word = s.text("word");
        run!(s => fails ENOENT, SYS_execve, s.path("none"), s.words(&[word, word, 0]), 0);
    });
}

/// Sends this thread `SIGUSR1` every few milliseconds.
fn interruptions(s: &mut Scene) -> u64 {
    extern "C" fn ignore(_: c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { signal(SIGUSR1, ignore as extern "C" fn(c_int) as sighandler_t) };
    let (timer, thread) = (s.blank(4), run!(s => SYS_gettid));
    let event = s.partly(64, &[(0, 8, 7), (8, 4, SIGUSR1 as u64), (12, 4, SIGEV_THREAD_ID as u64), (16, 4, thread)]);
    run!(s => SYS_timer_create, CLOCK_MONOTONIC, event, timer);
    let timer = s.get(timer, 4);
    run!(s => SYS_timer_settime, timer, 0, s.words(&[0, 3_000_000, 0, 3_000_000]), s.blank(32));
    timer
}

#[test]
fn interrupted_calls_leave_the_remaining_time() {
    play(|s| {
        run!(s => SYS_nanosleep, s.words(&[0, 0]), s.blank(16));
        let timer = interruptions(s);
        run!(s => SYS_timer_gettime, timer, s.blank(32));
        run!(s => fails EINTR, SYS_nanosleep, s.words(&[100, 0]), s.blank(16));
        run!(s => fails EINTR, SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, s.words(&[100, 0]), s.blank(16));
        run!(s => fails EINTR, SYS_clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, s.words(&[1 << 32, 0]), s.blank(16));
        run!(s => fails EINTR, SYS_select, 0, 0, 0, 0, s.words(&[100, 0]));
        run!(s => fails EINTR, SYS_ppoll, s.partly(8, &[(0, 4, u64::MAX)]), 1, s.words(&[100, 0]), 0, 0);
        let (set, old) = (s.words(&[1 << (SIGUSR1 - 1)]), s.blank(8));
        run!(s => SYS_rt_sigprocmask, SIG_BLOCK, set, old, 8);
        run!(s => SYS_rt_sigtimedwait, set, s.blank(128), 0, 8);
        run!(s => SYS_timer_delete, timer);
        run!(s => SYS_rt_sigpending, s.blank(8), 8);
        run!(s => SYS_rt_sigprocmask, SIG_SETMASK, old, 0, 8);
    });
}

#[test]
fn clocks_signals_and_futexes() {
    play(|s| {
        run!(s => SYS_time, s.blank(8));
        run!(s => SYS_gettimeofday, s.blank(16), s.blank(8));
        run!(s => SYS_clock_gettime, CLOCK_REALTIME, s.blank(16));
        run!(s => SYS_clock_getres, CLOCK_REALTIME, s.blank(16));
        run!(s => SYS_getitimer, ITIMER_REAL, s.blank(32));
        run!(s => SYS_setitimer, ITIMER_REAL, s.words(&[0; 4]), s.blank(32));
        // The kernel hands the padding back as it came.
        run!(s.loosely() => SYS_adjtimex, s.partly(208, &[(0, 4, 0)]));
        let timer = run!(s => SYS_timerfd_create, CLOCK_MONOTONIC, 0);
        run!(s => SYS_timerfd_settime, timer, 0, s.words(&[0, 0, 9, 0]), s.blank(32));
        run!(s => SYS_timerfd_gettime, timer, s.blank(32));

        run!(s => SYS_rt_sigaction, SIGUSR2, s.partly(32, &[(0, 8, 0), (8, 8, 0), (24, 8, 0)]), s.blank(32), 8);
        let old = s.blank(24);
        run!(s => SYS_sigaltstack, s.partly(24, &[(8, 4, SS_DISABLE as u64)]), old);
        run!(s => SYS_sigaltstack, old, 0);

        let word = s.int(0);
        run!(s => fails ETIMEDOUT, SYS_futex, word, FUTEX_WAIT | FUTEX_PRIVATE_FLAG, 0, s.words(&[0, 1]));
        run!(s => SYS_futex, s.blank(0), FUTEX_WAKE, 1, 1, 1);
        run!(s => SYS_futex, word, FUTEX_LOCK_PI, 0, 0);
        run!(s => SYS_futex, word, FUTEX_UNLOCK_PI);
        run!(s => SYS_futex, word, FUTEX_WAKE_OP, 1, 1, s.int(0), 7 << 12);
        run!(s => fails EAGAIN, SYS_futex_waitv, s.words(&[1, word, 2]), 1, 0, 0);
    });
}

#[test]
fn queues_semaphores_and_segments() {
    play(|s| {
        let queue = run!(s => SYS_msgget, IPC_PRIVATE, 0o600);
        run!(s => SYS_msgsnd, queue, s.words(&[1, 42]), 8, 0);
        run!(s => SYS_msgrcv, queue, s.blank(72), 64, 0, 0);
        run!(s => SYS_msgctl, queue, IPC_STAT, s.blank(120));
        run!(s => SYS_msgctl, queue, IPC_INFO, s.blank(32));
        run!(s => SYS_msgctl, queue, IPC_RMID, 0);

        let set = run!(s => SYS_semget, IPC_PRIVATE, 3, 0o600);
        run!(s => SYS_semctl, set, 0, SETALL, s.bytes(&[1, 0, 2, 0, 3, 0]));
        run!(s => SYS_semop, set, s.bytes(&[0, 0, 1, 0, 0, 0]), 1);
        run!(s => SYS_semctl, set, 0, GETALL, s.blank(6));
        run!(s => SYS_semctl, set, 0, IPC_STAT, s.blank(104));
        run!(s => SYS_semctl, set, 0, IPC_INFO, s.blank(40));
        run!(s => SYS_semctl, set, 0, IPC_RMID);

        let (segment, status) = (run!(s => SYS_shmget, IPC_PRIVATE, 4096, 0o600), s.blank(112));
        run!(s => SYS_shmctl, segment, IPC_STAT, status);
        run!(s => SYS_shmctl, segment, IPC_SET, s.partly(112, &[(4, 8, s.get(status + 4, 8)), (20, 4, 0o600)]));
        run!(s => SYS_shmctl, segment, IPC_INFO, s.blank(72));
        run!(s => SYS_shmctl, segment, 14, s.blank(48));
        run!(s => SYS_shmctl, segment, IPC_RMID, 0);

        let name = s.text(&format!("vakt-test-{}", std::process::id()));
        let queue = run!(s => SYS_mq_open, name, O_CREAT | O_RDWR, 0o600, s.partly(64, &[(8, 8, 2), (16, 8, 32)]));
        run!(s => SYS_mq_unlink, name);
        run!(s => SYS_mq_timedsend, queue, s.bytes(b"abc"), 3, 1, 0);
        run!(s => SYS_mq_timedreceive, queue, s.blank(32), 32, s.blank(4), 0);
        run!(s => SYS_mq_getsetattr, queue, 0, s.blank(64));
    });
}

#[test]
fn keys() {
    play(|s| {
        let key = run!(s => SYS_add_key, s.text("user"), s.text("test"), s.bytes(b"abc"), 3, KEY_SPEC_THREAD_KEYRING);
        run!(s => SYS_keyctl, KEYCTL_READ, key, s.blank(64), 64);
        run!(s => SYS_keyctl, KEYCTL_DESCRIBE, key, s.blank(200), 200);
        run!(s => SYS_keyctl, KEYCTL_INVALIDATE, key);
    });
}
