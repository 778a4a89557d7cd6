//! Recognises the code with which compilers make room on the stack, for `alloca` and for variable-length arrays.

use crate::tags::{NEW_ROOM, tagged_cells};
use vakt_engine::MACHINE;
use vakt_ir::flow::{Binary, Flow, Operation};
use vakt_ir::{BinaryOp, Cells, Code, Instruction, Place, StackChange, Value};

const ALIGNMENT: u64 = 16;
/// GCC asks for more room when an object needs more alignment than this.
const ASSUMED_ALIGNMENT: u64 = 8;

#[derive(Clone, Copy, Default)]
pub enum Progress {
    #[default]
    None,
    /// Clang has rounded up the size, which is in the slot. The stack pointer will be given the start.
    Rounded,
    /// GCC is rounding up by a division, whose dividend is in the slot.
    Divided,
    /// GCC has lowered the stack pointer. This register has the start by that instruction. With a `padding`, the slot
    /// holds that much more than the size; with none, the old stack pointer.
    Lowered { cell: usize, index: usize, padding: Option<u64> },
}

fn only(cells: Cells) -> Option<usize> {
    (cells & tagged_cells()).indexes().next().filter(|_| (cells & MACHINE.general).0.count_ones() == 1)
}

fn rounds_down(flow: &Flow) -> bool {
    flow.nodes().iter().any(|node| {
        matches!(node.operation, Operation::Binary { op: Binary::And, lane: 8, b, .. }
            if flow.node(b).operation == Operation::Constant(ALIGNMENT.wrapping_neg()))
    })
}

fn added_constant(flow: &Flow) -> Option<u64> {
    flow.nodes().iter().find_map(|node| match node.operation {
        Operation::Binary { op: Binary::Add, b, .. } => match flow.node(b).operation {
            Operation::Constant(constant) => Some(constant),
            _ => None,
        },
        _ => None,
    })
}

/// The register that the first instruction divides, if the next multiplies it and the third takes that from the stack.
fn dividend(instructions: &[Instruction]) -> Option<usize> {
    let [divide, multiply, lower, ..] = instructions else { return None };
    let cell = only(lower.reads).filter(|_| lower.stack == StackChange::Adjusted)?;
    let [reads, writes] = [divide.reads, divide.writes].map(|cells| cells & MACHINE.general);
    let has_remainder = (reads.0.count_ones(), writes.0.count_ones()) == (3, 2);
    let is_scaled = [multiply.reads, multiply.writes].map(only) == [Some(cell); 2];
    (has_remainder && is_scaled && !(reads & writes & Cells::one(cell)).is_empty()).then_some(cell)
}

impl Progress {
    /// Before an instruction: the register that holds the start of a new object, that start, and the object's size.
    pub fn step(
        &mut self,
        code: &mut Code,
        block: &[Instruction],
        index: usize,
        flow: &Flow,
    ) -> Option<(usize, Value, Value)> {
        let (instruction, room) = (&block[index], Place::Slot(NEW_ROOM));
        let value = |code: &mut Code, cell: usize| code.register(MACHINE.cells[cell].start, 8);
        if let Some(cell) = dividend(&block[index..]) {
            let padded = value(code, cell);
            code.store(room, 8, padded);
            *self = Self::Divided;
            return None;
        }
        match (*self, instruction.stack, only(instruction.reads)) {
            (Self::Lowered { cell, index: due, padding }, ..) if due == index => {
                let (start, kept) = (value(code, cell), code.load(room, 8));
                *self = Self::None;
                return Some((cell, start, code.binary(BinaryOp::Sub, kept, padding.map_or(start, Value::Const))));
            }
            (Self::Lowered { cell, index, padding: Some(padding) }, ..) => {
                let alignment = added_constant(flow).map_or(0, |mask| mask.wrapping_add(1));
                let extra = if alignment == ALIGNMENT { ALIGNMENT - ASSUMED_ALIGNMENT } else { 0 };
                *self = Self::Lowered { cell, index, padding: Some(padding + extra) };
            }
            (Self::Rounded, StackChange::Replaced, Some(cell)) => {
                *self = Self::None;
                return Some((cell, value(code, cell), code.load(room, 8).into()));
            }
            (_, StackChange::None, Some(cell)) if rounds_down(flow) && is_followed_by_new_stack(&block[index..]) => {
                let padded = value(code, cell);
                let size = code.binary(BinaryOp::Sub, padded, ALIGNMENT - 1);
                code.store(room, 8, size);
                *self = Self::Rounded;
            }
            (_, StackChange::Adjusted, Some(_)) => {
                let padding = matches!(std::mem::take(self), Self::Divided).then_some(ALIGNMENT - 1);
                // The stack pointer is copied at once, and the copy is aligned.
                let copy = block.get(index + 1).filter(|copy| copy.reads.is_empty() && copy.accesses().is_empty())?;
                let cell = only(copy.writes)?;
                let aligns = |it: &&Instruction| {
                    it.accesses().is_empty() && only(it.reads) == Some(cell) && only(it.writes) == Some(cell)
                };
                let steps = block[index + 2..].iter().take_while(aligns).take(3).count();
                if padding.is_none() {
                    let sp = code.register(MACHINE.stack_pointer, 8);
                    code.store(room, 8, sp);
                }
                if steps > 0 {
                    *self = Self::Lowered { cell, index: index + 2 + steps, padding };
                }
            }
            _ => {}
        }
        None
    }
}

/// After the rounding, a copy of the stack pointer is lowered and put in its place.
fn is_followed_by_new_stack(instructions: &[Instruction]) -> bool {
    instructions.get(3).is_some_and(|last| last.stack == StackChange::Replaced && last.accesses().is_empty())
}
