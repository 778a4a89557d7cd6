//! What each segment has cost one thread, in each context.

use crate::misses::Misses;
use crate::paths::Paths;
use crate::recorder::Habit;
use crate::trace::Record;
use rustc_hash::FxHashMap;
use std::sync::atomic::AtomicU64;
use vakt_profiling::Event::{self, Bc, Bi, Dr, Dw, Ge, Ir};
use vakt_profiling::{
    Bill, Core, EVENTS, Irregular, Machine, Payer, Segment, Segments, Tally, USUAL_EVENTS, add_tally, bill_of,
};

/// The counters of one segment in one context. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cell(pub u32);

/// The words of a cell. From `MISSES` on there are two for each probe.
const KEY: usize = 0;
const RUNS: usize = 1;
const NOTE: usize = 2;
const MISSES: usize = 3;

const RECENT: usize = 1 << 14;

/// Counts that share a word, each with its lowest bit and its width. They have room for all the segments of a batch,
/// but `Bi` only for one, since an indirect branch ends [`Ledger::run_known`].
const PACKED: [(Event, u32, u32); 5] = [(Dr, 0, 18), (Dw, 18, 18), (Ge, 36, 16), (Bc, 52, 11), (Bi, 63, 1)];

/// What a run of a segment adds to the [`PACKED`] counts.
fn packed_counts(segment: &Segment) -> u64 {
    let count = |event: Event| match event {
        Ge => segment.atomics(),
        _ => segment.probes.iter().filter(|probe| probe.event == event).count() as u64,
    };
    PACKED.iter().map(|&(event, low, _)| count(event) << low).sum()
}

/// A segment or a path that has run lately. All that a run needs is here, so that it touches one line of the cache.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub struct Recent {
    key: u64,
    /// Those that its cells have not been told of.
    runs: u64,
    /// For a path, that of its last segment.
    pub cell: Cell,
    /// That of its first segment.
    pub function: u32,
    pub habit: Habit,
}

/// Why [`Ledger::run_known`] stopped.
pub enum Stop {
    /// There are no more records.
    End,
    /// The next must be [admitted](Ledger::admit).
    Unknown,
    /// It has run this one, all but the stack pointer.
    After(Record, Habit),
}

#[inline(always)]
fn key_and_place(context: u32, number: u32) -> (u64, usize) {
    (
        u64::from(context) << 32 | u64::from(number),
        number.wrapping_add(context.wrapping_mul(0x9e37_79b1) >> 18) as usize % RECENT,
    )
}

pub struct Ledger {
    /// The cell of the segment that ran last.
    pub latest: Cell,
    /// The sums of all that was counted. A tool may set it back.
    pub clock: Tally,
    /// Otherwise the simulation goes on, but nothing is counted.
    pub collecting: bool,
    segments: &'static Segments,
    paths: &'static Paths,
    is_detailed: bool,
    pub core: Core,
    pub misses: Misses,
    cells: Vec<u64>,
    by_key: FxHashMap<u64, Cell>,
    recent: Box<[Recent; RECENT]>,
    /// The [`packed_counts`] of the segments, as far as any has a cell.
    packed: Vec<u64>,
    /// Rare costs, which belong to a segment's last instruction.
    extras: FxHashMap<Cell, Tally>,
    /// What [`Core::lines`] have charged, by [`payer`].
    bills: Vec<Bill>,
}

impl Ledger {
    /// Unless `is_detailed` it counts only instructions. The methods' `DETAILED` must be the same.
    pub fn new(segments: &'static Segments, paths: &'static Paths, machine: &Machine, is_detailed: bool) -> Self {
        Self {
            clock: [0; EVENTS],
            collecting: true,
            segments,
            paths,
            is_detailed,
            core: machine.core(),
            misses: Misses::default(),
            cells: vec![0; MISSES],
            by_key: FxHashMap::default(),
            recent: vec![Recent { key: u64::MAX, ..Recent::default() }; RECENT]
                .try_into()
                .unwrap_or_else(|_| unreachable!("that is the length")),
            packed: Vec::new(),
            latest: Cell::default(),
            extras: FxHashMap::default(),
            bills: Vec::new(),
        }
    }

    /// Makes a segment or a path known in a context, until the next is admitted at least.
    #[inline(always)]
    pub fn admit(&mut self, context: u32, number: u32) -> Cell {
        let (key, place) = key_and_place(context, number);
        if self.recent[place].key != key {
            self.replace(place, context, number);
        }
        self.recent[place].cell
    }

    #[inline(always)]
    pub fn known(&mut self, context: u32, number: u32) -> Option<&mut Recent> {
        let (key, place) = key_and_place(context, number);
        Some(&mut self.recent[place]).filter(|recent| recent.key == key)
    }

    #[inline(never)]
    fn replace(&mut self, place: usize, context: u32, number: u32) {
        self.tell_cells(place);
        self.recent[place] = Recent {
            key: key_and_place(context, number).0,
            cell: self.cell(context, self.paths.get(number).map_or(number, |path| path.last)),
            function: self.segments.all()[self.paths.first_of(number) as usize].function,
            ..Recent::default()
        };
    }

    fn cell(&mut self, context: u32, segment: u32) -> Cell {
        let key = key_and_place(context, segment).0;
        *self.by_key.entry(key).or_insert_with(|| {
            let (start, segments) = (self.cells.len(), &self.segments.all()[..=segment as usize]);
            if self.is_detailed {
                self.packed.extend(segments.iter().skip(self.packed.len()).map(packed_counts));
            }
            self.cells.resize(start + size(&segments[segment as usize]), 0);
            self.cells[start + KEY] = key;
            Cell(start as u32)
        })
    }

    fn tell_cells(&mut self, place: usize) {
        let (key, runs) = (self.recent[place].key, std::mem::take(&mut self.recent[place].runs));
        if runs > 0 {
            self.cells[self.recent[place].cell.0 as usize + RUNS] += runs;
            for segment in self.paths.earlier_segments(key as u32) {
                let cell = self.cell((key >> 32) as u32, segment);
                self.cells[cell.0 as usize + RUNS] += runs;
            }
        }
    }

    /// Brings the cells up to date, for [`runs`](Self::runs) and [`for_each`](Self::for_each).
    pub fn settle(&mut self) {
        // The calls that loaded the lines which have been evicted are over, so no clock has their costs.
        for (payer, more) in (0..).zip(self.core.lines.iter_mut().flat_map(|lines| lines.take_bills())) {
            add_bill(bill_of(&mut self.bills, payer), &more);
        }
        (0..RECENT).for_each(|place| self.tell_cells(place));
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
        let counts = u64::from(self.collecting);
        let (mut next, mut instructions, mut latest) = (*at, 0, self.latest);
        let mut packed = 0;
        let stop = loop {
            let Some(word) = records.get(next) else { break Stop::End };
            let record = Record::read(word);
            let (key, place) = key_and_place(context, record.number());
            let recent = &mut self.recent[place];
            if recent.key != key {
                break Stop::Unknown;
            }
            recent.runs += counts;
            (next, instructions, latest) = (next + 1, instructions + record.length(), recent.cell);
            if DETAILED {
                packed += self.packed[record.number() as usize];
                if record.first_miss() != 0 {
                    self.charge_misses(record, place);
                }
            }
            if record.0 & Record::LEAVING != 0 || single {
                break Stop::After(record, self.recent[place].habit);
            }
        };
        self.clock[Ir as usize] += instructions * counts;
        if DETAILED {
            for (event, low, width) in PACKED {
                self.clock[event as usize] += ((packed * counts) >> low) % (1 << width);
            }
        }
        (self.latest, *at) = (latest, next);
        stop
    }

    /// Counts a record's instructions, and leaves [`latest`](Self::latest) as it is.
    #[inline(always)]
    pub fn run_aside(&mut self, context: u32, record: Record) {
        self.admit(context, record.number());
        if self.collecting {
            self.recent[key_and_place(context, record.number()).1].runs += 1;
            self.clock[Ir as usize] += record.length();
        }
    }

    #[inline(never)]
    fn charge_misses(&mut self, record: Record, place: usize) {
        let cell = self.recent[place % RECENT].cell;
        for mut miss in self.misses.of(record).filter(|_| self.collecting) {
            if let Some(lines) = &mut self.core.lines
                && let Some(event) = [Ir, Dr, Dw].into_iter().find(|&event| event as u8 == miss.event)
            {
                let outcome = lines.complete(miss.fill as usize, event, Some(payer(cell, miss.probe)));
                miss.again = outcome.again;
                if let Some(event) = outcome.write_back {
                    bill_of(&mut self.bills, payer(cell, miss.probe))[event as usize - USUAL_EVENTS] += 1;
                    self.clock[event as usize] += 1;
                }
            }
            let (words, events) = (cell.0 as usize + MISSES + 2 * usize::from(miss.probe), usize::from(miss.event) + 1);
            for sums in [&mut self.cells[words..][..2], &mut self.clock[events..][..2]] {
                sums[0] += 1;
                sums[1] += u64::from(miss.again);
            }
        }
    }

    pub fn run_irregular(&mut self, context: u32, number: u32, irregular: &Irregular) {
        self.latest = self.admit(context, number);
        if self.is_detailed {
            let payer = self.collecting.then_some(payer(self.latest, 0));
            let costs = self.core.run_irregular(&self.segments.all()[number as usize], irregular, payer);
            self.add_extra(self.latest, &costs);
        } else if self.collecting {
            self.cells[self.latest.0 as usize + RUNS] += irregular.instructions();
            self.clock[Ir as usize] += irregular.instructions();
        }
    }

    pub fn add_extra(&mut self, cell: Cell, costs: &Tally) {
        if self.collecting {
            add_tally(self.extras.entry(cell).or_insert([0; EVENTS]), costs);
            add_tally(&mut self.clock, costs);
        }
    }

    /// Visits each cell that has costs, with those of each of its instructions.
    pub fn for_each(&self, mut visit: impl FnMut(Cell, &[Tally])) {
        let (mut start, mut costs) = (MISSES, Vec::new());
        while start < self.cells.len() {
            let cell = Cell(start as u32);
            let segment = &self.segments.all()[self.key(cell).1 as usize];
            let words = &self.cells[start..][..size(segment)];
            start += words.len();
            let (runs, extra) = (words[RUNS], self.extras.get(&cell));
            let bills = self.bills.iter().skip(payer(cell, 0) as usize).zip(&segment.probes);
            if runs > 0 || extra.is_some() || bills.clone().any(|(bill, _)| *bill != Bill::default()) {
                segment.costs(runs, words[MISSES..].as_chunks().0, extra, &mut costs);
                bills.for_each(|(bill, probe)| {
                    add_bill(&mut costs[usize::from(probe.instruction)][USUAL_EVENTS..], bill)
                });
                visit(cell, &costs);
            }
        }
    }

    /// Sets the cells' costs to zero. Their keys and notes stay, and so does the clock.
    pub fn zero(&mut self) {
        self.settle();
        for (&key, cell) in &self.by_key {
            let size = size(&self.segments.all()[key as u32 as usize]);
            let words = &mut self.cells[cell.0 as usize..][..size];
            words[RUNS] = 0;
            words[MISSES..].fill(0);
        }
        self.extras.clear();
        self.bills.clear();
    }

    /// Charges the lines that are still in the caches, which would otherwise be charged when they are evicted.
    pub fn settle_lines(&mut self) {
        self.core.lines.iter_mut().for_each(|lines| lines.settle());
    }
}

/// Each probe of each cell has a number of its own, and those of one cell follow one another.
fn payer(cell: Cell, probe: u8) -> Payer {
    (cell.0 + MISSES as u32) / 2 + u32::from(probe)
}

fn add_bill(sums: &mut [u64], bill: &Bill) {
    sums.iter_mut().zip(bill).for_each(|(sum, cost)| *sum += cost);
}

fn size(segment: &Segment) -> usize {
    MISSES + 2 * segment.probes.len()
}
