//! Requests that the program makes of Memcheck, in the encoding of Valgrind's `memcheck.h`, and monitor commands.

mod monitor;
mod pools;
mod records;

pub use monitor::COMMANDS;
pub use records::Records;

use crate::Memcheck;
use crate::access::Touch;
use crate::origin::Origin;
use crate::state::{DEFINED, FORBIDDEN};
use crate::worker::Worker;
use std::ops::Range;
use vakt_engine::{Thread, lock};
use vakt_report::finding::{Access, Address, Finding, LeakClass, Op, Use};
use vakt_report::{Amount, LeakChange, LeakQuery, Problem};

const FIRST: u64 = 0x4d43_0000;
const MAKE_NO_ACCESS: u64 = FIRST;
const MAKE_UNDEFINED: u64 = FIRST + 1;
const MAKE_DEFINED: u64 = FIRST + 2;
const FORGET_NAME: u64 = FIRST + 3;
const CHECK_ADDRESSABLE: u64 = FIRST + 4;
const CHECK_DEFINED: u64 = FIRST + 5;
const SEARCH_FOR_LEAKS: u64 = FIRST + 6;
const COUNT_LEAKED_BYTES: u64 = FIRST + 7;
const GET_BITS: u64 = FIRST + 8;
const SET_BITS: u64 = FIRST + 9;
const NAME_RANGE: u64 = FIRST + 10;
const MAKE_DEFINED_IF_ADDRESSABLE: u64 = FIRST + 11;
const COUNT_LEAKED_BLOCKS: u64 = FIRST + 12;
const MIND_RANGE: u64 = FIRST + 13;
const IGNORE_RANGE: u64 = FIRST + 14;

const BITS_COPIED: u64 = 1;
const BITS_NOT_ADDRESSABLE: u64 = 3;
const LONGEST_NAME: u64 = 200;

impl Memcheck {
    fn requested_range(&self, address: u64, size: u64) -> Range<u64> {
        self.range_of(Touch::new(Op::Read, address, size))
    }

    /// Unlike a load, a question must not fault, so bytes that are not mapped count too.
    fn first_unaddressable(&self, address: u64, size: u64) -> Option<u64> {
        let (mut mapped, end) = (address, address.saturating_add(size));
        while mapped < end
            && let Some(mapping) = self.process.mapping_at(mapped).filter(|it| it.attributes.is_readable())
        {
            mapped = mapping.range.end;
        }
        self.state.first_forbidden(address..mapped.min(end)).or((mapped < end).then_some(mapped))
    }

    fn make_undefined(&self, range: Range<u64>, origin: impl FnOnce() -> Origin) {
        match self.tracks_values {
            true => self.mark_undefined(range, if self.tracks_origins { origin() } else { Origin::UNKNOWN }),
            false => self.state.fill(range, DEFINED),
        }
    }

    fn report_unaddressable(&self, thread: &mut Thread, address: u64) {
        let block = self.block_blamed(address, address);
        let access = Some(Access { address: Some(Address(address)), ..Access::default() });
        let kind = crate::access::kind_of_access(block, address);
        let finding = Finding { access, check: Some("ClientCheck".into()), ..Finding::new(kind) };
        self.report(thread, Problem::Described(&finding), block, Origin::UNKNOWN);
    }

    /// `bits` has one byte for each byte of the data, with a 1 for each undefined bit.
    fn copy_bits(&self, request: u64, data: u64, bits: u64, size: u64) -> u64 {
        if self.first_unaddressable(data, size).or(self.first_unaddressable(bits, size)).is_some() {
            return BITS_NOT_ADDRESSABLE;
        }
        let (memory, mut bytes) = (self.process.memory(), vec![0; size as usize]);
        if request == GET_BITS {
            bytes.iter_mut().zip(data..).for_each(|(byte, at)| *byte = self.state.bits(at).unwrap_or(0));
            self.state.fill(bits..bits + size, DEFINED);
            return memory.write(bits, &bytes).map_or(BITS_NOT_ADDRESSABLE, |()| BITS_COPIED);
        }
        if self.tracks_values && memory.read(bits, &mut bytes).is_ok() {
            bytes.into_iter().zip(data..).for_each(|(byte, at)| self.state.set_bits(at, byte, Origin::UNKNOWN));
        }
        BITS_COPIED
    }

    fn search_on_request(&self, thread: &Thread, is_summary: bool, change: u64) {
        let (process, options) = (self.process, &self.process.options);
        let changes = [LeakChange::Any, LeakChange::Increased, LeakChange::Changed, LeakChange::New];
        let change = changes.get(change as usize).copied().unwrap_or(LeakChange::Any);
        let query = LeakQuery { is_full: !is_summary, kinds: options.show_leak_kinds, change, limit: usize::MAX };
        let (histories, leaks) = process.with_others_stopped(|| {
            let leaks = self.search_for_leaks(thread, false, options.leak_check_heuristics);
            (self.leak_histories(&leaks), leaks)
        });
        process.session.leaks_on_request(&self.leak_records(&leaks, &histories), query);
        lock(&self.records.all).latest_search = Some(leaks);
    }

    /// The places are for what is lost, possibly lost, reachable and suppressed.
    fn count_leaks(&self, places: &[u64], part: fn(Amount) -> u64) {
        let totals = self.process.session.leak_totals();
        let [definite, indirect, possible, reachable] = LeakClass::ALL.map(|class| part(totals.of(class)));
        for (&place, count) in places.iter().zip([definite + indirect, possible, reachable, part(totals.suppressed)]) {
            _ = self.process.memory().write_words(place, &[count]);
        }
    }
}

impl Worker {
    pub fn answer(&mut self, thread: &mut Thread, request: u64, arguments: [u64; 5]) -> Option<u64> {
        let (checker, [address, size, third, ..]) = (self.checker, arguments);
        let range = || checker.requested_range(address, size);
        match request {
            MAKE_NO_ACCESS => checker.state.fill(range(), FORBIDDEN),
            MAKE_UNDEFINED => checker.make_undefined(range(), || Origin::request(self.allocator.event(thread).stack)),
            MAKE_DEFINED => checker.state.fill(range(), DEFINED),
            MAKE_DEFINED_IF_ADDRESSABLE => checker.state.define_if_allowed(range()),
            CHECK_ADDRESSABLE | CHECK_DEFINED => {
                let forbidden = checker.first_unaddressable(address, size);
                let allowed = address..forbidden.unwrap_or(range().end);
                let check = || checker.check_defined(thread, allowed, Use::ClientCheck, None);
                let undefined = (request == CHECK_DEFINED).then(check).flatten();
                forbidden.into_iter().for_each(|address| checker.report_unaddressable(thread, address));
                return Some(undefined.or(forbidden).unwrap_or(0));
            }
            SEARCH_FOR_LEAKS => checker.search_on_request(thread, address == 1, size),
            COUNT_LEAKED_BYTES => checker.count_leaks(&arguments, |amount| amount.bytes),
            COUNT_LEAKED_BLOCKS => checker.count_leaks(&arguments, |amount| amount.blocks),
            GET_BITS | SET_BITS => return Some(checker.copy_bits(request, address, size, third)),
            NAME_RANGE => {
                let name = thread.memory().string(third, LONGEST_NAME).unwrap_or_default();
                let stack = self.allocator.event(thread).stack;
                return Some(checker.records.edit().name(range(), String::from_utf8_lossy(&name).into_owned(), stack));
            }
            FORGET_NAME => return Some(checker.records.edit().names.remove(&address).is_none().into()),
            MIND_RANGE | IGNORE_RANGE => {
                checker.records.edit().ignore(address..address.saturating_add(size), request == IGNORE_RANGE);
                return Some(1);
            }
            _ => return self.answer_for_allocator(thread, request, arguments),
        }
        Some(u64::MAX)
    }
}
