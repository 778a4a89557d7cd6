//! Tags the pointers that an optimised function passes, returns or stores.

use super::in_frame;
use super::instrument::{OptimisedTracker, anchor_of, clear_arguments, slot_of};
use super::margins::Margins;
use super::origins::{Base, Origin};
use super::plan::Handing;
use crate::instrument::{handover, tag_for};
use crate::linear::Linear;
use crate::locals::may_hold_pointer;
use crate::sites::{Form, Meaning, Site};
use crate::tables::{self, Keys};
use crate::tags::{FIRST_OBJECT, HANDOVER, make_tag};
use vakt_engine::MACHINE;
use vakt_ir::BinaryOp::{Add, Compare, Sub};
use vakt_ir::{Code, Comparison, Control, Instruction, Place, Pointer, Test, Value};

/// A pointer into one of the function's own variables, or into a global.
#[derive(Clone, Copy)]
enum Named {
    /// A local has the base that it is found from.
    Variable(Meaning, Option<Base>),
    /// The variable in which the pointer began, if it is seen to lie there or in the margins.
    Moved(Margins),
}

impl Named {
    fn tag(self, code: &mut Code, pointer: impl FnOnce(&mut Code) -> Value) -> Value {
        let (meaning, base) = match self {
            Self::Variable(meaning, base) => (meaning, base),
            Self::Moved(margins) => (margins.variable.into(), margins.base),
        };
        let start = anchor_of(code, meaning.anchor, base);
        let tag = tag_for(code, meaning, start, base.is_some());
        let Self::Moved(Margins { variable, before, after, .. }) = self else { return tag };
        // Either end of the margins could be another's.
        let pointer = pointer(code);
        let offset = code.binary(Sub, pointer, start);
        let past_floor = code.binary(Sub, offset, 1u64.wrapping_sub(before));
        let is_near = code.binary(Compare(Comparison::Below), past_floor, before + variable.size + after - 1);
        code.select(is_near, tag, Value::ZERO)
    }
}

/// The pointer that the access with this number is about to store.
fn stored(code: &mut Code, pointer: Linear, number: u8) -> Value {
    let old = pointer.loaded.map(|_| code.load(Place::Memory(Pointer::Access(number), 0), 8).into());
    let added = pointer.cells.indexes().next().map(|cell| code.register(MACHINE.cells[cell].start, 8));
    [old, added].into_iter().flatten().fold((pointer.constant as u64).into(), |sum, term| code.binary(Add, sum, term))
}

impl OptimisedTracker<'_> {
    fn named(&mut self, pc: u64, operand: u8, base: Base, origin: Origin) -> Option<Named> {
        let site = Site { pc, operand, form: Form::Plain };
        match origin {
            _ if origin.is_moved() => self.knowledge.margins(&self.function, pc, Some(base), origin).map(Named::Moved),
            Origin::Constant(address) => Some(Named::Variable(self.knowledge.global(site, address)?, None)),
            Origin::Frame { offset, .. } => {
                let meaning = self.knowledge.folded_local(&self.function.locals, site, in_frame(offset))?;
                Some(Named::Variable(meaning, Some(base)))
            }
            _ => None,
        }
    }

    /// Whether the word at this offset from the entry's stack pointer is a variable's, and so no spill.
    fn is_declared(&self, pc: u64, offset: i64) -> bool {
        let (locals, offset) = (&self.function.locals, in_frame(offset));
        let local = locals.at(offset, pc).map(|index| &locals.list[index]);
        local.is_some_and(|it| may_hold_pointer(&it.ty) && offset < it.offset + it.ty.size.unwrap_or(0) as i64)
    }

    pub(super) fn hand_on(&mut self, code: &mut Code, instruction: &Instruction, base: Base, handing: &Handing) {
        let (pc, pushed) = (instruction.pc, i32::from(MACHINE.pushed_by_call()));
        match *handing {
            Handing::Arguments(ref origins) => {
                let moved = if matches!(instruction.control, Control::Call(_)) { -pushed } else { 0 };
                self.hand_over(code, pc, base, (&MACHINE.arguments, moved), origins);
            }
            Handing::Result(origin) => self.hand_over(code, pc, base, (&[MACHINE.result], pushed), &[origin]),
            Handing::Store { number, origin, pointer, spill } => {
                let store = |code: &mut Code, tag: Value| {
                    let pointer = stored(code, pointer, number);
                    let place = tables::claim(code, Keys::Optimised, Pointer::Access(number), pointer);
                    code.store(place, 8, tag);
                };
                // An address that is spilled may have had anything folded into it.
                let is_own_pointer = spill.is_none_or(|offset| offset != i64::MIN && self.is_declared(pc, offset));
                if let Some(named) = is_own_pointer.then(|| self.named(pc, 0, base, origin)).flatten() {
                    let tag = named.tag(code, |code| stored(code, pointer, number));
                    store(code, tag);
                }
                // Nothing would show that a block or a container has changed since.
                let is_variable = |tag| Test::Compare(Comparison::NotBelow, tag, make_tag(FIRST_OBJECT, 0).into());
                self.with_tag(code, base, origin.sum(), |code, tag| {
                    code.when(is_variable(tag), |code| store(code, tag))
                });
            }
        }
    }

    /// Leaves the tags of these registers for the other side, which will find the stack pointer `moved`.
    fn hand_over(
        &mut self,
        code: &mut Code,
        pc: u64,
        base: Base,
        (registers, moved): (&[u16], i32),
        origins: &[Origin],
    ) {
        let named = Vec::from_iter((0..).zip(origins).map(|(index, &origin)| self.named(pc, index, base, origin)));
        let has_named = named.iter().any(Option::is_some);
        let begin = |code: &mut Code, sum: Value| {
            code.store(Place::Slot(HANDOVER), 8, sum);
            clear_arguments(code);
        };
        if has_named {
            let sum = handover(code, registers, moved);
            begin(code, sum);
        }
        for ((&register, named), origin) in registers.iter().zip(named).zip(origins) {
            if let Some(named) = named {
                let tag = named.tag(code, |code| code.register(register, 8));
                code.store(slot_of(register), 8, tag);
            }
            self.with_tag(code, base, origin.sum(), |code, tag| {
                if !has_named {
                    let sum = handover(code, registers, moved);
                    code.when(Test::CompareWith(Comparison::NotEqual, sum, Place::Slot(HANDOVER)), |code| {
                        begin(code, sum)
                    });
                }
                code.store(slot_of(register), 8, tag);
            });
        }
    }
}
