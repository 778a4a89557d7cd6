//! System calls: the messages that threads send each other through the kernel, and the buffers that carry them.

use crate::objects::{KERNEL, file_key};
use crate::worker::Worker;
use std::os::unix::fs::MetadataExt;
use vakt_engine::Thread;

/// What a call means for the order of accesses.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// These four take a descriptor first.
    Write,
    Read,
    Close,
    /// It takes or gives up a lock on a file.
    Lock,
    Send,
    Receive,
    Exchange,
}

const ROLES: &[(Role, &[&str])] = &[
    (Role::Write, &["write", "writev", "pwrite64", "pwritev", "pwritev2"]),
    (Role::Read, &["read", "readv", "pread64", "preadv", "preadv2"]),
    (Role::Close, &["close"]),
    (Role::Lock, &["flock", "fcntl"]),
    (Role::Send, &["sendto", "sendmsg", "sendmmsg", "shutdown", "connect", "epoll_ctl", "mq_timedsend", "msgsnd"]),
    (Role::Send, &["kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_send_signal"]),
    (Role::Send, &["timer_settime", "timerfd_settime", "setitimer", "alarm", "io_submit", "vmsplice"]),
    (Role::Receive, &["recvfrom", "recvmsg", "recvmmsg", "accept", "accept4", "mq_timedreceive", "msgrcv"]),
    (Role::Receive, &["poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait", "epoll_pwait2"]),
    (Role::Receive, &["rt_sigtimedwait", "io_getevents", "io_pgetevents"]),
    (Role::Exchange, &["semop", "semtimedop", "io_uring_enter", "sendfile", "splice", "tee"]),
];

/// Calls whose second argument is a buffer, and whose third is its length.
const SENDS_BUFFER: [&str; 3] = ["write", "pwrite64", "sendto"];
const FILLS_BUFFER: [&str; 3] = ["read", "pread64", "recvfrom"];

fn role(name: &str) -> Option<Role> {
    ROLES.iter().find(|row| row.1.contains(&name)).map(|row| row.0)
}

pub fn may_wait_for_message(name: &str) -> bool {
    matches!(role(name), Some(Role::Read | Role::Receive | Role::Exchange))
}

/// A regular file is a channel of its own. Nearly every thread reads some file, so one channel for all would hide races.
fn file(descriptor: u64) -> Option<u64> {
    vakt_engine::metadata_of(descriptor as i32).ok().filter(|file| file.is_file()).map(|file| file_key(file.ino()))
}

impl Worker {
    /// In a system call that the program made through the C library, and not one of the library's own.
    fn is_programs_call(&mut self, thread: &mut Thread) -> bool {
        let mut frames = [0; 2];
        let depth = thread.unwind(&mut frames);
        frames[..depth].iter().any(|&pc| !self.detector.functions.is_system(pc))
    }

    pub fn send(&mut self, thread: &mut Thread, name: &str) {
        let [descriptor, buffer, length] = [0, 1, 2].map(|at| thread.argument(at));
        // Before the release, since whoever gets the message may change the buffer.
        if SENDS_BUFFER.contains(&name) && self.is_programs_call(thread) {
            self.access_range(thread, buffer..buffer.saturating_add(length), false);
        }
        match role(name) {
            // What is printed tells no other thread anything.
            Some(Role::Write) if descriptor as u32 <= 2 => {}
            // A change to a file also wakes those who watch it.
            Some(Role::Write) => file(descriptor).into_iter().chain([KERNEL]).for_each(|key| self.release(thread, key)),
            Some(Role::Close) => self.release(thread, file(descriptor).unwrap_or(KERNEL)),
            Some(Role::Lock) => file(descriptor).into_iter().for_each(|key| self.release(thread, key)),
            Some(Role::Send | Role::Exchange) => self.release(thread, KERNEL),
            _ => {}
        }
    }

    pub fn receive(
        &mut self,
        thread: &mut Thread,
        name: &str,
        [descriptor, buffer, length, ..]: [u64; 6],
        result: u64,
    ) {
        match role(name) {
            Some(Role::Read) => self.acquire(file(descriptor).unwrap_or(KERNEL)),
            Some(Role::Lock) => file(descriptor).into_iter().for_each(|key| self.acquire(key)),
            Some(Role::Receive | Role::Exchange) => self.acquire(KERNEL),
            _ => {}
        }
        if FILLS_BUFFER.contains(&name) && self.is_programs_call(thread) {
            self.access_range(thread, buffer..buffer + length.min(result), true);
        }
    }
}
