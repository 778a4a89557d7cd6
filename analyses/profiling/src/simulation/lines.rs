//! `--simulate-wb` and `--cacheuse`: caches that know what has happened to each line since it was loaded.
//!
//! They see every access, even a repeated hit. The first level follows a whole batch in one loop, and leaves a [`Fill`] for
//! each miss. The tool completes those later, in order, when it knows which code is to pay for the line. A first-level
//! line gathers its uses, and passes them on to the last level when it is evicted.

use super::caches::{FETCH, FirstLevel};
use super::last_lines::{Debtor, SharedLines, Use, divide};
use super::prefetcher::Prefetcher;
use crate::Event;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use vakt_engine::lock;
use vakt_options::Options;

/// The tool's number for the code that makes an access, and so pays for the lines that it loads. It indexes a table.
pub type Payer = u32;
/// A payer's counts of the events from [`Event::ILdmr`] on.
pub type Bill = [u64; crate::EVENTS - crate::USUAL_EVENTS];

#[inline(always)]
pub fn bill_of(bills: &mut Vec<Bill>, payer: Payer) -> &mut Bill {
    if bills.len() <= payer as usize {
        bills.resize(payer as usize + 1, Bill::default());
    }
    &mut bills[payer as usize]
}

/// A line has come into the first level, and the last level has not yet been told.
struct Fill {
    /// What the access wanted of it, marked if that is code.
    bytes: Range<u64>,
    /// Its place in the first level, and the start and use of the line that was there.
    place: usize,
    evicted: (u64, Use),
    /// The tool's label, or `None` if the same access made the fill before this one.
    label: Option<u64>,
}

/// What became of an access that missed the first level.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// It missed the last level too.
    pub again: bool,
    /// And a changed line had to be written to memory: this is the event for that.
    pub write_back: Option<Event>,
}

/// One core's first-level caches.
pub struct Lines {
    core: u32,
    first: FirstLevel,
    /// The size of a line of data, and of code.
    sizes: [u64; 2],
    /// By place. The uses are as of the latest access, and the debtors as of the latest completed fill.
    uses: Box<[Use]>,
    debtors: Box<[Option<Debtor>]>,
    fills: Vec<Fill>,
    completed: usize,
    shared: Arc<Mutex<SharedLines>>,
    prefetcher: Option<Prefetcher>,
    sends_bills: bool,
}

impl Lines {
    pub(super) fn new(options: &Options, shared: &Arc<Mutex<SharedLines>>) -> Self {
        let first = FirstLevel::new(options.d1, options.i1);
        Self {
            core: lock(shared).add_core(),
            sizes: [options.d1.line, options.i1.line],
            uses: vec![Use::default(); first.places()].into(),
            debtors: vec![None; first.places()].into(),
            first,
            fills: Vec::new(),
            completed: 0,
            shared: shared.clone(),
            prefetcher: options.simulate_hwpref.then(|| Prefetcher::new(options.ll.line)),
            sends_bills: options.cacheuse,
        }
    }

    fn line_size(&self, address: u64) -> u64 {
        self.sizes[usize::from(address & FETCH != 0)]
    }

    /// Like [`FirstLevel::count_plain_hits`]. `is_write` is given an entry's second word.
    #[inline(always)]
    pub(super) fn count_plain_hits(
        &mut self,
        accesses: &[[AtomicU64; 2]],
        is_write: impl Fn(u64) -> bool,
    ) -> Option<usize> {
        let uses = &mut *self.uses;
        self.first.count_plain_hits(accesses, |place, address, rest| {
            let used = (u64::MAX >> (!rest & 63)) << (address & 63);
            uses[place].add(Use { used, accesses: 1, is_dirty: is_write(rest) });
        })
    }

    /// Makes so many accesses in the first level, which together cover these bytes.
    pub(super) fn touch(&mut self, bytes: Range<u64>, accesses: u64, is_dirty: bool, label: u64) {
        let (size, mut label) = (self.line_size(bytes.start), Some(label));
        for (start, used) in divide(size, bytes.clone()) {
            let (place, evicted) = self.first.load(start);
            if let Some(evicted) = evicted {
                let bytes = bytes.start.max(start)..bytes.end.min(start.saturating_add(size));
                let evicted = (evicted, std::mem::take(&mut self.uses[place]));
                self.fills.push(Fill { bytes, place, evicted, label: label.take() });
            }
            self.uses[place].add(Use { used, accesses, is_dirty });
        }
    }

    /// The number that the next fill will get.
    pub(super) fn next_fill(&self) -> usize {
        self.fills.len()
    }

    /// From this fill on, the latest first: the label of each access that missed, and the number of its first fill.
    pub(super) fn misses_from(&self, first: usize) -> impl Iterator<Item = (u64, usize)> {
        (first..self.fills.len()).rev().filter_map(|number| Some((self.fills[number].label?, number)))
    }

    /// Takes an access that missed to the last level, given its first fill. Nobody pays for the fills that are passed over.
    pub fn complete(&mut self, fill: usize, event: Event, payer: Option<Payer>) -> Outcome {
        self.complete_before(fill, None);
        let more = self.fills[fill + 1..].iter().take_while(|next| next.label.is_none()).count();
        let (again, writes_back) = self.complete_before(fill + 1 + more, payer);
        let write_back = (again && writes_back).then_some(match event {
            Event::Ir => Event::ILdmr,
            Event::Dr => Event::DLdmr,
            _ => Event::DLdmw,
        });
        Outcome { again, write_back }
    }

    /// Says whether a line was missing from the last level, and whether a changed one went to memory.
    #[inline]
    fn complete_before(&mut self, end: usize, payer: Option<Payer>) -> (bool, bool) {
        let (mut again, mut writes_back) = (false, false);
        let debtor = payer.filter(|_| self.sends_bills).map(|payer| (self.core, payer));
        while self.completed < end {
            let Fill { ref bytes, place, evicted: (start, used), .. } = self.fills[self.completed];
            let (size, bytes) = (self.line_size(bytes.start), bytes.start & !FETCH..bytes.end & !FETCH);
            let (shared, earlier) = (&mut *lock(&self.shared), std::mem::replace(&mut self.debtors[place], debtor));
            if self.sends_bills || used.is_dirty {
                writes_back |= shared.take_over(start & !FETCH, size, used, earlier);
            }
            if let Some(prefetcher) = &mut self.prefetcher {
                prefetcher.see(bytes.start, |ahead| _ = shared.load(ahead..ahead.saturating_add(1), None));
            }
            let below = shared.load(bytes, debtor);
            (again, writes_back) = (again || below.is_some(), writes_back || below == Some(true));
            self.completed += 1;
        }
        (again, writes_back)
    }

    /// Completes the fills that no code has claimed, and numbers the next from 0.
    pub fn end_batch(&mut self) {
        self.complete_before(self.fills.len(), None);
        self.fills.clear();
        self.completed = 0;
    }

    /// Between two batches: makes so many accesses, which together cover these bytes. `None` if they all hit.
    pub(super) fn access(
        &mut self,
        event: Event,
        bytes: Range<u64>,
        times: u64,
        payer: Option<Payer>,
    ) -> Option<Outcome> {
        self.touch(bytes, times, event == Event::Dw, 0);
        let outcome = (!self.fills.is_empty()).then(|| self.complete(0, event, payer));
        self.end_batch();
        outcome
    }

    /// Bills the lines of the first level as if they were evicted now. They stay, and cost nothing more.
    pub fn settle_first_level(&mut self) {
        // In the middle of a batch, some places have changed hands, and their new lines are not yet anyone's.
        let mut is_unclaimed = vec![false; self.uses.len()];
        self.fills[self.completed..].iter().for_each(|fill| is_unclaimed[fill.place] = true);
        let shared = &mut *lock(&self.shared);
        for (place, start) in self.first.lines().filter(|&(place, _)| !is_unclaimed[place]) {
            shared.take_over(start & !FETCH, self.line_size(start), self.uses[place], self.debtors[place].take());
            self.uses[place].accesses = 0;
        }
    }

    /// The same for all the lines that this core has loaded.
    pub fn settle(&mut self) {
        if self.sends_bills {
            self.settle_first_level();
            lock(&self.shared).settle(self.core);
        }
    }

    pub(super) fn clear(&mut self) {
        self.settle();
        self.first.clear();
        self.uses.fill(Use::default());
        lock(&self.shared).clear();
    }

    /// What this core's payers have come to owe since the last time, by payer.
    pub fn take_bills(&mut self) -> Vec<Bill> {
        lock(&self.shared).take_bills(self.core)
    }
}
