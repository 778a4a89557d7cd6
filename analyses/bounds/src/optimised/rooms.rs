//! Where an optimised function makes room for a variable-length array, or for `alloca`.
//!
//! The size is rounded up and taken from the stack pointer, and the rounded size is a sure bound. The size before that is
//! not: `char block[(n + 15) & ~15]` has the very instructions of `char block[n]`. So it counts only once the debug
//! information has shown an array of that size at that place.

use crate::knowledge::Knowledge;
use crate::linear::{self, Linear};
use crate::objects::Object;
use crate::tables;
use crate::tags::{START, START_BITS, ThreadTags};
use rustc_hash::FxHashMap;
use vakt_engine::{MACHINE, Thread, lock};
use vakt_ir::flow::{Binary, Effect, Flow, Operation};
use vakt_ir::{Cells, Control, Instruction, StackChange};
use vakt_symbols::{ABOVE_FRAME_BASE, CallFrame, Place, Registers};

pub const ALIGNMENT: u64 = 16;
/// Where the stack is probed page by page, only what is left over is taken at once.
pub const WITHIN_PAGE: u64 = 0xfff;
/// The steps lie within this many instructions of each other, a loop of probes included.
const NEARBY: usize = 24;

type Described = (Instruction, Flow);

#[derive(Clone, Copy)]
pub struct Room {
    /// The register that is lowered to its start, and the one that is taken from that.
    pub start: u16,
    pub taken: u16,
    /// The index of the instruction that rounds the size down, once `ALIGNMENT - 1` was added, and its register.
    pub rounding: (usize, u16),
}

/// What an instruction puts in a general register, if it works on two operands.
fn operation(flow: &Flow, register: u16) -> Option<(Binary, [Operation; 2])> {
    let mut operation = flow.effects().iter().find_map(|effect| match *effect {
        Effect::Put { offset, value } if offset == register => Some(flow.node(value).operation),
        Effect::Decide(value) if register == MACHINE.stack_pointer => Some(flow.node(value).operation),
        _ => None,
    })?;
    if let Operation::Resize { a, signed: false, .. } = operation {
        operation = flow.node(a).operation;
    }
    let Operation::Binary { op, a, b, .. } = operation else { return None };
    Some((op, [a, b].map(|id| flow.node(id).operation)))
}

/// The last instruction before `end` that sets the register, if no call follows it.
fn writer(code: &[Described], end: usize, register: u16) -> Option<usize> {
    let near = (0..end).rev().take(NEARBY).take_while(|&at| !matches!(code[at].0.control, Control::Call(_)));
    near.into_iter().find(|&at| !(code[at].0.writes & MACHINE.cell_of(register)).is_empty())
}

/// The register that the instruction copies into this one.
fn copied(flow: &Flow, register: u16) -> Option<u16> {
    let is_wanted = |it: &(usize, Linear)| Cells::one(it.0) == MACHINE.cell_of(register);
    let is_copy = linear::results(flow).any(|it| is_wanted(&it));
    if let ([node], true) = (flow.nodes(), is_copy)
        && let Operation::Get(from) = node.operation
    {
        return Some(from);
    }
    None
}

/// Follows a size back to where it was rounded. Translated code makes sure of the guess, by rounding it too.
fn rounding(code: &[Described], end: usize, register: u16) -> Option<(usize, u16)> {
    use Operation::{Constant, Get};
    let at = writer(code, end, register)?;
    if let Some(from) = copied(&code[at].1, register) {
        return rounding(code, at, from);
    }
    let is_constant = |register| {
        let sum = writer(code, at, register).and_then(|it| linear::results(&code[it].1).next());
        sum.is_some_and(|(_, sum)| sum.is_constant())
    };
    match operation(&code[at].1, register)? {
        (Binary::And, [Get(size), Constant(WITHIN_PAGE)]) => rounding(code, at, size),
        (Binary::And, [Get(size), Constant(mask)]) if mask.trailing_zeros() == ALIGNMENT.ilog2() => Some((at, size)),
        // A long mask is loaded first.
        (Binary::And, [Get(one), Get(other)]) if is_constant(one) != is_constant(other) => {
            Some((at, if is_constant(one) { other } else { one }))
        }
        (Binary::ShiftLeft, [Get(units), Constant(shift)]) if 1 << shift == ALIGNMENT => {
            let divided = writer(code, at, units)?;
            let is_shifted = matches!(operation(&code[divided].1, units), Some((Binary::ShiftRight, _)));
            let is_divided = code[divided].1.nodes().iter().any(|node| !node.computable);
            (is_shifted || is_divided).then_some((divided, units))
        }
        _ => None,
    }
}

fn room_at(code: &[Described], at: usize) -> Option<Room> {
    let (instruction, flow) = &code[at];
    let written = (instruction.writes & MACHINE.general).indexes().next().map(|cell| MACHINE.cells[cell].start);
    let start = if instruction.stack == StackChange::Adjusted { MACHINE.stack_pointer } else { written? };
    let (Binary::Sub, [Operation::Get(from), Operation::Get(taken)]) = operation(flow, start)? else { return None };
    // Clang lowers a copy, and makes that the stack pointer.
    let is_copy = || writer(code, at, start).and_then(|it| copied(&code[it].1, start)) == Some(MACHINE.stack_pointer);
    let is_put_back = |it: &Described| it.0.stack == StackChange::Replaced && Some(start) == only_read(&it.0);
    let is_stack = start == MACHINE.stack_pointer || is_copy() && code[at..].iter().take(NEARBY).any(is_put_back);
    (from == start && is_stack).then_some(Room { start, taken, rounding: rounding(code, at, taken)? })
}

fn only_read(instruction: &Instruction) -> Option<u16> {
    (instruction.reads & MACHINE.general).indexes().next().map(|cell| MACHINE.cells[cell].start)
}

/// By the index of the instruction that makes each.
pub fn of(code: &[Described]) -> FxHashMap<usize, Room> {
    let moves_stack = |it: &Described| matches!(it.0.stack, StackChange::Adjusted | StackChange::Replaced);
    let candidates = if code.iter().any(moves_stack) { 0..code.len() } else { 0..0 };
    candidates.filter_map(|at| Some((at, room_at(code, at)?))).collect()
}

/// The instructions after which the debug information may have placed the array of the room that is made at `at`.
pub fn places_to_ask(code: &[Described], at: usize) -> std::ops::Range<usize> {
    let is_plain = |it: &&Described| matches!(it.0.control, Control::Next | Control::Branch(_));
    at + 1..code.len().min(at + 2 + code[at + 1..].iter().take(NEARBY / 2).take_while(is_plain).count())
}

/// What a thread knows of a room's size before rounding. It keeps this beside the room's tag.
#[derive(Clone, Copy)]
pub enum Size {
    AskedFor,
    Exact,
    NotDescribed,
}

impl Size {
    /// The place may have held something else, which this is unlike.
    pub fn word(self, number: u64) -> u64 {
        !(number << 2 | self as u64)
    }
}

impl Knowledge {
    fn name_room(&mut self, number: u64, name: String) {
        if let Some(Object::Dynamic(_, old)) = self.objects.get_mut(number) {
            *old = Some(name);
        }
    }
}

impl ThreadTags {
    /// Asks the debug information about a room that has just been made, whose words in the table begin at `place`.
    pub fn measure_room(&self, thread: &Thread, [place, is_last_chance, _]: [u64; 3]) {
        let [tag, padded] = [tables::TAG, tables::PADDED_SIZE].map(|word| self.tables.word(place + u64::from(word)));
        let (number, start) = (tag >> START_BITS, tag & START);
        let registers =
            Registers::from_machine_order(std::array::from_fn(|cell| thread.register(MACHINE.cells[cell].start)));
        let cfa = Some(thread.register(MACHINE.frame_pointer).wrapping_add(ABOVE_FRAME_BASE));
        let (frame, memory) = (CallFrame { registers, cfa, ..CallFrame::at(thread.pc()) }, thread.memory());
        let functions = thread.process.modules.find(frame.pc).map(|it| it.functions_in(&frame, |at| memory.word(at)));
        let mut variables = functions.into_iter().flatten().flat_map(|function| function.variables);
        let array = variables.find(|it| it.place == Place::Memory(start) && it.ty.element().is_some());
        let size = padded.wrapping_sub(ALIGNMENT - 1);
        let is_exact = array.as_ref().is_some_and(|array| array.ty.size == Some(size));
        array.into_iter().for_each(|array| lock(&self.bounds.knowledge).name_room(number, array.name));
        if is_exact {
            self.tables.cache(tag, start..start + size);
        }
        if is_exact || is_last_chance != 0 {
            let known = if is_exact { Size::Exact } else { Size::NotDescribed };
            self.tables.set_word(place + u64::from(tables::SIZE_KNOWN), known.word(number));
        }
    }
}
