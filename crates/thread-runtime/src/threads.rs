//! The start and the end of a thread, and waiting for that end.

use crate::export::Caller;
use crate::fiber::{self, Fiber, Unfinished};
use crate::locks::check_result;
use crate::process;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use vakt_races::{Awaited, Birth, Misuse};
use vakt_runtime::settings::flags;
use vakt_runtime::thread::{self, Busy};
use vakt_runtime::{program, sys};

/// Where glibc's mutex keeps its kind, and the bit there that says that its owner may die.
const MUTEX_KIND: u64 = 16;
const ROBUST: u64 = 16;
/// The C library calls the destructors of a thread's keys this many times over.
const ROUNDS: usize = 4;

static END_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

/// How many threads have been created, and have not begun.
static LAUNCHING: AtomicU32 = AtomicU32::new(0);
/// How many have begun, and not ended.
static RUNNING: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// It has been taken on, and may have ended since.
    static IS_KNOWN: Cell<bool> = const { Cell::new(false) };
}

struct Launch {
    routine: u64,
    argument: u64,
    birth: Option<Birth>,
}

/// Takes on the main thread.
pub fn start() {
    let mut key = 0;
    // SAFETY: it writes only to the local.
    unsafe { libc::pthread_key_create(&mut key, Some(end)) };
    _ = END_KEY.set(key);
    begin(Birth::unparented(1), false);
}

fn begin(birth: Birth, has_unseen_parent: bool) -> &'static Fiber {
    let (_busy, fiber) = (Busy::enter(), Fiber::new(birth));
    IS_KNOWN.set(true);
    RUNNING.fetch_add(1, SeqCst);
    // SAFETY: it is not running yet.
    let state = unsafe { fiber.idle_state() };
    state.bind_handle(thread::handle(), state.identity());
    // The C library's stack of a thread has its own variables at the top.
    let stack = thread::current().map_or(0..0, |thread| thread.stack());
    if state.number() == 1 {
        state.unwatched_stack = stack;
    } else {
        state.forget(stack);
    }
    if has_unseen_parent {
        state.follow_everything();
    }
    fiber::switch_to(Some(fiber));
    end_in_round(1);
    fiber
}

/// Whether this may be a new thread that has yet to take up its birth. Checked code would have it adopted instead.
pub fn may_be_starting() -> bool {
    !IS_KNOWN.get() && LAUNCHING.load(SeqCst) != 0
}

/// Takes on a thread that the C library started by itself, as it does for timers.
#[cold]
#[inline(never)]
pub fn adopt() -> Option<&'static Fiber> {
    // The common runtime asks for a new thread's stack, and that runs the program's own `malloc`, if it has one.
    if IS_KNOWN.get() || Busy::is_now() || thread::is_starting_or_ending() || !process::has_started() {
        return None;
    }
    IS_KNOWN.set(true);
    thread::current_or_new();
    thread::with_room(|| {
        process::expect_threads();
        Some(begin(Birth::unparented(thread::number()), true))
    })
}

fn end_in_round(round: usize) {
    // SAFETY: the key exists, and its value is only a number.
    END_KEY.get().map(|&key| unsafe { libc::pthread_setspecific(key, round as *const c_void) });
}

/// An annotation that was never ended has left the rest of the thread unchecked.
fn check_ignoring(active: &mut fiber::Active) {
    if active.state.ignores(false) || active.state.ignores(true) {
        active.state.misused(Misuse::EndedIgnoring);
    }
}

pub fn forked() {
    LAUNCHING.store(0, SeqCst);
    RUNNING.store(fiber::current().is_some().into(), SeqCst);
}

/// Threads that still run may yet race with what the exit handlers have done, or end unjoined.
fn let_others_run() {
    let (began, patience) = (Instant::now(), Duration::from_millis(flags().atexit_sleep_ms));
    let has_others = || LAUNCHING.load(SeqCst) + RUNNING.load(SeqCst) > fiber::current().is_some().into();
    while vakt_runtime::is_ours() && has_others() && began.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn end_program() {
    let_others_run();
    fiber::with(Caller { entry: next_address!(exit), return_address: 0 }, |active| {
        active.state.check_joins_at_end();
        check_ignoring(active);
    });
}

/// It asks to be called again until the last round, so that the program's own destructors are checked.
extern "C" fn end(round: *mut c_void) {
    if (round as usize) < ROUNDS {
        return end_in_round(round as usize + 1);
    }
    let is_robust = |mutex: u64| program::word(mutex + MUTEX_KIND).is_some_and(|kind| kind & ROBUST != 0);
    let caller = Caller { entry: next_address!(pthread_exit), return_address: 0 };
    fiber::with(caller, |active| {
        active.state.check_locks_at_end(is_robust);
        check_ignoring(active);
    });
    if let Some(fiber) = fiber::current() {
        fiber::switch_to(None);
        // SAFETY: this thread was the one to run it.
        unsafe { fiber.end() };
        RUNNING.fetch_sub(1, SeqCst);
    }
}

extern "C" fn run(launch: *mut Launch) -> u64 {
    // SAFETY: `create` gave up the box to this thread.
    let Launch { routine, argument, birth } = *unsafe { Box::from_raw(launch) };
    birth.into_iter().for_each(|birth| _ = begin(birth, false));
    LAUNCHING.fetch_sub(1, SeqCst);
    program::call(routine, [argument])
}

fn is_joinable(attributes: u64) -> bool {
    unsafe extern "C" {
        fn pthread_attr_getdetachstate(attributes: u64, state: &mut i32) -> i32;
    }
    let mut state = libc::PTHREAD_CREATE_JOINABLE;
    if attributes != 0 {
        // SAFETY: the program has passed them to `pthread_create`.
        unsafe { pthread_attr_getdetachstate(attributes, &mut state) };
    }
    state == libc::PTHREAD_CREATE_JOINABLE
}

fn detach(caller: Caller, name: &'static str, handle: u64, real: u64) -> i32 {
    fiber::with(caller, |active| active.state.thread_of(handle).inspect(|it| process::detector().expect_no_join(it)));
    check_result(caller, name, program::call(real, [handle]) as i32)
}

fn create(caller: Caller, handle: u64, attributes: u64, routine: u64, argument: u64) -> i32 {
    sys::keeping_errno(process::expect_threads);
    let (mut identity, mut launch) = (None, std::ptr::null_mut());
    let error = thread::create(handle, attributes, |number| {
        let birth = fiber::with(caller, |active| {
            active.access(handle, 8, true);
            let site = active.site();
            let birth = active.state.spawn(number, site);
            if is_joinable(attributes) {
                process::detector().expect_join(&birth);
            }
            birth
        });
        identity = birth.as_ref().map(|birth| birth.identity.clone());
        LAUNCHING.fetch_add(1, SeqCst);
        launch = Box::into_raw(Box::new(Launch { routine, argument, birth }));
        [run as *const () as u64, launch as u64]
    });
    if error != 0 && !launch.is_null() {
        LAUNCHING.fetch_sub(1, SeqCst);
        identity.iter().for_each(|identity| process::detector().expect_no_join(identity));
        // SAFETY: no thread has started, so the box is still ours.
        drop(unsafe { Box::from_raw(launch) });
    }
    // The new thread may have freed the place already, but then its handle is of no use to this one.
    if let Some((identity, handle)) = identity.filter(|_| error == 0).and_then(|it| Some((it, program::word(handle)?)))
    {
        fiber::with(caller, |active| active.state.bind_handle(handle, &identity));
    }
    error
}

/// `waits` is false for the forms that give up in the end, and so cannot deadlock.
fn join(caller: Caller, name: &'static str, handle: u64, waits: bool, real: impl FnOnce() -> u64) -> i32 {
    let known = fiber::with(caller, |active| {
        let (other, site) = (active.state.thread_of(handle)?, active.site());
        let is_blamed = active.state.has_problems();
        if waits && !is_blamed && other.number != active.state.number() {
            active.state.begin_blocking(Awaited::Thread(other.number), site);
            active.fiber.unfinished.set(Some(Unfinished::Join));
        }
        Some((other, is_blamed))
    });
    let (error, known) = (real() as i32, known.flatten());
    fiber::with(caller, |active| match known {
        Some((other, _)) if error == 0 => active.state.joined(handle, &other),
        Some((_, true)) => {}
        _ => Misuse::of_error(name, error).into_iter().for_each(|misuse| active.state.misused(misuse)),
    });
    error
}

pub fn rename(caller: Caller, name: u64) {
    fiber::with(caller, |active| active.state.rename(program::text(name)));
}

long! {
    pthread_create => |caller, [handle, attributes, routine, argument, ..]| create(caller, handle, attributes, routine, argument);
    pthread_clockjoin_np => |caller, [handle, result, clock, time, ..]| {
        join(caller, "pthread_clockjoin_np", handle, false, || next!(pthread_clockjoin_np(handle, result, clock, time)))
    };
}

short! {
    pthread_detach => |caller, handle, _, _| detach(caller, "pthread_detach", handle, next_address!(pthread_detach));
    thrd_detach => |caller, handle, _, _| detach(caller, "thrd_detach", handle, next_address!(thrd_detach));
    // The routine's `int` comes back as the low half of a pointer, which is how `thrd_join` takes it.
    thrd_create => |caller, handle, routine, argument| {
        const THRD_ERROR: i32 = 2;
        if create(caller, handle, 0, routine, argument) == 0 { 0 } else { THRD_ERROR }
    };
    thrd_join => |caller, handle, result, _| join(caller, "thrd_join", handle, true, || next!(thrd_join(handle, result)));
    pthread_join => |caller, handle, result, _| join(caller, "pthread_join", handle, true, || next!(pthread_join(handle, result)));
    pthread_tryjoin_np => |caller, handle, result, _| {
        join(caller, "pthread_tryjoin_np", handle, false, || next!(pthread_tryjoin_np(handle, result)))
    };
    pthread_timedjoin_np => |caller, handle, result, time| {
        join(caller, "pthread_timedjoin_np", handle, false, || next!(pthread_timedjoin_np(handle, result, time)))
    };
    pthread_setname_np => |caller, handle, name, _| {
        if handle == thread::handle() {
            rename(caller, name);
        }
        next!(pthread_setname_np(handle, name))
    };
}
