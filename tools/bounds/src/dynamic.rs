//! Recognises the code with which compilers make room on the stack, for `alloca` and for variable-length arrays.

use crate::tags::{NEW_ROOM, tagged_cells};
use vakt_engine::MACHINE;
use vakt_ir::flow::{Binary, Flow, Operation};
use vakt_ir::{BinaryOp, Cells, Code, Instruction, Place, StackChange, Value};

const ALIGNMENT: u64 = 16;

#[derive(Clone, Copy, Default)]
pub enum Progress {
    #[default]
    None,
    /// Clang has rounded up the size, which is in the slot. The stack pointer will be given the start.
    Rounded,
    /// GCC has lowered the stack pointer from the value in the slot. This register has the start by that instruction.
    Lowered { cell: usize, index: usize },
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
        match (*self, instruction.stack, only(instruction.reads)) {
            (Self::Lowered { cell, index: due }, ..) if due == index => {
                let (start, end) = (value(code, cell), code.load(room, 8));
                return Some((cell, start, code.binary(BinaryOp::Sub, end, start)));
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
                // The stack pointer is copied at once, and the copy is aligned.
                let copy = block.get(index + 1).filter(|copy| copy.reads.is_empty() && copy.accesses().is_empty())?;
                let cell = only(copy.writes)?;
                let aligns = |it: &&Instruction| {
                    it.accesses().is_empty() && only(it.reads) == Some(cell) && only(it.writes) == Some(cell)
                };
                let steps = block[index + 2..].iter().take_while(aligns).take(3).count();
                let sp = code.register(MACHINE.stack_pointer, 8);
                code.store(room, 8, sp);
                *self = if steps == 0 { Self::None } else { Self::Lowered { cell, index: index + 2 + steps } };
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
