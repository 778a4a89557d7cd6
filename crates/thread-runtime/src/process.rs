//! The detector of the process: its start, and its forks.

use crate::export::Caller;
use crate::{fiber, managed, memory, signals, threads};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_options::HistoryLevel;
use vakt_races::{Detector, Settings};
use vakt_runtime::modules::{self, MODULES};
use vakt_runtime::settings::{flags, settings};
use vakt_runtime::{ThreadChecks, sys};

pub const NO_ROOM: &str = "cannot reserve address space for the thread checks; lift `ulimit -v`";
/// They free and lock for themselves, under locks that are not seen.
const C_LIBRARY: [&str; 3] = ["libc.so", "ld-linux", "libpthread."];
/// They set themselves up once, on first use, which orders nothing for the program.
const CXX_RUNTIME: [&str; 5] = ["libgcc_s.", "libstdc++.", "libc++.", "libc++abi.", "libunwind."];

static DETECTOR: OnceLock<Detector> = OnceLock::new();
static HAS_THREADS: AtomicBool = AtomicBool::new(false);
/// The code of those two groups of libraries.
static LIBRARIES: OnceLock<[Vec<Range<u64>>; 2]> = OnceLock::new();

pub struct Pages;

// SAFETY: a fresh private mapping is page-aligned and zeroed, and none is ever unmapped.
unsafe impl vakt_heap::Host for Pages {
    fn reserve(length: usize) -> Option<NonNull<u8>> {
        let start = sys::map(None, length as u64, sys::READ_WRITE)?;
        sys::advise(start..start + length as u64, libc::MADV_DONTDUMP);
        NonNull::new(start as *mut u8)
    }

    fn yield_now() {
        std::thread::yield_now();
    }
}

#[inline(always)]
pub fn detector() -> &'static Detector {
    DETECTOR.get().unwrap_or_else(|| sys::give_up("the runtime was called before it had started"))
}

pub fn has_started() -> bool {
    DETECTOR.get().is_some()
}

#[inline(always)]
pub fn has_threads() -> bool {
    HAS_THREADS.load(Relaxed)
}

/// While there is one thread no access can race, so only those to freed memory are looked at.
#[inline(always)]
pub fn is_watched(address: u64) -> bool {
    has_threads() || DETECTOR.get().is_some_and(|detector| detector.is_freed(address))
}

/// There is about to be another thread or fiber.
pub fn expect_threads() {
    if !HAS_THREADS.swap(true, Relaxed) {
        modules::refresh();
        let code_of = |names: &[&str]| {
            let is_named = |own: &str| names.iter().any(|name| own.starts_with(name));
            MODULES.loaded().iter().filter(|it| it.soname().is_some_and(is_named)).map(|it| it.range()).collect()
        };
        _ = LIBRARIES.set([code_of(&C_LIBRARY), code_of(&CXX_RUNTIME)]);
    }
}

impl Caller {
    #[inline(always)]
    fn is_in(self, group: usize) -> bool {
        LIBRARIES.get().is_some_and(|groups| groups[group].iter().any(|code| code.contains(&self.return_address)))
    }

    #[inline(always)]
    pub fn is_c_library(self) -> bool {
        self.is_in(0)
    }

    pub fn is_cxx_runtime(self) -> bool {
        self.is_in(1)
    }
}

fn start() {
    let options = &settings().options;
    let wanted = Settings {
        knows_atomics: true,
        checks_lock_order: options.track_lockorders && flags().detect_deadlocks,
        checks_signal_holds_mutex: options.check_cond_signal_mutex,
        checks_freed_locks: flags().report_destroy_locked,
        reports_first_race_only: options.first_race_only,
        reports_use_after_free: true,
        longest_holds: [None; 2],
        history_depth: if options.history_level == HistoryLevel::Full { options.history_backtrace_size } else { 2 },
    };
    _ = DETECTOR.set(Detector::new::<Pages>(wanted).unwrap_or_else(|| sys::give_up(NO_ROOM)));
    threads::start();
    vakt_runtime::add_thread_checks(ThreadChecks {
        allocated: memory::allocated,
        releasing: memory::releasing,
        is_free_again: signals::let_held_signals_through,
        lock_for_fork: || Box::new((detector().lock_for_fork(), fiber::lock_for_fork(), managed::lock_for_fork())),
        forked: || {
            threads::forked();
            fiber::with(Caller::NOBODY, |active| active.state.forked());
        },
        exiting: threads::end_program,
    });
}

extern "C" fn before_exit_handler(key: u64) {
    fiber::with(Caller::NOBODY, |active| active.state.acquire(key, None));
}

/// A handler follows its registration. Handlers run the latest first, so one more does the acquiring.
fn at_exit(caller: Caller, handler: u64, argument: u64, module: u64) -> u64 {
    let error = next!(__cxa_atexit(handler, argument, module));
    if has_threads() {
        fiber::with(caller, |active| active.state.release(handler, None));
        next!(__cxa_atexit(before_exit_handler as *const () as u64, handler, module));
    }
    error
}

short! {
    __cxa_atexit => |caller, handler, argument, module| at_exit(caller, handler, argument, module);
    // The common runtime calls it, as the last step of its own start.
    __vakt_start_thread_checks => |_, _, _, _| start();
    __tsan_init => |_, _, _, _| vakt_runtime::start(None);
}
