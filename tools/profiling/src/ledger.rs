//! What each segment has cost one thread, in each context that the tool tells apart.

use crate::segments::Probe;
use crate::simulate::Core;
use crate::{Accesses, End, Irregular, Machine, Record, Segment, Segments};
use rustc_hash::FxHashMap;
use std::sync::atomic::AtomicU64;

/// Each count of accesses is followed by its misses at the first level and at the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Event { Ir, I1mr, ILmr, Dr, D1mr, DLmr, Dw, D1mw, DLmw, Bc, Bcm, Bi, Bim, Ge, SysCount, SysTime, SysCpuTime }
use Event::{Bc, Bcm, Bi, Bim, Dr, Dw, Ge, Ir};

pub const EVENTS: usize = Event::SysCpuTime as usize + 1;
pub type Tally = [u64; EVENTS];

impl Event {
    pub fn name(self) -> String {
        format!("{self:?}").replace("Sys", "sys")
    }
}

/// The counters of one segment in one context. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cell(pub u32);

/// The words of a cell. Only a detailed one goes on from `MISPREDICTED`, with two for each probe after that.
const KEY: usize = 0;
const RUNS: usize = 1;
const NOTE: usize = 2;
const MISPREDICTED: usize = 3;
const MISSES: usize = 4;

const RECENT: usize = 1 << 14;

/// The misses of the first-level data cache in a batch, which are found before its records are run.
#[derive(Default)]
struct DataMisses {
    accesses: Accesses,
    /// The indexes of those that missed and whose segments are still to run: the next, and the rest with the last first.
    next: usize,
    later: Vec<usize>,
    /// How many accesses belong to segments that have run.
    passed: usize,
}

/// A cell that has been used lately, with the runs that it has not been told of.
#[derive(Clone, Copy)]
struct Recent {
    key: u64,
    runs: u64,
}

/// Why [`Ledger::run_known`] stopped.
pub enum Stop {
    /// There are no more records.
    End,
    /// The next must be [admitted](Ledger::admit).
    Unknown(Record),
    /// It has run this one, all but the stack pointer.
    After(Record),
}

#[inline(always)]
fn key_and_place(context: u32, number: u32) -> (u64, usize) {
    (
        u64::from(context) << 32 | u64::from(number),
        number.wrapping_add(context.wrapping_mul(0x9e37_79b1) >> 18) as usize % RECENT,
    )
}

fn boxed<T: Clone>(item: T) -> Box<[T; RECENT]> {
    vec![item; RECENT].try_into().unwrap_or_else(|_| unreachable!("that is the length"))
}

pub struct Ledger {
    /// The cell of the segment that ran last.
    pub latest: Cell,
    /// The sums of all that was counted. A tool may set it back.
    pub clock: Tally,
    /// Otherwise the simulation goes on, but nothing is counted.
    pub collecting: bool,
    segments: &'static Segments,
    is_detailed: bool,
    core: Core,
    /// A segment whose way out shows only when the next does, and its place among the recent.
    undecided: Option<(&'static Segment, usize)>,
    data_misses: DataMisses,
    cells: Vec<u64>,
    by_key: FxHashMap<u64, Cell>,
    recent: Box<[Recent; RECENT]>,
    recent_cells: Box<[Cell; RECENT]>,
    /// Rare costs, which belong to a segment's last instruction.
    extras: FxHashMap<Cell, Tally>,
}

impl Ledger {
    /// Unless `is_detailed` it counts only instructions. The methods' `DETAILED` must be the same.
    pub fn new(segments: &'static Segments, machine: &Machine, is_detailed: bool) -> Self {
        Self {
            clock: [0; EVENTS],
            collecting: true,
            segments,
            is_detailed,
            core: machine.core(),
            undecided: None,
            data_misses: DataMisses::default(),
            cells: vec![0; MISSES],
            by_key: FxHashMap::default(),
            recent: boxed(Recent { key: u64::MAX, runs: 0 }),
            recent_cells: boxed(Cell::default()),
            latest: Cell::default(),
            extras: FxHashMap::default(),
        }
    }

    /// The next segment does not follow from the last.
    pub fn forget_branch(&mut self) {
        self.undecided = None;
    }

    pub fn empty_caches(&mut self) {
        self.core.clear();
        self.forget_branch();
    }

    /// Makes a segment known in a context, until the next is admitted at least. It must have [arrived](Self::arrive).
    #[inline(always)]
    pub fn admit(&mut self, context: u32, number: u32) -> Cell {
        let (key, place) = key_and_place(context, number);
        if self.recent[place].key != key {
            self.replace(place, key);
        }
        self.recent_cells[place]
    }

    #[inline(never)]
    fn replace(&mut self, place: usize, key: u64) {
        self.cells[self.recent_cells[place].0 as usize + RUNS] += self.recent[place].runs;
        self.recent[place] = Recent { key, runs: 0 };
        self.recent_cells[place] = *self.by_key.entry(key).or_insert_with(|| {
            let start = self.cells.len();
            self.cells.resize(start + size(&self.segments.all()[key as u32 as usize], self.is_detailed), 0);
            self.cells[start + KEY] = key;
            Cell(start as u32)
        });
    }

    /// Brings the cells up to date, for [`runs`](Self::runs) and [`for_each`](Self::for_each).
    pub fn settle(&mut self) {
        for (recent, cell) in self.recent.iter_mut().zip(self.recent_cells.iter()).filter(|entry| entry.0.runs > 0) {
            self.cells[cell.0 as usize + RUNS] += std::mem::take(&mut recent.runs);
        }
    }

    /// The cell's context and the number of its segment.
    pub fn key(&self, cell: Cell) -> (u32, u32) {
        let key = self.cells[cell.0 as usize + KEY];
        ((key >> 32) as u32, key as u32)
    }

    pub fn runs(&self, cell: Cell) -> u64 {
        self.cells[cell.0 as usize + RUNS]
    }

    /// A word for the tool's own use.
    #[inline(always)]
    pub fn note(&mut self, cell: Cell) -> &mut u64 {
        &mut self.cells[cell.0 as usize + NOTE]
    }

    /// Settles the branch that led to this segment. It may be repeated.
    #[inline(always)]
    pub fn arrive(&mut self, segment: &Segment) {
        self.decide::<true>(segment);
        self.undecided = None;
    }

    #[inline(always)]
    fn decide<const CLOCKED: bool>(&mut self, segment: &Segment) {
        let (Some(predictor), Some((from, place))) = (&mut self.core.predictor, self.undecided) else { return };
        let (pc, is_branch) = (from.next_pc() - u64::from(from.last_size), from.end == End::Branch);
        let counts = self.collecting || !CLOCKED;
        if predictor.misses_direction(pc, is_branch, segment.pc != from.next_pc()) && counts {
            self.mispredicted(place, Bcm);
        } else if matches!(from.end, End::IndirectJump | End::IndirectCall) {
            self.clock[Bi as usize] += u64::from(counts);
            if predictor.misses_target(pc, segment.pc) && counts {
                self.mispredicted(place, Bim);
            }
        }
        if CLOCKED {
            self.clock[Bc as usize] += u64::from(is_branch & counts);
        }
    }

    #[inline(always)]
    fn mispredicted(&mut self, place: usize, event: Event) {
        self.cells[self.recent_cells[place % RECENT].0 as usize + MISPREDICTED] += 1;
        self.clock[event as usize] += 1;
    }

    /// Comes before a batch's records. A loop of its own has no branch that depends on the shapes of segments.
    #[inline(never)]
    pub fn run_accesses(&mut self, accesses: Accesses) {
        let later = &mut self.data_misses.later;
        later.clear();
        self.core.data.run(accesses.from(0), |index| later.push(index));
        later.reverse();
        self.data_misses.next = later.pop().unwrap_or(usize::MAX);
        (self.data_misses.accesses, self.data_misses.passed) = (accesses, 0);
    }

    /// Runs a whole trace, for a detailed ledger with one context that always collects. The clock is not kept.
    pub fn run_all(&mut self, records: &[AtomicU64]) {
        let segments = self.segments.all();
        for number in records.iter().map(|word| Record::read(word).number()) {
            let (segment, place) = (&segments[number as usize], key_and_place(0, number).1);
            self.decide::<false>(segment);
            self.admit(0, number);
            self.recent[place].runs += 1;
            self.simulate(place, segment);
        }
    }

    /// Runs the records from `at` on, while they are known in this context and cannot leave their function. With
    /// `single`, it runs one at most.
    #[inline(always)]
    pub fn run_known<const DETAILED: bool>(
        &mut self,
        context: u32,
        records: &[AtomicU64],
        at: &mut usize,
        single: bool,
    ) -> Stop {
        let (segments, counts) = (if DETAILED { self.segments.all() } else { &[] }, u64::from(self.collecting));
        let stops = if single { u32::MAX } else { Record::LEAVING };
        let (mut next, mut instructions, mut latest) = (*at, 0, usize::MAX);
        let (accesses_before, mut writes, mut atomics) = (self.data_misses.passed, 0, 0);
        let stop = loop {
            let Some(word) = records.get(next) else { break Stop::End };
            let record = Record::read(word);
            let (key, place) = key_and_place(context, record.number());
            let recent = &mut self.recent[place];
            if recent.key != key {
                break Stop::Unknown(record);
            }
            recent.runs += counts;
            (next, instructions, latest) = (next + 1, instructions + record.length(), place);
            if DETAILED {
                let segment = &segments[record.number() as usize];
                self.decide::<true>(segment);
                self.simulate(place, segment);
                (writes, atomics) = (writes + u64::from(segment.writes), atomics + u64::from(segment.atomics));
            }
            if record.0 & stops != 0 {
                break Stop::After(record);
            }
        };
        self.clock[Ir as usize] += instructions * counts;
        if DETAILED && self.collecting {
            self.clock[Dr as usize] += (self.data_misses.passed - accesses_before) as u64 - writes;
            self.clock[Dw as usize] += writes;
            self.clock[Ge as usize] += atomics;
        }
        self.latest = self.recent_cells.get(latest).copied().unwrap_or(self.latest);
        *at = next;
        stop
    }

    #[inline(always)]
    fn simulate(&mut self, place: usize, segment: &'static Segment) {
        self.undecided = Some((segment, place));
        if segment.fetches > 0 && !self.core.code.holds(segment.pc, segment.next_pc() - 1) {
            self.fetch(self.recent_cells[place], segment);
        }
        self.data_misses.passed += segment.probes.len() - usize::from(segment.fetches);
        while self.data_misses.next < self.data_misses.passed {
            self.charge_data_miss(self.recent_cells[place], segment);
        }
    }

    #[inline(never)]
    fn charge_data_miss(&mut self, cell: Cell, segment: &Segment) {
        let DataMisses { accesses, next, later, passed } = &mut self.data_misses;
        let missed = std::mem::replace(next, later.pop().unwrap_or(usize::MAX));
        let (index, address) = (segment.probes.len() - (*passed - missed), accesses.from(missed).next());
        let probe = &segment.probes[index];
        self.missed(cell, index, self.event_of(probe), address.unwrap_or_default().0, probe.size);
    }

    #[inline(never)]
    fn fetch(&mut self, cell: Cell, segment: &Segment) {
        for (index, probe) in segment.probes[..segment.fetches.into()].iter().enumerate() {
            let address = segment.pc + u64::from(probe.offset);
            if self.core.code.misses(address, probe.size.into()) {
                self.missed(cell, index, Ir, address, probe.size);
            }
        }
    }

    #[inline]
    fn event_of(&self, access: &Probe) -> Event {
        if self.segments.writes(access.kind) { Dw } else { Dr }
    }

    #[inline(never)]
    fn missed(&mut self, cell: Cell, probe: usize, event: Event, address: u64, size: u8) {
        let again = u64::from(self.core.last_level.misses(address, size.into()));
        if self.collecting {
            let at = cell.0 as usize + MISSES + 2 * probe;
            self.cells[at] += 1;
            self.cells[at + 1] += again;
            self.clock[event as usize + 1] += 1;
            self.clock[event as usize + 2] += again;
        }
    }

    pub fn run_irregular(&mut self, context: u32, number: u32, irregular: &Irregular) {
        /// Within this many rounds the predictor has learnt a loop.
        const LEARNING: u64 = 12;
        let segment = &self.segments.all()[number as usize];
        self.arrive(segment);
        let cell = self.admit(context, number);
        self.latest = cell;
        if !self.is_detailed {
            let instructions = if self.collecting { irregular.instructions() } else { 0 };
            self.cells[cell.0 as usize + RUNS] += instructions;
            return self.clock[Ir as usize] += instructions;
        }
        let mut costs = [0; EVENTS];
        costs[Ir as usize] = irregular.instructions();
        self.fetch(cell, segment);
        let mut touch = |this: &mut Self, index: usize, address: u64, times: u64| {
            let Some(probe) = segment.accesses().get(index) else { return };
            let (event, size) = (this.event_of(probe) as usize, probe.size.into());
            costs[event] += times;
            if this.core.data.misses(address, size) {
                costs[event + 1] += 1;
                costs[event + 2] += u64::from(this.core.last_level.misses(address, size));
            }
        };
        if let Some((rounds, probe)) = irregular.rounds.zip(segment.accesses().first()) {
            // Further elements in a line that has just been used cannot miss.
            let (size, line, mut round) = (u64::from(probe.size), self.core.data.line_size(), 0);
            while round < rounds {
                let at = |piece: &vakt_ir::Piece| piece.address.wrapping_add(round * size);
                let in_line = irregular.pieces.iter().map(|(_, piece)| (line - at(piece) % line) / size).min();
                let times = in_line.unwrap_or(1).clamp(1, rounds - round);
                irregular.pieces.iter().for_each(|(index, piece)| touch(self, *index, at(piece), times));
                round += times;
            }
        } else {
            irregular.pieces.iter().for_each(|(index, piece)| touch(self, *index, piece.address, 1));
        }
        if let Some((rounds, predictor)) = irregular.rounds.zip(self.core.predictor.as_mut()) {
            let ways = (0..rounds.min(LEARNING)).map(|_| false).chain([true]);
            costs[Bcm as usize] =
                ways.filter(|&taken| predictor.misses_direction(segment.pc, true, taken)).count() as u64;
            costs[Bc as usize] = rounds + 1;
        }
        costs[Ge as usize] = segment.atomics.into();
        self.add_extra(cell, &costs);
    }

    pub fn add_extra(&mut self, cell: Cell, costs: &Tally) {
        if self.collecting {
            for sums in [self.extras.entry(cell).or_insert([0; EVENTS]), &mut self.clock] {
                sums.iter_mut().zip(costs).for_each(|(sum, cost)| *sum += cost);
            }
        }
    }

    /// Visits each cell that has costs, with those of each of its instructions.
    pub fn for_each(&self, mut visit: impl FnMut(Cell, &[Tally])) {
        let (mut start, mut costs) = (MISSES, Vec::new());
        while start < self.cells.len() {
            let cell = Cell(start as u32);
            let segment = &self.segments.all()[self.key(cell).1 as usize];
            let words = &self.cells[start..][..size(segment, self.is_detailed)];
            start += words.len();
            let (runs, extra) = (words[RUNS], self.extras.get(&cell));
            if runs == 0 && extra.is_none() {
                continue;
            }
            costs.clear();
            costs.extend(segment.parts.iter().map(|part| {
                let mut own = [0; EVENTS];
                (own[Ir as usize], own[Ge as usize]) = (runs, if part.is_atomic { runs } else { 0 });
                own
            }));
            for (index, probe) in segment.probes.iter().enumerate() {
                let is_fetch = index < segment.fetches.into();
                let event = if is_fetch { Ir } else { self.event_of(probe) } as usize;
                let own = &mut costs[usize::from(probe.instruction)];
                own[event] += if is_fetch { 0 } else { runs };
                own[event + 1] += words[MISSES + 2 * index];
                own[event + 2] += words[MISSES + 2 * index + 1];
            }
            let last = costs.last_mut().expect("a segment has an instruction");
            let missed = words.get(MISPREDICTED).copied().unwrap_or(0);
            match segment.end {
                End::Branch => (last[Bc as usize], last[Bcm as usize]) = (runs, missed),
                End::IndirectJump | End::IndirectCall => (last[Bi as usize], last[Bim as usize]) = (runs, missed),
                _ => {}
            }
            last.iter_mut().zip(extra.into_iter().flatten()).for_each(|(sum, cost)| *sum += cost);
            visit(cell, &costs);
        }
    }

    /// Sets the cells' costs to zero. Their keys and notes stay, and so does the clock.
    pub fn zero(&mut self) {
        self.settle();
        for (&key, cell) in &self.by_key {
            let size = size(&self.segments.all()[key as u32 as usize], self.is_detailed);
            let words = &mut self.cells[cell.0 as usize..][..size];
            words[RUNS] = 0;
            words[MISPREDICTED..].fill(0);
        }
        self.extras.clear();
    }
}

fn size(segment: &Segment, is_detailed: bool) -> usize {
    if is_detailed { MISSES + 2 * segment.probes.len() } else { MISPREDICTED }
}
