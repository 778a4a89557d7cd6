//! The code that is added to an optimised function.
//!
//! At its entry, the function moves the tags of its arguments to a record in the thread's table, along with its stack
//! pointer. A function that was given no tag, which is the usual case, then pays one comparison for each access.

use super::margins::Margins;
use super::origins::Origin;
use super::{Optimised, Step, Stray, in_frame};
use crate::instrument::{Helpers, call_check, either, end_watched_call_if_due, handover, tag_for};
use crate::knowledge::Knowledge;
use crate::sites::{Form, Meaning, Site};
use crate::tables;
use crate::tags::{HANDOVER, cell_of, slot};
use std::sync::{Arc, MutexGuard};
use vakt_engine::MACHINE;
use vakt_ir::BinaryOp::{Compare, Sub};
use vakt_ir::{Access, AccessKind, Cells, Code, Comparison, Control, Instruction, Place, Pointer, Test, Value};

pub struct OptimisedTracker<'a> {
    pub(crate) knowledge: MutexGuard<'a, Knowledge>,
    pub(crate) function: Arc<Optimised>,
    pub(crate) instructions: &'a [Instruction],
    pub(crate) helpers: Helpers,
}

/// What an argument is to be tagged with.
enum Passed {
    Nothing,
    /// The tag of whichever of the function's own arguments has one.
    Arguments(u8),
    /// `from_sp` is where a local's anchor lies.
    Variable {
        meaning: Meaning,
        from_sp: Option<i32>,
    },
    /// The variable in which the pointer began, if it is seen to lie there or in the margins.
    Moved(Margins),
}

fn is_set(place: Place) -> Test {
    Test::Differs { place, size: 8, byte: 0 }
}

fn argument_slots() -> impl Iterator<Item = Place> {
    MACHINE.arguments.iter().map(|&register| Place::Slot(slot(cell_of(register))))
}

fn forget_handover(code: &mut Code) {
    argument_slots().chain([Place::Slot(HANDOVER)]).for_each(|place| code.store(place, 8, 0));
}

impl OptimisedTracker<'_> {
    /// The stack pointer of the latest call that was given tags, or 0. The tags follow it.
    fn record(&self) -> Place {
        tables::arguments_record(self.function.entry)
    }

    pub fn instruction(&mut self, code: &mut Code, index: usize) {
        let (instruction, function) = (&self.instructions[index], self.function.clone());
        if instruction.pc == function.entry {
            self.enter(code);
        } else if index == 0 && function.returns.binary_search(&instruction.pc).is_ok() {
            code.when(is_set(Place::Slot(HANDOVER)), |code| {
                end_watched_call_if_due(code, self.helpers);
                forget_handover(code);
            });
        }
        if let Some(&(depth, strays)) = function.strays.get(&instruction.pc) {
            for ((number, access), stray) in (0..).zip(instruction.accesses()).zip(strays) {
                let Some(Stray { origin, is_subscript }) = stray else { continue };
                let Some(mut margins) = self.knowledge.margins(&function, instruction.pc, depth, origin) else {
                    continue;
                };
                if is_subscript && origin == Origin::Moved(margins.variable.start.cast_unsigned()) {
                    let scalars = self.knowledge.scalars_after(margins.variable, access.size.into());
                    margins.after = margins.after.max(scalars.unwrap_or(0));
                }
                self.check_margins(code, margins, number, access);
            }
        }
        match function.steps.get(&instruction.pc) {
            Some(&Step::Check { depth, arguments }) => {
                let accesses = (0..).zip(instruction.accesses()).zip(arguments).filter(|it| it.1 != 0);
                accesses.for_each(|((number, access), arguments)| self.check(code, depth, arguments, number, access));
            }
            Some(Step::Pass { depth, origins }) => self.pass(code, instruction, *depth, origins),
            None => {}
        }
    }

    fn enter(&self, code: &mut Code) {
        let record = self.record();
        code.store(record, 8, 0);
        code.when(is_set(Place::Slot(HANDOVER)), |code| {
            let sum = handover(code, &MACHINE.arguments, 0);
            code.when(Test::CompareWith(Comparison::Equal, sum, Place::Slot(HANDOVER)), |code| {
                for (index, place) in (1..).zip(argument_slots()) {
                    let tag = code.load(place, 8);
                    // Guard zones are check enough for a heap block's own pointer.
                    let is_wanted = code.binary(Compare(Comparison::LessSigned), Value::ZERO, tag);
                    let tag = code.select(is_wanted, tag.into(), Value::ZERO);
                    code.store(record.plus(8 * index), 8, tag);
                    code.when(Test::Compare(Comparison::NotEqual, tag, Value::ZERO), |code| {
                        let sp = code.register(MACHINE.stack_pointer, 8);
                        code.store(record, 8, sp);
                    });
                }
            });
            forget_handover(code);
        });
    }

    /// Adds a rare path for when the record is this call's own, and not that of one that it has made.
    fn when_given_tags(&self, code: &mut Code, depth: i32, body: impl FnOnce(&mut Code)) {
        code.when(is_set(self.record()), |code| {
            let at_entry = code.address(Pointer::Register(MACHINE.stack_pointer), -depth);
            code.when(Test::CompareWith(Comparison::Equal, at_entry, self.record()), body);
        });
    }

    fn tag_of(&self, code: &mut Code, arguments: u8) -> Value {
        Cells(arguments.into()).indexes().fold(Value::ZERO, |tag, index| {
            let own = code.load(self.record().plus(8 + 8 * index as u16), 8).into();
            if tag == Value::ZERO { own } else { either(code, tag, own) }
        })
    }

    fn check(&self, code: &mut Code, depth: i32, arguments: u8, number: u8, access: &Access) {
        self.when_given_tags(code, depth, |code| {
            let tag = self.tag_of(code, arguments);
            code.when(Test::Compare(Comparison::NotEqual, tag, Value::ZERO), |code| {
                // A compiler may widen a load past the end, where alignment makes that safe.
                tables::break_if_inside(
                    code,
                    tag,
                    number,
                    if access.kind == AccessKind::Read { 1 } else { access.size },
                );
                let first_byte = Access { size: 1, ..*access };
                let is_widened = access.kind == AccessKind::Read;
                call_check(code, self.helpers.check, tag, number, if is_widened { &first_byte } else { access });
            });
        });
    }

    fn check_margins(&self, code: &mut Code, margins: Margins, number: u8, access: &Access) {
        let Margins { variable, from_sp, before, after } = margins;
        // Only a load's first byte counts, since a compiler may widen it.
        let access = Access { size: if access.kind == AccessKind::Read { 1 } else { access.size }, ..*access };
        let reach = u64::from(access.size) - 1;
        for (offset, length) in [(before.wrapping_neg(), before), (variable.size, after)] {
            if length == 0 {
                continue;
            }
            let (address, start) = (code.address(Pointer::Access(number), 0), anchor_of(code, variable.start, from_sp));
            let from_start = code.binary(Sub, address, start);
            let from_margin = code.binary(Sub, from_start, offset.wrapping_sub(reach));
            code.when(Test::Compare(Comparison::Below, from_margin, (length + reach).into()), |code| {
                let tag = tag_for(code, variable.into(), start, from_sp.is_some());
                call_check(code, self.helpers.check, tag, number, &access);
            });
        }
    }

    fn passed(&mut self, site: Site, depth: i32, origin: Origin) -> Passed {
        let (meaning, is_local) = match origin {
            _ if origin.is_moved() => {
                let margins = self.knowledge.margins(&self.function, site.pc, Some(depth), origin);
                return margins.map_or(Passed::Nothing, Passed::Moved);
            }
            Origin::Constant(address) => (self.knowledge.global(site, address), false),
            Origin::Frame { offset, .. } => {
                (self.knowledge.folded_local(&self.function.locals, site, in_frame(offset)), true)
            }
            _ if origin.arguments() != 0 => return Passed::Arguments(origin.arguments()),
            _ => return Passed::Nothing,
        };
        meaning.map_or(Passed::Nothing, |meaning| {
            let from_sp = is_local.then(|| (meaning.anchor - in_frame(depth.into())) as i32);
            Passed::Variable { meaning, from_sp }
        })
    }

    fn pass(&mut self, code: &mut Code, instruction: &Instruction, depth: i32, origins: &[Origin]) {
        let site = |operand| Site { pc: instruction.pc, operand, form: Form::Plain };
        let passed: Vec<_> =
            (0..).zip(origins).map(|(index, &origin)| self.passed(site(index), depth, origin)).collect();
        let pushed = if matches!(instruction.control, Control::Call(_)) { MACHINE.pushed_by_call() } else { 0 };
        let hand_over = |code: &mut Code| {
            let sum = handover(code, &MACHINE.arguments, -i32::from(pushed));
            code.store(Place::Slot(HANDOVER), 8, sum);
        };
        let has_variable = passed.iter().any(|it| matches!(it, Passed::Variable { .. } | Passed::Moved(_)));
        let set_all = |code: &mut Code| {
            for ((passed, place), &register) in passed.iter().zip(argument_slots()).zip(&MACHINE.arguments) {
                let tag = match *passed {
                    Passed::Variable { meaning, from_sp } => {
                        let anchor = anchor_of(code, meaning.anchor, from_sp);
                        tag_for(code, meaning, anchor, from_sp.is_some())
                    }
                    Passed::Moved(margins) => tag_if_near(code, margins, register),
                    _ => Value::ZERO,
                };
                code.store(place, 8, tag);
            }
            hand_over(code);
        };
        if has_variable {
            set_all(code);
        }
        if passed.iter().any(|it| matches!(it, Passed::Arguments(_))) {
            self.when_given_tags(code, depth, |code| {
                if !has_variable {
                    set_all(code);
                }
                for (passed, place) in passed.iter().zip(argument_slots()) {
                    if let Passed::Arguments(arguments) = *passed {
                        let tag = self.tag_of(code, arguments);
                        code.store(place, 8, tag);
                    }
                }
            });
        }
    }
}

fn anchor_of(code: &mut Code, place: i64, from_sp: Option<i32>) -> Value {
    let in_frame = from_sp.map(|offset| code.address(Pointer::Register(MACHINE.stack_pointer), offset));
    in_frame.unwrap_or(Value::Const(place as u64))
}

fn tag_if_near(code: &mut Code, Margins { variable, from_sp, before, after }: Margins, register: u16) -> Value {
    let start = anchor_of(code, variable.start, from_sp);
    let tag = tag_for(code, variable.into(), start, from_sp.is_some());
    // Either end of the margins could be another's.
    let pointer = code.register(register, 8);
    let offset = code.binary(Sub, pointer, start);
    let past_floor = code.binary(Sub, offset, 1u64.wrapping_sub(before));
    let is_near = code.binary(Compare(Comparison::Below), past_floor, before + variable.size + after - 1);
    code.select(is_near, tag, Value::ZERO)
}
