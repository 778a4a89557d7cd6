//! Turns a block and a tool's [`Code`] into machine code.
//!
//! The usual path goes into the *hot* part of the cache, rare paths and exits into the *cold* part, and return
//! addresses into a third. Nothing here writes to the cache: the engine copies the result into place.

mod allocator;
mod branches;
mod exits;
mod guest;
mod operations;

pub use crate::assembler::displacement;
pub use exits::{Exit, ExitKind};

use crate::assembler::{Assembler, Memory};
use crate::block::DecodedBlock;
use crate::context::{Borrowed, GATES};
use crate::decode::Decoded;
use crate::lookup;
use allocator::Allocator;
use branches::Open;
use std::ops::Range;
use vakt_ir::{Code, Instruction, Op, Version};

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

    fn restart(&mut self, placement: &Placement, key: u64) {
        for (part, base) in self.parts.iter_mut().zip([placement.hot, placement.cold]) {
            part.code.restart(base);
            part.marks.clear();
        }
        self.literals.clear();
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
        self.restart(placement, lookup::key(block.instructions[0].pc, version));
        let mut emitter = Emitter {
            out: self,
            block,
            placement,
            ops: code.ops(),
            position: 0,
            part: 0,
            index: 0,
            executed: false,
            ended: false,
            verified: 0,
            successor: Version::default(),
            registers: Allocator::new(block),
        };
        while let Some(&op) = emitter.ops.get(emitter.position) {
            if !emitter.ended || op == Op::End {
                emitter.operation(op);
            }
            emitter.registers.release(emitter.position, &emitter.out.last_uses);
            emitter.position += 1;
        }
        if !emitter.ended {
            let next = if emitter.executed { emitter.summary().next_pc() } else { emitter.summary().pc };
            emitter.give_back_all();
            emitter.go_on(None, next);
        }
    }
}

struct Emitter<'a> {
    out: &'a mut Translation,
    block: &'a DecodedBlock,
    placement: &'a Placement,
    ops: &'a [Op],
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
    successor: Version,
    registers: Allocator,
}

impl<'a> Emitter<'a> {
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
        if boundary || marks.last().is_none_or(|last| last.general != borrowed.general || last.rest & !1 != rest) {
            marks.push(Mark { offset, general: borrowed.general, rest: rest | u16::from(boundary) });
        }
    }

    /// Whether an operand relative to `rip` reaches `address` from anywhere in the cache.
    fn in_reach(&self, address: u64) -> bool {
        let cache = &self.placement.cache;
        address.abs_diff(cache.start).max(address.abs_diff(cache.end)) < (1 << 31) - (1 << 20)
    }

    fn push_constant(&mut self, value: u64) {
        if let Ok(value) = i32::try_from(value as i64) {
            self.code().byte(0x68);
            self.code().dword(value as u32);
        } else {
            let literal = self.placement.literals + self.out.literals.len() as u64;
            self.out.literals.extend_from_slice(&value.to_le_bytes());
            self.code().with_memory(4, &[0xff], 6, Memory::absolute(literal), 0);
        }
    }
}
