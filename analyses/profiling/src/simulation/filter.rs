//! The line that each set of a first-level cache used last. Using it again changes nothing, so that is not listed.
//!
//! Where a cache has more sets than the filter has slots, they share. A slot lies at its line's offset in a page.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_ir::{BinaryOp, Code, Comparison, Place, Test, Value};
use vakt_options::CacheShape;

const SPAN: u64 = 4096;
/// Of the two filters together, which interleave.
pub const WORDS: usize = SPAN as usize / 8;
/// No line starts here.
const EMPTY: u64 = 1;

#[derive(Clone, Copy)]
pub struct Filter {
    /// The word of the table that is its first slot.
    start: usize,
    line: u64,
    /// The bits of an address that choose the slot.
    mask: u32,
}

impl Filter {
    pub fn new(start: usize, shape: CacheShape) -> Self {
        Self { start, line: shape.line, mask: (((shape.sets() * shape.line).min(SPAN) - 1) & !(shape.line - 1)) as u32 }
    }

    /// One that lets every access through.
    pub fn open(self) -> Self {
        Self { mask: 0, ..self }
    }

    fn slot(self, code: &mut Code, address: Value) -> Place {
        code.entry(8 * self.start as u32, address, self.mask, 1)
    }

    /// The most bytes that are sure to lie in two lines with different slots. An open filter has no such.
    pub fn reach(self) -> i32 {
        if self.mask == 0 { 0 } else { self.line as i32 }
    }

    /// Runs `otherwise` unless the filter has this byte's line.
    pub fn unless_has(self, code: &mut Code, byte: Value, otherwise: impl FnOnce(&mut Code)) {
        let (slot, line) = (self.slot(code, byte), code.binary(BinaryOp::And, byte, self.line.wrapping_neg()));
        code.when(Test::CompareWith(Comparison::NotEqual, line, slot), otherwise);
    }

    /// Runs `list` unless the bytes from `first` to `last` lie in a line that the filter has.
    pub fn unless_latest(self, code: &mut Code, [first, last]: [Value; 2], list: impl FnOnce(&mut Code)) {
        // With one slot, an access to two lines would look like one to the second.
        if self.mask == 0 {
            return list(code);
        }
        let (slot, line) = (self.slot(code, first), code.binary(BinaryOp::And, last, self.line.wrapping_neg()));
        code.when(Test::CompareWith(Comparison::NotEqual, line, slot), |code| {
            let last_slot = if first == last { slot } else { self.slot(code, line) };
            if last_slot != slot {
                code.store(slot, 8, EMPTY);
            }
            code.store(last_slot, 8, line);
            list(code);
        });
    }

    /// The same for bytes whose addresses are known, which may pass though they lie in two lines.
    pub fn unless_all_latest(self, code: &mut Code, ends: [u64; 2], list: impl Fn(&mut Code)) {
        if self.mask == 0 {
            return list(code);
        }
        let lines = ends.map(|byte| Value::Const(byte & self.line.wrapping_neg()));
        let lines = &lines[usize::from(lines[0] == lines[1])..];
        for &line in lines {
            let slot = self.slot(code, line);
            code.when(Test::CompareWith(Comparison::NotEqual, line, slot), |code| {
                for &line in lines {
                    let slot = self.slot(code, line);
                    code.store(slot, 8, line);
                }
                list(code);
            });
        }
    }

    /// For an access that has gone past the filter.
    pub fn forget(self, table: &[AtomicU64], address: u64) {
        table[self.start + (address as u32 & self.mask) as usize / 8].store(EMPTY, Relaxed);
    }

    pub fn clear(self, table: &[AtomicU64]) {
        (0..=u64::from(self.mask)).step_by(self.line as usize).for_each(|address| self.forget(table, address));
    }
}
