//! Threads that must yet be joined or detached. One that ends with neither keeps its stack for ever.

use crate::export::Caller;
use crate::fiber;
use crate::locks::check_result;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;
use vakt_races::{Identity, Misuse, Site};
use vakt_runtime::arena::lock;
use vakt_runtime::program;

/// By number, each with where it was created.
static THREADS: Mutex<BTreeMap<u32, (Identity, Site)>> = Mutex::new(BTreeMap::new());

pub fn lock_for_fork() -> impl Sized {
    lock(&THREADS)
}

/// The parent's threads are not the child's to join.
pub fn forked() {
    lock(&THREADS).value.clear();
}

pub fn add(thread: &Identity, attributes: u64, created: Site) {
    unsafe extern "C" {
        fn pthread_attr_getdetachstate(attributes: u64, state: &mut c_int) -> c_int;
    }
    let mut state = libc::PTHREAD_CREATE_JOINABLE;
    if attributes != 0 {
        // SAFETY: the program has passed them to `pthread_create`.
        unsafe { pthread_attr_getdetachstate(attributes, &mut state) };
    }
    if state == libc::PTHREAD_CREATE_JOINABLE {
        lock(&THREADS).value.insert(thread.number, (thread.clone(), created));
    }
}

pub fn remove(thread: &Identity) {
    lock(&THREADS).value.remove(&thread.number);
}

/// As the program ends.
pub fn report(active: &mut fiber::Active) {
    let threads = std::mem::take(&mut *lock(&THREADS).value);
    let ended = threads.into_values().filter(|(thread, _)| thread.has_ended());
    let by_site = BTreeMap::from_iter(ended.rev().map(|(thread, created)| (created.0, thread.number)));
    for (created, thread) in by_site {
        active.state.misused(Misuse::NeverJoined { thread, created: Site(created) });
    }
}

fn detach(caller: Caller, name: &'static str, handle: u64, real: u64) -> i32 {
    fiber::with(caller, |active| active.state.thread_of(handle).inspect(remove));
    check_result(caller, name, program::call(real, [handle]) as i32)
}

short! {
    pthread_detach => |caller, handle, _, _| detach(caller, "pthread_detach", handle, next_address!(pthread_detach));
    thrd_detach => |caller, handle, _, _| detach(caller, "thrd_detach", handle, next_address!(thrd_detach));
}
