//! Frames that are left without returning: `longjmp`, exceptions, fibers and `vfork`. Their guard zones must go, or
//! the next function to use that memory would be blamed.

use super::fibers::note_switch;
use crate::shadow::{self, GRANULE};
use crate::{program, report, signals, sys, thread};
use std::cell::Cell;
use std::ops::Range;
use vakt_native::stack_pointer;

/// How far the frames of a stack with unknown bounds are taken to reach.
const UNKNOWN_STACK: u64 = 8 << 20;

thread_local! {
    /// The stacks that the program said it is leaving and entering, as start and size.
    static FIBERS: Cell<[[u64; 2]; 2]> = const { Cell::new([[0; 2]; 2]) };
}

fn is_of_frame(byte: u8) -> bool {
    use shadow::*;
    matches!(byte, FRAME_START | BETWEEN_LOCALS | FRAME_END | OUT_OF_SCOPE | BEFORE_ALLOCA | AFTER_ALLOCA)
}

/// A stack may be a heap block or a global, whose own guard zone must stay, and ends the search.
fn clear_frames(range: Range<u64>) {
    let mut at = shadow::down(range.start);
    while at < range.end {
        if program::load::<u64>(shadow::of(at)) == 0 {
            at += 8 * GRANULE;
            continue;
        }
        match shadow::reason(at) {
            byte if is_of_frame(byte) => shadow::set(at, 0),
            shadow::HEAP_GUARD | shadow::FREED | shadow::GLOBAL_GUARD => return,
            _ => {}
        }
        at += GRANULE;
    }
}

/// Where the jump goes is not known, so the frames that stay lose their guard zones too.
fn leave_frames() {
    report::flush_postponed();
    let (here, thread) = (stack_pointer(), thread::current_or_new());
    let own = thread.map_or(0..0, |thread| thread.stack());
    thread.into_iter().for_each(|thread| thread.fake_stack.expect_abandoned_frames());
    if own.contains(&here) {
        return shadow::fill(here..own.end, 0);
    }
    let [_, [start, size]] = FIBERS.get();
    if let Some(signal_stack) = signals::stack_in_use().filter(|stack| stack.contains(&here)) {
        clear_frames(here..signal_stack.end);
        shadow::fill(shadow::up(own.start)..own.end, 0);
    } else if (start..start + size).contains(&here) {
        clear_frames(here..start + size);
    } else {
        clear_frames(here..(here + UNKNOWN_STACK).min(crate::shadow::address_space()) - 8 * GRANULE);
    }
}

/// The child ran on this stack, and never returned from its last frames.
extern "C" fn after_vfork(result: i32) -> i32 {
    if result < 0 {
        sys::set_errno(-result);
        return -1;
    }
    let here = stack_pointer();
    if let Some(stack) = thread::current().map(|thread| thread.stack()).filter(|stack| stack.contains(&here)) {
        shadow::fill(shadow::up(stack.start)..here, 0);
    }
    result
}

vakt_native::vfork_entry!(export!(@name vfork), after_vfork);

intercept! {
    longjmp(place, value), _longjmp(place, value), siglongjmp(place, value), __longjmp_chk(place, value),
    setcontext(place) => |real| {
        note_switch(stack_pointer());
        leave_frames();
        real()
    };
    _Unwind_RaiseException(exception), _Unwind_Resume_or_Rethrow(exception) => |real| { leave_frames(); real() };
}

export! {
    fn __asan_handle_no_return() {
        leave_frames();
    }

    /// One fake stack serves all of a thread's fibers, so there is none to save.
    fn __sanitizer_start_switch_fiber(saved_fake_stack: u64, start: u64, size: u64) {
        super::fake::expect_fibers();
        program::store_optional(saved_fake_stack, 0u64);
        let own = thread::current().map_or(0..0, |thread| thread.stack());
        let [_, entered] = FIBERS.get();
        if let Some(thread) = thread::current() {
            thread.places.note_unseen_switch();
            // A switch back names the thread's whole stack.
            if start != own.start {
                thread.places.note_fiber(&(start..start + size));
            }
        }
        FIBERS.set([if entered[1] == 0 { [own.start, own.end - own.start] } else { entered }, [start, size]]);
    }

    fn __sanitizer_finish_switch_fiber(_saved_fake_stack: u64, old_start: u64, old_size: u64) {
        let [[start, size], _] = FIBERS.get();
        program::store_optional(old_start, start);
        program::store_optional(old_size, size);
    }
}
