//! The messages that threads send each other through the kernel, and races on the descriptors that carry them.

use crate::descriptors::{CONNECTIONS, Channel, EVERY_MESSAGE, Ends, TIMERS, signal_channel};
use crate::objects::{DESCRIPTORS, MOST_DESCRIPTORS};
use crate::{Site, ThreadState, lock};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

/// What a system call means for the order of accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// These take a descriptor first.
    Write,
    Read,
    Close,
    Connect,
    Accept,
    /// It may take or give up a lock on a file, or duplicate the descriptor.
    Control,
    Lock,
    Duplicate,
    /// The duplicate takes the place of the second argument.
    Replace,
    Watch,
    /// These wait for any of several descriptors.
    Poll,
    Select,
    AwaitWatched,
    Open,
    MakeCounter,
    MakePair,
    /// It passes from the descriptor at the first of these arguments to that at the second.
    Splice(usize, usize),
    /// The argument here is the signal.
    Signal(usize),
    SetHandler,
    SetTimer,
    TakeSignal,
    /// Through something that has no channel of its own.
    Send,
    Receive,
    Exchange,
}

impl Message {
    /// By the name of the system call, or of the C library's function with the same arguments.
    pub fn of(name: &str) -> Option<Self> {
        Some(match name {
            "write" | "writev" | "pwrite" | "pwrite64" | "pwritev" | "pwritev2" | "vmsplice" | "shutdown" => {
                Self::Write
            }
            "send" | "sendto" | "sendmsg" | "sendmmsg" | "timerfd_settime" | "eventfd_write" => Self::Write,
            "read" | "readv" | "pread" | "pread64" | "preadv" | "preadv2" | "eventfd_read" => Self::Read,
            "recv" | "recvfrom" | "recvmsg" | "recvmmsg" => Self::Read,
            "close" => Self::Close,
            "connect" => Self::Connect,
            "accept" | "accept4" => Self::Accept,
            "fcntl" | "fcntl64" => Self::Control,
            "flock" | "lockf" => Self::Lock,
            "dup" => Self::Duplicate,
            "dup2" | "dup3" => Self::Replace,
            "epoll_ctl" => Self::Watch,
            "poll" | "ppoll" => Self::Poll,
            "select" | "pselect" | "pselect6" => Self::Select,
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Self::AwaitWatched,
            "eventfd" | "eventfd2" | "timerfd_create" => Self::MakeCounter,
            "open" | "open64" | "openat" | "openat64" | "openat2" | "creat" => Self::Open,
            "socketpair" => Self::MakePair,
            "sendfile" => Self::Splice(1, 0),
            "splice" | "copy_file_range" => Self::Splice(0, 2),
            "tee" => Self::Splice(0, 1),
            "kill" | "tkill" | "rt_sigqueueinfo" | "pidfd_send_signal" => Self::Signal(1),
            "pthread_kill" | "sigqueue" | "pthread_sigqueue" => Self::Signal(1),
            "tgkill" | "rt_tgsigqueueinfo" => Self::Signal(2),
            "rt_sigaction" => Self::SetHandler,
            "timer_settime" | "setitimer" | "alarm" => Self::SetTimer,
            "rt_sigtimedwait" | "sigtimedwait" | "sigwaitinfo" => Self::TakeSignal,
            "mq_timedsend" | "mq_send" | "msgsnd" | "io_submit" => Self::Send,
            "mq_timedreceive" | "mq_receive" | "msgrcv" | "io_getevents" | "io_pgetevents" => Self::Receive,
            "semop" | "semtimedop" | "io_uring_enter" => Self::Exchange,
            _ => return None,
        })
    }

    /// Whether the call races with closing its descriptor, or does close it.
    pub fn uses_descriptor(self) -> bool {
        matches!(self, Self::Write | Self::Read | Self::Accept | Self::Close | Self::Replace)
    }

    pub fn may_wait(self) -> bool {
        use Message::*;
        matches!(self, Read | Accept | Poll | Select | AwaitWatched | TakeSignal | Receive | Exchange)
    }
}

#[derive(Clone, Copy)]
pub struct SystemCall<'a> {
    pub message: Message,
    pub arguments: [u64; 6],
    /// Fills the buffer from the program's memory, or says that it cannot.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> bool,
}

impl SystemCall<'_> {
    fn descriptor(&self, at: usize) -> i32 {
        self.arguments[at] as i32
    }

    fn bytes<const N: usize>(&self, address: u64, offset: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.read)(address.wrapping_add(offset as u64), &mut bytes).then_some(bytes)
    }

    /// What the `epoll_event` at this index of an array holds for the program.
    fn token(&self, events: u64, index: usize) -> Option<u64> {
        let offset = index * size_of::<libc::epoll_event>() + offset_of!(libc::epoll_event, u64);
        self.bytes(events, offset).map(u64::from_ne_bytes)
    }

    fn is_file_lock(&self) -> bool {
        let locking = [libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_SETLK, libc::F_OFD_SETLKW];
        self.message == Message::Lock || locking.contains(&(self.arguments[1] as i32))
    }

    /// After a `poll` or a `select`.
    fn ready_descriptors(&self) -> Vec<i32> {
        if self.message == Message::Select {
            let is_set =
                |set: u64, at: i32| self.bytes(set, at as usize / 8).is_some_and(|[bits]| bits >> (at % 8) & 1 != 0);
            let sets = self.arguments[1..4].iter().filter(|&&set| set != 0);
            return (0..self.descriptor(0)).filter(|&at| sets.clone().any(|&set| is_set(set, at))).collect();
        }
        let ready = |index: usize| {
            let start = index * size_of::<libc::pollfd>();
            self.bytes(self.arguments[0], start + offset_of!(libc::pollfd, revents))
                .filter(|events| *events != [0; 2])?;
            self.bytes(self.arguments[0], start + offset_of!(libc::pollfd, fd)).map(i32::from_ne_bytes)
        };
        (0..self.arguments[1] as u32 as usize).filter_map(ready).collect()
    }
}

/// The made-up address that stands for a descriptor. The standard streams have none: everything writes to them.
fn address_of(descriptor: i32) -> Option<u64> {
    (3..MOST_DESCRIPTORS).contains(&(descriptor as u64)).then(|| DESCRIPTORS + 8 * descriptor as u64)
}

impl ThreadState {
    fn ends(&mut self, descriptor: i32) -> Option<Ends> {
        let (ends, is_new) = lock(&self.detector.descriptors).look_up(descriptor)?;
        if is_new {
            self.forget_uses(descriptor);
        }
        Some(ends)
    }

    fn forget_uses(&mut self, descriptor: i32) {
        address_of(descriptor).into_iter().for_each(|address| self.forget(address..address + 8));
    }

    /// `has_content` is false for a close, which a process also does to the end that only its child is to use.
    fn send(&mut self, channel: Channel, has_content: bool) {
        self.release(channel, None);
        self.look(channel, |object| object.has_sender |= has_content);
        if channel != EVERY_MESSAGE {
            self.release(EVERY_MESSAGE, None);
        }
    }

    /// What the program did not send comes from another process, which may be answering any of its messages.
    fn receive(&mut self, Ends { receives_from, is_file, .. }: Ends) {
        let is_own = is_file || self.look(receives_from, |object| object.has_sender) == Some(true);
        self.acquire(if is_own { receives_from } else { EVERY_MESSAGE }, None);
    }

    fn receive_through(&mut self, descriptor: i32) {
        self.ends(descriptor).into_iter().for_each(|ends| self.receive(ends));
    }

    /// `site` is given if the program itself makes the call, and not the C library under a lock of its own.
    pub fn before_system_call(&mut self, call: &SystemCall, site: Option<Site>) {
        self.settle();
        let (message, descriptor) = (call.message, call.descriptor(0));
        // What is printed tells no other thread anything.
        if message == Message::Write && (0..=2).contains(&descriptor) {
            return;
        }
        let descriptor = if message == Message::Replace { call.descriptor(1) } else { descriptor };
        let ends = message.uses_descriptor().then(|| self.ends(descriptor)).flatten();
        // `dup2` also takes a number that is not open, and so races with the `close` that has freed it.
        let is_use = ends.is_some() || message == Message::Replace;
        if let Some((address, site)) = address_of(descriptor).zip(site).filter(|_| is_use) {
            if message != Message::Close {
                self.use_object(&mut self.open_object(address), address, Some(site));
            } else if !self.ignores(true) {
                self.access_within(address, 1, true, site);
            }
        }
        match message {
            Message::Write => ends.into_iter().for_each(|ends| self.send(ends.sends_to, true)),
            Message::Close => {
                ends.into_iter().for_each(|ends| self.send(ends.sends_to, false));
                // Its uses are forgotten when the number is next seen open.
                lock(&self.detector.descriptors).close(descriptor);
            }
            Message::Control | Message::Lock if call.is_file_lock() => {
                self.ends(descriptor).into_iter().for_each(|ends| self.release(ends.sends_to, None));
            }
            Message::Splice(_, to) => {
                self.ends(call.descriptor(to)).into_iter().for_each(|it| self.send(it.sends_to, true))
            }
            Message::Watch => {
                let (watched, is_removal) = (call.descriptor(2), call.arguments[1] as i32 == libc::EPOLL_CTL_DEL);
                self.ends(watched).into_iter().for_each(|ends| self.send(ends.receives_from, false));
                lock(&self.detector.descriptors)
                    .set_token(watched, call.token(call.arguments[3], 0).filter(|_| !is_removal));
            }
            Message::Connect => self.send(CONNECTIONS, true),
            Message::Signal(at) => {
                self.detector.sent_signals.fetch_or(1 << (call.arguments[at] % 64), Relaxed);
                self.send(signal_channel(call.arguments[at]), true);
            }
            Message::SetHandler if call.arguments[1] != 0 => self.release(signal_channel(call.arguments[0]), None),
            Message::SetTimer => self.send(TIMERS, true),
            Message::Send | Message::Exchange => self.send(EVERY_MESSAGE, true),
            _ => {}
        }
    }

    /// For a call that has succeeded.
    pub fn after_system_call(&mut self, call: &SystemCall, result: u64) {
        let (descriptors, descriptor) = (&self.detector.descriptors, call.descriptor(0));
        let duplicates = [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC].contains(&(call.arguments[1] as i32));
        match call.message {
            Message::Read => self.receive_through(descriptor),
            Message::Control | Message::Lock if call.is_file_lock() => self.receive_through(descriptor),
            Message::Control if !duplicates => {}
            Message::Control | Message::Duplicate => {
                lock(descriptors).duplicated(descriptor, result as i32);
                self.forget_uses(result as i32);
            }
            // To replace a descriptor that others are using is safe, and is how a log is reopened.
            Message::Replace => {
                let mut descriptors = lock(descriptors);
                descriptors.duplicated(descriptor, result as i32);
                // Its next use must not take it for a new descriptor, which has no past.
                descriptors.look_up(result as i32);
            }
            Message::Splice(from, _) => self.receive_through(call.descriptor(from)),
            Message::Accept => self.receive(Ends::both(CONNECTIONS)),
            Message::Poll | Message::Select if result > 0 => {
                call.ready_descriptors().into_iter().for_each(|ready| self.receive_through(ready));
            }
            Message::AwaitWatched => {
                for token in (0..result as usize).filter_map(|index| call.token(call.arguments[1], index)) {
                    let all_ends = lock(descriptors).with_token(token);
                    all_ends.into_iter().for_each(|ends| self.receive(ends));
                }
            }
            // The last descriptor with this number may have been closed unseen, and have been open on the same file.
            Message::Open => self.forget_uses(result as i32),
            Message::MakeCounter => {
                lock(descriptors).made_counter(result as i32);
                self.forget_uses(result as i32);
            }
            Message::MakePair => {
                let sockets = [0, 4].map(|offset| call.bytes(call.arguments[3], offset).map_or(-1, i32::from_ne_bytes));
                lock(descriptors).made_pair(sockets);
                sockets.into_iter().for_each(|socket| self.forget_uses(socket));
            }
            Message::TakeSignal => self.took_signal(result),
            Message::Receive | Message::Exchange => self.acquire(EVERY_MESSAGE, None),
            _ => {}
        }
    }

    /// A handler is about to run, or a call has taken the signal.
    pub fn took_signal(&mut self, signal: u64) {
        let is_own = self.detector.sent_signals.load(Relaxed) >> (signal % 64) & 1 != 0;
        for channel in [signal_channel(signal), if is_own { TIMERS } else { EVERY_MESSAGE }] {
            self.acquire(channel, None);
        }
    }
}
