//! Signals' handlers that change `errno` under the code that they interrupt.

use crate::slots;
use crate::worker::Worker;
use vakt_engine::Thread;
use vakt_races::{HandlerMistake, Harm, Site};

/// These come from the interrupted instruction itself.
const FAULTS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];
const RAISING: [&str; 6] = ["kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_send_signal"];
const LONGEST_SYSTEM_CALL: u64 = 4;

#[derive(Default)]
pub struct Handlers {
    /// The address of the thread's latest system call, if a signal can do no harm as that returns.
    safe_at: Option<u64>,
    innermost: Option<Handler>,
}

struct Handler {
    frame: u64,
    signal: i32,
    site: Site,
    safe_at: Option<u64>,
    /// That of the interrupted code. It is not known until the thread has asked where `errno` is.
    errno: Option<i32>,
}

fn errno(thread: &Thread) -> Option<i32> {
    let (address, mut bytes) = (Some(thread.slot(slots::ERRNO)).filter(|&address| address != 0)?, [0; 4]);
    thread.memory().read(address, &mut bytes).ok().map(|()| i32::from_ne_bytes(bytes))
}

impl Handlers {
    pub fn found_errno(&mut self, thread: &mut Thread, address: u64) {
        thread.set_slot(slots::ERRNO, address);
        self.innermost.iter_mut().for_each(|handler| handler.errno = errno(thread));
    }

    pub fn system_call_ended(&mut self, name: &str, result: i64, pc: u64) {
        let raises = RAISING.contains(&name);
        // A call that has failed is about to set `errno` itself.
        self.safe_at = (result < 0 || raises || name == "rt_sigprocmask").then_some(pc);
        if raises {
            // That is how a handler ends the program.
            self.innermost = None;
        }
    }
}

impl Worker {
    pub fn watch_handler(&mut self, thread: &Thread, frame: u64) {
        let (signal, entry) = (thread.argument(0) as i32, thread.pc());
        let is_watched = self.checker.minds_tidiness()
            && !thread.is_muted()
            && !FAULTS.contains(&signal)
            && self.checker.is_users(entry);
        self.handlers.innermost = is_watched.then(|| {
            let site = self.state.site_by_unwinding(entry, |_| 0);
            Handler { frame, signal, site, safe_at: self.handlers.safe_at, errno: errno(thread) }
        });
    }

    /// The thread is back in the interrupted code.
    pub fn check_handler(&mut self, thread: &Thread, frame: u64) {
        let Some(handler) = self.handlers.innermost.take().filter(|handler| handler.frame == frame) else {
            return self.handlers.safe_at = Some(thread.pc());
        };
        // A second signal may follow at the same place.
        self.handlers.safe_at = handler.safe_at;
        if let Some((before, left)) = handler.errno.zip(errno(thread))
            && before != left
            && handler.safe_at.is_none_or(|call| thread.pc().wrapping_sub(call) > LONGEST_SYSTEM_CALL)
        {
            let Handler { signal, site, .. } = handler;
            self.state.erred_in_handler(HandlerMistake { signal, site, harm: Harm::SpoiledErrno(left) });
        }
    }
}
