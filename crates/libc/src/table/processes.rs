//! Processes, signals, threads and what they share.

use super::words::*;
use crate::Access;
use libc::{pthread_attr_t, sched_param, siginfo_t, timespec};

const SIGNALS_OUT: Parameter = WORD_OUT;
const ATTRIBUTES: Parameter = reads::<pthread_attr_t>();
const MUTEX: Parameter = Handle(size_of::<libc::pthread_mutex_t>() as u8);
const SEMAPHORE: Parameter = Handle(size_of::<libc::sem_t>() as u8);
const TEXTS: Parameter = Walk(text_list, false);

#[rustfmt::skip]
pub(super) const CALLS: &[Function] = &[
    idle("_exit vfork __cxa_atexit signal dlclose mmap mmap64 mprotect mlock munlock mlockall munlockall"),
    idle("longjmp _longjmp siglongjmp __longjmp_chk makecontext swapcontext munmap pthread_detach pthread_exit"),
    call("system", &[PATH], "WHOLE(TEXT(''))").output(),
    kernel("execve", "execve", 3, "TEXT('none'), OBJ(two_pointers, INNER(TEXT('a'))), OBJ(char *)").output(),
    kernel("execv", "execve", 2, "TEXT('none'), OBJ(two_pointers, INNER(TEXT('a')))").output(),
    call("execvp", &[PATH, TEXTS], "TEXT('./none'), OBJ(two_pointers, INNER(TEXT('a')))").output(),
    call("posix_spawn posix_spawnp", &[Writes(BytesIfZero(4)), PATH, V, V, TEXTS, TEXTS],
        "NULL, WHOLE(TEXT('./none')), NULL, NULL, WHOLE(OBJ(two_pointers, 'a')), WHOLE(OBJ(char *))").versioned(),
    call("wait", &[Walk(status::<4>, true)], "(child(), BUF(4))"),
    call("wait3", &[Walk(status::<4>, true), V, Walk(status::<{ size_of::<libc::rusage>() }>, true)], "BUF(4), (child(), 0), OBJ(struct rusage)"),
    kernel("waitpid", "wait4", 3, "child(), BUF(4), 0"),
    kernel("wait4", "wait4", 4, "child(), BUF(4), 0, OBJ(struct rusage)"),
    kernel("waitid", "waitid", 4, "P_PID, child(), BUF(28), WEXITED"),
    call("argp_parse", &[Reads(Bytes(56)), V, Walk(counted_texts, false), V, Writes(BytesIfZero(4)), V],
        "WHOLE(OBJ(struct argp)), 1, WHOLE(OBJ(char *, INNER(WHOLE(TEXT('a'))))), ARGP_SILENT, BUF(4), NULL"),
    call("getenv secure_getenv unsetenv", &[TEXT], "TEXT('NONE')"),
    call("setenv", &[TEXT, TEXT, V], "TEXT('SOME'), TEXT('abc'), 1"),
    call("putenv", &[Keeps(STRING)], "KEPT(TEXT('NONE'))"),
    kernel("uname", "uname", 1, "OBJ(struct utsname)"),
    kernel("sysinfo", "sysinfo", 1, "OBJ(struct sysinfo)"),
    kernel("getrusage", "getrusage", 2, "RUSAGE_SELF, OBJ(struct rusage)"),
    kernel("getrlimit getrlimit64", "getrlimit", 2, "RLIMIT_CORE, OBJ(struct rlimit)"),
    call("setrlimit setrlimit64", &[V, reads::<libc::rlimit>()], "RLIMIT_CORE, OBJ(struct rlimit)"),
    kernel("getresuid", "getresuid", 3, "BUF(4), BUF(4), BUF(4)"),
    kernel("getresgid", "getresgid", 3, "BUF(4), BUF(4), BUF(4)"),
    kernel("capget", "capget", 2, "OBJ(two_ints, 0x20080522), BUF(24)"),
    kernel("capset", "capset", 2, "OBJ(two_ints, 0x20080522, -1), BUF(24)"),
    kernel("prctl", "prctl", 5, "PR_GET_NAME, BUF(16), 0L, 0L, 0L"),
    call("ptrace", &[V, V, V, Walk(traced, true)], "PTRACE_GETEVENTMSG, -1, NULL, spare"),
    kernel("mincore", "mincore", 3, "(long)spare & -getpagesize(), 1, BUF(1)"),
    transfer("process_vm_readv", "process_vm_readv", 6,
        "getpid(), OBJ(struct iovec, INNER(BUF(3)), 3), 1, OBJ(struct iovec, spare, 3), 1, 0"),
    transfer("process_vm_writev", "process_vm_writev", 6,
        "getpid(), OBJ(struct iovec, INNER(BUF(3)), 3), 1, OBJ(struct iovec, spare, 3), 1, 0"),
    call("getloadavg", &[filled(8, None), V], "BUF(24), 3"),
    call("confstr", &[V, filled(1, Some(2)), V], "_CS_PATH, BUF(3), 3"),
    call("__confstr_chk", &[V, filled(1, Some(2)), V, room(1, bytes(2))], "_CS_PATH, BUF(3), 3, ANY"),
    kernel("sched_getparam", "sched_getparam", 2, "0, OBJ(struct sched_param)"),
    call("sched_getaffinity", &[V, V, Writes(bytes(1))], "0, sizeof(cpu_set_t), OBJ(cpu_set_t)").versioned(),
    kernel("msgsnd", "msgsnd", 4, "-1, BUF(11), 3, 0"),
    transfer("msgrcv", "msgrcv", 5, "queue(), BUF(11), 3, 0L, IPC_NOWAIT"),
    kernel("shmctl", "shmctl", 3, "-1, IPC_SET, spare"),

    call("sigemptyset sigfillset sigpending", &[SIGNALS_OUT], "BUF(8)"),
    call("sigaddset sigdelset", &[SIGNALS_OUT, V], "BUF(8), SIGUSR1"),
    call("sigandset sigorset", &[SIGNALS_OUT, SIGNALS, SIGNALS], "BUF(8), BUF(8), BUF(8)"),
    call("sigprocmask pthread_sigmask", &[V, SIGNALS, SIGNALS_OUT], "SIG_BLOCK, BUF(8), BUF(8)"),
    call("sigaction", &[V, reads::<libc::sigaction>(), writes::<libc::sigaction>()],
        "SIGUSR2, WHOLE(OBJ(struct sigaction)), OBJ(struct sigaction)"),
    kernel("sigaltstack", "sigaltstack", 2, "NULL, OBJ(stack_t)"),
    call("sigwait", &[SIGNALS, Writes(BytesIfZero(4))], "OBJ(long, pending()), BUF(4)"),
    call("sigwaitinfo", &[SIGNALS, Walk(status::<{ size_of::<siginfo_t>() }>, true)], "OBJ(long, pending()), OBJ(siginfo_t)"),
    call("sigtimedwait", &[SIGNALS, Walk(status::<{ size_of::<siginfo_t>() }>, true), reads::<timespec>()],
        "OBJ(long, pending()), OBJ(siginfo_t), OBJ(struct timespec)"),

    call("pthread_create", &[WORD_OUT, ATTRIBUTES, V, V], "BUF(8), NULL, idle, NULL").synchronising(),
    call("pthread_join", &[V, Writes(BytesIfZero(8))], "thread(), BUF(8)").synchronising(),
    call("pthread_tryjoin_np", &[V, Writes(BytesIfZero(8))], "ended_thread(), BUF(8)").synchronising(),
    call("pthread_timedjoin_np", &[V, Writes(BytesIfZero(8)), reads::<timespec>()],
        "ended_thread(), BUF(8), WHOLE(OBJ(struct timespec))").synchronising(),
    call("pthread_clockjoin_np", &[V, Writes(BytesIfZero(8)), V, reads::<timespec>()],
        "ended_thread(), BUF(8), CLOCK_MONOTONIC, WHOLE(OBJ(struct timespec))").synchronising(),
    call("pthread_getaffinity_np", &[V, V, Writes(bytes(1))], "pthread_self(), sizeof(cpu_set_t), OBJ(cpu_set_t)").versioned(),
    call("pthread_setname_np", &[V, TEXT], "pthread_self(), TEXT('abc')").synchronising(),
    call("pthread_getname_np", &[V, Writes(bytes(2)), V], "pthread_self(), BUF(16), 16"),
    call("pthread_getcpuclockid", &[V, INT_OUT], "pthread_self(), BUF(4)"),
    call("pthread_getschedparam", &[V, INT_OUT, writes::<sched_param>()], "pthread_self(), BUF(4), OBJ(struct sched_param)"),
    call("pthread_setcancelstate pthread_setcanceltype", &[V, INT_OUT], "0, BUF(4)"),
    call("pthread_attr_getdetachstate pthread_attr_getinheritsched pthread_attr_getschedparam pthread_attr_getschedpolicy \
        pthread_attr_getscope", &[ATTRIBUTES, INT_OUT], "WHOLE(OBJ(pthread_attr_t)), BUF(4)"),
    call("pthread_attr_getguardsize pthread_attr_getstacksize", &[ATTRIBUTES, WORD_OUT], "WHOLE(OBJ(pthread_attr_t)), BUF(8)"),
    call("pthread_attr_getstack", &[ATTRIBUTES, WORD_OUT, WORD_OUT], "WHOLE(OBJ(pthread_attr_t)), BUF(8), BUF(8)"),
    call("pthread_attr_getaffinity_np", &[ATTRIBUTES, V, Writes(bytes(1))], "WHOLE(OBJ(pthread_attr_t)), 8, BUF(8)").versioned(),
    call("pthread_barrierattr_getpshared pthread_condattr_getclock pthread_condattr_getpshared \
        pthread_mutexattr_getprioceiling pthread_mutexattr_getprotocol pthread_mutexattr_getpshared \
        pthread_mutexattr_getrobust pthread_mutexattr_gettype pthread_rwlockattr_getkind_np pthread_rwlockattr_getpshared",
        &[V, INT_OUT], "spare, BUF(4)"),
    call("pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock", &[MUTEX], "HANDLE(OBJ(pthread_mutex_t))").synchronising(),
    // No program can be linked against these any more, and each is the code of a function above.
    idle("__pthread_mutex_lock __pthread_mutex_unlock pthread_mutexattr_getrobust_np"),
    call("sem_init", &[SEMAPHORE, V, V], "HANDLE(OBJ(sem_t)), 0, 0").synchronising(),
    call("sem_destroy sem_post sem_wait sem_trywait", &[SEMAPHORE], "HANDLE(OBJ(sem_t, .__align = 1))").synchronising(),
    call("sem_timedwait", &[SEMAPHORE, reads::<timespec>()], "HANDLE(OBJ(sem_t)), OBJ(struct timespec)").synchronising(),
    call("sem_getvalue", &[SEMAPHORE, INT_OUT], "HANDLE(OBJ(sem_t)), BUF(4)"),
    call("sem_open", &[TEXT, V], "TEXT('no/ne'), 0"),
    call("sem_unlink", &[TEXT], "TEXT('no/ne')"),
];

/// A list of strings that ends with a null pointer.
fn text_list(call: &mut Visit, list: u64) {
    let count =
        (list..u64::MAX).step_by(8).take_while(|&slot| word(call, slot).is_some_and(|text| text != 0)).count() as u64;
    call.read(list, 8 * (count + 1));
    texts_of(call, list, count);
}

/// The same for a list with as many as the second argument says.
fn counted_texts(call: &mut Visit, list: u64) {
    let count = u64::try_from(call.argument(1) as i32).unwrap_or(0);
    call.read(list, 8 * count);
    texts_of(call, list, count);
}

fn texts_of(call: &mut Visit, list: u64, count: u64) {
    for index in 0..count {
        let text = word(call, list + 8 * index).filter(|&text| call.caller.can_read(text));
        call.read_text(text.unwrap_or(0), 1, u64::MAX);
    }
}

fn word(call: &Visit, address: u64) -> Option<u64> {
    call.caller.can_read(address).then(|| call.load(address, 8)).flatten()
}

/// Filled if the result names a process or a signal. If there is none yet, it might have been.
fn status<const SIZE: usize>(call: &mut Visit, status: u64) {
    match call.count() {
        Some(0) => call.effect(Access::Keep, status, SIZE as u64),
        Some(_) => call.write(status, SIZE as u64),
        None => {}
    }
}

/// The library's `ptrace` differs from the kernel's, and what most requests move depends on the processor.
fn traced(call: &mut Visit, data: u64) {
    match (call.argument(0) as u32, call.count()) {
        (libc::PTRACE_GETEVENTMSG, Some(0)) => call.write(data, 8),
        (libc::PTRACE_GETSIGINFO, Some(0)) => call.write(data, size_of::<siginfo_t>() as u64),
        (libc::PTRACE_SETSIGINFO, Some(0)) => call.read(data, size_of::<siginfo_t>() as u64),
        (request @ (libc::PTRACE_GETREGSET | libc::PTRACE_SETREGSET), Some(0)) => {
            let [start, size] = [data, data + 8].map(|field| call.load(field, 8).unwrap_or(0));
            call.write(data, 16);
            if request == libc::PTRACE_GETREGSET { call.write(start, size) } else { call.read(start, size) }
        }
        _ => {}
    }
}
