//! Turns a block, or a trace of blocks, and a tool's [`Code`] into machine code.
//!
//! The usual path goes into the *hot* part of the cache, rare paths and exits into the *cold* part, and return
//! addresses into a third. Nothing here writes to the cache: the engine copies the result into place.

mod allocator;
mod branches;
mod counters;
mod exits;
mod guest;
mod operations;
mod turns;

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

pub use crate::assembler::displacement;
pub use counting::Counting;
pub use exit::{Exit, ExitKind};
pub use translation::{Leg, Placed, Placement, Translation};

use crate::assembler::{Assembler, Memory};
use crate::context::{Borrowed, GATES};
use translation::{Emitter, Part};

/// Says which instruction the machine code from `offset` up to the next mark belongs to, and what it has borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// From the start of the cache.
    pub offset: u32,
    general: u16,
    /// The distance from the block's start, above the three bits that follow.
    rest: u16,
}

impl Mark {
    const BOUNDARY: u16 = 1;
    const BORROWS_FLAGS: u16 = 2;
    /// Nothing but copies of the program's instructions follows, so that each is a boundary.
    const COPIES: u16 = 4;
    const DISTANCE_SHIFT: u16 = 3;

    /// For the machine code at `offset`: how far its instruction is from the block's start, and whether nothing of that
    /// has happened that cannot be done again.
    pub fn locate(&self, offset: u32) -> (u64, bool) {
        let copied = if self.rest & Self::COPIES == 0 { 0 } else { offset - self.offset };
        let distance = u32::from(self.rest >> Self::DISTANCE_SHIFT) + copied;
        (distance.into(), self.rest & Self::BOUNDARY != 0 && offset == self.offset + copied)
    }

    pub fn borrowed(&self) -> Borrowed {
        Borrowed { general: self.general, flags: self.rest & Self::BORROWS_FLAGS != 0 }
    }
}

/// The start of the cache holds what translations share.
const LEAVE_OFFSET: u64 = 0;
pub const MISSED_OFFSET: u64 = 16;
pub const PRELUDE_SIZE: u64 = 64;

pub fn prelude(missed: u64) -> Vec<u8> {
    let mut code = Assembler::default();
    code.with_memory(4, &[0xff], 4, Memory::thread(GATES));
    code.pad(MISSED_OFFSET as usize - code.bytes.len());
    code.raw(&[0xff, 0x25, 0, 0, 0, 0]);
    code.raw(&missed.to_le_bytes());
    code.bytes.to_vec()
}

/// What is added at a translation's end. Every jump here reaches the whole cache, so that is nothing.
#[derive(Default)]
struct Postponed;

impl Postponed {
    fn finish(&mut self, _parts: &mut [Part; 2], _placement: &Placement) {}
}

impl Emitter<'_> {
    /// Puts the registers as another translation needs them.
    fn hand_over(&mut self) {
        self.give_back_all();
        self.registers.state = Default::default();
    }

    fn fall_out(&mut self, pc: u64) {
        self.go_on(None, pc);
    }

    /// Records the state here, where a fault or a signal may find the thread.
    #[inline(always)]
    fn mark(&mut self, boundary: bool) {
        let borrowed = self.registers.borrowed();
        let distance = (self.distance(self.summary().pc) as u16) << Mark::DISTANCE_SHIFT;
        let rest = distance | if borrowed.flags { Mark::BORROWS_FLAGS } else { 0 };
        let offset = (self.code().here() - self.placement.cache.start) as u32;
        let marks = &mut self.out.parts[self.part & 1].marks;
        let differs = |last: &Mark| last.general != borrowed.general || last.rest & !Mark::BOUNDARY != rest;
        if boundary || marks[self.first_marks[self.part & 1]..].last().is_none_or(differs) {
            marks.push(Mark { offset, general: borrowed.general, rest: rest | u16::from(boundary) });
        }
    }

    /// For copies of the program's instructions from this distance on, with nothing borrowed.
    #[inline(always)]
    fn mark_copies(&mut self, distance: usize) {
        let offset = (self.code().here() - self.placement.cache.start) as u32;
        let rest = (distance as u16) << Mark::DISTANCE_SHIFT | Mark::COPIES | Mark::BOUNDARY;
        self.out.parts[0].marks.push(Mark { offset, general: 0, rest });
    }

    /// Whether an operand relative to `rip` reaches `address` from anywhere in the cache.
    fn in_reach(&self, address: u64) -> bool {
        let cache = &self.placement.cache;
        address.abs_diff(cache.start).max(address.abs_diff(cache.end)) < (1 << 31) - (1 << 20)
    }

    fn literal(&mut self, value: u64) -> Memory {
        let address = self.placement.literals + self.out.literals.len() as u64;
        self.out.literals.extend_from_slice(&value.to_le_bytes());
        Memory::absolute(address)
    }

    fn push_constant(&mut self, value: u64) {
        if let Ok(value) = i32::try_from(value as i64) {
            self.code().byte(0x68);
            self.code().dword(value as u32);
        } else {
            let literal = self.literal(value);
            self.code().with_memory(4, &[0xff], 6, literal);
        }
    }
}
