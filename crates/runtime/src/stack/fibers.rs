//! Fibers that `makecontext` makes: where their stacks are, when a thread switches to one, and when one ends.

use crate::heap::heap;
use crate::program::{self, load, store};
use crate::sys::{self, PAGE};
use crate::{shadow, thread};
use std::ops::Range;
use vakt_native::{SavedCall, stack_pointer};

/// With the two that [`run`] adds, so many arguments are kept in the context. More would go on the fiber's stack, which
/// several fibers may share. A fiber that has more runs as it is, and so keeps its stale pointers.
const MOST_ARGUMENTS: usize = 4;

/// Clears the pointers to blocks that a fiber has left on its stack, where they would hide leaks.
fn erase_stale_pointers(dead: Range<u64>, whole: Range<u64>) {
    let mut end = dead.end;
    // The frames that brought the thread here lie there too, and may point to the stack itself.
    let is_stale = |word| heap().owns(word) && !(whole.start..=whole.end).contains(&word);
    while end > dead.start && sys::is_readable((end - 1) / PAGE * PAGE) {
        let start = ((end - 1) / PAGE * PAGE).max(dead.start);
        let words = (start..end).step_by(8);
        // The fiber has most likely never come this deep.
        if end - start == PAGE && words.clone().all(|at| load::<u64>(at) == load::<u64>(start)) {
            return;
        }
        words.filter(|&at| is_stale(load(at))).for_each(|at| store(at, 0u64));
        end = start;
    }
}

extern "C" fn run(a: u64, b: u64, c: u64, d: u64, function: u64, lowest: u64) {
    program::call(function, [a, b, c, d]);
    let (dead, whole) = (shadow::up(lowest)..stack_pointer(), lowest..stack_pointer() + PAGE);
    thread::with_room(move || {
        // The thread must not erase under its own feet.
        if thread::current().is_some_and(|thread| thread.places.side_stack().contains(&stack_pointer())) {
            erase_stale_pointers(dead, whole);
        }
    });
}

extern "C" fn make_context(call: &mut SavedCall) -> u64 {
    let (context, function, count) = (call.integer(0), call.integer(1), call.integer(2) as i32 as usize);
    let given = load::<libc::stack_t>(context + std::mem::offset_of!(libc::ucontext_t, uc_stack) as u64);
    let stack = given.ss_sp as u64..given.ss_sp as u64 + given.ss_size as u64;
    super::fake::expect_fibers();
    shadow::fill(shadow::up(stack.start)..stack.end, 0);
    if !heap().owns(stack.start) {
        thread::all().iter().for_each(|thread| thread.note_fiber(&stack));
    }
    if count > MOST_ARGUMENTS {
        return next_address!(makecontext);
    }
    let [a, b, c, d] = std::array::from_fn(|index| if index < count { call.integer(3 + index) } else { 0 });
    // SAFETY: this is the C library's function, which takes the context, a function, and that one's arguments.
    unsafe {
        let real =
            std::mem::transmute::<u64, unsafe extern "C" fn(u64, *const (), i32, ...)>(next_address!(makecontext));
        real(context, run as *const (), 6, a, b, c, d, function, stack.start);
    }
    0
}

pub fn note_switch(stack_pointer: u64) {
    if let Some(thread) = thread::current().filter(|_| super::fake::has_fibers()) {
        thread.places.note_switch(stack_pointer);
    }
}

/// The context that it saves may be resumed more than once, so no frame of ours may be part of it.
extern "C" fn before_swapcontext(call: &mut SavedCall) -> u64 {
    note_switch(call.callers_stack());
    next_address!(swapcontext)
}

vakt_native::saving_entry!(export!(@name makecontext), make_context);
vakt_native::saving_entry!(export!(@name swapcontext), before_swapcontext);
