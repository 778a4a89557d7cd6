//! The two lists in a thread's table that translated code fills for the simulation.
//!
//! One has the conditional branches, and the other all other probes. Each entry names its probe, so that following a
//! list is one tight loop, with no branch that depends on the shape of the program.

use super::caches::FETCH;
use super::predictor::Predictor;
use crate::{Event, Probe, Segment, Segments};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{MACHINE, Thread};
use vakt_ir::{AccessKind, Code, Comparison, Instruction, Place, Pointer, Temp, Test, Value};

/// A list in a thread's table. One word there has the address of its next free word, and the next word the address
/// from which it is full. A block that finds it not full may write past that.
#[derive(Clone, Copy)]
pub struct List {
    pub cursor: usize,
    pub start: usize,
    pub capacity: usize,
}

/// No block has more probes than this.
const MOST_IN_BLOCK: usize = 256;
/// Both lists must be followed within this many segments, unless [`Lists::make_room`] sees to them.
pub const MOST_SEGMENTS: usize = 600;
/// An address, and then the probe's number above its reach.
const ACCESSES: List = List { cursor: 0, start: 8, capacity: 2 * 512 };
/// The probe's number above the outcome.
const BRANCHES: List = List { cursor: 2, start: ACCESSES.start + 2 * MOST_IN_BLOCK * MOST_SEGMENTS, capacity: 512 };
/// The first word of the table that is the tool's. It has room for one for each segment, and for a small list.
pub const SPARE: usize = BRANCHES.start + 64 * MOST_SEGMENTS;
const _: () = assert!(8 * (SPARE + 4096 + Segments::MOST) <= Place::TABLE_SIZE);

/// Stands for the reach of an indirect branch, which no short cut takes for a hit. The address is the target, and
/// the branch's own low bits are in the upper half of the other word.
pub const INDIRECT: u64 = 64;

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

/// The default is that of no thread, and is always empty.
#[derive(Clone, Copy, Default)]
pub struct Lists(&'static [AtomicU64]);

impl Lists {
    /// For the start of a block.
    pub fn make_room(segments: &Segments, code: &mut Code) {
        ACCESSES.make_room(code);
        // With caches, each block adds a fetch to the first list, which so bounds the second.
        if segments.lines.is_none() {
            BRANCHES.make_room(code);
        }
    }

    /// Lists the probes of the segment's instruction with this index, and runs it.
    pub fn execute(code: &mut Code, segment: &Segment, index: usize, instruction: &Instruction) {
        let (accesses, branch) = segment.probes_by_list();
        let note_outcome = |code: &mut Code, end: Value, taken: bool| {
            let number = u64::from(segment.first_probe) + accesses.len() as u64;
            let outcome = Predictor::outcome(segment.address_of(branch[0].instruction), taken);
            code.store(List::before(end, 1), 4, number << 8 | u64::from(outcome));
        };
        if index == 0 && !branch.is_empty() {
            let end = BRANCHES.end(code);
            let end = BRANCHES.grow(code, end, 1);
            note_outcome(code, end, true);
        }
        let mut end = (index == 0 && !accesses.is_empty()).then(|| open_entries(code, segment, accesses));
        let is_own = |probe: &Probe| usize::from(probe.instruction) == index && probe.event != Event::Ir;
        for (number, (at, probe)) in (0..).zip(accesses.iter().enumerate().filter(|entry| is_own(entry.1))) {
            let end = *end.get_or_insert_with(|| ACCESSES.end(code).into());
            let address = match probe.event {
                Event::Bi => target(code, instruction),
                _ => code.address(Pointer::Access(number), 0),
            };
            code.store(List::before(end, 2 * (accesses.len() - at)), 8, address);
        }
        code.execute();
        if index + 1 == usize::from(segment.length) && !branch.is_empty() {
            let end = BRANCHES.end(code);
            note_outcome(code, end.into(), false);
        }
    }

    pub fn new(thread: &Thread) -> Self {
        [ACCESSES, BRANCHES].into_iter().for_each(|list| list.set_up(thread.table()));
        Self(thread.table())
    }

    pub fn is_empty(self) -> bool {
        ACCESSES.words(self.0).is_empty() && BRANCHES.words(self.0).is_empty()
    }

    /// Empties both lists. What they held stays until the thread goes on.
    #[inline]
    pub(super) fn take(self) -> (&'static [[AtomicU64; 2]], &'static [AtomicU64]) {
        let lists = (ACCESSES.words(self.0).as_chunks().0, BRANCHES.words(self.0));
        [ACCESSES, BRANCHES].into_iter().for_each(|list| list.truncate(self.0, 0));
        lists
    }

    /// Takes back the entries of a segment, all but those of the `beginning` that ran.
    pub fn cut_short(self, whole: &Segment, beginning: Option<&Segment>) {
        let (accesses, branch) = whole.probes_by_list();
        let unrun = accesses.len() - beginning.map_or(0, |beginning| beginning.probes.len());
        let last = whole.first_probe + accesses.len() as u32;
        for (list, words, end) in [(ACCESSES, 2 * unrun, last), (BRANCHES, branch.len(), last + 1)] {
            // The block may have been translated before instrumentation was turned on.
            let listed = list.words(self.0);
            if listed.last().is_some_and(|word| probe_of(word) + 1 == end) {
                list.truncate(self.0, listed.len().saturating_sub(words));
            }
        }
    }
}

/// The number in the last word of an entry.
#[inline(always)]
pub fn probe_of(word: &AtomicU64) -> u32 {
    word.load(Relaxed) as u32 >> 8
}

/// Adds a segment's entries, with all that is constant in them, and gives their end.
fn open_entries(code: &mut Code, segment: &Segment, probes: &[Probe]) -> Value {
    let end = ACCESSES.end(code);
    let end = ACCESSES.grow(code, end, 2 * probes.len());
    for (at, probe) in probes.iter().enumerate() {
        let (entry, name) =
            (List::before(end, 2 * (probes.len() - at)), (u64::from(segment.first_probe) + at as u64) << 8);
        match probe.event {
            Event::Bi => code.store(entry.plus(8), 8, segment.address_of(probe.instruction) << 32 | name | INDIRECT),
            _ => code.store(entry.plus(8), 4, name | u64::from(probe.size - 1)),
        }
        if probe.event == Event::Ir {
            code.store(entry, 8, FETCH | (segment.pc + u64::from(probe.offset)));
        }
    }
    end
}

/// Where an indirect jump or call goes.
fn target(code: &mut Code, instruction: &Instruction) -> Value {
    let read = instruction.accesses().iter().position(|access| access.kind == AccessKind::Read);
    match (read, (instruction.reads & MACHINE.general).indexes().next()) {
        (Some(access), _) => code.load(Place::Memory(Pointer::Access(access as u8), 0), 8).into(),
        (None, cell) => code.register(cell.map_or(MACHINE.stack_pointer, |cell| MACHINE.cells[cell].start), 8),
    }
}
