//! A translation in the making: its buffers, and the walk through its legs and their operations.

use super::allocator::Allocator;
use super::joins::Open;
use super::{Counting, Mark, Postponed};
use crate::assembler::Assembler;
use crate::block::DecodedBlock;
use crate::decode::Decoded;
use crate::lookup;
use std::ops::Range;
use vakt_ir::{Code, Instruction, Op, SideExit, Turn, Version};

/// Where a translation will lie, and how it is to be made.
#[derive(Clone)]
pub struct Placement {
    pub cache: Range<u64>,
    pub hot: u64,
    pub cold: u64,
    pub literals: u64,
    /// Starts with an entrance for indirect branches.
    pub entrance: bool,
    /// Compares the program's bytes before running them, because they can change.
    pub verify: bool,
    /// Keeps the flags even where they are dead.
    pub exact_flags: bool,
    pub counting: Option<Counting>,
}

/// One block of a translation.
#[derive(Clone, Copy)]
pub struct Leg<'a> {
    pub block: &'a DecodedBlock,
    pub version: Version,
    pub ops: &'a [Op],
    pub turn: Option<Turn>,
    pub side_exits: &'a [SideExit],
    /// Other code may jump to its start.
    pub is_entry: bool,
}

/// Where a leg has been put.
pub struct Placed {
    /// Of its hot code, and of its cold code.
    pub starts: [u64; 2],
    first_marks: [usize; 2],
}

#[derive(Default)]
pub(super) struct Part {
    pub(super) code: Assembler,
    pub(super) marks: Vec<Mark>,
}

/// The buffers for one translation, reused for the next.
#[derive(Default)]
pub struct Translation {
    /// Hot, then cold.
    pub(super) parts: [Part; 2],
    pub literals: Vec<u8>,
    pub counters: Vec<u8>,
    /// The address of the countdown among them.
    pub countdown: Option<u64>,
    pub legs: Vec<Placed>,
    /// The addresses of the records of exits that can be linked at once.
    pub links: Vec<u64>,
    pub entry: u64,
    pub entrance: Option<u64>,
    pub(super) last_uses: Vec<u32>,
    pub(super) hosts: Vec<u8>,
    pub(super) open: Vec<Open>,
    pub(super) sites: Vec<u64>,
    pub(super) postponed: Postponed,
}

impl Translation {
    pub fn hot(&self) -> (&[u8], &[Mark]) {
        (&self.parts[0].code.bytes, &self.parts[0].marks)
    }

    pub fn cold(&self) -> (&[u8], &[Mark]) {
        (&self.parts[1].code.bytes, &self.parts[1].marks)
    }

    /// The marks of one leg, hot and cold.
    pub fn marks_of(&self, leg: usize) -> [&[Mark]; 2] {
        [0, 1].map(|part| {
            let marks = &self.parts[part].marks;
            &marks[self.legs[leg].first_marks[part]
                ..self.legs.get(leg + 1).map_or(marks.len(), |it| it.first_marks[part])]
        })
    }

    fn restart(&mut self, placement: &Placement, key: u64) {
        for (part, base) in self.parts.iter_mut().zip([placement.hot, placement.cold]) {
            part.code.restart(base);
            part.marks.clear();
        }
        self.literals.clear();
        self.counters.clear();
        self.countdown = None;
        self.legs.clear();
        self.links.clear();
        self.entrance = placement.entrance.then(|| lookup::entrance(&mut self.parts[0].code, key));
        self.entry = self.parts[0].code.here();
    }

    /// Makes only an entrance, for a block that is already at `entry`.
    pub fn emit_entrance(&mut self, placement: &Placement, key: u64, entry: u64) {
        self.restart(placement, key);
        self.parts[0].code.jump_always(entry);
    }

    pub fn emit(&mut self, block: &DecodedBlock, version: Version, code: &Code, placement: &Placement) {
        self.emit_trace(
            &[Leg { block, version, ops: code.ops(), turn: None, side_exits: &[], is_entry: true }],
            placement,
        );
    }

    /// Each leg starts where the one before it turns, or else where that ends.
    pub fn emit_trace(&mut self, legs: &[Leg], placement: &Placement) {
        self.restart(placement, lookup::key(legs[0].block.instructions[0].pc, legs[0].version));
        let mut registers = Allocator::new(legs.iter().map(|leg| leg.block));
        for (number, leg) in legs.iter().enumerate() {
            let starts = self.parts.each_ref().map(|part| part.code.here());
            let first_marks = self.parts.each_ref().map(|part| part.marks.len());
            self.legs.push(Placed { starts, first_marks });
            let mut emitter = Emitter {
                out: self,
                block: leg.block,
                version: leg.version,
                leg,
                placement,
                ops: leg.ops,
                first_marks,
                position: 0,
                part: 0,
                index: 0,
                executed: false,
                ended: false,
                verified: 0,
                counted_runs: 0,
                counts_at: 0,
                successor: Version::default(),
                registers,
            };
            emitter.emit_leg(legs.get(number + 1));
            registers = emitter.registers;
        }
        self.postponed.finish(&mut self.parts, placement);
    }
}

pub(super) struct Emitter<'a> {
    pub(super) out: &'a mut Translation,
    pub(super) block: &'a DecodedBlock,
    pub(super) version: Version,
    pub(super) leg: &'a Leg<'a>,
    pub(super) placement: &'a Placement,
    pub(super) ops: &'a [Op],
    pub(super) first_marks: [usize; 2],
    /// Of the operation being emitted.
    pub(super) position: usize,
    pub(super) part: usize,
    /// Of the current instruction.
    pub(super) index: usize,
    pub(super) executed: bool,
    /// Control does not reach this point.
    pub(super) ended: bool,
    /// The instructions before this index have had their bytes compared.
    pub(super) verified: usize,
    pub(super) counted_runs: u64,
    /// The instruction before which the current run is counted.
    pub(super) counts_at: usize,
    pub(super) successor: Version,
    pub(super) registers: Allocator,
}

impl<'a> Emitter<'a> {
    fn emit_leg(&mut self, next: Option<&Leg>) {
        if let Some(counting) = self.placement.counting {
            self.plan_counters(counting);
        }
        while let Some(op) = self.ops.get(self.position) {
            match *op {
                Op::End => self.end_if(),
                _ if self.ended => {}
                Op::Begin(index) => self.begin(index.into()),
                Op::Execute => self.execute(),
                _ => self.operation(op),
            }
            self.registers.release(self.position, &self.out.last_uses);
            self.position += 1;
        }
        if self.ended || next.is_some_and(|next| !next.is_entry) {
            return;
        }
        self.hand_over();
        if next.is_none() {
            let end = if self.executed { self.summary().next_pc() } else { self.summary().pc };
            self.fall_out(self.leg.turn.map_or(end, |turn| turn.target));
        }
    }

    #[inline]
    pub(super) fn code(&mut self) -> &mut Assembler {
        &mut self.out.parts[self.part & 1].code
    }

    pub(super) fn decoded(&self) -> &'a Decoded {
        &self.block.decoded[self.index]
    }

    pub(super) fn summary(&self) -> &'a Instruction {
        &self.block.instructions[self.index]
    }

    /// The offset of `pc` in the block's bytes.
    pub(super) fn distance(&self, pc: u64) -> usize {
        (pc - self.block.instructions[0].pc) as usize
    }
}
