//! Takes out of a trace the checks whose answer an earlier one has given, and joins those of neighbouring bytes.
//!
//! It reads the operations themselves, so it is right whoever added them: whatever may mark a byte or a register makes
//! it forget. Another thread's `free` can be ordered before an access only by an atomic instruction or a call.

use crate::state::DEFINED;
use vakt_engine::MACHINE;
use vakt_ir::{Addresses, Control, Instruction, Leg, Op, Place, Pointer, Span, Test};

/// Bytes whose shadow is 0.
#[derive(Clone, Copy)]
struct Defined {
    span: Span,
    /// Where the stack pointer was when that was found.
    sp: Option<Span>,
}

/// A check that does nothing but leave, at which the thread is sure to get as far as the present instruction.
#[derive(Clone, Copy)]
struct Guard {
    span: Span,
    /// Among the operations that are kept.
    position: usize,
}

struct Knowledge {
    addresses: Addresses<'static>,
    defined: Vec<Defined>,
    guards: Vec<Guard>,
    /// Slots, each with bits that are clear.
    clear_bits: Vec<(u16, u32)>,
}

pub fn improve(legs: &mut [Leg]) {
    let mut knowledge = Knowledge::new();
    for leg in legs {
        if leg.is_entry {
            knowledge.forget_all();
        }
        *leg.ops = knowledge.improve(leg);
    }
}

/// The operation at the start, with its body and end if it is an `If`.
fn statement(ops: &[Op]) -> &[Op] {
    let mut depth = 0;
    let last = ops.iter().position(|op| {
        depth += i32::from(matches!(op, Op::If(_))) - i32::from(*op == Op::End);
        depth == 0
    });
    &ops[..=last.expect("a tool ends each `If`")]
}

impl Knowledge {
    fn new() -> Self {
        Self { addresses: Addresses::new(&MACHINE), defined: Vec::new(), guards: Vec::new(), clear_bits: Vec::new() }
    }

    fn forget_all(&mut self) {
        self.addresses.forget();
        self.forget_marked(None, false);
        self.clear_bits.clear();
    }

    fn improve(&mut self, leg: &Leg) -> Vec<Op> {
        let (mut kept, mut rest, mut index) = (Vec::with_capacity(leg.ops.len()), &leg.ops[..], 0);
        self.guards.clear();
        while !rest.is_empty() {
            let ops = statement(rest);
            rest = &rest[ops.len()..];
            if let Op::Begin(begun) = ops[0] {
                index = begun.into();
            }
            let instruction = &leg.block.instructions[index];
            if ops[0] == Op::Execute {
                self.addresses.pass(&leg.block, index);
                if instruction.atomic {
                    self.defined.clear();
                }
                if instruction.atomic || instruction.control != Control::Next {
                    self.guards.clear();
                }
            }
            if self.is_needed(instruction, ops, &mut kept) {
                kept.extend_from_slice(ops);
            }
        }
        kept
    }

    fn span(&self, instruction: &Instruction, place: Place, size: u16) -> Option<Span> {
        let Place::Shadow(pointer, offset) = place else { return None };
        self.addresses.span(instruction, pointer, offset, size)
    }

    /// Also learns what holds after the statement.
    fn is_needed(&mut self, instruction: &Instruction, ops: &[Op], kept: &mut [Op]) -> bool {
        let defines = match *ops {
            [Op::If(Test::AnyBits { place: Place::Slot(slot), mask }), Op::Exit(_), Op::End] => {
                let clear = self.clear_bits.iter().filter(|it| it.0 == slot).fold(0, |clear, it| clear | it.1);
                self.clear_bits.push((slot, mask));
                return mask & !clear != 0;
            }
            [Op::If(Test::Differs { place, size, byte: DEFINED }), ref body @ .., last, Op::End] => {
                let mends = last == Op::Fill { place, size, byte: DEFINED } || matches!(last, Op::Exit(_));
                let span = self.span(instruction, place, size);
                if span.is_some_and(|span| self.is_defined(span)) {
                    return false;
                }
                span.filter(|_| mends && !body.contains(&Op::Break))
            }
            [Op::Fill { place, size, byte: DEFINED }] => {
                let span = self.span(instruction, place, size);
                if span.is_some_and(|span| self.is_defined(span)) {
                    return false;
                }
                span
            }
            _ => None,
        };
        let only_leaves = matches!(ops, [Op::If(Test::Differs { .. }), Op::Exit(_), Op::End]);
        if !only_leaves {
            ops.iter().for_each(|op| self.forget_what_changes(instruction, op));
        }
        let Some(span) = defines else { return true };
        let sp = self.addresses.span(instruction, Pointer::Register(MACHINE.stack_pointer), 0, 0);
        self.defined.push(Defined { span, sp });
        !(only_leaves && self.join_earlier_guard(span, ops, kept))
    }

    /// Whether the spans that are known cover this one between them.
    fn is_defined(&self, mut span: Span) -> bool {
        while span.start < span.end {
            let first = Span { end: span.start + 1, ..span };
            let Some(known) = self.defined.iter().find(|known| known.span.covers(&first)) else { return false };
            span.start = known.span.end;
        }
        true
    }

    /// Widens a guard of the bytes next to these, if one test can take both. Otherwise notes this one.
    fn join_earlier_guard(&mut self, span: Span, ops: &[Op], kept: &mut [Op]) -> bool {
        for guard in self.guards.iter_mut().filter(|guard| guard.span.base == span.base) {
            let both = Span { start: guard.span.start.min(span.start), end: guard.span.end.max(span.end), ..span };
            let size = both.end - both.start;
            if [2, 4, 8].contains(&size)
                && guard.span.start <= span.end
                && span.start <= guard.span.end
                && kept[guard.position + 1] == ops[1]
                && let Op::If(Test::Differs { place: Place::Shadow(_, offset), size: tested, .. }) =
                    &mut kept[guard.position]
            {
                *offset += (both.start - guard.span.start) as i32;
                (*tested, guard.span) = (size as u16, both);
                return true;
            }
        }
        self.guards.push(Guard { span, position: kept.len() });
        false
    }

    fn forget_what_changes(&mut self, instruction: &Instruction, op: &Op) {
        let (place, size, marks) = match *op {
            Op::Fill { place, size, byte } => (place, size, byte != DEFINED),
            Op::Store { place, size, .. } | Op::Update { place, size, .. } => (place, size.into(), true),
            Op::Call { .. } | Op::If(Test::Declines(_)) => return self.forget_all(),
            Op::FillShadow { .. } => return self.forget_marked(None, false),
            _ => return,
        };
        match place {
            Place::Slot(start) => self.clear_bits.retain(|&(slot, _)| slot + 4 <= start || start + size <= slot),
            Place::Shadow(pointer, _) if marks => {
                let is_released = pointer == Pointer::Register(MACHINE.stack_pointer);
                self.forget_marked(self.span(instruction, place, size), is_released);
            }
            // Bytes that are about to be stored are no business of an earlier guard's.
            Place::Shadow(..) => self.guards.clear(),
            _ => {}
        }
    }

    /// A frame that `is_released` can hold nothing that was defined before the frame was made.
    fn forget_marked(&mut self, marked: Option<Span>, is_released: bool) {
        self.guards.clear();
        self.defined.retain(|Defined { span, sp }| match marked {
            Some(marked) if marked.base == span.base => span.end <= marked.start || marked.end <= span.start,
            Some(marked) if is_released => {
                span.is_static() || sp.is_some_and(|sp| sp.base == marked.base && marked.end <= sp.start)
            }
            _ => false,
        });
    }
}
