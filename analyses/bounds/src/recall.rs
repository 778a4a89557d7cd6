//! The tags of locals that a block has already looked up or stored, and the slots that still have them.
//!
//! Only a local whose address is never taken counts, because nothing but the function's own code can change that.

use crate::function::Function;
use crate::locals::extent;
use crate::tags::SPARE;
use vakt_ir::{Access, AccessKind, Anchor, Code, Instruction, Place, Value};

#[derive(Default)]
pub struct Recall {
    /// An offset from the frame pointer, and a slot.
    known: Vec<(i32, u16)>,
}

/// Where the access has its word, if that is in such a local.
pub fn private_word(function: &Function, pc: u64, access: &Access) -> Option<i32> {
    let Anchor::Frame(offset) = access.anchor else { return None };
    let local = &function.locals.list[function.locals.at(offset.into(), pc)?];
    (access.size == 8 && !function.frame.escaping.contains(&extent(local))).then_some(offset)
}

impl Recall {
    pub fn slot_of(&self, offset: i32) -> Option<Place> {
        self.known.iter().find(|entry| entry.0 == offset).map(|entry| Place::Slot(entry.1))
    }

    pub fn has(&self, offset: i32, slot: u16) -> bool {
        self.known.contains(&(offset, slot))
    }

    /// A slot has been given the tag of this local, or of none.
    pub fn note(&mut self, offset: Option<i32>, slot: u16) {
        self.known.retain(|entry| entry.1 != slot);
        self.known.extend(offset.map(|offset| (offset, slot)));
    }

    /// Puts the tag in a spare slot, if the rest of the block reads the local before it writes it.
    pub fn keep(&mut self, code: &mut Code, offset: i32, tag: Value, rest: &[Instruction]) {
        let next = rest.iter().flat_map(Instruction::accesses).find(|access| access.anchor == Anchor::Frame(offset));
        let free = SPARE.step_by(8).find(|&slot| self.known.iter().all(|entry| entry.1 != slot));
        if let Some(slot) = free.filter(|_| next.is_some_and(|next| next.kind != AccessKind::Write)) {
            code.store(Place::Slot(slot), 8, tag);
            self.known.push((offset, slot));
        }
    }

    /// Forgets what the instruction overwrites.
    pub fn pass(&mut self, instruction: &Instruction) {
        for access in instruction.accesses().iter().filter(|access| access.kind != AccessKind::Read) {
            if let Anchor::Frame(start) = access.anchor {
                self.known.retain(|&(offset, _)| offset + 8 <= start || start + i32::from(access.size) <= offset);
            }
        }
        if !(instruction.writes & crate::linear::frame_cell()).is_empty() {
            self.known.clear();
        }
    }
}
