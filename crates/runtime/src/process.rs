//! The start of the process, its forks and its end.

use crate::interface::coverage;
use crate::settings::{self, flags, settings};
use crate::{
    arena, descriptors, globals, heap, leaks, linked, modules, program, report, shadow, signals, stack, sys, thread,
};
use std::cell::Cell;
use std::ffi::{OsStr, OsString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
/// Whether any of the program was compiled with the address checks.
pub static HAS_ADDRESS_CHECKS: AtomicBool = AtomicBool::new(false);
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Not so in a child of `vfork`, where the runtime's memory is still the parent's.
pub fn is_ours() -> bool {
    PROCESS.load(Relaxed) == std::process::id()
}

export! {
    /// Runs from `.preinit_array`, before any constructor.
    fn __vakt_start(_count: c_int, arguments: u64, variables: u64) {
        start(Some([arguments, variables]));
    }

    fn __asan_init() {
        HAS_ADDRESS_CHECKS.store(true, Relaxed);
        start(None);
    }

    fn __asan_version_mismatch_check_v8() {}
}

/// The dynamic linker may call `malloc` first, and then the lists of arguments and variables are not at hand.
pub fn start(lists: Option<[u64; 2]>) {
    if !HAS_BEGUN.load(Relaxed) {
        HAS_BEGUN.store(true, Relaxed);
        set_up(lists);
    }
}

/// Its frame is larger than a small thread's stack.
#[inline(never)]
fn set_up(lists: Option<[u64; 2]>) {
    linked::find_replaced_functions();
    const NO_ROOM: &str =
        "cannot reserve address space for the checks; lift `ulimit -v`, and set vm.overcommit_memory to 0";
    shadow::map().and_then(|()| arena::map()).unwrap_or_else(|| sys::give_up(NO_ROOM));

    let [command, variables] =
        lists.map_or_else(|| ["cmdline", "environ"].map(from_proc), |lists| lists.map(from_list));
    // SAFETY: it has no conditions.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    // Options name files to write, which the caller of a set-user-id program must not choose.
    settings::read(command, variables.iter().filter(|_| !is_privileged).filter_map(|entry| variable(entry)).collect());

    PROCESS.store(std::process::id(), Relaxed);
    if !flags().protect_shadow_gap {
        shadow::open_gap();
    }
    heap::start().and_then(|()| stack::capture::start()).unwrap_or_else(|| sys::give_up(NO_ROOM));
    globals::guard_sections();
    stack::fake::start();
    thread::start();
    signals::start();
    program::call_optional(linked::LINKED.start_thread_checks, []);
    if settings().has_own_options {
        report::open_now();
    }
    unsafe extern "C" {
        fn __cxa_atexit(function: extern "C" fn(), argument: *mut c_void, module: *mut c_void) -> c_int;
        fn __cxa_at_quick_exit(function: extern "C" fn(), module: *mut c_void) -> c_int;
    }
    // SAFETY: the functions live as long as the process. As the first to be registered, they run closest to the event.
    unsafe {
        __cxa_atexit(at_exit, std::ptr::null_mut(), std::ptr::null_mut());
        __cxa_at_quick_exit(at_quick_exit, std::ptr::null_mut());
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child));
    }
    if crate::thread_checks::are_linked() {
        program::call_optional(linked::LINKED.on_thread_checks_start, []);
    }
    sys::sleep(flags().sleep_after_init);
    sys::set_errno(0);
}

fn from_list(list: u64) -> Vec<OsString> {
    let entries = (list..).step_by(8).map(program::load::<u64>).take_while(|&entry| entry != 0);
    entries.map(|entry| OsStr::from_bytes(program::bytes(entry)).into()).collect()
}

fn from_proc(name: &str) -> Vec<OsString> {
    let text = std::fs::read(format!("/proc/self/{name}")).unwrap_or_default();
    text.split_inclusive(|&byte| byte == 0).map(|entry| OsStr::from_bytes(&entry[..entry.len() - 1]).into()).collect()
}

fn variable(entry: &OsStr) -> Option<(OsString, OsString)> {
    let (name, value) = entry.as_bytes().split_at(entry.as_bytes().iter().position(|&byte| byte == b'=')?);
    Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
}

extern "C" fn at_exit() {
    crate::thread_checks::get().inspect(|checks| (checks.exiting)());
    coverage::dump();
    let has_leaks = flags().leak_check_at_exit && leaks::search_at_end();
    if let Some(status) = crate::thread_checks::final_status(report::close(has_leaks)) {
        // SAFETY: the C library lets an exit handler call `exit`, and then goes on to flush the streams.
        unsafe { libc::exit(status) }
    }
}

extern "C" fn at_quick_exit() {
    if let Some(status) = status_at_sudden_end() {
        sys::exit(status);
    }
}

/// There is no leak search when the exit handlers do not run, but findings must still be written and counted.
fn status_at_sudden_end() -> Option<i32> {
    (is_ours() && !thread::Busy::is_now()).then(|| report::close(false))?
}

intercept! {
    _exit(status), _Exit(status) => |real| status_at_sudden_end().map_or_else(real, |status| sys::exit(status));
}

trait Held {}
impl<T> Held for T {}

type Locks = (arena::Locked<vakt_pages::Blocks>, Box<dyn Held>);

thread_local! {
    static FORK_LOCKS: Cell<Option<std::mem::ManuallyDrop<Locks>>> = const { Cell::new(None) };
}

pub extern "C" fn before_fork() {
    // A program may put the hooks of a system call around the C library's `fork`.
    if let Some(locks) = FORK_LOCKS.take() {
        return FORK_LOCKS.set(Some(locks));
    }
    report::flush_postponed();
    let others = Box::new((
        report::lock_for_fork(),
        crate::thread_checks::get().map(|checks| (checks.lock_for_fork)()),
        (globals::lock_for_fork(), crate::missing_elements::lock_for_fork()),
        thread::lock_for_fork(),
        leaks::lock_for_fork(),
        heap::lock_for_fork(),
        modules::lock_for_fork(),
        stack::capture::stacks().lock_for_fork(),
        descriptors::lock_for_fork(),
    ));
    FORK_LOCKS.set(Some(std::mem::ManuallyDrop::new((arena::lock_for_fork(), others))));
}

pub extern "C" fn after_fork() {
    drop(FORK_LOCKS.take().map(std::mem::ManuallyDrop::into_inner));
}

pub extern "C" fn in_child() {
    after_fork();
    PROCESS.store(std::process::id(), Relaxed);
    thread::after_fork();
    report::after_fork();
    crate::thread_checks::get().inspect(|checks| (checks.forked)());
}
