//! Frames that outlive their functions, so that a use after return finds its variable still forbidden.
//!
//! A function asks for a frame of 64 << class bytes, and uses its real stack if it gets none. It frees a small frame
//! itself, by clearing the byte that the frame's last word points to.

use crate::arena::lock;
use crate::program::{load, store};
use crate::settings::flags;
use crate::{shadow, sys, thread};
use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;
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
static ALL: Mutex<Vec<u64>> = Mutex::new(Vec::new());

pub fn start() {
    IS_ON.store(flags().detect_stack_use_after_return.into(), Relaxed);
}

pub fn expect_fibers() {
    HAS_FIBERS.store(true, Relaxed);
}

pub fn has_fibers() -> bool {
    HAS_FIBERS.load(Relaxed)
}

pub fn lock_for_fork() -> impl Sized {
    lock(&ALL)
}

pub struct FakeStack {
    start: u64,
    turns: [Cell<u64>; CLASSES as usize],
    may_have_abandoned: Cell<bool>,
}

impl FakeStack {
    pub const SIZE: u64 = CLASSES * (RING + STATES);

    pub fn new(start: u64) -> Self {
        lock(&ALL).value.push(start);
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
    let Some(thread) = thread::current() else { return 0 };
    let (fake, frame_size, here) = (&thread.fake_stack, SMALLEST << class, sys::stack_pointer());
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
fn is_abandoned(thread: &thread::Thread, owner: u64, here: u64) -> bool {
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
    lock(&ALL).value.iter().find_map(|&start| Some(locate(start, address)?.0.start))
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

    /// For garbage collectors. The result is where the frame's function has its real stack.
    fn __asan_addr_is_in_fake_stack(fake_stack: u64, address: u64, frame_start: u64, frame_end: u64) -> u64 {
        let found = Some(fake_stack).filter(|&start| start != 0).and_then(|start| locate(start, address));
        let Some((frame, state)) = found.filter(|&(_, state)| state as u8 != 0) else { return 0 };
        crate::program::store_optional(frame_start, frame.start);
        crate::program::store_optional(frame_end, frame.end);
        state >> 8
    }
}
