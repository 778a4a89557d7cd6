//! Objects whose destructor has run, and whose memory is still there.
//!
//! Their bytes are marked in the shadow, so the next access comes here. A write may begin a new object, and ends the
//! watch. A read is wrong, unless it only copies or prepares raw storage.

use super::{Method, Remains};
use crate::function::decode;
use crate::locals::overlap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{MACHINE, Process};
use vakt_ir::flow::{Binary, Effect, Flow, Id, Operation};
use vakt_ir::{AccessKind, Anchor, Control, Instruction};

/// Most objects are freed or released at once, and nobody says so. So only about the latest this many are kept.
const MOST_KEPT: usize = 1 << 14;
/// The instructions that tell what a load is for lie within this many bytes.
const NEARBY: u64 = 40;

#[derive(Clone)]
pub struct Destroyed {
    pub start: u64,
    destructor: Arc<Method>,
    /// `stack` was taken where the destructor returned, and not at its entry.
    pub has_returned: bool,
    /// The tool's name for the stack of the destructor's call.
    pub stack: u32,
    /// The tool's digest of the object's shadow, once marked. Another means that something has been written.
    pub digest: u64,
}

fn is_masked(flow: &Flow, value: Id) -> bool {
    let operation = flow.node(value).operation;
    let mut is_found = matches!(operation, Operation::Binary { op: Binary::And | Binary::Or, .. });
    operation.for_each_input(|input| is_found |= is_masked(flow, input));
    is_found
}

impl Destroyed {
    pub(super) fn new(start: u64, destructor: Arc<Method>, has_returned: bool) -> Self {
        Self { start, destructor, has_returned, stack: 0, digest: 0 }
    }

    pub fn remains(&self) -> &Remains {
        match &*self.destructor {
            Method::Destructor(remains) => remains,
            _ => unreachable!("only destructors leave remains"),
        }
    }

    /// The bytes to mark.
    pub fn parts(&self) -> impl Iterator<Item = Range<u64>> {
        self.remains().parts.iter().map(|part| self.start + part.start..self.start + part.end)
    }

    /// From the object's start to the end of its last part.
    pub fn extent(&self) -> Range<u64> {
        self.start..self.parts().map(|part| part.end).max().unwrap_or(self.start)
    }

    /// Whether a function of the C library that reads these bytes is after the storage, and not the object's contents.
    pub fn is_copied_by(&self, touched: &Range<u64>) -> bool {
        let whole = self.start..self.start + self.remains().size;
        touched.start < whole.start || *touched == whole || touched.end > whole.end
    }

    /// The same for the instruction at `pc`: it is part of a copy of several words, or sets a bit field.
    pub(crate) fn is_copied_at(process: &Process, pc: u64) -> bool {
        let code = decode(process, pc..pc + NEARBY);
        let code = Vec::from_iter(code.iter().take_while(|it| it.0.control == Control::Next).take(5));
        let Some((load, _)) = code.first() else { return false };
        let (base, offset) = match load.accesses().first().map(|access| (access.anchor, access.size)) {
            Some((Anchor::Register(base, offset), ..=8)) => (base, offset),
            // A function's own frame is reused for its next variable.
            Some((Anchor::Frame(_) | Anchor::Stack(_), _) | (_, 9..)) => return true,
            _ => return false,
        };
        let reads_next_word = |(it, _): &&(Instruction, Flow)| {
            let is_next = |anchor| anchor == Anchor::Register(base, offset + 8);
            it.accesses().iter().any(|access| access.kind == AccessKind::Read && is_next(access.anchor))
        };
        let keeps_base = |it: &&&(Instruction, Flow)| (it.0.writes.0 >> base) & 1 == 0;
        let masks = |(_, flow): &&(Instruction, Flow)| {
            let is_general = |register| !(MACHINE.cell_of(register) & MACHINE.general).is_empty();
            flow.effects()
                .iter()
                .any(|it| matches!(*it, Effect::Put { offset, value } if is_general(offset) && is_masked(flow, value)))
        };
        let writes = |(it, _): &&(Instruction, Flow)| {
            it.accesses()
                .iter()
                .any(|access| access.anchor == Anchor::Register(base, offset) && access.kind != AccessKind::Read)
        };
        let with_same_base = code.iter().take_while(keeps_base).count() + 1;
        code.iter().take(with_same_base.min(3)).any(reads_next_word)
            || code.iter().any(masks) && code.iter().any(writes)
    }
}

/// The objects that are watched, in two generations.
#[derive(Default)]
pub struct Graveyard([BTreeMap<u64, Destroyed>; 2]);

impl Graveyard {
    pub fn add(&mut self, object: Destroyed) {
        while self.take(object.extent()).is_some() {}
        if self.0[0].len() == MOST_KEPT {
            self.0[1] = std::mem::take(&mut self.0[0]);
        }
        self.0[0].insert(object.start, object);
    }

    /// Removes an object that has one of these bytes.
    pub fn take(&mut self, bytes: Range<u64>) -> Option<Destroyed> {
        self.0.iter_mut().find_map(|objects| {
            let (&start, _) = objects.range(..bytes.end).next_back().filter(|(_, it)| overlap(&it.extent(), &bytes))?;
            objects.remove(&start)
        })
    }
}
