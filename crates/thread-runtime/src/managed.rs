//! The `__tsan_java_*` functions, through which a virtual machine tells of its own heap and monitors.

use crate::export::Caller;
use crate::{fiber, locks, memory};
use std::collections::BTreeMap;
use std::sync::Mutex;
use vakt_races::Mode::{self, Exclusive, Shared};
use vakt_runtime::{arena, program};

/// The size of each object, by its start.
static OBJECTS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

pub fn lock_for_fork() -> impl Sized {
    arena::lock(&OBJECTS)
}

/// Takes out those that start in the range.
fn remove(objects: &mut BTreeMap<u64, u64>, start: u64, size: u64) -> Vec<(u64, u64)> {
    objects.extract_if(start..start.saturating_add(size), |_, _| true).collect()
}

fn move_objects(caller: Caller, from: u64, to: u64, size: u64) {
    fiber::with(caller, |active| active.rewrite_history(|state| state.relocate(from, to, size)));
    let objects = &mut *arena::lock(&OBJECTS).value;
    let moved = remove(objects, from, size);
    remove(objects, to, size);
    objects.extend(moved.into_iter().map(|(start, size)| (start - from + to, size)));
}

/// Gives the size of the first object from the address at `place` on, and puts its start there.
fn find(place: u64, end: u64) -> u64 {
    let from = program::load::<u64>(place).min(end);
    let first = arena::lock(&OBJECTS).value.range(from..end).next().map(|(&start, &size)| (start, size));
    first.inspect(|&(start, _)| program::store(place, start)).map_or(0, |(_, size)| size)
}

fn lock(caller: Caller, monitor: u64, mode: Mode, depth: u32) {
    locks::will_lock(caller, monitor, mode);
    fiber::with(caller, |active| (0..depth).for_each(|_| active.locked(monitor, mode)));
}

/// Says how many times over it has let the monitor go.
fn unlock(caller: Caller, monitor: u64, is_wholly: bool) -> i32 {
    let levels = fiber::with(caller, |active| {
        active.state.follow_moved_lock(monitor);
        active.unlock_levels(monitor, is_wholly)
    });
    levels.unwrap_or(0)
}

short! {
    __tsan_java_init => |_, start, size, _| memory::forget(start..start.saturating_add(size));
    __tsan_java_fini => |_, _, _, _| vakt_runtime::report::close(false).unwrap_or(0);
    __tsan_java_alloc => |_, start, size, _| {
        memory::forget(start..start.saturating_add(size));
        arena::lock(&OBJECTS).value.insert(start, size);
    };
    __tsan_java_free => |_, start, size, _| {
        memory::forget(start..start.saturating_add(size));
        remove(&mut arena::lock(&OBJECTS).value, start, size);
    };
    __tsan_java_move => |caller, from, to, size| move_objects(caller, from, to, size);
    __tsan_java_find => |_, place, end, _| find(place, end);
    __tsan_java_finalize => |caller, _, _, _| fiber::with(caller, |active| active.state.follow_everything());

    __tsan_java_mutex_lock => |caller, monitor, _, _| lock(caller, monitor, Exclusive, 1);
    __tsan_java_mutex_lock_rec => |caller, monitor, depth, _| lock(caller, monitor, Exclusive, depth as u32);
    __tsan_java_mutex_read_lock => |caller, monitor, _, _| lock(caller, monitor, Shared, 1);
    __tsan_java_mutex_unlock => |caller, monitor, _, _| unlock(caller, monitor, false);
    __tsan_java_mutex_unlock_rec => |caller, monitor, _, _| unlock(caller, monitor, true);
    __tsan_java_mutex_read_unlock => |caller, monitor, _, _| unlock(caller, monitor, false);

    __tsan_java_acquire => |caller, address, _, _| fiber::with(caller, |active| active.state.acquire(address, None));
    __tsan_java_release => |caller, address, _, _| fiber::with(caller, |active| active.state.release(address, None));
    __tsan_java_release_store => |caller, address, _, _| fiber::with(caller, |active| {
        active.state.discard(address, None);
        active.state.release(address, None);
    });
}
