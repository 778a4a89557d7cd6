//! The form of a tag, and where a thread keeps the tags of its registers.
//!
//! A tag is an object's start with the object's number above it.

use crate::Bounds;
use crate::lifetimes::PastSize;
use crate::tables::Tables;
use crate::watched_calls::WatchedCall;
use std::collections::VecDeque;
use std::ops::Range;
use vakt_engine::{ARGUMENT_REGISTERS, GENERAL_REGISTERS, MACHINE, Thread};
use vakt_ir::BinaryOp::{Compare, Or};
use vakt_ir::{Cells, Code, Comparison, Op, Place, Slots, Test, Value, Version};

pub const START_BITS: u64 = 46;
pub const START: u64 = (1 << START_BITS) - 1;
pub const MOST_OBJECTS: u64 = 1 << 17;
/// The number of every heap block.
pub const HEAP: u64 = 1;
/// The number of an element that its container does not have.
pub const PAST_SIZE: u64 = 2;
pub const FIRST_OBJECT: u64 = 3;
/// No index has been added to this pointer to a heap block, so the block's guard zones are check enough.
pub const UNINDEXED: u64 = 1 << 63;
/// The same bit, in a tag that is handed to the check: the access names its variable, and no pointer came between.
pub const NAMED_HERE: u64 = 1 << 63;

/// A tool that checks bounds must leave these alone.
pub const SLOTS: Slots = Slots::ALL.last(512);

vakt_ir::slots! {
    from SLOTS;
    REGISTER_TAGS: 8 * GENERAL_REGISTERS as u16;
    /// A sum of registers, left at a call or a return. If the other side finds the same, no other code came between.
    /// A call straight to a covered function leaves that function's [`direct_handover`] instead.
    pub HANDOVER: 8;
    /// The size or the end of the room that is being made on the stack.
    pub NEW_ROOM: 8;
    FIRST_SPARE: SPARE_BYTES;
    /// Where the stack pointer will be when the function that was passed a variable returns.
    pub WATCHED_CALL_ENDS: 8;
    /// No code that loses track of tags has run since the frames below this address were made.
    pub TRACKED_BELOW: 8;
    /// The [`point_reached`] when an overrun was last found, so that the frame that it smashes is not reported too.
    pub LAST_OVERRUN: 8;
    /// A C++ method's return is awaited: the stack pointer and the address that it will have, and the method's number.
    pub AWAITED_SP: 8;
    pub AWAITED_CALLER: 8;
    pub AWAITED_METHOD: 8;
    /// What the method has destroyed, or 0 if it is no destructor.
    pub AWAITED_OBJECT: 8;
}

const SPARE_BYTES: u16 = 64;
/// For the tags of locals, within one block.
pub const SPARE: Range<u16> = FIRST_SPARE..FIRST_SPARE + SPARE_BYTES;

/// The registers that carry tags. The others outlive calls, and so jumps that nothing sees.
pub fn tagged_cells() -> Cells {
    MACHINE.general & !MACHINE.preserved
}

pub fn slot(cell: usize) -> u16 {
    REGISTER_TAGS + 8 * cell as u16
}

pub fn cell_of(register: u16) -> usize {
    usize::from(register / 8)
}

#[inline]
pub fn tags_of_arguments(thread: &Thread) -> [u64; ARGUMENT_REGISTERS] {
    std::array::from_fn(|index| thread.slot(slot(cell_of(MACHINE.arguments[index]))) & !UNINDEXED)
}

/// At the entry of a function, leaves for `version` if the argument with this index may point into a variable. With
/// `is_sized`, the third argument says how many bytes are touched there, and it stays if the variable has that many.
pub fn exit_unless_argument_is_safe(code: &mut Code, index: usize, is_sized: bool, version: Version) {
    let tag = Place::Slot(slot(cell_of(MACHINE.arguments[index])));
    code.when(Test::CompareWith(Comparison::LessSigned, Value::ZERO, tag), |code| {
        if is_sized {
            let tag = code.load(tag, 8).into();
            crate::tables::break_if_argument_fits(code, tag, [index, 2].map(|index| MACHINE.arguments[index]));
        }
        code.push(Op::Exit(version));
    });
}

/// Adds a rare path for the entry of a function, which runs if any argument may point into a variable.
pub fn when_any_argument_is_tagged(code: &mut Code, body: impl FnOnce(&mut Code)) {
    let any = MACHINE.arguments.iter().fold(Value::ZERO, |any, &register| {
        let tag = code.load(Place::Slot(slot(cell_of(register))), 8);
        let is_tagged = code.binary(Compare(Comparison::LessSigned), Value::ZERO, tag);
        code.binary(Or, any, is_tagged)
    });
    code.when(Test::Compare(Comparison::NotEqual, any, Value::ZERO), body);
}

/// Tells one instruction, or one call of a stand-in, from others.
pub fn point_reached(thread: &Thread) -> u64 {
    thread.pc() ^ thread.sp().rotate_left(32)
}

pub fn make_tag(number: u64, start: u64) -> u64 {
    number << START_BITS | start
}

/// For when a signal handler begins or ends.
pub fn clear_registers(thread: &mut Thread) {
    tagged_cells().indexes().map(slot).chain([NEW_ROOM, TRACKED_BELOW]).for_each(|slot| thread.set_slot(slot, 0));
}

/// What a direct call to this function leaves in [`HANDOVER`]: cheaper than a sum, and unlike any, since it is negative.
/// It has 32 bits, so that one instruction stores it.
pub fn direct_handover(function: u64) -> u64 {
    function | !0 << 31
}

/// The sum for a call, at the callee's entry.
#[inline]
pub fn call_sum(thread: &Thread) -> u64 {
    (0..MACHINE.arguments.len()).fold(thread.sp(), |sum, index| sum.wrapping_add(thread.argument(index)))
}

pub struct ThreadTags {
    pub(crate) bounds: &'static Bounds,
    pub(crate) tables: Tables,
    pub(crate) watched: Option<WatchedCall>,
    pub(crate) past_size: VecDeque<PastSize>,
}

impl ThreadTags {
    pub fn new(bounds: &'static Bounds, thread: &Thread) -> Self {
        Self { bounds, tables: Tables::new(thread), watched: None, past_size: VecDeque::new() }
    }

    /// A stand-in for an allocator is about to return, with a new block or a null pointer, from this stack pointer.
    #[inline]
    pub fn returning_block(&self, thread: &mut Thread, start: u64, sp: u64) {
        let tag = if (1..START).contains(&start) { UNINDEXED | HEAP << START_BITS | start } else { 0 };
        thread.set_slot(slot(cell_of(MACHINE.result)), tag);
        thread.set_slot(HANDOVER, sp.wrapping_add(MACHINE.pushed_by_call().into()).wrapping_add(start));
    }
}
