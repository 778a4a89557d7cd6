//! Holds the other threads still, and learns their registers.
//!
//! It borrows the signal with which the C library changes user ids, since that library lets no thread block it. Unlike
//! `ptrace`, this works under a debugger and in a container.

use crate::sys::{self, signal_bit};
use crate::thread::{self, Busy, Places};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use vakt_native::Interrupted;
use vakt_symbols::Registers;

const SIGNAL: c_int = 33;
const PATIENCE: Duration = Duration::from_secs(5);
/// After this long with no answer, the kernel is asked what the threads are doing.
const SILENCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 2_000_000 };
/// Threads that are all found asleep this often are waiting for one that has paused.
const LOOKS_AT_SLEEPERS: u32 = 5;

/// How a thread that stands still uses its stacks.
#[derive(Clone)]
pub struct Standing {
    pub handle: u64,
    pub places: Option<&'static Places>,
    pub unused_stack: Range<u64>,
    pub is_on_runtime_stack: bool,
}

impl Standing {
    /// Of the current thread, of whose stack nothing below `lowest` is in use.
    pub fn at(lowest: u64, signal_stack: Range<u64>) -> Self {
        let places = thread::current().map(|thread| &thread.places);
        let is_on_runtime_stack = places.is_some_and(|places| places.runtime_stacks().contains(&lowest));
        // It is not known where a thread was when it came to such a stack.
        let at_home = places.filter(|_| !is_on_runtime_stack && !signal_stack.contains(&lowest));
        let unused_stack = at_home.map_or(0..0, |places| places.unused_stack(lowest));
        Self { handle: thread::handle(), places, unused_stack, is_on_runtime_stack }
    }
}

/// What a paused thread says of itself. It lies on that thread's stack.
pub struct Notice {
    id: u64,
    pub standing: Standing,
    pub registers: [Range<u64>; 2],
    next: *const Notice,
}

static NOTICES: AtomicPtr<Notice> = AtomicPtr::new(std::ptr::null_mut());
/// Odd during a pause.
static ROUND: AtomicU32 = AtomicU32::new(0);
/// Threads that may have seen a pause, and have not yet given their notice.
static ARRIVING: AtomicU32 = AtomicU32::new(0);
static ARRIVED: AtomicU32 = AtomicU32::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Says whether it was woken, or had no need to wait.
fn wait(word: &AtomicU32, value: u32, limit: Option<&libc::timespec>) -> bool {
    let (operation, limit) =
        (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, limit.map_or(std::ptr::null(), std::ptr::from_ref));
    // SAFETY: the kernel only reads the word and the time.
    let result =
        unsafe { sys::call(libc::SYS_futex, [word.as_ptr() as u64, operation as u64, value.into(), limit as u64]) };
    result != -i64::from(libc::ETIMEDOUT)
}

fn advance(word: &AtomicU32) {
    word.fetch_add(1, SeqCst);
    let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel touches no memory.
    unsafe { sys::call(libc::SYS_futex, [word.as_ptr() as u64, operation as u64, i32::MAX as u64]) };
}

/// Stands still for the length of the pause, if there is one. Returns the round that it found.
fn stand_still(standing: Standing, registers: [Range<u64>; 2]) -> u32 {
    let mut notice = Notice { id: sys::thread_id(), standing, registers, next: std::ptr::null() };
    ARRIVING.fetch_add(1, SeqCst);
    let round = ROUND.load(SeqCst);
    if round % 2 == 1 {
        _ = NOTICES.fetch_update(SeqCst, SeqCst, |first| {
            notice.next = first;
            Some(&raw mut notice)
        });
    }
    ARRIVING.fetch_sub(1, SeqCst);
    if round % 2 == 1 {
        advance(&ARRIVED);
        while ROUND.load(SeqCst) == round {
            wait(&ROUND, round, None);
        }
    }
    round
}

extern "C" fn on_signal(_signal: c_int, _info: u64, context: &libc::ucontext_t) {
    // It may hold a lock that the search needs.
    if Busy::is_now() {
        return Busy::pause_afterwards();
    }
    let (thread, libc::stack_t { ss_sp, ss_size, .. }) = (Interrupted(context), context.uc_stack);
    let stack_pointer = Registers::from_dwarf_order(thread.context().registers).sp().unwrap_or(0);
    let signal_stack = ss_sp as u64..ss_sp as u64 + ss_size as u64;
    let standing = Standing::at(stack_pointer.saturating_sub(vakt_abi::frames::RED_ZONE), signal_stack);
    loop {
        let round = stand_still(standing.clone(), thread.saved_registers());
        // Natively its call would still be waiting when the process ends, and would not fail with EINTR.
        if !IS_EXITING.load(SeqCst) || !thread.has_failed_call() {
            return;
        }
        wait(&ROUND, (round + 1) & !1, None);
    }
}

/// For a thread that was busy when the signal came.
#[inline(always)]
pub fn pause_here() {
    let _held = sys::hold_signals();
    let registers = vakt_native::here().registers;
    let saved = std::hint::black_box(&registers).as_ptr_range();
    let standing = Standing::at(vakt_native::stack_pointer(), crate::signals::stack_in_use().unwrap_or(0..0));
    stand_still(standing, [saved.start as u64..saved.end as u64, 0..0]);
}

/// The kernel's form: handler, flags, restorer and mask. Returns the one before.
fn set_action(action: [u64; 4]) -> [u64; 4] {
    let mut old = [0; 4];
    // SAFETY: both addresses are of locals of the right size.
    unsafe { sys::call(libc::SYS_rt_sigaction, [SIGNAL as u64, action.as_ptr() as u64, old.as_mut_ptr() as u64, 8]) };
    old
}

/// Without `/proc`, those that the runtime has met.
fn thread_ids() -> Vec<u64> {
    match std::fs::read_dir("/proc/self/task") {
        Ok(entries) => entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect(),
        Err(_) => thread::all().iter().filter(|it| it.is_running()).map(|it| it.id.load(SeqCst)).collect(),
    }
}

#[derive(PartialEq)]
enum Silence {
    Running,
    Asleep,
    /// It has ended or is stopped, is one of the kernel's workers, or waits for this report's lock.
    Deaf,
}

fn why_silent(id: u64) -> Silence {
    let Ok(status) = std::fs::read(format!("/proc/self/task/{id}/status")) else {
        return if send(id, 0) { Silence::Running } else { Silence::Deaf };
    };
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let blocked = field("SigBlk:").and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
    match field("State:").and_then(|state| state.chars().next()) {
        Some('R' | 'D') => Silence::Running,
        Some('S') if blocked & signal_bit(SIGNAL) == 0 => Silence::Asleep,
        _ => Silence::Deaf,
    }
}

fn send(id: u64, signal: c_int) -> bool {
    // SAFETY: the signal's handler is in place.
    unsafe { sys::call(libc::SYS_tgkill, [std::process::id().into(), id, signal as u64]) == 0 }
}

/// The pause lasts as long as this.
pub struct Paused {
    old_action: Option<[u64; 4]>,
}

impl Paused {
    /// `searcher` is the id of the thread for which the search is made.
    pub fn other_threads(searcher: u64, is_exiting: bool) -> Self {
        let (mut paused, began) = (Self { old_action: None }, Instant::now());
        let mut asked = BTreeSet::from([searcher, sys::thread_id()]);
        // A thread may start another before it pauses.
        while began.elapsed() < PATIENCE {
            let mut new = thread_ids();
            new.retain(|&id| asked.insert(id));
            if new.is_empty() {
                break;
            }
            paused.old_action.get_or_insert_with(|| begin(is_exiting));
            new.retain(|&id| send(id, SIGNAL));
            paused.wait_for(new, began);
        }
        paused
    }

    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        // SAFETY: a notice stays in place until the pause ends.
        unsafe { std::iter::successors(NOTICES.load(SeqCst).as_ref(), |notice| notice.next.as_ref()) }
    }

    fn wait_for(&self, mut awaited: Vec<u64>, began: Instant) {
        let mut looks = 0;
        while began.elapsed() < PATIENCE && looks < LOOKS_AT_SLEEPERS {
            let arrived = ARRIVED.load(SeqCst);
            let still = BTreeSet::from_iter(self.notices().map(|notice| notice.id));
            awaited.retain(|id| !still.contains(id));
            if awaited.is_empty() {
                return;
            }
            if !wait(&ARRIVED, arrived, Some(&SILENCE)) {
                let mut is_any_running = false;
                awaited.retain(|&id| {
                    let silence = why_silent(id);
                    is_any_running |= silence == Silence::Running;
                    silence != Silence::Deaf
                });
                looks = if is_any_running { 0 } else { looks + 1 };
            }
        }
    }
}

/// Returns the action that the signal had.
fn begin(is_exiting: bool) -> [u64; 4] {
    const HAS_RESTORER: c_int = 0x0400_0000;
    IS_EXITING.store(is_exiting, SeqCst);
    advance(&ROUND);
    // A small thread or a fiber may have no room for a signal's frame.
    let flags = (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK | HAS_RESTORER) as u64;
    set_action([on_signal as *const () as u64, flags, vakt_native::return_from_signal as *const () as u64, u64::MAX])
}

impl Drop for Paused {
    fn drop(&mut self) {
        let Some(old_action) = self.old_action else { return };
        // Ignoring a signal discards it where it is still pending.
        set_action([libc::SIG_IGN as u64, 0, 0, 0]);
        set_action(old_action);
        advance(&ROUND);
        while ARRIVING.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
        NOTICES.store(std::ptr::null_mut(), SeqCst);
    }
}
