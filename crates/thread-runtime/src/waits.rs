//! Conditions, semaphores and barriers.

use crate::export::Caller;
use crate::fiber::{self, Unfinished};
use crate::locks::{check_result, destroy, initialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_races::Misuse;
use vakt_runtime::program::call;

/// The address of a function of conditions. Before glibc 2.36, the plain search finds a form for another layout.
macro_rules! current {
    ($name:ident) => {{
        static FOUND: AtomicU64 = AtomicU64::new(0);
        if FOUND.load(Relaxed) == 0 {
            FOUND.store(find_current(concat!(stringify!($name), "\0")).unwrap_or(next_address!($name)), Relaxed);
        }
        FOUND.load(Relaxed)
    }};
}

#[cold]
fn find_current(name: &str) -> Option<u64> {
    // SAFETY: both are C strings. The program must not find the error that a missing version leaves.
    unsafe {
        let address = libc::dlvsym(libc::RTLD_NEXT, name.as_ptr().cast(), c"GLIBC_2.3.2".as_ptr());
        address.is_null().then(|| libc::dlerror());
        (!address.is_null()).then_some(address as u64)
    }
}

fn wait(caller: Caller, name: &'static str, real: u64, [condition, mutex, third, fourth, ..]: [u64; 6]) -> i32 {
    let was_held = fiber::with(caller, |active| {
        let site = active.site();
        let was_held = active.state.begin_wait(condition, mutex, site);
        active.fiber.unfinished.set(was_held.then_some(Unfinished::Wait { condition, mutex, site }));
        was_held
    });
    let error = call(real, [condition, mutex, third, fourth]) as i32;
    let (Some(was_held), Some(fiber)) = (was_held, fiber::current()) else { return error };
    fiber.unfinished.set(None);
    fiber::with(caller, |active| {
        let relocked = (was_held || error == 0).then(|| active.site());
        active.state.end_wait(condition, mutex, error == 0, relocked);
    });
    if was_held { check_result(caller, name, error) } else { error }
}

fn signal(caller: Caller, condition: u64, wakes_all: bool, real: u64) -> u64 {
    fiber::with(caller, |active| {
        let site = active.site();
        active.state.signal(condition, wakes_all, site);
    });
    call(real, [condition])
}

/// The functions of semaphores leave their error in `errno`.
fn check_errno(caller: Caller, name: &'static str, result: i32) -> i32 {
    let error = (result != 0).then(vakt_runtime::sys::errno);
    if let Some(misuse) = error.and_then(|error| Misuse::of_error(name, error)) {
        fiber::with(caller, |active| active.state.misused(misuse));
    }
    result
}

macro_rules! taking {
    ($($name:ident)+) => {short! {$(
        $name => |caller, semaphore, b, c| {
            let result = next!($name(semaphore, b, c)) as i32;
            if result == 0 {
                fiber::with(caller, |active| {
                    let site = active.site();
                    active.state.acquire(semaphore, Some(site));
                });
            }
            check_errno(caller, stringify!($name), result)
        };
    )+}};
}
taking!(sem_wait sem_trywait sem_timedwait sem_clockwait);

long! {
    pthread_cond_wait => |caller, arguments| wait(caller, "pthread_cond_wait", current!(pthread_cond_wait), arguments);
    pthread_cond_timedwait => |caller, arguments| {
        wait(caller, "pthread_cond_timedwait", current!(pthread_cond_timedwait), arguments)
    };
    pthread_cond_clockwait => |caller, arguments| {
        wait(caller, "pthread_cond_clockwait", next_address!(pthread_cond_clockwait), arguments)
    };
    cnd_wait => |caller, arguments| wait(caller, "cnd_wait", next_address!(cnd_wait), arguments);
    cnd_timedwait => |caller, arguments| wait(caller, "cnd_timedwait", next_address!(cnd_timedwait), arguments);
}

short! {
    pthread_cond_init => |caller, condition, attributes, _| {
        initialize(caller, "pthread_cond_init", condition, || call(current!(pthread_cond_init), [condition, attributes]))
    };
    pthread_cond_destroy => |caller, condition, _, _| {
        destroy(caller, "pthread_cond_destroy", condition, current!(pthread_cond_destroy))
    };
    pthread_cond_signal => |caller, condition, _, _| signal(caller, condition, false, current!(pthread_cond_signal));
    pthread_cond_broadcast => |caller, condition, _, _| signal(caller, condition, true, current!(pthread_cond_broadcast));
    cnd_signal => |caller, condition, _, _| signal(caller, condition, false, next_address!(cnd_signal));
    cnd_broadcast => |caller, condition, _, _| signal(caller, condition, true, next_address!(cnd_broadcast));

    sem_init => |caller, semaphore, is_shared, count| {
        let result = initialize(caller, "sem_init", semaphore, || next!(sem_init(semaphore, is_shared, count)));
        check_errno(caller, "sem_init", result)
    };
    sem_post => |caller, semaphore, _, _| {
        fiber::with(caller, |active| {
            let site = active.site();
            active.state.release(semaphore, Some(site));
        });
        check_errno(caller, "sem_post", next!(sem_post(semaphore)) as i32)
    };

    pthread_barrier_init => |caller, barrier, attributes, count| {
        fiber::with(caller, |active| {
            let site = active.site();
            active.state.initialize_barrier(barrier, (count as u32).into(), Some(site));
        });
        check_result(caller, "pthread_barrier_init", next!(pthread_barrier_init(barrier, attributes, count)) as i32)
    };
    pthread_barrier_wait => |caller, barrier, _, _| {
        let round = fiber::with(caller, |active| {
            let site = active.site();
            active.state.arrive(barrier, Some(site))
        });
        let result = next!(pthread_barrier_wait(barrier));
        fiber::with(caller, |active| round.into_iter().for_each(|round| active.state.pass(&round)));
        result
    };
}
