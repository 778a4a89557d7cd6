//! A thread's record of what it ran, written by translated code and read in batches.
//!
//! Each segment adds its [`Record`], and perhaps the stack pointer. If caches are simulated, its accesses go into a list
//! of their own. Following hundreds of these in one loop costs far less than a call to Rust for each.

use crate::{End, Irregular, Segment, Segments};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{MACHINE, Thread};
use vakt_ir::{BinaryOp, Block, Code, Comparison, Place, Pointer, StackChange, Temp, Test, Value};

/// Words of the thread's table: the address of the next free word, and of the one from which the trace is full.
const CURSOR: usize = 0;
const LIMIT: usize = 1;
/// The address of the next free word in the list of accesses.
const ACCESS_CURSOR: usize = 2;
const RECORDS: usize = 8;
/// Small enough to stay in the first-level cache.
const CAPACITY: usize = 512;
/// Leaves far more room than one block takes past the limit.
const ACCESSES: usize = 2 * CAPACITY;
/// No segment has 128 instructions, so the accesses cannot run over before the records do.
const END: usize = ACCESSES + ACCESSES * 2 * 128;
/// An access is an address, with its size in the top byte.
const SIZE_BYTE: i32 = 7;

const fn word(index: usize) -> Place {
    Place::Table(8 * index as u32)
}

/// The first word of a segment's record. It has all that most of them need: the number, the length and the way out.
#[derive(Clone, Copy)]
pub struct Record(pub(crate) u32);

/// How a segment may leave its function. If it may, the stack pointer ends its record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    No,
    /// By a return, or by a jump to anywhere.
    Back,
    Call,
}

impl Record {
    pub(crate) const LEAVING: u32 = 3;

    fn new(number: u32, segment: &Segment, stack: bool) -> Self {
        let leaving = match segment.end {
            End::IndirectJump | End::Return if stack => Leaving::Back,
            End::IndirectCall | End::Call if stack => Leaving::Call,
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
    pub(crate) fn length(self) -> u64 {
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

/// The accesses of some records, in order.
#[derive(Clone, Copy, Default)]
pub struct Accesses(&'static [AtomicU64]);

impl Accesses {
    /// Each one's address and size.
    #[inline(always)]
    pub(crate) fn from(self, first: usize) -> impl Iterator<Item = (u64, u64)> {
        let words = self.0[first..].iter().map(|word| word.load(Relaxed));
        words.map(|word| (word % (1 << (8 * SIZE_BYTE)), word >> (8 * SIZE_BYTE)))
    }
}

/// The default is that of no thread, and is always empty.
#[derive(Default)]
pub struct Trace {
    table: &'static [AtomicU64],
    read: usize,
    has_given_accesses: bool,
}

impl Trace {
    /// With `stack`, a segment that may enter or leave a function records the stack pointer: as it is before a call,
    /// and after a return.
    pub fn instrument(segments: &Segments, block: &Block, code: &mut Code, stack: bool) {
        let Some(divided) = segments.divide(block) else { return code.copy(block) };
        let mut has_room = false;
        for (number, segment, indexes) in divided {
            if segment.is_irregular {
                Irregular::instrument(code, number, indexes.start);
                continue;
            }
            let mut probes = segment.accesses().iter().zip((1..=segment.traced_addresses() as i32).rev());
            for index in indexes.clone() {
                let instruction = &block.instructions[index];
                code.begin(index);
                let mut cursor = None;
                if index == indexes.start {
                    let makes_room = !std::mem::replace(&mut has_room, true);
                    open_record(code, Record::new(number, segment, stack), words(segment, stack), makes_room);
                    cursor = (segment.traced_addresses() > 0).then(|| {
                        let start = code.load(word(ACCESS_CURSOR), 8);
                        advance(code, ACCESS_CURSOR, start, segment.traced_addresses())
                    });
                }
                for (access, (probe, left)) in (0..instruction.accesses().len() as u8).zip(&mut probes) {
                    let end = Pointer::Value(*cursor.get_or_insert_with(|| code.load(word(ACCESS_CURSOR), 8).into()));
                    let address = code.address(Pointer::Access(access), 0);
                    code.store(Place::Memory(end, -8 * left), 8, address);
                    code.store(Place::Memory(end, -8 * left + SIZE_BYTE), 1, u64::from(probe.size));
                }
                if stack && segment.end >= End::IndirectJump && index == indexes.end - 1 {
                    let popped = if let StackChange::By(bytes @ 1..) = instruction.stack { bytes } else { 0 };
                    let end = code.load(word(CURSOR), 8);
                    let sp = code.address(Pointer::Register(MACHINE.stack_pointer), popped);
                    code.store(Place::Memory(Pointer::Value(end.into()), -8), 8, sp);
                }
                code.execute();
            }
        }
    }

    pub fn new(thread: &Thread) -> Self {
        let mut trace = Self { table: thread.table(), read: 0, has_given_accesses: false };
        trace.table[LIMIT].store(trace.address_of(RECORDS + CAPACITY), Relaxed);
        trace.rewind();
        trace
    }

    /// The rest of the table, which is the tool's. It has a word for each segment.
    pub fn spare(&self) -> &'static [AtomicU64] {
        self.table.get(END..).unwrap_or_default()
    }

    fn address_of(&self, index: usize) -> u64 {
        self.table.as_ptr() as u64 + 8 * index as u64
    }

    fn position(&self, cursor: usize) -> usize {
        self.table.get(cursor).map_or(0, |cursor| (cursor.load(Relaxed) - self.address_of(0)) as usize / 8)
    }

    /// Only for the thread itself, or while it is stopped.
    pub fn unread(&self) -> &'static [AtomicU64] {
        &self.table[self.read..self.position(CURSOR)]
    }

    /// All that the records have made, once: the trace must be rewound before the thread goes on.
    pub fn take_accesses(&mut self) -> Option<Accesses> {
        let all = self.table.get(ACCESSES..self.position(ACCESS_CURSOR)).filter(|_| !self.has_given_accesses)?;
        self.has_given_accesses = true;
        Some(Accesses(all))
    }

    pub fn consume(&mut self, words: usize) {
        self.read += words;
    }

    /// Empties the trace, and gives the new cursor.
    pub fn rewind(&mut self) -> u64 {
        if let Some(cursor) = self.table.get(CURSOR) {
            (self.read, self.has_given_accesses) = (RECORDS, false);
            self.table[ACCESS_CURSOR].store(self.address_of(ACCESSES), Relaxed);
            cursor.store(self.address_of(RECORDS), Relaxed);
        }
        self.address_of(RECORDS)
    }

    /// Corrects the last record by what [`Segments::stopped`] says.
    pub fn cut_short(&mut self, segments: &Segments, (whole, beginning): (u32, Option<u32>), stack: bool) {
        let size = |number: u32| words(&segments.all()[number as usize], stack);
        let start = self.position(CURSOR).checked_sub(size(whole)).filter(|&start| start >= self.read);
        // The block may have been translated before instrumentation was turned on.
        let Some(start) = start.filter(|&start| Record::read(&self.table[start]).number() == whole) else { return };
        let record = beginning.map_or(0, |number| Record::new(number, &segments.all()[number as usize], stack).0);
        self.table[start].store(record.into(), Relaxed);
        self.table[CURSOR].store(self.address_of(start + beginning.map_or(0, size)), Relaxed);
        let accesses = |number: u32| segments.all()[number as usize].traced_addresses();
        self.table[ACCESS_CURSOR].fetch_sub(8 * (accesses(whole) - beginning.map_or(0, accesses)) as u64, Relaxed);
    }
}

fn words(segment: &Segment, stack: bool) -> usize {
    1 + usize::from(stack && segment.end >= End::IndirectJump)
}

fn open_record(code: &mut Code, record: Record, words: usize, makes_room: bool) {
    let start = code.load(word(CURSOR), 8);
    if makes_room {
        code.when(Test::CompareWith(Comparison::NotBelow, start.into(), word(LIMIT)), |code| {
            let rewound = code.call(crate::FULL, [Value::ZERO; 3]);
            code.assign(start, rewound);
        });
    }
    code.store(Place::Memory(Pointer::Value(start.into()), 0), 4, u64::from(record.0));
    advance(code, CURSOR, start, words);
}

/// Gives the cursor's new value.
fn advance(code: &mut Code, cursor: usize, start: Temp, words: usize) -> Value {
    let end = code.binary(BinaryOp::Add, start, 8 * words as u64);
    code.store(word(cursor), 8, end);
    end
}
