//! Frames that outlive their functions, so that a use after return finds its variable still forbidden.
//!
//! A function asks for a frame of 64 << class bytes, and uses its real stack if it gets none. It frees a small frame
//! itself, by clearing the byte that the frame's last word points to.

use crate::program::{load, store};
use crate::settings::flags;
use crate::thread::{self, Thread};
use crate::{shadow, sys};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed, Ordering::SeqCst, compiler_fence};

const CLASSES: u64 = 11;
const SMALLEST: u64 = 64;
/// The frames of one class take this much, and are used in turn.
const RING: u64 = 256 << 10;
/// Each frame has a word: a byte that says whether it is in use, and above that its function's stack pointer.
const STATES: u64 = RING / SMALLEST * 8;
/// Deep recursion fills a ring, and then a search of all of it would slow each call.
const PROBES: usize = 4;

#[unsafe(export_name = export!(@name __asan_option_detect_stack_use_after_return))]
static IS_ON: AtomicI32 = AtomicI32::new(0);
/// A fiber's stack may lie inside a thread's, and then a stack pointer says nothing of which frames are over.
static HAS_FIBERS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The current thread, unless it has no record or the program has switched its fake stack off.
    static USER: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    static SUPPRESSIONS: Cell<u32> = const { Cell::new(0) };
}

pub fn start() {
    IS_ON.store(flags().detect_stack_use_after_return.into(), Relaxed);
}

pub fn expect_fibers() {
    HAS_FIBERS.store(true, Relaxed);
}

pub fn has_fibers() -> bool {
    HAS_FIBERS.load(Relaxed)
}

/// For when the thread has gained or lost its record.
pub fn follow_thread() {
    USER.set(thread::current().filter(|_| SUPPRESSIONS.get() == 0));
}

pub struct FakeStack {
    start: u64,
    turns: [Cell<u64>; CLASSES as usize],
    may_have_abandoned: Cell<bool>,
}

impl FakeStack {
    pub const SIZE: u64 = (CLASSES * (RING + STATES)).next_multiple_of(vakt_abi::LARGEST_PAGE);

    pub fn new(start: u64) -> Self {
        Self { start, turns: Default::default(), may_have_abandoned: Cell::new(false) }
    }

    pub fn expect_abandoned_frames(&self) {
        self.may_have_abandoned.set(true);
    }

    /// For a thread that has ended. Its fibers may go on in another.
    pub fn abandon_all(&self) {
        if !HAS_FIBERS.load(Relaxed) {
            sys::advise(self.start..self.start + Self::SIZE, libc::MADV_DONTNEED);
            self.turns.iter().for_each(|turn| turn.set(0));
        }
    }
}

fn state_of(start: u64, class: u64, index: u64) -> u64 {
    start + CLASSES * RING + class * STATES + index * 8
}

#[inline(always)]
fn allocate(class: u64, size: u64) -> u64 {
    /// The function makes do with its real stack, and the next finds a fake one.
    #[cold]
    #[inline(never)]
    fn take_on_thread() -> u64 {
        thread::current_or_new();
        0
    }
    let Some(thread) = USER.get() else { return take_on_thread() };
    let (fake, frame_size, here) = (&thread.fake_stack, SMALLEST << class, vakt_native::stack_pointer());
    let turn = &fake.turns[class as usize];
    for _ in 0..PROBES {
        // A signal handler that comes in after this takes another frame.
        let index = turn.replace(turn.get() + 1) % (RING / frame_size);
        compiler_fence(SeqCst);
        let state = state_of(fake.start, class, index);
        if load::<u8>(state) == 0 || is_abandoned(thread, load::<u64>(state) >> 8, here) {
            let frame = fake.start + class * RING + index * frame_size;
            store(state, here << 8 | 1);
            store(frame + frame_size - 8, state);
            shadow::fill(frame..frame + if class <= 2 { frame_size } else { size }, 0);
            return frame;
        }
    }
    0
}

/// A function that is still running has its stack pointer above that of the one that is starting.
#[inline(always)]
fn is_abandoned(thread: &Thread, owner: u64, here: u64) -> bool {
    thread.fake_stack.may_have_abandoned.get()
        && !HAS_FIBERS.load(Relaxed)
        && thread.stack().contains(&here)
        && (thread.stack().start..here).contains(&owner)
}

#[inline(always)]
fn free(class: u64, frame: u64, size: u64) {
    shadow::fill(frame..frame + size, shadow::RETURNED);
    store(load(frame + (SMALLEST << class) - 8), 0u8);
}

/// The frame of this fake stack that holds the address, and its state.
fn locate(start: u64, address: u64) -> Option<(Range<u64>, u64)> {
    let offset = address.checked_sub(start).filter(|&offset| offset < CLASSES * RING)?;
    let (class, frame_size) = (offset / RING, SMALLEST << (offset / RING));
    let frame = address - offset % frame_size;
    Some((frame..frame + frame_size, load(state_of(start, class, offset % RING / frame_size))))
}

/// The start of the fake frame, of any thread, that holds the address.
pub fn frame_at(address: u64) -> Option<u64> {
    thread::all().iter().find_map(|thread| Some(locate(thread.fake_stack(), address)?.0.start))
}

/// The frames whose functions are still running. One that a jump has abandoned has its function's real frame in the
/// unused part of the stack.
pub fn live_frames(start: u64, unused_stack: Range<u64>) -> Vec<Range<u64>> {
    /// The stack pointer was noted in a call that the function made.
    const CALL: u64 = 256;
    let (states, abandoned) =
        (state_of(start, 0, 0)..start + FakeStack::SIZE, unused_stack.start..unused_stack.end.saturating_sub(CALL));
    let used = vakt_pages::touched(states.clone()).unwrap_or_else(|| vec![states.clone()]);
    let is_live = |&state: &u64| load::<u8>(state) != 0 && !abandoned.contains(&(load::<u64>(state) >> 8));
    let frame = |state: u64| {
        let (class, index) = ((state - states.start) / STATES, (state - states.start) % STATES / 8);
        let frame = start + class * RING + index * (SMALLEST << class);
        frame..frame + (SMALLEST << class)
    };
    used.into_iter().flat_map(|part| part.step_by(8)).filter(is_live).map(frame).collect()
}

macro_rules! classes {
    ($($class:literal)+) => {
        export! {$(
            fn ["__asan_stack_malloc_", $class](size: u64) -> u64 {
                allocate($class, size)
            }
            fn ["__asan_stack_malloc_always_", $class](size: u64) -> u64 {
                allocate($class, size)
            }
            fn ["__asan_stack_free_", $class](frame: u64, size: u64) {
                free($class, frame, size);
            }
        )+}
    };
}

classes!(0 1 2 3 4 5 6 7 8 9 10);

export! {
    fn __asan_get_current_fake_stack() -> u64 {
        thread::current().filter(|_| IS_ON.load(Relaxed) != 0).map_or(0, |thread| thread.fake_stack.start)
    }

    fn __asan_suppress_fake_stack() {
        SUPPRESSIONS.set(SUPPRESSIONS.get() + 1);
        follow_thread();
    }

    fn __asan_unsuppress_fake_stack() {
        SUPPRESSIONS.set(SUPPRESSIONS.get().saturating_sub(1));
        follow_thread();
    }

    /// For garbage collectors. The result is where the frame's function has its real stack.
    fn __asan_addr_is_in_fake_stack(fake_stack: u64, address: u64, frame_start: u64, frame_end: u64) -> u64 {
        let found = Some(fake_stack).filter(|&start| start != 0).and_then(|start| locate(start, address));
        let Some((frame, state)) = found.filter(|&(_, state)| state as u8 != 0) else { return 0 };
        crate::program::store_optional(frame_start, frame.start);
        crate::program::store_optional(frame_end, frame.end);
        state >> 8
    }
}
