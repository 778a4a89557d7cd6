//! Turns a block, or a trace of blocks, and a tool's [`Code`] into machine code.
//!
//! The usual path goes into the *hot* part of the cache, and rare paths and exits into the *cold* part. A conditional
//! branch reaches only a megabyte, so from the hot part it goes to a *relay* at the translation's end, which jumps on.
//! Nothing here writes to the cache: the engine copies the result into place.

mod allocator;
mod branches;
mod counters;
mod exclusive;
mod exits;
mod guest;
mod operations;
mod places;
mod transfers;

#[path = "../../../common/counting.rs"]
mod counting;
#[path = "../../../common/exit.rs"]
mod exit;
#[path = "../../../common/joins.rs"]
mod joins;
#[path = "../../../common/temporaries.rs"]
mod temporaries;
#[path = "../../../common/translation.rs"]
mod translation;

pub use counting::Counting;
pub use exit::{Exit, ExitKind};
pub use exits::{MISSED_OFFSET, PRELUDE_SIZE, prelude};
pub use translation::{Leg, Placed, Placement, Translation};

use crate::context::Borrowed;
use crate::word::Word;
use allocator::State;
use exits::Postponed;
use translation::{Emitter, Part};

/// Says which instruction the machine code from `offset` up to the next mark belongs to, and what it has borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// From the start of the cache.
    pub offset: u32,
    borrowed: Borrowed,
    distance: u16,
    is_boundary: bool,
}

impl Mark {
    /// For the machine code at `offset`: how far its instruction is from the block's start, and whether nothing of that
    /// has happened that cannot be done again.
    pub fn locate(&self, offset: u32) -> (u64, bool) {
        (self.distance.into(), self.is_boundary && offset == self.offset)
    }

    pub fn borrowed(&self) -> Borrowed {
        self.borrowed
    }
}

impl Emitter<'_> {
    /// Puts the registers as another translation needs them.
    fn hand_over(&mut self) {
        self.settle();
        self.registers.state = State::BETWEEN_TRANSLATIONS;
    }

    fn fall_out(&mut self, pc: u64) {
        self.go_on(Word::JUMP, pc);
    }

    /// Records the state here, where a fault or a signal may find the thread.
    fn mark(&mut self, is_boundary: bool) {
        let (borrowed, distance) = (self.registers.borrowed(), self.distance(self.summary().pc) as u16);
        let offset = (self.code().here() - self.placement.cache.start) as u32;
        let marks = &mut self.out.parts[self.part & 1].marks;
        let last = marks[self.first_marks[self.part & 1]..].last();
        if is_boundary || last.is_none_or(|last| (last.borrowed, last.distance) != (borrowed, distance)) {
            marks.push(Mark { offset, borrowed, distance, is_boundary });
        }
    }
}
