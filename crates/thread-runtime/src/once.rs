//! What is done once, by whichever thread comes first: `pthread_once`, and the initializers of C++'s static variables.

use crate::atomics::{effect, operate};
use crate::export::Caller;
use crate::fiber;
use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use vakt_runtime::{program, sys};

const ACQUIRE: u64 = 2;
const RELEASE: u64 = 3;
/// The states of a guard. Its first byte says whether the variable is set up, which code in line tests for itself.
const DONE: u32 = u32::from_ne_bytes([1, 0, 0, 0]);
const BEGUN: u32 = u32::from_ne_bytes([0, 1, 0, 0]);

thread_local! {
    /// The call of `pthread_once` that may be about to run its routine: the caller, the flag and the routine.
    static NEXT: Cell<Option<(Caller, u64, u64)>> = const { Cell::new(None) };
}

extern "C" fn run_once() {
    let Some((caller, flag, routine)) = NEXT.take() else { return };
    let ignore = |begins| fiber::with(caller, |active| [false, true].map(|writes| active.state.ignore(writes, begins)));
    if caller.is_cxx_runtime() {
        ignore(true);
        program::call(routine, []);
        ignore(false);
    } else {
        program::call(routine, []);
        fiber::with(caller, |active| active.state.release(flag, None));
    }
}

fn once(caller: Caller, flag: u64, routine: u64, real: u64) -> u64 {
    // A signal's handler may have come between another call and its routine.
    let interrupted = NEXT.replace(Some((caller, flag, routine)));
    let result = program::call(real, [flag, run_once as *const () as u64]);
    NEXT.set(interrupted);
    fiber::with(caller, |active| active.state.acquire(flag, None));
    result
}

pub fn word_at(address: u64) -> &'static AtomicU32 {
    // SAFETY: the program has an aligned word there, for the length of its call.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }
}

pub fn futex(address: u64, operation: i32, value: u32) {
    // SAFETY: it only waits on the word, or wakes those that do.
    unsafe { sys::call(libc::SYS_futex, [address, (operation | libc::FUTEX_PRIVATE_FLAG) as u64, value.into()]) };
}

/// The C++ library may be linked statically, and then has no function to pass the call on to.
fn acquire_guard(caller: Caller, guard: u64) -> i32 {
    loop {
        let begin = || (word_at(guard).compare_exchange(0, BEGUN, SeqCst, SeqCst), effect(true, false, ACQUIRE));
        match operate(caller, guard, 1, begin) {
            Ok(_) => return 1,
            Err(BEGUN) => futex(guard, libc::FUTEX_WAIT, BEGUN),
            Err(_) => return 0,
        }
    }
}

fn leave_guard(caller: Caller, guard: u64, state: u32) {
    operate(caller, guard, 1, || (word_at(guard).store(state, SeqCst), effect(true, true, RELEASE)));
    futex(guard, libc::FUTEX_WAKE, i32::MAX as u32);
}

short! {
    pthread_once => |caller, flag, routine, _| once(caller, flag, routine, next_address!(pthread_once));
    call_once => |caller, flag, routine, _| once(caller, flag, routine, next_address!(call_once));
    __cxa_guard_acquire => |caller, guard, _, _| acquire_guard(caller, guard);
    __cxa_guard_release => |caller, guard, _, _| leave_guard(caller, guard, DONE);
    __cxa_guard_abort => |caller, guard, _, _| leave_guard(caller, guard, 0);
}
