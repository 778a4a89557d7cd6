//! How much of the stack a covered function has below its frame pointer.

use crate::linear::frame_cell;
use std::ops::Range;
use vakt_engine::MACHINE;
use vakt_ir::{Access, Anchor, Control, Instruction, StackChange};

#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The code after the prologue.
    body: Range<u64>,
    /// The prologue leaves the stack pointer this far below the frame pointer.
    size: i32,
    /// The lowest offset that the function touches.
    lowest: i32,
    calls: bool,
    /// The stack pointer goes lower than the prologue left it.
    grows: bool,
    pub(crate) escaping: Vec<Range<i64>>,
}

impl Frame {
    /// A covered function begins by pushing the frame pointer, and setting it to the stack pointer.
    pub fn new(code: Range<u64>) -> Self {
        Self { body: code, size: -vakt_host::idioms::SAVED_FRAME_POINTER, ..Self::default() }
    }

    /// Each instruction in turn.
    pub fn study(&mut self, instruction: &Instruction) {
        let offsets = instruction.accesses().iter().filter_map(offset_of);
        self.lowest = offsets.fold(self.lowest, i32::min);
        let is_prologue = instruction.pc == self.body.start && instruction.control == Control::Next && self.lowest == 0;
        match (instruction.control, instruction.stack) {
            (_, StackChange::None) if is_prologue => self.body.start = instruction.next_pc(),
            (_, StackChange::By(bytes @ ..0)) if is_prologue => {
                (self.body.start, self.size) = (instruction.next_pc(), self.size.saturating_sub(bytes));
            }
            (Control::Call(_), _) => self.calls = true,
            // `-fstack-clash-protection` makes a large frame in a loop.
            (Control::Branch(target), _) if target < self.body.start => self.grows = true,
            (_, StackChange::By(..0) | StackChange::Adjusted | StackChange::Replaced) => self.grows = true,
            _ => {}
        }
    }

    /// Whether the instruction brings back the caller's frame pointer.
    pub fn ends_at(instruction: &Instruction) -> bool {
        !(instruction.writes & frame_cell()).is_empty() && !instruction.accesses().is_empty()
    }

    /// Whether the access is to the function's own part of the stack, where no client request can have pointed.
    pub fn holds(&self, instruction: &Instruction, access: &Access) -> bool {
        let own = self.red_zone().start..=-i32::from(access.size);
        let is_private = |offset: i64| !self.escaping.iter().any(|local| local.contains(&offset));
        self.body.contains(&instruction.pc)
            && offset_of(access).is_some_and(|offset| own.contains(&offset) && is_private(offset.into()))
    }

    /// The offsets below the stack pointer that a leaf has for its variables.
    pub fn red_zone(&self) -> Range<i32> {
        let deepest = if self.calls || self.grows { 0 } else { MACHINE.red_zone.into() };
        self.lowest.clamp(-self.size.saturating_add(deepest), -self.size)..-self.size
    }

    /// How far the stack pointer can be below the frame pointer, if that is known.
    pub fn size(&self) -> Option<i32> {
        (!self.grows).then_some(self.size)
    }
}

fn offset_of(access: &Access) -> Option<i32> {
    if let Anchor::Frame(offset) = access.anchor { Some(offset) } else { None }
}
