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
    /// The distance from the block's start, then whether the flags are borrowed and whether this is a boundary.
    rest: u16,
}

impl Mark {
    pub fn distance(&self) -> u64 {
        (self.rest >> 2).into()
    }

    pub fn borrowed(&self) -> Borrowed {
        Borrowed { general: self.general, flags: self.rest & 2 != 0 }
    }

    /// Whether, exactly at `offset`, nothing of the instruction has happened that cannot be done again.
    pub fn is_boundary(&self) -> bool {
        self.rest & 1 != 0
    }
}

/// The start of the cache holds what translations share.
const LEAVE_OFFSET: u64 = 0;
pub const MISSED_OFFSET: u64 = 16;
pub const PRELUDE_SIZE: u64 = 64;

pub fn prelude(missed: u64) -> Vec<u8> {
    let mut code = Assembler::default();
    code.with_memory(4, &[0xff], 4, Memory::thread(GATES), 0);
    code.bytes.resize(MISSED_OFFSET as usize, 0xcc);
    code.raw(&[0xff, 0x25, 0, 0, 0, 0]);
    code.raw(&missed.to_le_bytes());
    code.bytes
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
        let rest = (self.distance(self.summary().pc) as u16) << 2 | u16::from(borrowed.flags) << 1;
        let offset = (self.code().here() - self.placement.cache.start) as u32;
        let marks = &mut self.out.parts[self.part & 1].marks;
        let last = marks[self.first_marks[self.part & 1]..].last();
        if boundary || last.is_none_or(|last| last.general != borrowed.general || last.rest & !1 != rest) {
            marks.push(Mark { offset, general: borrowed.general, rest: rest | u16::from(boundary) });
        }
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
            self.code().with_memory(4, &[0xff], 6, literal, 0);
        }
    }
}
