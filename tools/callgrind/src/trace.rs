//! A thread's record of what it ran, written by translated code and read in batches.
//!
//! Each segment adds its [`Record`], and perhaps the stack pointer. Following hundreds of these in one loop costs far
//! less than a call to Rust for each.

use crate::misses;
use crate::paths::Paths;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{MACHINE, Thread};
use vakt_ir::{Block, Code, Pointer, StackChange, Value};
use vakt_options::Options;
use vakt_profiling::{End, Irregular, List, Lister, MOST_SEGMENTS, SPARE, Segment, Segments};

const RECORDS: List = List { cursor: SPARE, start: SPARE + 8, capacity: 2048 };
/// More than one block takes past the limit.
const SLACK: usize = 88;
const END: usize = RECORDS.start + RECORDS.capacity + SLACK;

/// The first word of a segment's record. It has all that most of them need: the number, the length and the way out.
/// Its upper half starts as 0, and is for the first of its misses.
#[derive(Clone, Copy)]
pub struct Record(pub u64);

/// How a segment may leave its function. If it may, the stack pointer ends its record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    No,
    /// By a return, or by a jump to anywhere.
    Back,
    Call,
}

impl Record {
    pub const LEAVING: u64 = 3;
    /// In instructions.
    pub const LONGEST: u64 = 64;

    pub fn new(number: u32, segment: &Segment) -> Self {
        let leaving = match segment.end {
            End::IndirectJump | End::Return => Leaving::Back,
            End::IndirectCall | End::Call => Leaving::Call,
            _ => Leaving::No,
        };
        assert!(u64::from(segment.length) <= Self::LONGEST);
        Self(u64::from(number) << 8 | u64::from(segment.length - 1) << 2 | leaving as u64)
    }

    /// The same, with the instructions of a record before it.
    pub fn after(self, before: Self) -> Self {
        Self(self.0 + (before.length() << 2))
    }

    /// With the stack pointer, if it has one.
    pub fn words(self) -> usize {
        1 + usize::from(self.leaving() != Leaving::No)
    }

    #[inline(always)]
    pub fn read(word: &AtomicU64) -> Self {
        Self(word.load(Relaxed))
    }

    #[inline(always)]
    pub fn write(self, word: &AtomicU64) {
        word.store(self.0, Relaxed);
    }

    #[inline(always)]
    pub fn first_miss(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn with_first_miss(self, miss: u32) -> Self {
        Self(u64::from(miss) << 32 | u64::from(self.0 as u32))
    }

    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0 as u32 >> 8
    }

    #[inline(always)]
    pub fn length(self) -> u64 {
        (self.0 >> 2 & 0x3f) + 1
    }

    #[inline(always)]
    pub fn leaving(self) -> Leaving {
        match self.0 & Self::LEAVING {
            0 => Leaving::No,
            1 => Leaving::Back,
            _ => Leaving::Call,
        }
    }
}

/// The default is that of no thread, and is always empty.
#[derive(Default)]
pub struct Trace {
    table: &'static [AtomicU64],
    read: usize,
}

impl Trace {
    /// A segment that may enter or leave a function records the stack pointer: as it is before a call, and after a return.
    pub fn instrument(options: &Options, segments: &Segments, block: &Block, code: &mut Code) {
        let Some(divided) = segments.divide(block) else { return code.copy(block) };
        let (mut has_room, mut lister) = (false, Lister::new(options, false, &misses::label));
        for (number, segment, indexes) in divided {
            if segment.is_irregular {
                Irregular::instrument(code, number, indexes.start);
                continue;
            }
            for index in indexes.clone() {
                let instruction = &block.instructions[index];
                code.begin(index);
                if index == indexes.start {
                    add_record(code, Record::new(number, segment), !std::mem::replace(&mut has_room, true));
                }
                if segment.end >= End::IndirectJump && index == indexes.end - 1 {
                    let popped = match instruction.stack {
                        StackChange::By(bytes @ 1..) => bytes,
                        // Where a call pushes nothing, a jump at the height of the call is still within it.
                        _ if MACHINE.pushed_by_call() == 0 && segment.end == End::IndirectJump => -8,
                        _ => 0,
                    };
                    let end = RECORDS.end(code);
                    let sp = code.address(Pointer::Register(MACHINE.stack_pointer), popped);
                    code.store(List::before(end, 1), 8, sp);
                }
                lister.execute(code, segment, index - indexes.start, &block.instructions[indexes.clone()]);
            }
        }
    }

    /// With `is_detailed`, more than instructions are counted, which takes shorter batches.
    pub fn new(thread: &Thread, is_detailed: bool) -> Self {
        let capacity = if is_detailed { MOST_SEGMENTS - SLACK } else { RECORDS.capacity };
        List { capacity, ..RECORDS }.set_up(thread.table());
        Self { table: thread.table(), read: 0 }
    }

    /// The rest of the table. It has a word for each segment.
    pub fn spare(&self) -> &'static [AtomicU64] {
        self.table.get(END..).unwrap_or_default()
    }

    /// Only for the thread itself, or while it is stopped.
    pub fn batch(&self) -> &'static [AtomicU64] {
        RECORDS.words(self.table)
    }

    pub fn unread(&self) -> &'static [AtomicU64] {
        &self.batch()[self.read..]
    }

    pub fn consume(&mut self, words: usize) {
        self.read += words;
    }

    pub fn rewind(&mut self) {
        self.read = 0;
        RECORDS.truncate(self.table, 0);
    }

    /// If the last record is that of a path which ends with this segment, gives the segment a record of its own.
    pub fn split_off(&mut self, paths: &Paths, number: u32, segment: &Segment) {
        let (unread, own) = (self.unread(), Record::new(number, segment));
        let Some(word) = unread.len().checked_sub(own.words()).map(|at| &unread[at]) else { return };
        let record = Record::read(word);
        // After another segment, that word may be a stack pointer.
        let is_record = record.first_miss() == 0 && record.leaving() == own.leaving();
        if let Some(path) = is_record.then(|| paths.get(record.number())).flatten().filter(|path| path.last == number) {
            path.before.write(word);
            RECORDS.truncate(self.table, self.batch().len() + 1);
            own.write(&self.batch()[self.batch().len() - own.words()]);
        }
    }

    /// The last record, if it is this segment's.
    pub fn last(&self, number: u32, segment: &Segment) -> Option<&'static AtomicU64> {
        let unread = self.unread();
        unread.get(unread.len().checked_sub(words(segment))?).filter(|word| Record::read(word).number() == number)
    }

    /// Takes the last record off, all but so many words.
    pub fn shorten(&mut self, segment: &Segment, kept: usize) {
        RECORDS.truncate(self.table, self.batch().len() - words(segment) + kept);
    }
}

pub fn add_record(code: &mut Code, record: Record, makes_room: bool) {
    let end = if makes_room { RECORDS.make_room(code) } else { RECORDS.end(code) };
    let end = RECORDS.grow(code, end, record.words());
    code.store(List::before(end, record.words()), 8, record.0);
}

/// The last record must have no stack pointer.
pub fn replace_record(code: &mut Code, record: Record) {
    let end = RECORDS.end(code);
    let end = if record.words() == 1 { end.into() } else { RECORDS.grow(code, end, 1) };
    code.store(List::before(end, record.words()), 8, record.0);
}

/// The address of the record that a segment has written.
pub fn latest_record(code: &mut Code, segment: &Segment) -> Value {
    let end = RECORDS.end(code);
    code.address(Pointer::Value(end.into()), -8 * words(segment) as i32)
}

fn words(segment: &Segment) -> usize {
    Record::new(0, segment).words()
}
