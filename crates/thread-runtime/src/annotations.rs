//! What the program says for itself: `<sanitizer/tsan_interface.h>`, and the dynamic annotations.

use crate::export::Caller;
use crate::fiber::{self, Active, Fiber};
use crate::once::{futex, word_at};
use crate::{locks, memory, process, threads};
use std::sync::atomic::Ordering::SeqCst;
use vakt_races::{Birth, Mode};
use vakt_runtime::program;
use vakt_runtime::thread::{self, Busy};

const READ_LOCK: u64 = 1 << 3;
const TRY_LOCK: u64 = 1 << 4;
const TRY_LOCK_FAILED: u64 = 1 << 5;
const RECURSIVE_LOCK: u64 = 1 << 6;
const RECURSIVE_UNLOCK: u64 = 1 << 7;
const LINKER_INITIALIZED: u64 = 1;
const NOT_STATIC: u64 = 1 << 8;
const SWITCH_WITHOUT_ORDER: u64 = 1;

fn mode(is_shared: bool) -> Mode {
    if is_shared { Mode::Shared } else { Mode::Exclusive }
}

impl Active<'_> {
    fn ignore_order(&mut self, begins: bool) {
        self.fiber.ignores_order.update(|depth| depth.saturating_add_signed(if begins { 1 } else { -1 }));
        self.state.takes_no_order = self.fiber.ignores_order.get() != 0;
    }

    /// Takes and gives how many times over reads, writes and order are left out. A signal's handler begins with none.
    pub fn replace_ignoring(&mut self, [reads, writes, order]: [u32; 3]) -> [u32; 3] {
        let [reads, writes] = std::mem::replace(&mut self.state.ignoring, [reads, writes]);
        self.state.takes_no_order = order != 0;
        [reads, writes, self.fiber.ignores_order.replace(order)]
    }

    fn ignore_accesses(&mut self, begins: bool) {
        [false, true].into_iter().for_each(|writes| self.state.ignore(writes, begins));
    }

    /// How a lock of the program's own works is of no interest, once the program has said what it means.
    fn ignore_all(&mut self, begins: bool) {
        self.ignore_accesses(begins);
        self.ignore_order(begins);
    }

    pub fn locked(&mut self, address: u64, mode: Mode) {
        let site = self.site();
        self.state.check_claim(address, mode);
        self.state.locked(address, mode, site, false);
    }

    /// A static lock may be in use before its constructor runs, and after its destructor.
    fn create_lock(&mut self, address: u64, flags: u64) {
        if flags & LINKER_INITIALIZED == 0 {
            self.state.initialize(address, None);
        }
        if flags & (LINKER_INITIALIZED | NOT_STATIC) != 0 {
            self.state.set_static(address, flags & LINKER_INITIALIZED != 0);
        }
    }

    fn destroy_lock(&mut self, address: u64, flags: u64) {
        // `NOT_STATIC` here asks whether the lock's creation said so too.
        if flags & LINKER_INITIALIZED == 0 && !self.state.is_static(address).unwrap_or(flags & NOT_STATIC != 0) {
            self.state.destroy(address, None);
        }
    }

    /// Lets a lock go once, or as often as it is held. Says how often that was.
    pub fn unlock_levels(&mut self, address: u64, is_wholly: bool) -> i32 {
        let mut levels = i32::from(self.state.unlock(address, None, true));
        while is_wholly && self.state.holds(address) {
            levels += i32::from(self.state.unlock(address, None, true));
        }
        levels
    }
}

fn release(caller: Caller, address: u64) {
    fiber::with(caller, |it| (it.fiber.ignores_order.get() == 0).then(|| it.state.release(address, None)));
}

fn acquire(caller: Caller, address: u64) {
    fiber::with(caller, |it| (it.fiber.ignores_order.get() == 0).then(|| it.state.acquire(address, None)));
}

fn allow_races(caller: Caller, start: u64, size: u64) {
    fiber::with(caller, |active| active.state.ignore_memory(start..start.saturating_add(size), true));
}

/// An access to a library's object, which the library itself tells of.
fn external_access(caller: Caller, address: u64, callers_pc: u64, writes: bool) {
    let fiber = fiber::current().filter(|_| callers_pc != 0);
    fiber.inspect(|fiber| fiber.calls.push(callers_pc));
    fiber::access(caller.as_check(), address, 1, writes);
    fiber.inspect(|fiber| fiber.calls.pop());
}

fn fiber_at(handle: u64) -> &'static Fiber {
    // SAFETY: the program gives back what `__tsan_create_fiber` or `__tsan_get_current_fiber` gave it.
    unsafe { &*(handle as *const Fiber) }
}

fn handle_of(fiber: &Fiber) -> u64 {
    std::ptr::from_ref(fiber) as u64
}

fn create_fiber(caller: Caller) -> u64 {
    process::expect_threads();
    let number = thread::next_number();
    let birth = fiber::with(caller, |active| {
        let site = active.site();
        active.state.spawn(number, site)
    });
    handle_of(Fiber::new(birth.unwrap_or_else(|| Birth::unparented(number))))
}

fn switch_to_fiber(caller: Caller, next: &'static Fiber, flags: u64) {
    fiber::with(caller, |active| {
        if flags & SWITCH_WITHOUT_ORDER == 0 && !std::ptr::eq(active.fiber, next) {
            // SAFETY: a fiber is switched to only while it is not running.
            unsafe { next.idle_state() }.follow(active.state);
        }
    });
    fiber::switch_to(Some(next));
}

fn name_fiber(caller: Caller, named: &'static Fiber, name: u64) {
    if fiber::current().is_some_and(|current| std::ptr::eq(current, named)) {
        return threads::rename(caller, name);
    }
    let _busy = Busy::enter();
    // SAFETY: the program names a fiber of this thread's, and it is not the one that is running.
    unsafe { named.idle_state() }.rename(program::text(name));
}

/// A barrier that orders nothing, with which a test makes a race happen. Its low bits are the size of a round, and the
/// rest counts arrivals.
fn wait_unseen(barrier: u64) {
    const ARRIVAL: u32 = 1 << 10;
    let round_of = |word: u32| word / ARRIVAL / (word % ARRIVAL).max(1);
    let own_round = round_of(word_at(barrier).fetch_add(ARRIVAL, SeqCst));
    futex(barrier, libc::FUTEX_WAKE, i32::MAX as u32);
    while let Some(word) = Some(word_at(barrier).load(SeqCst)).filter(|&word| round_of(word) == own_round) {
        futex(barrier, libc::FUTEX_WAIT, word);
    }
}

/// Annotations that are one step on the running fiber.
macro_rules! steps {
    ($($($name:ident)+ => |$active:ident, $arguments:pat_param| $body:expr;)+) => {$($(
        long! { $name => |caller, $arguments| fiber::with(caller, |$active| { $body; }); }
    )+)+};
}

steps! {
    __tsan_mutex_create => |it, [address, flags, ..]| it.create_lock(address, flags);
    __tsan_mutex_destroy => |it, [address, flags, ..]| it.destroy_lock(address, flags);
    __tsan_mutex_post_lock => |it, [address, flags, depth, ..]| {
        it.ignore_all(false);
        let depth = if flags & RECURSIVE_LOCK != 0 { depth as u32 } else { u32::from(flags & TRY_LOCK_FAILED == 0) };
        (0..depth).for_each(|_| it.locked(address, mode(flags & READ_LOCK != 0)))
    };
    __tsan_check_no_mutexes_held => |it, _| it.state.check_none_held();
    __tsan_mutex_pre_signal __tsan_mutex_post_divert __tsan_ignore_thread_begin => |it, _| it.ignore_all(true);
    __tsan_mutex_post_unlock __tsan_mutex_post_signal __tsan_mutex_pre_divert __tsan_ignore_thread_end => |it, _| it.ignore_all(false);

    // The first two arguments of each of these are a file and a line.
    AnnotateRWLockCreate => |it, [_, _, address, ..]| it.create_lock(address, 0);
    AnnotateRWLockCreateStatic => |it, [_, _, address, ..]| it.create_lock(address, LINKER_INITIALIZED);
    AnnotateRWLockDestroy => |it, [_, _, address, ..]| it.destroy_lock(address, 0);
    AnnotateRWLockAcquired => |it, [_, _, address, writes, ..]| it.locked(address, mode(writes == 0));
    AnnotateRWLockReleased => |it, [_, _, address, writes, ..]| {
        it.state.check_release(address, mode(writes == 0));
        it.state.unlock(address, None, true)
    };
    AnnotateMutexIsNotPHB => |it, [_, _, address, ..]| it.state.make_transparent(address);
    // As in ThreadSanitizer, either pair leaves out both reads and writes.
    AnnotateIgnoreReadsBegin AnnotateIgnoreWritesBegin => |it, _| it.ignore_accesses(true);
    AnnotateIgnoreReadsEnd AnnotateIgnoreWritesEnd => |it, _| it.ignore_accesses(false);
    AnnotateIgnoreSyncBegin => |it, _| it.ignore_order(true);
    AnnotateIgnoreSyncEnd => |it, _| it.ignore_order(false);
}

short! {
    __tsan_acquire => |caller, address, _, _| acquire(caller, address);
    __tsan_release => |caller, address, _, _| release(caller, address);
    __tsan_mutex_pre_lock => |caller, address, flags, _| {
        if flags & TRY_LOCK == 0 {
            locks::will_lock(caller, address, mode(flags & READ_LOCK != 0));
        }
        fiber::with(caller, |active| active.ignore_all(true))
    };
    __tsan_mutex_pre_unlock => |caller, address, flags, _| {
        let levels = fiber::with(caller, |active| {
            active.state.check_release(address, mode(flags & READ_LOCK != 0));
            let levels = active.unlock_levels(address, flags & RECURSIVE_UNLOCK != 0);
            active.ignore_all(true);
            levels
        });
        levels.unwrap_or(0)
    };

    // A tag only words ThreadSanitizer's reports, so its name will do for it.
    __tsan_external_register_tag => |_, name, _, _| name;
    __tsan_external_read => |caller, address, pc, _| external_access(caller, address, pc, false);
    __tsan_external_write => |caller, address, pc, _| external_access(caller, address, pc, true);

    __tsan_get_current_fiber => |_, _, _, _| fiber::current().or_else(threads::adopt).map_or(0, handle_of);
    __tsan_create_fiber => |caller, _, _, _| create_fiber(caller);
    // SAFETY: the program destroys a fiber once, and not while it runs.
    __tsan_destroy_fiber => |_, handle, _, _| unsafe { fiber_at(handle).end() };
    __tsan_switch_to_fiber => |caller, handle, flags, _| switch_to_fiber(caller, fiber_at(handle), flags);
    __tsan_set_fiber_name => |caller, handle, name, _| name_fiber(caller, fiber_at(handle), name);

    __tsan_testonly_barrier_init => |_, barrier, count, _| word_at(barrier).store(count as u32, SeqCst);
    __tsan_testonly_barrier_wait => |_, barrier, _, _| wait_unseen(barrier);
    __tsan_testonly_shadow_stack_current_size => |_, _, _, _| fiber::current().map_or(0, |it| it.calls.depth() as u64);

    AnnotateHappensBefore => |caller, _, _, address| release(caller, address);
    AnnotateHappensAfter => |caller, _, _, address| acquire(caller, address);
    WTFAnnotateHappensBefore => |caller, _, _, address| release(caller, address);
    WTFAnnotateHappensAfter => |caller, _, _, address| acquire(caller, address);
    AnnotateCondVarSignal => |caller, _, _, address| release(caller, address);
    AnnotateCondVarSignalAll => |caller, _, _, address| release(caller, address);
    AnnotateCondVarWait => |caller, _, _, address| acquire(caller, address);
    AnnotatePCQPut => |caller, _, _, address| release(caller, address);
    AnnotatePCQGet => |caller, _, _, address| acquire(caller, address);
    AnnotateBenignRace => |caller, _, _, address| allow_races(caller, address, 1);
    AnnotateExpectRace => |caller, _, _, address| allow_races(caller, address, 1);
    AnnotateThreadName => |caller, _, _, name| threads::rename(caller, name);
    ThreadSanitizerQuery => |_, question, _, _| {
        (if program::bytes(question) == b"pure_happens_before" { c"1" } else { c"0" }).as_ptr() as u64
    };
}

long! {
    AnnotateBenignRaceSized => |caller, [_, _, start, size, ..]| allow_races(caller, start, size);
    WTFAnnotateBenignRaceSized => |caller, [_, _, start, size, ..]| allow_races(caller, start, size);
    AnnotateNewMemory => |_, [_, _, start, size, ..]| memory::forget(start..start.saturating_add(size));
}

/// They tune or question other detectors, and mean nothing to this one. Each answers 0.
macro_rules! moot {
    ($($name:ident)+) => {short! { $($name => |_, _, _, _| ();)+ }};
}
moot!(__tsan_flush_memory __tsan_external_register_header __tsan_external_assign_tag RunningOnValgrind AnnotateNoOp);
moot!(AnnotateTraceMemory AnnotateFlushState AnnotateFlushExpectedRaces AnnotateMutexIsUsedAsCondVar);
moot!(AnnotateEnableRaceDetection AnnotatePCQCreate AnnotatePCQDestroy AnnotatePublishMemoryRange);
moot!(AnnotateUnpublishMemoryRange AnnotateMemoryIsInitialized AnnotateMemoryIsUninitialized);
