//! Frames whose variables cannot hold a block's last pointer.
//!
//! A frame is *young* if, since it was entered, no block has been allocated and no note made. Each pointer in it is
//! then a copy of one that still lives outside it, so its death needs no note. That is true of most short calls, and
//! translated code can tell without calling Rust.

use vakt_engine::{MACHINE, Thread};
use vakt_ir::{Code, Comparison, Place, Pointer, Test, Value};

/// No time of the notes' clock.
const NEVER: u64 = u64::MAX;

/// Two slots of each thread.
#[derive(Clone, Copy)]
pub(super) struct Ages {
    /// The frames from this address on are older than the thread's latest note.
    older_frames: u16,
    /// The time up to which that is known. With another on the clock, every frame counts as old.
    known_until: u16,
}

impl Ages {
    pub fn at(slot: u16) -> Self {
        Self { older_frames: slot, known_until: slot + 8 }
    }

    /// The thread has moved the clock from the first time to the second.
    pub fn ticked(self, thread: &mut Thread, (before, now): (u64, u64)) {
        if thread.slot(self.known_until) == before {
            thread.set_slot(self.known_until, now);
        }
    }

    /// Takes account of allocations, and of other threads' notes.
    pub fn catch_up(self, thread: &mut Thread, now: u64) {
        if thread.slot(self.known_until) != now {
            thread.set_slot(self.known_until, now);
            self.age_all(thread);
        }
    }

    pub fn age_all(self, thread: &mut Thread) {
        thread.set_slot(self.older_frames, thread.slot(self.older_frames).min(thread.sp()));
    }

    /// The last pointer to a block may be on its way to the next function that is called.
    pub fn age_next_call(self, thread: &mut Thread) {
        thread.set_slot(self.known_until, NEVER);
    }

    /// The stack has been given up as far as this address.
    pub fn released(self, thread: &mut Thread, end: u64) {
        thread.set_slot(self.older_frames, end);
    }

    /// The same as [`Self::age_next_call`], in translated code.
    pub fn emit_age_next_call(self, code: &mut Code) {
        code.store(Place::Slot(self.known_until), 8, NEVER);
    }

    /// For a change of stacks, after which addresses say nothing of ages.
    pub fn emit_age_everything(self, code: &mut Code) {
        code.store(Place::Slot(self.older_frames), 8, 0);
    }

    /// Runs `body` if a frame below `end` is older than the thread's latest note.
    pub fn when_older_below(self, code: &mut Code, end: Value, body: impl FnOnce(&mut Code)) {
        let older_frames = code.load(Place::Slot(self.older_frames), 8);
        code.when(Test::Compare(Comparison::Below, older_frames.into(), end), body);
    }

    /// Runs `body` unless a word of the stack is young. `clock` is the address of the notes' clock.
    pub fn unless_young(
        self,
        code: &mut Code,
        clock: u64,
        (word, offset): (Pointer, i32),
        body: impl FnOnce(&mut Code),
    ) {
        let limit = code.load(Place::Slot(self.older_frames), 8);
        let limit = code.variable(limit.into());
        let now = code.load(Place::Memory(Pointer::Value(clock.into()), 0), 8);
        let is_behind = Test::CompareWith(Comparison::NotEqual, now.into(), Place::Slot(self.known_until));
        code.when(is_behind, |code| code.assign(limit, Value::ZERO));
        let address = code.address(word, offset);
        if matches!(word, Pointer::Access(_)) {
            let sp = code.register(MACHINE.stack_pointer, 8);
            code.when(Test::Compare(Comparison::Below, address, sp), |code| code.assign(limit, Value::ZERO));
        }
        code.when(Test::Compare(Comparison::NotBelow, address, limit.into()), body);
    }
}
