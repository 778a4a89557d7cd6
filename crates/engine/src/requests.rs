//! Requests that the program makes of the engine or the tool, in the encoding of Valgrind's headers.

use crate::dispatch::Runner;
use vakt_x86::registers::{RAX, RDX, general};

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const DISCARD_TRANSLATIONS: u64 = 0x1002;
const COUNT_ERRORS: u64 = 0x1201;
const CHANGE_MUTING: u64 = 0x1801;

impl Runner {
    /// With no answer, the program keeps the default that it put in the register.
    pub(crate) fn client_request(&mut self) {
        let Ok([request, arguments @ ..]) = self.thread.memory().words::<6>(self.thread.register(general(RAX))) else {
            return self.thread.process.warn_once("the program made a client request whose arguments cannot be read");
        };
        if let Some(answer) = self.answer(request, arguments) {
            self.thread.set_register(general(RDX), answer);
        }
    }

    fn answer(&mut self, request: u64, arguments: [u64; 5]) -> Option<u64> {
        let process = self.thread.process;
        match request {
            RUNNING_ON_VALGRIND => return Some(1),
            COUNT_ERRORS => return Some(process.session.error_count()),
            DISCARD_TRANSLATIONS => {
                process.discard_translations(arguments[0]..arguments[0].saturating_add(arguments[1]))
            }
            CHANGE_MUTING => self.thread.muted = self.thread.muted.saturating_add_signed(arguments[0] as i32),
            _ => return self.tool.client_request(&mut self.thread, request, arguments),
        }
        Some(0)
    }
}
