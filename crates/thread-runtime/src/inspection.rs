//! `__tsan_on_report`, and what that hook may ask about the report. Threads are numbered from 0 here.

use crate::process::detector;
use std::cell::Cell;
use std::ffi::{CStr, CString};
use vakt_races::{Entry, HandlerMistake, Harm, Misuse, Nature, Problem, Race, Report};
use vakt_report::finding::{self, Finding, Storage};
use vakt_runtime::linked::LINKED;
use vakt_runtime::program::{call_optional, store, store_optional};
use vakt_runtime::report::visible;
use vakt_runtime::sys;

/// What a number reads as where it does not apply, or is not known.
const NONE: i32 = -1;

thread_local! {
    /// The address of the [`Told`] whose hooks are running.
    static CURRENT: Cell<u64> = const { Cell::new(0) };
}

struct Access {
    thread: i32,
    address: u64,
    size: i32,
    entry: Entry,
    stack: Vec<u64>,
}

struct Location {
    kind: &'static CStr,
    start: u64,
    size: u64,
    thread: i32,
    descriptor: i32,
    stack: Vec<u64>,
}

struct Thread {
    number: i32,
    kernel_id: u64,
    is_running: bool,
    name: Option<CString>,
    created: Vec<u64>,
}

/// A report in ThreadSanitizer's terms.
pub struct Told {
    description: &'static CStr,
    stacks: Vec<Vec<u64>>,
    accesses: Vec<Access>,
    location: Option<Location>,
    locks: Vec<u64>,
    threads: Vec<Thread>,
}

fn description(problem: &Problem) -> &'static CStr {
    match problem {
        Problem::UseAfterFree(_) => c"heap-use-after-free",
        Problem::Race(race) if race.other.record.frees() => c"heap-use-after-free",
        Problem::Race(_) => c"data-race",
        Problem::LockOrder(..) | Problem::Deadlock(_) => c"lock-order-inversion",
        Problem::InHandler(HandlerMistake { harm: Harm::SpoiledErrno(_), .. }) => c"errno-in-signal-handler",
        Problem::InHandler(_) => c"signal-unsafe-call",
        Problem::Misuse(Misuse::NeverJoined { .. }) => c"thread-leak",
        Problem::Misuse(Misuse::WhileHeld { verb: "locked" | "read-locked", .. }) => c"mutex-double-lock",
        Problem::Misuse(Misuse::WhileHeld { .. }) => c"locked-mutex-destroy",
        Problem::Misuse(Misuse::NotLocked { .. } | Misuse::WrongMode { .. } | Misuse::ForeignUnlock { .. }) => {
            c"mutex-bad-unlock"
        }
        _ => c"mutex-invalid-access",
    }
}

fn number(thread: Option<&finding::Thread>) -> i32 {
    thread.and_then(|thread| thread.id).map_or(NONE, |id| id as i32 - 1)
}

/// Inlined frames share an address.
fn addresses(frames: &[finding::Frame]) -> Vec<u64> {
    let mut addresses = Vec::from_iter(frames.iter().filter_map(|frame| Some(frame.address?.0)));
    addresses.dedup();
    addresses
}

fn location(race: &Race, finding: &Finding) -> Option<Location> {
    let nowhere = Location { kind: c"fd", start: 0, size: 0, thread: NONE, descriptor: NONE, stack: Vec::new() };
    if let Some(descriptor) = race.descriptor() {
        return Some(Location { descriptor: descriptor as i32, ..nowhere });
    }
    let (object, address) = (finding.object.as_ref()?, finding.access.as_ref()?.address?.0);
    let kind = match object.storage? {
        Storage::Heap => c"heap",
        Storage::Stack => c"stack",
        Storage::Global => c"global",
    };
    let (start, size) = (address.wrapping_sub(object.offset? as u64), object.size.unwrap_or(0));
    let (thread, stack) = (number(finding.allocated_thread.as_ref()), addresses(&finding.allocated));
    Some(Location { kind, start, size, thread, stack, ..nowhere })
}

impl Told {
    /// `finding` is the report as the session has completed it, and `stack` is this thread's.
    pub fn new(problem: &Problem, report: &Report, finding: &Finding, stack: &[u64]) -> Self {
        let sides = [finding.thread.as_ref(), finding.other_thread.as_ref()];
        let threads = sides.into_iter().zip([sys::thread_id(), 0]).filter_map(|(thread, kernel_id)| {
            let (thread, number) = (thread?, number(thread));
            let name = thread.name.clone().and_then(|name| CString::new(name).ok());
            let is_running = detector().is_running((number + 1) as u32);
            Some(Thread { number, kernel_id, is_running, name, created: addresses(&thread.created) })
        });
        let mut told = Self {
            description: description(problem),
            stacks: Vec::new(),
            accesses: Vec::new(),
            location: None,
            locks: problem.locks(detector()),
            threads: threads.collect(),
        };
        if let Problem::Race(race) | Problem::UseAfterFree(race) = problem {
            let other_bytes = race.other.record.bytes();
            let other_start = race.granule + u64::from(other_bytes.trailing_zeros() % 8);
            let access = |side: usize, address, size: u64, entry: Entry| {
                let stack = visible(&detector().stack_of(entry.site));
                Access { thread: number(sides[side]), address, size: size as i32, entry, stack }
            };
            told.accesses = vec![
                access(0, race.range.start, race.range.end - race.range.start, race.own),
                access(1, other_start, other_bytes.count_ones().into(), race.other),
            ];
            told.location = location(race, finding);
        } else {
            let stacks = [stack, &report.other].into_iter().chain(report.related.iter().map(Vec::as_slice));
            told.stacks = stacks.filter(|stack| !stack.is_empty()).map(visible).collect();
        }
        told
    }

    pub fn show_to_hook(&self) {
        let outer = CURRENT.replace(std::ptr::from_ref(self) as u64);
        call_optional(LINKED.on_thread_report, [CURRENT.get()]);
        CURRENT.set(outer);
    }
}

/// Answers 1 if `tell` has, and 0 for a report that is not the current one, or an index past the end.
fn ask(report: u64, tell: impl FnOnce(&Told) -> Option<()>) -> i32 {
    let current = if report == CURRENT.get() { report } else { 0 };
    // SAFETY: it is null, or the report that `show_to_hook` has borrowed further up this thread's stack.
    unsafe { (current as *const Told).as_ref() }.and_then(tell).is_some().into()
}

/// A zero ends it, if there is room for one.
fn store_stack(stack: &[u64], to: u64, room: u64) {
    (0..room).zip(stack.iter().chain(&[0])).for_each(|(at, &address)| store(to + 8 * at, address));
}

/// Defines the questions. All their arguments are integers or pointers, and the first is the report.
macro_rules! questions {
    ($($name:ident($($argument:ident),*) => |$told:pat_param| $body:block)+) => {$(const _: () = {
        #[unsafe(export_name = symbol!($name))]
        extern "C" fn question(report: u64, $($argument: u64),*) -> i32 {
            ask(report, |$told| {
                $body
                Some(())
            })
        }
    };)+};
}

questions! {
    __tsan_get_report_data(kind, repeats, stacks, accesses, places, locks, threads, ids, sleep, room) => |told| {
        store_optional(kind, told.description.as_ptr());
        let counts = [0, told.stacks.len(), told.accesses.len(), told.location.iter().len(), told.locks.len()];
        let counts = counts.into_iter().chain([told.threads.len(); 2]);
        for (to, count) in [repeats, stacks, accesses, places, locks, threads, ids].into_iter().zip(counts) {
            store_optional(to, count as i32);
        }
        store_stack(&[], sleep, room);
    }
    __tsan_get_report_tag(tag) => |_| { store_optional(tag, 0_u64); }
    __tsan_get_report_stack(index, stack, room) => |told| { store_stack(told.stacks.get(index as usize)?, stack, room); }
    __tsan_get_report_mop(index, thread, address, size, writes, is_atomic, stack, room) => |told| {
        let access = told.accesses.get(index as usize)?;
        store_optional(thread, access.thread);
        store_optional(address, access.address);
        store_optional(size, access.size);
        store_optional(writes, i32::from(access.entry.record.writes()));
        store_optional(is_atomic, i32::from(access.entry.record.nature() == Nature::Atomic));
        store_stack(&access.stack, stack, room);
    }
    __tsan_get_report_loc(index, kind, address, start, size, thread, descriptor, suppressable, stack, room) => |told| {
        let location = told.location.as_ref().filter(|_| index == 0)?;
        store_optional(kind, location.kind.as_ptr());
        store_optional(address, location.start);
        store_optional(start, location.start);
        store_optional(size, location.size);
        store_optional(thread, location.thread);
        store_optional(descriptor, location.descriptor);
        store_optional(suppressable, i32::from(location.kind == c"global"));
        store_stack(&location.stack, stack, room);
    }
    __tsan_get_report_loc_object_type(index, name) => |told| {
        told.location.as_ref().filter(|_| index == 0)?;
        store_optional(name, 0_u64);
    }
    __tsan_get_report_mutex(index, id, address, is_destroyed, stack, room) => |told| {
        let lock = *told.locks.get(index as usize)?;
        store_optional(id, lock);
        store_optional(address, lock);
        store_optional(is_destroyed, 0_i32);
        store_stack(&[], stack, room);
    }
    __tsan_get_report_thread(index, number, kernel_id, is_running, name, parent, stack, room) => |told| {
        let thread = told.threads.get(index as usize)?;
        store_optional(number, thread.number);
        store_optional(kernel_id, thread.kernel_id);
        store_optional(is_running, i32::from(thread.is_running));
        store_optional(name, thread.name.as_deref().map_or(std::ptr::null(), CStr::as_ptr));
        store_optional(parent, NONE);
        store_stack(&thread.created, stack, room);
    }
    __tsan_get_report_unique_tid(index, number) => |told| {
        store_optional(number, told.threads.get(index as usize)?.number);
    }
}

short! {
    __tsan_get_current_report => |_, _, _, _| CURRENT.get();
}

long! {
    __tsan_locate_address => |_, [address, name, room, start, size, _]| {
        vakt_runtime::locate_address(address, name, room, start, size)
    };
    __tsan_get_alloc_stack => |_, [address, to, room, thread, kernel_id, _]| {
        store_optional(kernel_id, 0_u64);
        vakt_runtime::copy_stack(address, |block| Some(block.allocated), to, room, thread)
    };
}
