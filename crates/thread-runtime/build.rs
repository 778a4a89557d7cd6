//! Writes one line of Rust for each function of the C library that the runtime replaces. See `src/library.rs`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use vakt_libc::{Body, Library, TABLES};

/// They carry messages or make descriptors. Those that the table lacks touch no memory that matters.
const MESSAGES: &str = "write writev pwrite pwrite64 pwritev pwritev2 send sendto sendmsg sendmmsg shutdown eventfd_write \
    timerfd_settime read readv pread pread64 preadv preadv2 recv recvfrom recvmsg recvmmsg eventfd_read __read_chk __recv_chk \
    __recvfrom_chk connect accept accept4 fcntl fcntl64 flock lockf dup dup2 dup3 epoll_ctl poll __poll_chk ppoll select \
    pselect epoll_wait epoll_pwait eventfd timerfd_create socketpair sendfile splice tee kill pthread_kill sigqueue \
    pthread_sigqueue timer_settime setitimer alarm sigtimedwait sigwaitinfo mq_send mq_timedsend mq_receive \
    mq_timedreceive msgsnd msgrcv semop semtimedop open open64 openat openat64 creat";
/// Other modules replace these, here or in the common runtime. Some return twice, or never.
const ELSEWHERE: &str = "close mmap mmap64 munmap mremap sigaction signal sigwait flockfile ftrylockfile funlockfile \
    dlopen dlclose chroot setrlimit setrlimit64 prlimit prlimit64 makecontext swapcontext getcontext setcontext \
    setjmp _setjmp __sigsetjmp longjmp _longjmp siglongjmp __longjmp_chk vfork fork _exit pthread_once \
    pthread_barrier_init pthread_barrier_destroy pthread_barrier_wait";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let (mut text, mut messages) = (String::new(), BTreeSet::from_iter(MESSAGES.split(' ')));
    for (table, functions) in TABLES.iter().enumerate() {
        for (row, function) in functions.iter().enumerate() {
            // A configure script would take any function that the runtime defines for present.
            let is_wanted = function.library == Library::C
                && !function.synchronises
                && !function.has_older_version
                && !function.uses_only_handles();
            for named in function.named().filter(|it| is_wanted && !ELSEWHERE.split(' ').any(|name| name == it.name)) {
                let (name, row) = (named.name, format!("&vakt_libc::TABLES[{table}][{row}]"));
                match function.body {
                    Body::Text(operation) => {
                        let (job, flags) = (operation.job, operation.flags);
                        let form = if operation.argument_count() <= 3 { "short" } else { "long" };
                        writeln!(text, "string_function!({form} {name}, {job:?}, {flags});")?;
                    }
                    _ => {
                        let (next, is_message) = (named.list_form.unwrap_or(name), messages.remove(name));
                        let form = named.list_form.map(|_| named.takes_list());
                        let traits = format!("{form:?}, {is_message}, {}", function.is_signal_unsafe());
                        writeln!(text, "described_function!({name}, {next}, Some({row}), {traits});")?;
                    }
                }
            }
        }
    }
    for name in messages {
        writeln!(text, "described_function!({name}, {name}, None, None, true, false);")?;
    }
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("library.rs"), text)?)
}
