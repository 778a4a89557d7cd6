//! When the checked process waits for a debugger, and when it lets one go.

use crate::session::Session;
use crate::{rendezvous, sys};
use std::time::Duration;
use vakt_engine::Process;
use vakt_engine::debug::{Debugger, End, Reason, Resume, Stop};

const WAIT_BETWEEN_TRIES: Duration = Duration::from_millis(20);

pub fn make(process: &'static Process) -> Box<dyn Debugger> {
    Box::new(Stub { process, session: None, has_asked_opener: false })
}

struct Stub {
    process: &'static Process,
    session: Option<Session>,
    has_asked_opener: bool,
}

impl Stub {
    /// Says whether a debugger came.
    fn wait_for_debugger(&mut self, stop: &Stop) -> bool {
        let (process, id) = (self.process, std::process::id());
        let opener = process.options.gdb_opener.filter(|_| process.options.gdb);
        if let Some(opener) = opener {
            // Whoever has left GDB wants the program to go on.
            if std::mem::replace(&mut self.has_asked_opener, true) || !sys::kill(opener, libc::SIGUSR1) {
                return false;
            }
        } else {
            let prefix = process.options.vgdb_prefix.iter().map(|prefix| format!(" --vgdb-prefix={prefix}"));
            let vakt = std::env::current_exe().unwrap_or("vakt".into());
            process.session.print(&format!(
                "Waiting for a debugger. Start GDB, and give it the command\n  target remote | {} vgdb --pid={id}{}",
                vakt.display(),
                String::from_iter(prefix)
            ));
        }
        while !self.connect() && !stop.is_asked_to_end() && opener.is_none_or(|opener| sys::kill(opener, 0)) {
            std::thread::sleep(WAIT_BETWEEN_TRIES);
        }
        self.session.is_some()
    }

    fn connect(&mut self) -> bool {
        self.session = rendezvous::connect().map(Session::new);
        self.session.is_some()
    }

    /// Talks with the debugger, if there is one, until it says how to go on or leaves.
    fn converse(&mut self, stop: &mut Stop) -> Resume {
        let resume = self.session.as_mut().and_then(|session| session.converse(stop));
        if resume.is_none() {
            self.session = None;
        }
        resume.unwrap_or_default()
    }
}

impl Debugger for Stub {
    fn serve(&mut self, stop: &mut Stop) -> Option<Resume> {
        match self.session.as_mut().map(|session| session.announce(stop)) {
            Some(Ok(false)) => return None,
            Some(Ok(true)) => return Some(self.converse(stop)),
            Some(Err(_)) | None => self.session = None,
        }
        let has_debugger = match stop.reason {
            Reason::Knock => self.connect(),
            Reason::Start | Reason::Exit | Reason::Finding | Reason::Death(_) => self.wait_for_debugger(stop),
            Reason::Breakpoint | Reason::Step | Reason::Watch(_) | Reason::Signal(_) => false,
        };
        Some(if has_debugger { self.converse(stop) } else { Resume::default() })
    }

    fn ended(&mut self, end: End) {
        if let Some(session) = self.session.take() {
            session.tell_end(end);
        }
    }
}
