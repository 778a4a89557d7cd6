//! The table, by subject. Parameters carry the names that Valgrind's suppressions use.
//!
//! Sizes and constants come from the kernel's headers through `linux-raw-sys`. Offsets are written out, and the tests
//! hold them against the running kernel.

mod admin;
mod bpf;
mod fcntl;
mod files;
mod io;
mod ioctl;
mod ipc;
mod memory;
mod message;
mod prctl;
mod process;
mod ptrace;
mod signals;
mod sockets;
mod threads;
mod time;

/// What every part of the table is written with.
mod words {
    pub(super) use linux_raw_sys::general as linux;

    pub(super) use crate::param::Len::{Arg, Bytes, Computed};
    pub(super) use crate::param::*;
    pub(super) use crate::syscall::{Commands, Outcome, call, case};
    pub(super) use crate::visit::{Visit, at};
    pub(super) use crate::{Args, Syscall};

    pub(super) const INT: Len = one::<i32>();
    pub(super) const LONG: Len = one::<i64>();
    pub(super) const TIMESPEC: Len = one::<linux::timespec>();
    pub(super) const TIMEVAL: Len = one::<linux::timeval>();
    pub(super) const SIGSET: Len = one::<linux::kernel_sigset_t>();
    pub(super) const SIGINFO: Len = one::<linux::siginfo>();
}

use crate::Syscall;
use crate::param::GUESSED;
use vakt_abi::FIRST_ABSENT_CALL;

const SUBJECTS: &[&[Syscall]] = &[
    admin::CALLS,
    bpf::CALLS,
    fcntl::CALLS,
    files::CALLS,
    io::CALLS,
    ioctl::CALLS,
    ipc::CALLS,
    memory::CALLS,
    prctl::CALLS,
    process::CALLS,
    ptrace::CALLS,
    signals::CALLS,
    sockets::CALLS,
    threads::CALLS,
    time::CALLS,
];

static BY_NUMBER: [Option<&Syscall>; 512] = {
    let mut table = [None; 512];
    let mut subjects = SUBJECTS;
    while let [subject, later @ ..] = subjects {
        let mut calls = *subject;
        while let [call, rest @ ..] = calls {
            if call.number < FIRST_ABSENT_CALL {
                assert!(table[call.number as usize].is_none(), "two rows have one number");
                table[call.number as usize] = Some(call);
            }
            calls = rest;
        }
        subjects = later;
    }
    table
};

/// Stands in for a call that [`lookup`] does not find. It checks nothing, and finds what was written by comparing.
pub static UNKNOWN: Syscall = Syscall::new(u32::MAX, "unknown", &[GUESSED; 6]).unknown();

/// The call with this number. As in the kernel, only the low 32 bits count.
pub fn lookup(number: u64) -> Option<&'static Syscall> {
    *BY_NUMBER.get(number as u32 as usize)?
}

/// Also finds the calls that this processor lacks, whose rows still serve to describe other things.
pub(crate) fn row(number: u32) -> Option<&'static Syscall> {
    lookup(number.into()).or_else(|| SUBJECTS.iter().copied().flatten().find(|call| call.number == number))
}

/// The same by the kernel's name for the call.
pub fn named(name: &str) -> Option<&'static Syscall> {
    SUBJECTS.iter().copied().flatten().find(|call| call.name() == name)
}

/// A number from `/proc/self/fdinfo`, for the few calls whose effect depends on what a descriptor is.
fn descriptor_fact(fd: u64, key: &str, radix: u32) -> Option<u64> {
    let facts = std::fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", fd as u32)).ok()?;
    let value = facts.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    u64::from_str_radix(value.trim(), radix).ok()
}
