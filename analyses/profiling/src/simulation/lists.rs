//! The two lists in a thread's table that translated code fills for the simulation.
//!
//! One has the conditional branches, and the other the indirect ones and the accesses that pass a [`Filter`]. Following
//! either is one tight loop, with no branch that depends on the shape of the program.
//!
//! An entry's last word has a byte for the simulation, then five for the tool's *label*, and two more for the simulation.

use super::caches::FETCH;
use super::filter::{self, Filter};
use super::predictor::Predictor;
use crate::{Event, List, Segment, Segments};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{MACHINE, Thread};
use vakt_ir::{AccessKind, Code, Instruction, Place, Pointer, Value};
use vakt_options::Options;

/// No block has more probes than this.
const MOST_IN_BLOCK: usize = 256;
/// A [`Lister`] that makes no room needs both lists to be followed within this many segments.
pub const MOST_SEGMENTS: usize = 600;
const FILTERS: usize = 8;
/// An address, and a word that starts with the distance to the last byte.
const ACCESSES: List = List { cursor: 0, start: FILTERS + filter::WORDS, capacity: 2 * 256 };
/// A word that starts with the outcome.
const BRANCHES: List = List { cursor: 2, start: ACCESSES.start + 2 * MOST_IN_BLOCK * MOST_SEGMENTS, capacity: 512 };
/// The first word of the table that is the tool's. It has room for one for each segment, and for a small list.
pub const SPARE: usize = BRANCHES.start + MOST_SEGMENTS;
const _: () = assert!(8 * (SPARE + 4096 + Segments::MOST) <= Place::TABLE_SIZE);

/// Stands for the distance in an indirect branch's entry, which no short cut then takes for a hit. The address is the
/// target, and the last two bytes are the lowest of the branch's own address.
pub const INDIRECT: u64 = 64;

/// For data and for code.
fn filters(options: &Options) -> [Filter; 2] {
    let filters = [Filter::new(FILTERS, options.d1), Filter::new(FILTERS + 1, options.i1)];
    if super::follows_lines(options) { filters.map(Filter::open) } else { filters }
}

/// Writes a label, for a segment and the index of its probe. It must write the byte that it is given first.
type Label<'a> = dyn Fn(&mut Code, Place, u8, (&Segment, usize)) + 'a;

/// Adds the code that lists a block's probes.
pub struct Lister<'a> {
    filters: [Filter; 2],
    /// The lists in which the block is still to make room.
    unchecked: [bool; 2],
    label: &'a Label<'a>,
}

impl<'a> Lister<'a> {
    pub fn new(options: &Options, makes_room: bool, label: &'a Label<'a>) -> Self {
        Self { filters: filters(options), unchecked: [makes_room; 2], label }
    }

    /// Lists the probes of the segment's instruction with this index, and runs it.
    pub fn execute(&mut self, code: &mut Code, segment: &Segment, index: usize, instruction: &Instruction) {
        if index == 0 {
            self.open(code, segment);
        }
        let probes = segment.probes.iter().enumerate().filter(|(_, probe)| usize::from(probe.instruction) == index);
        for (number, (at, probe)) in
            (0..).zip(probes.filter(|(_, probe)| ![Event::Ir, Event::Bc].contains(&probe.event)))
        {
            if probe.event == Event::Bi {
                let word = self.add_access(code, (segment, at), INDIRECT as u8, |code| target(code, instruction));
                code.store(word.plus(6), 2, instruction.pc);
                continue;
            }
            let byte = |code: &mut Code, offset: u8| code.address(Pointer::Access(number), offset.into());
            let first = byte(code, 0);
            let last = if probe.size == 1 { first } else { byte(code, probe.size - 1) };
            self.filters[0].unless_latest(code, [first, last], |code| {
                self.add_access(code, (segment, at), probe.size - 1, |code| byte(code, 0));
            });
        }
        code.execute();
        if index + 1 == usize::from(segment.length) && segment.is_predicted() {
            let end = BRANCHES.end(code);
            code.store(List::before(end, 1), 1, u64::from(Predictor::outcome(instruction.pc, false)));
        }
    }

    /// What is constant comes first, where the flags are seldom in use. A branch counts as taken until it is passed.
    fn open(&mut self, code: &mut Code, segment: &Segment) {
        if segment.probes.iter().any(|probe| probe.event != Event::Bc) && std::mem::take(&mut self.unchecked[0]) {
            ACCESSES.make_room(code);
        }
        if segment.is_predicted() {
            let end =
                if std::mem::take(&mut self.unchecked[1]) { BRANCHES.make_room(code) } else { BRANCHES.end(code) };
            let (end, outcome) =
                (BRANCHES.grow(code, end, 1), Predictor::outcome(segment.address_of(segment.length - 1), true));
            (self.label)(code, List::before(end, 1), outcome, (segment, segment.probes.len() - 1));
        }
        for (at, probe) in segment.probes.iter().enumerate().filter(|(_, probe)| probe.event == Event::Ir) {
            let first = segment.pc + u64::from(probe.offset);
            self.filters[1].unless_latest(code, [first, first + u64::from(probe.size) - 1].map(Value::Const), |code| {
                self.add_access(code, (segment, at), probe.size - 1, |_| Value::Const(FETCH | first));
            });
        }
    }

    /// Gives the entry's last word. The list grows last, since finding the address may fault.
    fn add_access(
        &self,
        code: &mut Code,
        probe: (&Segment, usize),
        reach: u8,
        address: impl FnOnce(&mut Code) -> Value,
    ) -> Place {
        let (address, end) = (address(code), ACCESSES.end(code));
        let end = ACCESSES.grow(code, end, 2);
        code.store(List::before(end, 2), 8, address);
        (self.label)(code, List::before(end, 1), reach, probe);
        List::before(end, 1)
    }
}

/// Where an indirect jump or call goes.
fn target(code: &mut Code, instruction: &Instruction) -> Value {
    let read = instruction.accesses().iter().position(|access| access.kind == AccessKind::Read);
    match (read, (instruction.reads & MACHINE.general).indexes().next()) {
        (Some(access), _) => code.load(Place::Memory(Pointer::Access(access as u8), 0), 8).into(),
        (None, cell) => code.register(cell.map_or(MACHINE.stack_pointer, |cell| MACHINE.cells[cell].start), 8),
    }
}

/// One thread's, or no thread's and then always empty.
#[derive(Clone, Copy)]
pub struct Lists {
    table: &'static [AtomicU64],
    filters: [Filter; 2],
}

impl Lists {
    pub fn new(options: &Options, thread: Option<&Thread>) -> Self {
        let lists = Self { table: thread.map_or(&[], Thread::table), filters: filters(options) };
        thread.inspect(|thread| [ACCESSES, BRANCHES].into_iter().for_each(|list| list.set_up(thread.table())));
        lists.clear_filters();
        lists
    }

    pub fn clear_filters(self) {
        self.filters.into_iter().filter(|_| !self.table.is_empty()).for_each(|filter| filter.clear(self.table));
    }

    /// For bytes that have been used without being listed.
    pub fn forget(self, address: u64, size: u64) {
        let filter = self.filters[usize::from(address & FETCH != 0)];
        [address, address.wrapping_add(size - 1)].into_iter().for_each(|byte| filter.forget(self.table, byte));
    }

    /// Empties both lists. What they held stays until the thread goes on.
    #[inline]
    pub fn take(self) -> (&'static [[AtomicU64; 2]], &'static [AtomicU64]) {
        let lists = (ACCESSES.words(self.table).as_chunks().0, BRANCHES.words(self.table));
        [ACCESSES, BRANCHES].into_iter().for_each(|list| list.truncate(self.table, 0));
        lists
    }

    pub fn take_back_branch(self) {
        BRANCHES.truncate(self.table, BRANCHES.words(self.table).len().saturating_sub(1));
    }
}

#[inline(always)]
pub fn label_of(word: &AtomicU64) -> u64 {
    label_in(word.load(Relaxed))
}

#[inline(always)]
pub fn label_in(word: u64) -> u64 {
    word << 16 >> 24
}
