//! System calls: the messages that they carry, and the buffers that they use.

use crate::ThreadChecker;
use crate::access::Purpose;
use crate::worker::Worker;
use vakt_engine::Thread;
use vakt_races::{Message, Site, SystemCall};

/// Calls whose second argument is a buffer, and whose third is its length.
const SENDS_BUFFER: [&str; 3] = ["write", "pwrite64", "sendto"];
const FILLS_BUFFER: [&str; 3] = ["read", "pread64", "recvfrom"];
/// A call that can be cancelled lies up to this many frames below the function of its name.
const WRAPPER_FRAMES: usize = 5;

/// Whether the buffer of this system call is checked here, however the program makes the call.
pub fn checks_buffer_of(name: &str) -> bool {
    SENDS_BUFFER.contains(&name) || FILLS_BUFFER.contains(&name)
}

/// Whether the program made the system call through the C library's function for it. The library's own calls, such as
/// those of a stream, are under locks that we leave out.
fn is_programs_call(checker: &ThreadChecker, thread: &mut Thread) -> bool {
    let mut frames = [0; WRAPPER_FRAMES + 1];
    let depth = thread.unwind(&mut frames);
    let is_wrapper = |pc| {
        let is_call = |name: &[u8]| str::from_utf8(name).is_ok_and(|name| Message::of(name).is_some());
        checker.process.modules.find(pc).is_some_and(|it| it.function_aliases(pc).iter().any(|it| is_call(it.name())))
    };
    let first_own = frames[..depth].iter().position(|&pc| !checker.functions.is_system(pc));
    first_own.is_some_and(|at| at < 2 || is_wrapper(frames[at - 1] - 1))
}

impl Worker {
    fn site_if_programs_call(&mut self, thread: &mut Thread, message: Message) -> Option<Site> {
        if !message.uses_descriptor() || !self.checker.detector.has_threads() || self.calls.hide_accesses() {
            return None;
        }
        let (site, notes) =
            self.noted_site(thread, Purpose::SystemCall, |it| is_programs_call(self.checker, it).into());
        (notes != 0).then_some(site)
    }

    pub fn enter_kernel(&mut self, thread: &mut Thread, name: &str) {
        let message = Message::of(name);
        if name == "futex" {
            self.about_to_sleep(thread);
        }
        if let Some(message) = message {
            let arguments @ [_, buffer, length, ..] =
                vakt_engine::MACHINE.syscall_arguments.map(|it| thread.register(it));
            let (site, memory) = (self.site_if_programs_call(thread, message), thread.memory());
            // Before the release, since whoever gets the message may change the buffer.
            if site.is_some() && SENDS_BUFFER.contains(&name) {
                self.access_range_at(thread, buffer..buffer.saturating_add(length), false, site);
            }
            let read = &|address, into: &mut [u8]| memory.read(address, into).is_ok();
            self.state.before_system_call(&SystemCall { message, arguments, read }, site);
        }
        if ["futex", "clock_nanosleep", "sched_yield"].contains(&name) || message.is_some_and(Message::may_wait) {
            self.filter.give_back_tag(thread, true);
        }
    }

    pub fn leave_kernel(&mut self, thread: &mut Thread, name: &str, arguments: [u64; 6], result: i64) {
        let (Some(message), Ok(result), memory) = (Message::of(name), u64::try_from(result), thread.memory()) else {
            return;
        };
        let read = &|address, into: &mut [u8]| memory.read(address, into).is_ok();
        self.state.after_system_call(&SystemCall { message, arguments, read }, result);
        if let Some(site) = FILLS_BUFFER.contains(&name).then(|| self.site_if_programs_call(thread, message)).flatten()
        {
            let [_, buffer, length, ..] = arguments;
            self.access_range_at(thread, buffer..buffer + length.min(result), true, Some(site));
        }
    }
}
