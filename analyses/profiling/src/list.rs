//! A list that translated code writes, and Rust reads in batches.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_ir::{Code, Comparison, Op, Place, Pointer, Temp, Test, Value};

/// A list in a thread's table. One word there has the address of its next free word, and the next word the address
/// from which it is full. A block that finds it not full may write past that.
#[derive(Clone, Copy)]
pub struct List {
    pub cursor: usize,
    pub start: usize,
    pub capacity: usize,
}

fn word(index: usize) -> Place {
    Place::Table(8 * index as u32)
}

impl List {
    /// Gives the cursor, once the tool has been called to empty the list if it is full.
    pub fn make_room(self, code: &mut Code) -> Temp {
        let cursor = self.end(code);
        code.when(Test::CompareWith(Comparison::NotBelow, cursor.into(), word(self.cursor + 1)), |code| {
            code.call(crate::FULL, [Value::ZERO; 3]);
            let rewound = self.end(code);
            code.assign(cursor, rewound.into());
        });
        cursor
    }

    /// Whether the operations start with those of [`make_room`](Self::make_room).
    pub fn starts_to_make_room(self, ops: &[Op]) -> bool {
        matches!(ops, [Op::Load { .. }, Op::If(Test::CompareWith(_, _, limit)), ..] if *limit == word(self.cursor + 1))
    }

    pub fn end(self, code: &mut Code) -> Temp {
        code.load(word(self.cursor), 8)
    }

    /// Lengthens the list from its present end, and gives the new one.
    pub fn grow(self, code: &mut Code, end: Temp, words: usize) -> Value {
        let end = code.address(Pointer::Value(end.into()), 8 * words as i32);
        code.store(word(self.cursor), 8, end);
        end
    }

    /// The word that lies so many before `end`.
    pub fn before(end: impl Into<Value>, words: usize) -> Place {
        Place::Memory(Pointer::Value(end.into()), -8 * words as i32)
    }

    fn address_in(table: &[AtomicU64], index: usize) -> u64 {
        table.as_ptr() as u64 + 8 * index as u64
    }

    pub fn set_up(self, table: &[AtomicU64]) {
        table[self.cursor + 1].store(Self::address_in(table, self.start + self.capacity), Relaxed);
        self.truncate(table, 0);
    }

    /// Only for the thread itself, or while it is stopped. An empty table has an empty list.
    #[inline]
    pub fn words(self, table: &[AtomicU64]) -> &[AtomicU64] {
        let Some(cursor) = table.get(self.cursor) else { return &[] };
        &table[self.start..(cursor.load(Relaxed) - Self::address_in(table, 0)) as usize / 8]
    }

    #[inline]
    pub fn truncate(self, table: &[AtomicU64], words: usize) {
        if let Some(cursor) = table.get(self.cursor) {
            cursor.store(Self::address_in(table, self.start + words), Relaxed);
        }
    }
}
