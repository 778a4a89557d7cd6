//! Mutexes, spin locks and read-write locks, of POSIX and of C11. The C library's own functions do the work.

use crate::export::Caller;
use crate::fiber;
use std::time::{Duration, SystemTime};
use vakt_races::Mode::{self, Exclusive, Shared};
use vakt_races::{Awaited, Misuse};
use vakt_runtime::program::call;

/// A thread that has waited this long for a lock looks for a deadlock.
const PATIENCE: Duration = Duration::from_millis(100);

/// Reports the error of a call, if it tells of a mistake. C11's functions have codes of their own, which tell of none.
#[inline(always)]
pub fn check_result(caller: Caller, name: &'static str, error: i32) -> i32 {
    #[cold]
    fn failed(caller: Caller, name: &'static str, error: i32) {
        if let Some(misuse) = Misuse::of_error(name, error).filter(|_| name.starts_with("pthread_")) {
            fiber::with(caller, |active| active.state.misused(misuse));
        }
    }
    if error != 0 {
        failed(caller, name, error);
    }
    error
}

/// After a call that may have taken the lock.
#[inline(always)]
fn took(caller: Caller, name: &'static str, address: u64, mode: Mode, result: u64) -> i32 {
    if [0, libc::EOWNERDEAD].contains(&(result as i32)) {
        fiber::with(caller, |active| {
            let site = active.site();
            active.state.locked(address, mode, site, true);
        });
    }
    check_result(caller, name, result as i32)
}

#[inline(always)]
pub fn will_lock(caller: Caller, address: u64, mode: Mode) {
    fiber::with(caller, |active| {
        if active.state.holds_any() {
            let site = active.site();
            active.state.will_lock(address, mode, site);
        }
    });
}

/// `forms` are the functions that try, that wait for a time, and that wait for ever.
#[inline(always)]
fn lock(caller: Caller, name: &'static str, address: u64, mode: Mode, forms: [u64; 3]) -> i32 {
    will_lock(caller, address, mode);
    let mut result = call(forms[0], [address]);
    if result as i32 == libc::EBUSY {
        result = wait_for_lock(caller, address, mode, forms);
    }
    took(caller, name, address, mode, result)
}

#[inline(never)]
fn wait_for_lock(caller: Caller, address: u64, mode: Mode, [_, timed, waiting]: [u64; 3]) -> u64 {
    let limit = (SystemTime::now() + PATIENCE).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let limit = libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
    let result = call(timed, [address, &raw const limit as u64]);
    if result as i32 != libc::ETIMEDOUT {
        return result;
    }
    fiber::with(caller, |active| {
        let site = active.site();
        active.state.begin_blocking(Awaited::Lock(address, mode), site);
    });
    let result = call(waiting, [address]);
    fiber::with(caller, |active| active.state.end_blocking());
    result
}

#[inline(always)]
fn unlock(caller: Caller, name: &'static str, address: u64, real: u64) -> i32 {
    let was_held = fiber::with(caller, |active| {
        let site = active.site();
        active.state.unlock(address, Some(site), true)
    });
    let error = call(real, [address]) as i32;
    if was_held == Some(false) { error } else { check_result(caller, name, error) }
}

/// For conditions and semaphores too.
pub fn initialize(caller: Caller, name: &'static str, address: u64, real: impl FnOnce() -> u64) -> i32 {
    fiber::with(caller, |active| {
        let site = active.site();
        active.state.initialize(address, Some(site));
    });
    check_result(caller, name, real() as i32)
}

/// For those and barriers too.
pub fn destroy(caller: Caller, name: &'static str, address: u64, real: u64) -> i32 {
    let was_free = fiber::with(caller, |active| {
        let site = active.site();
        active.state.destroy(address, Some(site))
    });
    let error = call(real, [address]) as i32;
    if was_free == Some(false) { error } else { check_result(caller, name, error) }
}

macro_rules! locks {
    (waiting $($name:ident $mode:ident $trying:ident $timed:ident $waiting:ident,)+) => {short! {$(
        $name => |caller, address, _, _| {
            let forms = [next_address!($trying), next_address!($timed), next_address!($waiting)];
            lock(caller, stringify!($name), address, $mode, forms)
        };
    )+}};
    (trying $mode:ident: $($name:ident)+) => {short! {$(
        $name => |caller, address, b, c| took(caller, stringify!($name), address, $mode, next!($name(address, b, c)));
    )+}};
    (initializing $($name:ident)+) => {short! {$(
        $name => |caller, address, b, _| initialize(caller, stringify!($name), address, || next!($name(address, b)));
    )+}};
    ($work:ident: $($name:ident)+) => {short! {$(
        $name => |caller, address, _, _| $work(caller, stringify!($name), address, next_address!($name));
    )+}};
}

locks! { waiting
    pthread_mutex_lock Exclusive pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_lock,
    pthread_rwlock_wrlock Exclusive pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_wrlock,
    pthread_rwlock_rdlock Shared pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_rdlock,
    // The C library's `mtx_t` is a `pthread_mutex_t`, and both call success 0.
    mtx_lock Exclusive pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_lock,
}
locks!(trying Exclusive: pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock pthread_spin_trylock);
locks!(trying Exclusive: pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock);
locks!(trying Exclusive: mtx_trylock mtx_timedlock);
locks!(trying Shared: pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock);
locks!(initializing pthread_mutex_init pthread_rwlock_init pthread_spin_init mtx_init cnd_init);
locks!(unlock: pthread_mutex_unlock pthread_rwlock_unlock pthread_spin_unlock mtx_unlock);
locks!(destroy: pthread_mutex_destroy pthread_rwlock_destroy pthread_spin_destroy pthread_barrier_destroy);
locks!(destroy: sem_destroy mtx_destroy cnd_destroy);

short! {
    pthread_spin_lock => |caller, address, _, _| {
        will_lock(caller, address, Exclusive);
        took(caller, "pthread_spin_lock", address, Exclusive, next!(pthread_spin_lock(address)))
    };
    // The library also takes the lock of a stream by itself, so it only orders those that ask for it.
    flockfile => |caller, stream, _, _| {
        next!(flockfile(stream));
        fiber::with(caller, |active| active.state.acquire(stream, None))
    };
    ftrylockfile => |caller, stream, _, _| {
        let error = next!(ftrylockfile(stream)) as i32;
        fiber::with(caller, |active| (error == 0).then(|| active.state.acquire(stream, None)));
        error
    };
    funlockfile => |caller, stream, _, _| {
        fiber::with(caller, |active| active.state.release(stream, None));
        next!(funlockfile(stream))
    };
}
