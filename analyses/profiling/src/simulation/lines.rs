//! `--simulate-wb` and `--cacheuse`: caches that know what has happened to each line since it was loaded.
//!
//! They see every access, even a repeated hit, so they take the place of the quicker ones only when asked for. A
//! first-level line gathers its uses, and passes them on to the last level when it is evicted.

use super::caches::FETCH;
use super::prefetcher::Prefetcher;
use crate::{Event, Tally};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use vakt_engine::lock;
use vakt_options::{CacheShape, Options};

/// The tool's name for the code that makes an access, and so pays for the lines that it loads.
pub type Payer = u64;

/// The events of a line's stay in the first level, and in the last.
const STAY_EVENTS: [[Event; 2]; 2] = [[Event::AcCost1, Event::SpLoss1], [Event::AcCost2, Event::SpLoss2]];
/// What a line costs that is accessed once. It costs a half of this if accessed twice, and so on.
const COST_OF_ONE_ACCESS: u64 = 1000;
const NO_LINE: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Line {
    start: u64,
    /// A bit for each byte, or for each 64th of a longer line.
    used: u64,
    accesses: u64,
    is_dirty: bool,
    /// The core and the code that loaded it, until they have paid.
    debtor: Option<(u32, Payer)>,
}

impl Line {
    const EMPTY: Self = Self { start: NO_LINE, used: 0, accesses: 0, is_dirty: false, debtor: None };
}

struct Level {
    /// Each set's lines, the latest first.
    lines: Box<[Line]>,
    shape: CacheShape,
    set_mask: u64,
}

impl Level {
    fn new(shape: CacheShape) -> Self {
        Self { lines: vec![Line::EMPTY; (shape.size / shape.line) as usize].into(), shape, set_mask: shape.sets() - 1 }
    }

    /// How many bytes one bit of [`Line::used`] stands for.
    fn grain(&self) -> u64 {
        (self.shape.line / 64).max(1)
    }

    /// The starts of the lines that these bytes lie in, each with the bits for its share of them.
    fn divide(&self, bytes: Range<u64>) -> impl Iterator<Item = (u64, u64)> + use<> {
        let (size, shift) = (self.shape.line, self.grain().ilog2());
        (bytes.start & !(size - 1)..bytes.end).step_by(size as usize).map(move |start| {
            let [first, last] = [bytes.start.max(start), (bytes.end - 1).min(start + size - 1)];
            (start, u64::MAX << ((first - start) >> shift) & u64::MAX >> (63 - ((last - start) >> shift)))
        })
    }

    fn set(&mut self, start: u64) -> &mut [Line] {
        let ways = self.shape.ways as usize;
        &mut self.lines[(start >> self.shape.line.ilog2() & self.set_mask) as usize * ways..][..ways]
    }

    /// Makes a line its set's latest. If it was not there, also gives the one that made room.
    fn load(&mut self, start: u64, debtor: Option<(u32, Payer)>) -> (&mut Line, Option<Line>) {
        let set = self.set(start);
        let way = set.iter().position(|line| line.start == start);
        let moved = way.map_or(set.len(), |way| way + 1);
        set[..moved].rotate_right(1);
        let evicted = way.is_none().then(|| std::mem::replace(&mut set[0], Line { start, debtor, ..Line::EMPTY }));
        (&mut set[0], evicted)
    }

    fn unused_bytes(&self, line: &Line) -> u64 {
        self.shape.line - u64::from(line.used.count_ones()) * self.grain()
    }
}

/// The last level, and what the lines that have left any level cost. A thread may evict what another has loaded.
pub struct SharedLines {
    last: Level,
    /// For each core, its payers' [`STAY_EVENTS`].
    bills: Vec<FxHashMap<Payer, [[u64; 2]; 2]>>,
}

impl SharedLines {
    pub fn new(shape: CacheShape) -> Self {
        Self { last: Level::new(shape), bills: Vec::new() }
    }

    fn bill(&mut self, level: usize, line: &Line, unused: u64) {
        if let Some((core, payer)) = line.debtor {
            let [access_cost, loss] = &mut self.bills[core as usize].entry(payer).or_default()[level];
            *access_cost += COST_OF_ONE_ACCESS / line.accesses.max(1);
            *loss += unused;
        }
    }

    /// Loads the lines of these bytes. If one was missing, says whether a dirty one had to make room.
    fn load(&mut self, bytes: Range<u64>, debtor: Option<(u32, Payer)>) -> Option<bool> {
        let mut outcome = None;
        for (start, _) in self.last.divide(bytes) {
            if let (_, Some(evicted)) = self.last.load(start, debtor) {
                self.bill(1, &evicted, self.last.unused_bytes(&evicted));
                outcome = outcome.max(Some(evicted.is_dirty));
            }
        }
        outcome
    }

    /// Ends a line's stay in a first-level cache. Says whether it is dirty and has no place in the last level, so
    /// that it must be written to memory.
    fn take_over(&mut self, first: &Level, line: &Line) -> bool {
        if line.start == NO_LINE {
            return false;
        }
        self.bill(0, line, first.unused_bytes(line));
        let (mut rest, mut counted, mut is_lost) = (line.used, NO_LINE, false);
        while rest != 0 {
            let low = rest.trailing_zeros();
            let high = low + (rest >> low).trailing_ones();
            rest &= u64::MAX.checked_shl(high).unwrap_or(0);
            let [from, to] = [low, high].map(|bit| line.start + u64::from(bit) * first.grain());
            for (start, used) in self.last.divide(from..to) {
                let Some(below) = self.last.set(start).iter_mut().find(|below| below.start == start) else {
                    is_lost = true;
                    continue;
                };
                below.used |= used;
                below.is_dirty |= line.is_dirty;
                if std::mem::replace(&mut counted, start) != start {
                    below.accesses += line.accesses;
                }
            }
        }
        is_lost && line.is_dirty
    }
}

/// One core's first-level caches.
pub struct Lines {
    /// Who makes the accesses that follow. Nobody pays while nothing is collected.
    pub payer: Option<Payer>,
    core: u32,
    /// For data and for code.
    first: [Level; 2],
    shared: Arc<Mutex<SharedLines>>,
    prefetcher: Option<Prefetcher>,
    sends_bills: bool,
}

impl Lines {
    pub(super) fn new(options: &Options, shared: &Arc<Mutex<SharedLines>>) -> Self {
        let bills = &mut lock(shared).bills;
        bills.push(FxHashMap::default());
        Self {
            payer: None,
            core: bills.len() as u32 - 1,
            first: [options.d1, options.i1].map(Level::new),
            shared: shared.clone(),
            prefetcher: options.simulate_hwpref.then(|| Prefetcher::new(options.ll.line)),
            sends_bills: options.cacheuse,
        }
    }

    /// Makes so many accesses, which together cover `size` bytes. If they miss, gives the events to count once each.
    pub fn access(&mut self, event: Event, address: u64, size: u64, times: u64) -> &'static [Event] {
        use Event::*;
        let (first, address) = (&mut self.first[usize::from(event == Ir)], address & !FETCH);
        let debtor = self.payer.filter(|_| self.sends_bills).map(|payer| (self.core, payer));
        let (mut misses, mut writes_back) = (0, false);
        for (start, used) in first.divide(address..address + size) {
            let (line, evicted) = first.load(start, debtor);
            line.used |= used;
            line.accesses += times;
            line.is_dirty |= event == Dw;
            let Some(evicted) = evicted else { continue };
            let shared = &mut *lock(&self.shared);
            writes_back |= shared.take_over(first, &evicted);
            let bytes = address.max(start)..(address + size).min(start + first.shape.line);
            if let Some(prefetcher) = &mut self.prefetcher {
                prefetcher.see(bytes.start, |ahead| _ = shared.load(ahead..ahead.saturating_add(1), None));
            }
            let below = shared.load(bytes, debtor);
            misses = misses.max(1 + usize::from(below.is_some()));
            writes_back |= below == Some(true);
        }
        let events: &[Event] = match event {
            Ir => &[I1mr, ILmr, ILdmr],
            Dr => &[D1mr, DLmr, DLdmr],
            _ => &[D1mw, DLmw, DLdmw],
        };
        &events[..misses + usize::from(misses == 2 && writes_back)]
    }

    /// Bills the lines of the first level as if they were evicted now. They stay, and cost nothing more.
    pub fn settle_first_level(&mut self) {
        let shared = &mut *lock(&self.shared);
        for level in &mut self.first {
            for index in 0..level.lines.len() {
                shared.take_over(level, &level.lines[index]);
                (level.lines[index].debtor, level.lines[index].accesses) = (None, 0);
            }
        }
    }

    /// The same for all the lines that this core has loaded.
    pub fn settle(&mut self) {
        if !self.sends_bills {
            return;
        }
        self.settle_first_level();
        let shared = &mut *lock(&self.shared);
        for index in 0..shared.last.lines.len() {
            let line = shared.last.lines[index];
            if line.debtor.is_some_and(|(core, _)| core == self.core) {
                shared.bill(1, &line, shared.last.unused_bytes(&line));
                shared.last.lines[index].debtor = None;
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.settle();
        self.first.iter_mut().for_each(|level| level.lines.fill(Line::EMPTY));
        let last = &mut lock(&self.shared).last;
        // The other cores' lines go when those are cleared, and have been paid for.
        last.lines.iter_mut().filter(|line| line.debtor.is_none()).for_each(|line| *line = Line::EMPTY);
    }

    /// Hands over what this core's payers have come to owe since the last time.
    pub fn take_bills(&mut self, mut charge: impl FnMut(Payer, &Tally)) {
        let bills = std::mem::take(&mut lock(&self.shared).bills[self.core as usize]);
        for (payer, bill) in bills {
            let mut costs = Tally::default();
            let events = STAY_EVENTS.as_flattened().iter().zip(bill.as_flattened());
            events.for_each(|(&event, &cost)| costs[event as usize] = cost);
            charge(payer, &costs);
        }
    }
}
