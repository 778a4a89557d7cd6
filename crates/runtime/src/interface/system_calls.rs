//! The hooks with which a program that makes a system call by hand has its buffers checked.
//!
//! The table of system calls says what each call touches, and all of that is checked before the call.

use crate::{checks, process, program};
use std::sync::OnceLock;
use vakt_syscalls::{Access, Args, Syscall};

/// The hooks go by the kernel's inner names, which are not always those of the calls.
const OTHER_NAMES: [(&str, &str); 6] = [
    ("newstat", "stat"),
    ("newlstat", "lstat"),
    ("newfstat", "fstat"),
    ("newuname", "uname"),
    ("sendfile64", "sendfile"),
    ("umount", "umount2"),
];
/// These are the calls on the right, with no address.
const SHORT_FORMS: [(&str, &str); 2] = [("send", "sendto"), ("recv", "recvfrom")];
const HIGHEST_NUMBER: u64 = 511;

struct Program;

impl vakt_syscalls::Memory for Program {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        program::read(address, buffer)
    }
}

/// `None` for a call that only other processors have.
fn find(hook: &str) -> Option<&'static Syscall> {
    let name = OTHER_NAMES.iter().chain(&SHORT_FORMS).find(|pair| pair.0 == hook).map_or(hook, |pair| pair.1);
    (0..=HIGHEST_NUMBER).filter_map(vakt_syscalls::lookup).find(|call| call.name() == name)
}

#[inline(never)]
fn before(hook: &str, found: &OnceLock<Option<&'static Syscall>>, mut arguments: Args) {
    let Some(call) = found.get_or_init(|| find(hook)) else { return };
    if SHORT_FORMS.iter().any(|pair| pair.0 == hook) {
        arguments[4..].fill(0);
    }
    call.before(&arguments, &Program, &mut |effect| {
        let check = if effect.access == Access::MayWrite { checks::writes } else { checks::reads };
        // The kernel refuses an address that is not mapped, and the program may count on that.
        if program::read(effect.range.start, &mut [0]) {
            check(effect.range.start, effect.range.end - effect.range.start);
        }
    });
}

macro_rules! hooks {
    ($($name:ident)+) => {
        export! {$(
            fn ["__sanitizer_syscall_pre_impl_", stringify!($name)](a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) {
                static FOUND: OnceLock<Option<&Syscall>> = OnceLock::new();
                before(stringify!($name), &FOUND, [a, b, c, d, e, f]);
            }
            fn ["__sanitizer_syscall_post_impl_", stringify!($name)]() {}
        )+}
    };
}

export! {
    /// No handler of `pthread_atfork` runs, and the child must not be left with a lock that another thread holds.
    fn __sanitizer_syscall_pre_impl_fork() {
        process::before_fork();
    }

    fn __sanitizer_syscall_post_impl_fork(result: u64) {
        if result == 0 { process::in_child() } else { process::after_fork() }
    }
}

hooks! {
    accept accept4 access acct add_key adjtimex alarm bdflush bind brk capget capset chdir chmod chown chown16 chroot
    clock_adjtime clock_getres clock_gettime clock_nanosleep clock_settime close connect creat delete_module dup dup2
    dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 exit exit_group
    faccessat fanotify_init fanotify_mark fchdir fchmod fchmodat fchown fchown16 fchownat fcntl fcntl64 fdatasync
    fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstat64 fstatat64 fstatfs fstatfs64 fsync ftruncate
    futex futimesat get_mempolicy get_robust_list getcpu getcwd getdents getdents64 getegid getegid16 geteuid geteuid16
    getgid getgid16 getgroups getgroups16 gethostname getitimer getpeername getpgid getpgrp getpid getppid getpriority
    getresgid getresgid16 getresuid getresuid16 getrlimit getrusage getsid getsockname getsockopt gettid gettimeofday
    getuid getuid16 getxattr init_module inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel
    io_destroy io_getevents io_setup io_submit ioctl ioperm ioprio_get ioprio_set ipc kexec_load keyctl kill lchown
    lchown16 lgetxattr link linkat listen listxattr llistxattr llseek lookup_dcookie lremovexattr lseek lsetxattr lstat
    lstat64 madvise mbind migrate_pages mincore mkdir mkdirat mknod mknodat mlock mlockall mmap_pgoff mount move_pages
    mprotect mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink mremap msgctl msgget msgrcv msgsnd
    msync munlock munlockall munmap name_to_handle_at nanosleep newfstat newfstatat newlstat newstat newuname ni_syscall
    nice old_getrlimit old_mmap old_readdir old_select oldumount olduname open open_by_handle_at openat pause
    pciconfig_iobase pciconfig_read pciconfig_write perf_event_open personality pipe pipe2 pivot_root poll ppoll pread64
    preadv prlimit64 process_vm_readv process_vm_writev pselect6 ptrace pwrite64 pwritev quotactl read readlink
    readlinkat readv reboot recv recvfrom recvmmsg recvmsg remap_file_pages removexattr rename renameat request_key
    restart_syscall rmdir rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigtimedwait rt_tgsigqueueinfo
    sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getparam sched_getscheduler
    sched_rr_get_interval sched_setaffinity sched_setparam sched_setscheduler sched_yield select semctl semget semop
    semtimedop send sendfile sendfile64 sendmmsg sendmsg sendto set_mempolicy set_robust_list set_tid_address
    setdomainname setfsgid setfsgid16 setfsuid setfsuid16 setgid setgid16 setgroups setgroups16 sethostname setitimer
    setns setpgid setpriority setregid setregid16 setresgid setresgid16 setresuid setresuid16 setreuid setreuid16
    setrlimit setsid setsockopt settimeofday setuid setuid16 setxattr sgetmask shmat shmctl shmdt shmget shutdown
    sigaction sigaltstack signal signalfd signalfd4 sigpending sigprocmask socket socketcall socketpair splice
    spu_create spu_run ssetmask stat stat64 statfs statfs64 stime swapoff swapon symlink symlinkat sync syncfs sysctl
    sysfs sysinfo syslog tee tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime
    timerfd_create timerfd_gettime timerfd_settime times tkill truncate umask umount uname unlink unlinkat unshare
    uselib ustat utime utimensat utimes vfork vhangup vmsplice wait4 waitid waitpid write writev
}
