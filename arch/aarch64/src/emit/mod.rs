//! Turns a block, or a trace of blocks, and a tool's [`Code`] into machine code.
//!
//! The usual path goes into the *hot* part of the cache, and rare paths and exits into the *cold* part. A conditional
//! branch reaches only a megabyte, so from the hot part it goes to a *relay* at the translation's end, which jumps on.
//! Nothing here writes to the cache: the engine copies the result into place.

mod allocator;
mod branches;
mod counters;
mod exclusive;
mod exits;
mod guest;
mod operations;
mod places;
mod transfers;

pub use counters::Counting;
pub use exits::{Exit, ExitKind, MISSED_OFFSET, PRELUDE_SIZE, prelude};

use crate::assembler::Assembler;
use crate::block::DecodedBlock;
use crate::context::Borrowed;
use crate::decode::Decoded;
use crate::lookup;
use crate::word::Word;
use allocator::{Allocator, State};
use branches::Open;
use exits::Relay;
use std::ops::Range;
use vakt_ir::{Code, Instruction, Op, Turn, Version};

/// Says which instruction the machine code from `offset` up to the next mark belongs to, and what it has borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// From the start of the cache.
    pub offset: u32,
    borrowed: Borrowed,
    distance: u16,
    is_boundary: bool,
}

impl Mark {
    /// From the block's start.
    pub fn distance(&self) -> u64 {
        self.distance.into()
    }

    pub fn borrowed(&self) -> Borrowed {
        self.borrowed
    }

    /// Whether, exactly at `offset`, nothing of the instruction has happened that cannot be done again.
    pub fn is_boundary(&self) -> bool {
        self.is_boundary
    }
}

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
struct Part {
    code: Assembler,
    marks: Vec<Mark>,
}

/// The buffers for one translation, reused for the next.
#[derive(Default)]
pub struct Translation {
    /// Hot, then cold.
    parts: [Part; 2],
    /// Constants are built by instructions here, so there are none.
    pub literals: Vec<u8>,
    pub counters: Vec<u8>,
    /// The address of the countdown among them.
    pub countdown: Option<u64>,
    pub legs: Vec<Placed>,
    /// The addresses of the records of exits that can be linked at once.
    pub links: Vec<u64>,
    pub entry: u64,
    pub entrance: Option<u64>,
    last_uses: Vec<u32>,
    hosts: Vec<u8>,
    open: Vec<Open>,
    sites: Vec<u64>,
    relays: Vec<Relay>,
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
        self.parts[0].code.jump(entry);
    }

    pub fn emit(&mut self, block: &DecodedBlock, version: Version, code: &Code, placement: &Placement) {
        self.emit_trace(&[Leg { block, version, ops: code.ops(), turn: None, is_entry: true }], placement);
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
                turn: leg.turn,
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
                successor: Version::default(),
                registers,
            };
            emitter.emit_leg(legs.get(number + 1));
            registers = emitter.registers;
        }
        self.add_relays(placement);
    }
}

struct Emitter<'a> {
    out: &'a mut Translation,
    block: &'a DecodedBlock,
    version: Version,
    turn: Option<Turn>,
    placement: &'a Placement,
    ops: &'a [Op],
    first_marks: [usize; 2],
    /// Of the operation being emitted.
    position: usize,
    part: usize,
    /// Of the current instruction.
    index: usize,
    executed: bool,
    /// Control does not reach this point.
    ended: bool,
    /// The instructions before this index have had their bytes compared.
    verified: usize,
    counted_runs: u64,
    successor: Version,
    registers: Allocator,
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
        self.settle();
        self.registers.state = State::BETWEEN_TRANSLATIONS;
        if next.is_none() {
            let end = if self.executed { self.summary().next_pc() } else { self.summary().pc };
            self.go_on(Word::JUMP, self.turn.map_or(end, |turn| turn.target));
        }
    }

    #[inline]
    fn code(&mut self) -> &mut Assembler {
        &mut self.out.parts[self.part & 1].code
    }

    fn decoded(&self) -> &'a Decoded {
        &self.block.decoded[self.index]
    }

    fn summary(&self) -> &'a Instruction {
        &self.block.instructions[self.index]
    }

    /// The offset of `pc` in the block's bytes.
    fn distance(&self, pc: u64) -> usize {
        (pc - self.block.instructions[0].pc) as usize
    }

    /// Records the state here, where a fault or a signal may find the thread.
    fn mark(&mut self, is_boundary: bool) {
        let (borrowed, distance) = (self.registers.borrowed(), self.distance(self.summary().pc) as u16);
        let offset = (self.code().here() - self.placement.cache.start) as u32;
        let marks = &mut self.out.parts[self.part & 1].marks;
        let last = marks[self.first_marks[self.part & 1]..].last();
        if is_boundary || last.is_none_or(|last| (last.borrowed, last.distance) != (borrowed, distance)) {
            marks.push(Mark { offset, borrowed, distance, is_boundary });
        }
    }
}
