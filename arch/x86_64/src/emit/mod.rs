//! Turns a block, or a trace of blocks, and a tool's [`Code`] into machine code.
//!
//! The usual path goes into the *hot* part of the cache, rare paths and exits into the *cold* part, and return
//! addresses into a third. Nothing here writes to the cache: the engine copies the result into place.

mod allocator;
mod branches;
mod counters;
mod exits;
mod guest;
mod operations;
mod turns;

pub use crate::assembler::displacement;
pub use counters::Counting;
pub use exits::{Exit, ExitKind};

use crate::assembler::{Assembler, Memory};
use crate::block::DecodedBlock;
use crate::context::{Borrowed, GATES};
use crate::decode::Decoded;
use crate::lookup;
use allocator::Allocator;
use branches::Open;
use std::ops::Range;
use vakt_ir::{Code, Instruction, Op, Turn, Version};

/// Says which instruction the machine code from `offset` up to the next mark belongs to, and what it has borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// From the start of the cache.
    pub offset: u32,
    general: u16,
    /// The distance from the block's start, then whether the flags are borrowed and whether this is a boundary.
    rest: u16,
}

impl Mark {
    pub fn distance(&self) -> u64 {
        (self.rest >> 2).into()
    }

    pub fn borrowed(&self) -> Borrowed {
        Borrowed { general: self.general, flags: self.rest & 2 != 0 }
    }

    /// Whether, exactly at `offset`, nothing of the instruction has happened that cannot be done again.
    pub fn is_boundary(&self) -> bool {
        self.rest & 1 != 0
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

/// The start of the cache holds what translations share.
const LEAVE_OFFSET: u64 = 0;
pub const MISSED_OFFSET: u64 = 16;
pub const PRELUDE_SIZE: u64 = 64;

pub fn prelude(missed: u64) -> Vec<u8> {
    let mut code = Assembler::default();
    code.with_memory(4, &[0xff], 4, Memory::thread(GATES), 0);
    code.bytes.resize(MISSED_OFFSET as usize, 0xcc);
    code.raw(&[0xff, 0x25, 0, 0, 0, 0]);
    code.raw(&missed.to_le_bytes());
    code.bytes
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
        self.parts[0].code.jump(None, entry);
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
                counts_at: 0,
                successor: Version::default(),
                registers,
            };
            emitter.emit_leg(legs.get(number + 1));
            registers = emitter.registers;
        }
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
    /// The instruction before which the current run is counted.
    counts_at: usize,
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
        self.give_back_all();
        self.registers.state = Default::default();
        if next.is_none() {
            let end = if self.executed { self.summary().next_pc() } else { self.summary().pc };
            self.go_on(None, self.turn.map_or(end, |turn| turn.target));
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
    fn mark(&mut self, boundary: bool) {
        let borrowed = self.registers.borrowed();
        let rest = (self.distance(self.summary().pc) as u16) << 2 | u16::from(borrowed.flags) << 1;
        let offset = (self.code().here() - self.placement.cache.start) as u32;
        let marks = &mut self.out.parts[self.part & 1].marks;
        let last = marks[self.first_marks[self.part & 1]..].last();
        if boundary || last.is_none_or(|last| last.general != borrowed.general || last.rest & !1 != rest) {
            marks.push(Mark { offset, general: borrowed.general, rest: rest | u16::from(boundary) });
        }
    }

    /// Whether an operand relative to `rip` reaches `address` from anywhere in the cache.
    fn in_reach(&self, address: u64) -> bool {
        let cache = &self.placement.cache;
        address.abs_diff(cache.start).max(address.abs_diff(cache.end)) < (1 << 31) - (1 << 20)
    }

    fn literal(&mut self, value: u64) -> Memory {
        let address = self.placement.literals + self.out.literals.len() as u64;
        self.out.literals.extend_from_slice(&value.to_le_bytes());
        Memory::absolute(address)
    }

    fn push_constant(&mut self, value: u64) {
        if let Ok(value) = i32::try_from(value as i64) {
            self.code().byte(0x68);
            self.code().dword(value as u32);
        } else {
            let literal = self.literal(value);
            self.code().with_memory(4, &[0xff], 6, literal, 0);
        }
    }
}
