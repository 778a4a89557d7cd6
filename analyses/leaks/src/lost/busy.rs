//! Blocks whose pointers die all the time, such as an interpreter's stack, at instructions that do so all the time.
//!
//! A note for each such death would cost more than all the rest. Translated code erases the block's note instead,
//! without calling Rust. So a busy block that is lost at a busy instruction has no line, and never a wrong one.

use super::SCRAMBLE;
use super::notes::Notes;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use vakt_ir::BinaryOp::{Add, And, ShiftLeft, ShiftRight, Sub};
use vakt_ir::{Code, Comparison, Place, Pointer, Test, Value};

/// An instruction is busy once it has ended this many pointers to busy blocks.
const BUSY_INSTRUCTION: u8 = u8::MAX;
const INSTRUCTION_BITS: u32 = 16;
/// The heap is cut into cells of two to this power of bytes.
const CELL_BITS: u64 = 6;
const CELLS: u64 = 1 << 16;
const LENGTH_BITS: u64 = 8;

pub(super) struct Busy {
    /// By a hash of the instruction's address.
    counts: Box<[AtomicU8]>,
    /// By the cell's number: the start and the length of a busy block's part in it, and the address of its note.
    cells: Box<[[AtomicU64; 2]]>,
}

impl Busy {
    pub fn new() -> Self {
        Self {
            counts: (0..1 << INSTRUCTION_BITS).map(|_| AtomicU8::new(0)).collect(),
            cells: (0..CELLS).map(|_| Default::default()).collect(),
        }
    }

    fn count(&self, pc: u64) -> &AtomicU8 {
        &self.counts[(pc.wrapping_mul(SCRAMBLE) >> (64 - INSTRUCTION_BITS)) as usize]
    }

    /// The instruction at `pc` has ended this pointer into a busy block.
    pub fn add(&self, pc: u64, pointer: u64, block: Range<u64>, notes: &Notes) {
        let count = self.count(pc);
        count.store(count.load(Relaxed).saturating_add(1), Relaxed);
        let Some(note) = notes.address_of(block.start) else { return };
        let number = pointer >> CELL_BITS;
        let (start, end) = (block.start.max(number << CELL_BITS), block.end.min((number + 1) << CELL_BITS));
        let [part, address] = &self.cells[(number % CELLS) as usize];
        part.store(0, Relaxed);
        address.store(note, Relaxed);
        part.store(start << LENGTH_BITS | (end - start), Relaxed);
    }

    /// A busy block is being freed.
    pub fn forget(&self, block: Range<u64>) {
        for number in (block.start >> CELL_BITS..=block.end >> CELL_BITS).take(CELLS as usize) {
            let [part, _] = &self.cells[(number % CELLS) as usize];
            if block.contains(&(part.load(Relaxed) >> LENGTH_BITS)) {
                part.store(0, Relaxed);
            }
        }
    }

    /// What [`Self::erase_or`] does, for Rust. Says whether it has erased the note.
    #[inline]
    pub fn erase(&self, pc: u64, pointer: u64, notes: &Notes) -> bool {
        let [part, address] = &self.cells[((pointer >> CELL_BITS) % CELLS) as usize];
        let is_busy = self.count(pc).load(Relaxed) == BUSY_INSTRUCTION && {
            let part = part.load(Relaxed);
            pointer.wrapping_sub(part >> LENGTH_BITS) < part % (1 << LENGTH_BITS)
        };
        is_busy && notes.erase_at(pointer, address.load(Relaxed))
    }

    /// Adds code that erases the note if the instruction and the pointer's block are busy, and else runs `otherwise`.
    pub fn erase_or(&self, code: &mut Code, pc: u64, pointer: Value, otherwise: impl FnOnce(&mut Code)) {
        let at = |address: Value, offset| Place::Memory(Pointer::Value(address), offset);
        let is_done = code.variable(Value::ZERO);
        let count = code.load(at((self.count(pc).as_ptr() as u64).into(), 0), 1);
        code.when(Test::Compare(Comparison::Equal, count.into(), u64::from(BUSY_INSTRUCTION).into()), |code| {
            let number = code.binary(ShiftRight, pointer, CELL_BITS);
            let index = code.binary(And, number, CELLS - 1);
            let offset = code.binary(ShiftLeft, index, u64::from(size_of::<[AtomicU64; 2]>().ilog2()));
            let cell = code.binary(Add, offset, self.cells.as_ptr() as u64);
            let part = code.load(at(cell, 0), 8);
            let start = code.binary(ShiftRight, part, LENGTH_BITS);
            let distance = code.binary(Sub, pointer, start);
            let length = code.binary(And, part, (1 << LENGTH_BITS) - 1);
            code.when(Test::Compare(Comparison::Below, distance, length), |code| {
                let note = code.load(at(cell, 8), 8);
                code.store(at(note.into(), 0), 8, 0);
                code.assign(is_done, 1.into());
            });
        });
        code.when(Test::Compare(Comparison::Equal, is_done.into(), Value::ZERO), otherwise);
    }
}
