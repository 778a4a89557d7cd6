//! The stacks that the C library keeps for later threads. What ended threads have left on them, in frames and in
//! thread-local variables, would hide leaks.

use crate::arena::lock;
use crate::program;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

/// By a thread's `pthread_t`, the start of its stack and the first word of the library's record, which lies above it.
static STACKS: Mutex<BTreeMap<u64, (u64, u64)>> = Mutex::new(BTreeMap::new());

pub fn lock_for_fork() -> impl Sized {
    lock(&STACKS)
}

/// Only for a stack that the library made: the program may put its own to any use.
pub fn note(handle: u64, stack: Range<u64>) {
    if stack.contains(&handle) && program::load::<u64>(handle) != 0 {
        lock(&STACKS).value.insert(handle, (stack.start, program::load(handle)));
    }
}

pub fn forget(handle: u64) {
    lock(&STACKS).value.remove(&handle);
}

/// Each ends at its thread's `pthread_t`. One that the library has unmapped since no longer has that word there.
pub fn stacks() -> Vec<Range<u64>> {
    let stacks = &mut *lock(&STACKS).value;
    stacks.retain(|&handle, &mut (_, word)| program::word(handle) == Some(word));
    stacks.iter().map(|(&handle, &(start, _))| start..handle).collect()
}
