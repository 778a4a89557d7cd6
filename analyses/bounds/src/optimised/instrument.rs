//! The code that is added to an optimised function: how it takes tags in, and checks against them.
//!
//! The tags of its arguments go to a record in the thread's table, along with its stack pointer, and so does the tag of each
//! source that it has a use for. A pointer with no tag, which is the usual case, then costs one comparison for each access.

use super::margins::Margins;
use super::origins::{Base, Origin};
use super::plan::{Check, RoomStep};
use super::rooms::{ALIGNMENT, Room, Size, WITHIN_PAGE};
use super::sum::{Source, Sum};
use super::{Optimised, in_frame};
use crate::instrument::{Helpers, call_check, either, end_watched_call_if_due, handover, tag_for};
use crate::knowledge::Knowledge;
use crate::tables::{self, Keys, PADDED_SIZE, SIZE_KNOWN, TAG};
use crate::tags::{HANDOVER, TRACKED_BELOW, cell_of, slot};
use std::sync::{Arc, MutexGuard};
use vakt_engine::MACHINE;
use vakt_ir::BinaryOp::{And, Compare, Sub, Xor};
use vakt_ir::{Access, AccessKind, Cells, Code, Comparison, Instruction, Place, Pointer, Test, Value};

pub struct OptimisedTracker<'a> {
    pub(crate) knowledge: MutexGuard<'a, Knowledge>,
    pub(crate) function: Arc<Optimised>,
    pub(crate) instructions: &'a [Instruction],
    pub(crate) helpers: Helpers,
}

fn is_set(place: Place) -> Test {
    Test::Differs { place, size: 8, byte: 0 }
}

fn is_there(tag: Value) -> Test {
    Test::Compare(Comparison::NotEqual, tag, Value::ZERO)
}

pub fn slot_of(register: u16) -> Place {
    Place::Slot(slot(cell_of(register)))
}

pub fn clear_arguments(code: &mut Code) {
    MACHINE.arguments.iter().for_each(|&register| code.store(slot_of(register), 8, 0));
}

fn forget_handover(code: &mut Code) {
    clear_arguments(code);
    [slot_of(MACHINE.result), Place::Slot(HANDOVER)].into_iter().for_each(|place| code.store(place, 8, 0));
}

/// The stack pointer at the function's entry, which tells this call of it from others.
fn sp_at_entry(code: &mut Code, base: Base) -> Value {
    code.address(Pointer::Register(base.register), -base.depth)
}

/// The address of a global, or with a `base` that of a local.
pub fn anchor_of(code: &mut Code, place: i64, base: Option<Base>) -> Value {
    let in_frame = |base: Base| (Pointer::Register(base.register), (place - in_frame(base.depth.into())) as i32);
    base.map(in_frame).map_or(Value::Const(place as u64), |(register, offset)| code.address(register, offset))
}

/// Puts a tag at `place` within a record, and makes the record this call's if there is one.
fn note(code: &mut Code, base: Base, record: Place, place: u16, tag: Value) {
    code.store(record.plus(place), 8, tag);
    // Guard zones are check enough for a heap block's own pointer.
    code.when(Test::Compare(Comparison::LessSigned, Value::ZERO, tag), |code| {
        let sp = sp_at_entry(code, base);
        code.store(record, 8, sp);
    });
}

impl OptimisedTracker<'_> {
    fn record_of(&self, source: Source) -> Option<u32> {
        self.function.records.get(&source).copied().map(tables::source_record)
    }

    pub fn instruction(&mut self, code: &mut Code, index: usize) {
        let (instruction, function) = (&self.instructions[index], self.function.clone());
        if instruction.pc == function.entry {
            self.enter(code);
        } else if let (0, Some(&(source, base))) = (index, function.returns.get(&instruction.pc)) {
            self.come_back(code, source, base);
        }
        let Some(plan) = function.plans.get(&instruction.pc) else { return };
        for &(source, step) in plan.rooms.iter().filter(|it| matches!(it.1, RoomStep::Ask { .. })) {
            self.follow_room(code, plan.base, source, step);
        }
        for ((number, access), check) in (0..).zip(instruction.accesses()).zip(plan.checks) {
            match (check, plan.base) {
                (Some(Check::Roots(sum)), Some(base)) => self.check(code, base, sum, number, access),
                (Some(Check::Stray { origin, is_subscript }), _) => {
                    let Some(mut margins) = self.knowledge.margins(&function, instruction.pc, plan.base, origin) else {
                        continue;
                    };
                    if is_subscript && origin == Origin::Moved(margins.variable.start.cast_unsigned()) {
                        let scalars = self.knowledge.scalars_after(margins.variable, access.size.into());
                        margins.after = margins.after.max(scalars.unwrap_or(0));
                    }
                    self.check_margins(code, margins, number, access);
                }
                _ => {}
            }
        }
        for &(source, step) in plan.rooms.iter().filter(|it| !matches!(it.1, RoomStep::Ask { .. })) {
            self.follow_room(code, plan.base, source, step);
        }
        let Some(base) = plan.base else { return };
        if let Some((number, record)) = plan.load.zip(self.record_of(plan.source)) {
            load(code, base, Place::Table(record), number);
        }
        plan.handing.iter().for_each(|handing| self.hand_on(code, instruction, base, handing));
    }

    fn enter(&self, code: &mut Code) {
        let (record, base) =
            (tables::arguments_record(self.function.entry), Base { register: MACHINE.stack_pointer, depth: 0 });
        code.store(record, 8, 0);
        code.when(is_set(Place::Slot(HANDOVER)), |code| {
            let sum = handover(code, &MACHINE.arguments, 0);
            code.when(Test::CompareWith(Comparison::Equal, sum, Place::Slot(HANDOVER)), |code| {
                for (index, &register) in (1..).zip(&MACHINE.arguments) {
                    let tag = code.load(slot_of(register), 8);
                    let is_wanted = code.binary(Compare(Comparison::LessSigned), Value::ZERO, tag);
                    let tag = code.select(is_wanted, tag.into(), Value::ZERO);
                    note(code, base, record, 8 * index, tag);
                }
            });
            forget_handover(code);
        });
    }

    /// Where a call returns.
    fn come_back(&self, code: &mut Code, source: Source, base: Base) {
        let record = self.record_of(source).map(Place::Table);
        record.inspect(|&record| code.store(record, 8, 0));
        code.when(is_set(Place::Slot(HANDOVER)), |code| {
            end_watched_call_if_due(code, self.helpers);
            if let Some(record) = record {
                let sum = handover(code, &[MACHINE.result], 0);
                code.when(Test::CompareWith(Comparison::Equal, sum, Place::Slot(HANDOVER)), |code| {
                    let tag = code.load(slot_of(MACHINE.result), 8);
                    note(code, base, record, TAG, tag.into());
                });
            }
            forget_handover(code);
        });
    }

    fn follow_room(&mut self, code: &mut Code, base: Option<Base>, source: Source, step: RoomStep) {
        let Some(offset) = self.record_of(source) else { return };
        let number = self.knowledge.objects.dynamic(&self.function.locals, offset.into(), None);
        let record = Place::Table(offset);
        match (step, number.zip(base)) {
            (RoomStep::Round(register), _) => {
                let padded = code.register(register, 8);
                code.store(record.plus(PADDED_SIZE), 8, padded);
            }
            (RoomStep::Make(room), Some((number, base))) => make_room(code, base, record, number, room),
            (RoomStep::Make(_), None) => code.store(record, 8, 0),
            (RoomStep::Ask { is_last_chance }, Some((number, _))) => {
                code.when(is_known(record, Size::AskedFor, number), |code| {
                    code.call(self.helpers.room, [offset.into(), is_last_chance.into(), 0].map(Value::Const));
                });
            }
            (RoomStep::Ask { .. }, None) => {}
        }
    }

    /// Adds a rare path for each of the sum's roots, which runs if that has a tag from this call and not from one that it
    /// has made. The arguments count as one root.
    pub(super) fn with_tag(&self, code: &mut Code, base: Base, sum: Sum, body: impl Fn(&mut Code, Value)) {
        let arguments =
            (sum.arguments() != 0).then(|| (tables::arguments_record(self.function.entry), sum.arguments()));
        let sources = sum.sources().filter_map(|source| Some((Place::Table(self.record_of(source)?), 1)));
        for (record, words) in arguments.into_iter().chain(sources) {
            code.when(is_set(record), |code| {
                let sp = sp_at_entry(code, base);
                code.when(Test::CompareWith(Comparison::Equal, sp, record), |code| {
                    let tag = Cells(words.into()).indexes().fold(Value::ZERO, |tag, index| {
                        let own = code.load(record.plus(TAG + 8 * index as u16), 8).into();
                        if tag == Value::ZERO { own } else { either(code, tag, own) }
                    });
                    code.when(is_there(tag), |code| body(code, tag));
                });
            });
        }
    }

    fn check(&self, code: &mut Code, base: Base, sum: Sum, number: u8, access: &Access) {
        let access = certain_part(access);
        self.with_tag(code, base, sum, |code, tag| {
            tables::break_if_inside(code, tag, number, access.size);
            call_check(code, self.helpers.check, tag, number, &access);
        });
    }

    fn check_margins(&self, code: &mut Code, margins: Margins, number: u8, access: &Access) {
        let (Margins { variable, base, before, after }, access) = (margins, certain_part(access));
        let reach = u64::from(access.size) - 1;
        for (offset, length) in [(before.wrapping_neg(), before), (variable.size, after)] {
            if length == 0 {
                continue;
            }
            let (address, start) = (code.address(Pointer::Access(number), 0), anchor_of(code, variable.start, base));
            let from_start = code.binary(Sub, address, start);
            let from_margin = code.binary(Sub, from_start, offset.wrapping_sub(reach));
            code.when(Test::Compare(Comparison::Below, from_margin, (length + reach).into()), |code| {
                let tag = tag_for(code, variable.into(), start, base.is_some());
                call_check(code, self.helpers.check, tag, number, &access);
            });
        }
    }
}

/// A compiler may widen a load past the end, where alignment makes that safe. So only its first byte counts.
fn certain_part(access: &Access) -> Access {
    Access { size: if access.kind == AccessKind::Read { 1 } else { access.size }, ..*access }
}

fn load(code: &mut Code, base: Base, record: Place, number: u8) {
    code.store(record, 8, 0);
    let entry = tables::tag_place(code, Pointer::Access(number));
    code.when(is_set(entry), |code| {
        let tag = tables::load_tag(code, Keys::Optimised, number);
        code.when(is_there(tag), |code| {
            // The tag may be left over from a local of unoptimised code that has ended, and must not say so of its successor.
            code.store(Place::Slot(TRACKED_BELOW), 8, 0);
            let pointer = code.load(Place::Memory(Pointer::Access(number), 0), 8);
            let tag = tables::if_inside(code, tag, pointer.into());
            note(code, base, record, TAG, tag);
        });
    });
}

fn is_known(record: Place, size: Size, number: u64) -> Test {
    Test::CompareWith(Comparison::Equal, size.word(number).into(), record.plus(SIZE_KNOWN))
}

fn make_room(code: &mut Code, base: Base, record: Place, number: u64, room: Room) {
    code.store(record, 8, 0);
    let (padded, taken) = (code.load(record.plus(PADDED_SIZE), 8), code.register(room.taken, 8));
    let rounded = code.binary(And, padded, ALIGNMENT.wrapping_neg());
    let mismatch = code.binary(Xor, rounded, taken);
    let mismatch = code.binary(And, mismatch, WITHIN_PAGE);
    code.when(Test::Compare(Comparison::Equal, mismatch, Value::ZERO), |code| {
        let (size, exact) = (code.variable(rounded), code.binary(Sub, padded, ALIGNMENT - 1));
        code.when(Test::Compare(Comparison::Below, exact, rounded), |code| {
            let known = code.load(record.plus(SIZE_KNOWN), 8);
            let is_not = |code: &mut Code, size: Size| code.binary(Xor, known, size.word(number));
            let (may_be_inexact, may_be_described) = (is_not(code, Size::Exact), is_not(code, Size::NotDescribed));
            let chosen = code.select(may_be_inexact, rounded, exact);
            code.assign(size, chosen);
            let is_open = code.select(may_be_inexact, may_be_described, Value::ZERO);
            code.when(is_there(is_open), |code| code.store(record.plus(SIZE_KNOWN), 8, Size::AskedFor.word(number)));
        });
        let end = code.register(room.start, 8);
        let start = code.binary(Sub, end, taken);
        let tag = tables::announce(code, number, start, size.into());
        note(code, base, record, TAG, tag);
    });
}
