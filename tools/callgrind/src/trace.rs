//! A thread's record of what it ran, written by translated code and read in batches.
//!
//! Each segment adds its [`Record`], and perhaps the stack pointer. Following hundreds of these in one loop costs far
//! less than a call to Rust for each.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{MACHINE, Thread};
use vakt_ir::{Block, Code, Pointer, StackChange};
use vakt_profiling::{End, Irregular, List, Lists, MOST_SEGMENTS, SPARE, Segment, Segments};

/// Small enough to stay in the first-level cache.
const RECORDS: List = List { cursor: SPARE, start: SPARE + 8, capacity: 512 };
/// Leaves more room than one block takes past the limit.
const END: usize = RECORDS.start + MOST_SEGMENTS;

/// The first word of a segment's record. It has all that most of them need: the number, the length and the way out.
#[derive(Clone, Copy)]
pub struct Record(pub u32);

/// How a segment may leave its function. If it may, the stack pointer ends its record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    No,
    /// By a return, or by a jump to anywhere.
    Back,
    Call,
}

impl Record {
    pub const LEAVING: u32 = 3;

    fn new(number: u32, segment: &Segment) -> Self {
        let leaving = match segment.end {
            End::IndirectJump | End::Return => Leaving::Back,
            End::IndirectCall | End::Call => Leaving::Call,
            _ => Leaving::No,
        };
        assert!(segment.length < 1 << 7);
        Self(number << 9 | u32::from(segment.length) << 2 | leaving as u32)
    }

    #[inline(always)]
    pub fn read(word: &AtomicU64) -> Self {
        Self(word.load(Relaxed) as u32)
    }

    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0 >> 9
    }

    #[inline(always)]
    pub fn length(self) -> u64 {
        (self.0 >> 2 & 0x7f).into()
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
    pub fn instrument(segments: &Segments, block: &Block, code: &mut Code) {
        let Some(divided) = segments.divide(block) else { return code.copy(block) };
        let mut has_room = false;
        for (number, segment, indexes) in divided {
            if segment.is_irregular {
                Irregular::instrument(code, number, indexes.start);
                continue;
            }
            for index in indexes.clone() {
                let instruction = &block.instructions[index];
                code.begin(index);
                if index == indexes.start {
                    let end = if std::mem::replace(&mut has_room, true) {
                        RECORDS.end(code)
                    } else {
                        RECORDS.make_room(code)
                    };
                    let end = RECORDS.grow(code, end, words(segment));
                    code.store(List::before(end, words(segment)), 4, u64::from(Record::new(number, segment).0));
                }
                if segment.end >= End::IndirectJump && index == indexes.end - 1 {
                    let popped = if let StackChange::By(bytes @ 1..) = instruction.stack { bytes } else { 0 };
                    let end = RECORDS.end(code);
                    let sp = code.address(Pointer::Register(MACHINE.stack_pointer), popped);
                    code.store(List::before(end, 1), 8, sp);
                }
                Lists::execute(code, segment, index - indexes.start, instruction);
            }
        }
    }

    pub fn new(thread: &Thread) -> Self {
        RECORDS.set_up(thread.table());
        Self { table: thread.table(), read: 0 }
    }

    /// The rest of the table. It has a word for each segment.
    pub fn spare(&self) -> &'static [AtomicU64] {
        self.table.get(END..).unwrap_or_default()
    }

    /// Only for the thread itself, or while it is stopped.
    pub fn unread(&self) -> &'static [AtomicU64] {
        &RECORDS.words(self.table)[self.read..]
    }

    pub fn consume(&mut self, words: usize) {
        self.read += words;
    }

    pub fn rewind(&mut self) {
        self.read = 0;
        RECORDS.truncate(self.table, 0);
    }

    /// Corrects the last record by what [`Segments::stopped`] says.
    pub fn cut_short(&mut self, segments: &[Segment], lists: Lists, (whole, beginning): (u32, Option<u32>)) {
        let (unread, segment) = (self.unread(), |number: u32| &segments[number as usize]);
        // The block may have been translated before instrumentation was turned on.
        let start = unread.len().checked_sub(words(segment(whole)));
        let Some(start) = start.filter(|&start| Record::read(&unread[start]).number() == whole) else { return };
        unread[start].store(beginning.map_or(0, |number| Record::new(number, segment(number)).0).into(), Relaxed);
        RECORDS.truncate(self.table, self.read + start + beginning.map(segment).map_or(0, words));
        lists.cut_short(segment(whole), beginning.map(segment));
    }
}

fn words(segment: &Segment) -> usize {
    1 + usize::from(segment.end >= End::IndirectJump)
}
