//! Requests that the program makes of Memcheck, in the encoding of Valgrind's `memcheck.h`.

use crate::access::Touch;
use crate::origin::Origin;
use crate::state::{DEFINED, FORBIDDEN};
use crate::worker::Worker;
use vakt_engine::Thread;
use vakt_report::finding::{Op, Use};

const FIRST: u64 = 0x4d43_0000;
const MAKE_NO_ACCESS: u64 = FIRST;
const MAKE_UNDEFINED: u64 = FIRST + 1;
const MAKE_DEFINED: u64 = FIRST + 2;
const CHECK_ADDRESSABLE: u64 = FIRST + 4;
const CHECK_DEFINED: u64 = FIRST + 5;
const MAKE_DEFINED_IF_ADDRESSABLE: u64 = FIRST + 11;

impl Worker {
    pub fn answer(&mut self, thread: &mut Thread, request: u64, [address, size, ..]: [u64; 5]) -> Option<u64> {
        let (checker, touch) = (self.checker, Touch::new(Op::Read, address, size));
        let range = checker.range_of(touch);
        match request {
            MAKE_NO_ACCESS => checker.state.fill(range, FORBIDDEN),
            MAKE_UNDEFINED if checker.tracks_origins => {
                checker.mark_undefined(range, Origin::request(self.allocator.event(thread).stack));
            }
            MAKE_UNDEFINED if checker.tracks_values => checker.mark_undefined(range, Origin::UNKNOWN),
            MAKE_UNDEFINED | MAKE_DEFINED => checker.state.fill(range, DEFINED),
            MAKE_DEFINED_IF_ADDRESSABLE => checker.state.define_if_allowed(range),
            CHECK_ADDRESSABLE | CHECK_DEFINED => {
                checker.check_range(thread, touch, 0);
                let forbidden = checker.state.first_forbidden(range.clone());
                let check_values = request == CHECK_DEFINED && forbidden.is_none();
                let undefined = check_values.then(|| checker.check_defined(thread, range, Use::ClientCheck, None));
                return Some(forbidden.or(undefined.flatten()).unwrap_or(0));
            }
            _ => return None,
        }
        Some(u64::MAX)
    }
}
