//! Instructions that a tool asks about while the program runs.

use crate::memory::program::Memory;
use crate::sys::{page_floor, page_size};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use vakt_host::decode::{Decoded, Decoder, reader};
use vakt_host::marker::Marker;
use vakt_ir::flow::Flow;
use vakt_ir::{Instruction, Piece, RegisterFile};

/// Past this many, a thread starts afresh.
const MOST_KEPT: usize = 1 << 14;

pub struct Described {
    pub instruction: Instruction,
    pub flow: Flow,
    decoded: Decoded,
}

impl Described {
    pub(crate) fn is_valid(&self) -> bool {
        self.decoded.is_valid()
    }

    /// A number for what the instruction does, whatever its registers.
    pub fn operation(&self) -> u64 {
        self.decoded.operation()
    }

    /// Visits the bytes that an access will touch, given the registers before the instruction.
    pub fn for_each_piece(&self, access: usize, registers: &dyn RegisterFile, visit: &mut dyn FnMut(Piece)) {
        vakt_host::pieces::for_each_piece(&self.decoded, &self.instruction, access, registers, visit);
    }
}

#[derive(Default)]
pub struct Descriptions {
    by_address: FxHashMap<u64, Rc<Described>>,
    epoch: u64,
}

impl Descriptions {
    /// The cache's epoch changes whenever code may have.
    pub fn get(&mut self, memory: Memory, epoch: u64, pc: u64) -> Option<Rc<Described>> {
        if std::mem::replace(&mut self.epoch, epoch) != epoch || self.by_address.len() > MOST_KEPT {
            self.by_address.clear();
        }
        if let Some(described) = self.by_address.get(&pc) {
            return Some(described.clone());
        }
        let mut bytes = [0; Marker::LENGTH];
        let in_page = (page_floor(pc).wrapping_add(page_size()).wrapping_sub(pc) as usize).min(bytes.len());
        let length = [bytes.len(), in_page].into_iter().find(|&n| memory.read(pc, &mut bytes[..n]).is_ok())?;
        let (decoded, instruction) = Decoder::default().decode(&bytes[..length], pc).ok()?;
        let mut flow = Flow::default();
        vakt_host::flow::describe(&decoded, &instruction, &mut flow);
        Some(self.by_address.entry(pc).or_insert(Rc::new(Described { instruction, flow, decoded })).clone())
    }
}

/// Visits the instructions in a range, up to the first that cannot be read.
pub fn visit_code(memory: Memory, range: std::ops::Range<u64>, visit: &mut dyn FnMut(&Instruction, &Flow)) {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let Ok(()) = memory.read(range.start, &mut bytes) else { return };
    let (mut decoder, mut reader, mut flow) = (Decoder::default(), reader(&bytes, range.start), Flow::default());
    while let Ok((decoded, instruction)) = decoder.next(&mut reader, &bytes) {
        flow.clear();
        vakt_host::flow::describe(&decoded, &instruction, &mut flow);
        visit(&instruction, &flow);
    }
}
