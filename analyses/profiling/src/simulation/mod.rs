//! The caches and branch predictors of Cachegrind's manual.
//!
//! Each thread has first-level caches and predictors of its own, as on a core of its own. All share the last level,
//! with no lock: a race there can only change which line is evicted.

mod caches;
mod filter;
mod last_lines;
mod lines;
mod lister;
mod lists;
mod neighbours;
mod predictor;
mod prefetcher;

pub use lines::{Bill, Lines, Payer, bill_of};
pub use lister::Lister;
pub use lists::{MOST_SEGMENTS, SPARE};

use crate::{EVENTS, Event, Irregular, Probe, Segment, Tally};
use caches::{Cache, FETCH, FirstLevel};
use last_lines::SharedLines;
use lists::{Batch, Lists, label_in};
use predictor::Predictor;
use prefetcher::Prefetcher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use vakt_engine::Thread;
use vakt_options::{CacheShape, Options};

fn follows_lines(options: &Options) -> bool {
    options.cache_sim && (options.simulate_wb || options.cacheuse)
}

/// What is simulated, and the part of it that threads share.
pub struct Machine {
    options: &'static Options,
    last_level: Arc<Cache>,
    shared_lines: Option<Arc<Mutex<SharedLines>>>,
}

impl Machine {
    pub fn new(options: &'static Options) -> Self {
        let shared_lines = follows_lines(options).then(|| Arc::new(Mutex::new(SharedLines::new(options.ll))));
        Self { options, last_level: Arc::new(Cache::new(Self::shape(options, options.ll))), shared_lines }
    }

    fn shape(options: &Options, shape: CacheShape) -> CacheShape {
        if options.cache_sim && !follows_lines(options) {
            shape
        } else {
            CacheShape { size: shape.line, ways: 1, ..shape }
        }
    }

    pub fn core(&self) -> Core {
        let [data, code] = [self.options.d1, self.options.i1].map(|shape| Self::shape(self.options, shape));
        Core {
            options: self.options,
            lists: Lists::new(self.options, None),
            first_level: FirstLevel::new(data, code),
            last_level: self.last_level.clone(),
            passed_on: Vec::new(),
            predictor: Predictor::new(),
            prefetcher: self.options.simulate_hwpref.then(|| Prefetcher::new(self.options.ll.line).into()),
            lines: self.shared_lines.as_ref().map(|shared| Lines::new(self.options, shared).into()),
        }
    }

    /// The lines that a profile has for the caches.
    pub fn describe(&self) -> Vec<String> {
        let caches = [("I1", self.options.i1), ("D1", self.options.d1), ("LL", self.options.ll)];
        let line = |(name, CacheShape { size, ways, line }): (&str, _)| match ways {
            1 => format!("{name} cache: {size} B, {line} B, direct-mapped"),
            _ => format!("{name} cache: {size} B, {line} B, {ways}-way associative"),
        };
        caches.into_iter().filter(|_| self.options.cache_sim).map(line).collect()
    }
}

/// An entry of a list that missed the first level, or was mispredicted.
#[derive(Clone, Copy)]
pub struct Miss {
    pub label: u64,
    /// It missed the last level too.
    pub again: bool,
}

impl Miss {
    /// At the first level and at the last.
    #[inline(always)]
    pub fn counts(self) -> [u64; 2] {
        [1, self.again.into()]
    }
}

/// One thread's part of the machine.
pub struct Core {
    options: &'static Options,
    lists: Lists,
    first_level: FirstLevel,
    last_level: Arc<Cache>,
    /// The entries of a batch that have missed the first level.
    passed_on: Vec<[u64; 2]>,
    predictor: Box<Predictor>,
    prefetcher: Option<Box<Prefetcher>>,
    /// If there are any, they are the caches. The tool then calls [`run_lines`](Self::run_lines).
    pub lines: Option<Box<Lines>>,
}

impl Core {
    pub fn serve(&mut self, thread: Option<&Thread>) {
        self.lists = Lists::new(self.options, thread);
    }

    /// The segment that began last has not reached its end.
    pub fn cut_short(&self, segment: &Segment) {
        if segment.is_predicted() {
            self.lists.take_back_branch();
        }
    }

    pub fn empty_caches(&mut self) {
        self.lists.clear_filters();
        self.first_level.clear();
        self.last_level.clear();
        self.lines.iter_mut().for_each(|lines| lines.clear());
    }

    /// Follows the lists and empties them.
    #[inline(always)]
    pub fn run(&mut self, mut missed: impl FnMut(Miss)) {
        let Batch { accesses, branches, targets } = self.lists.take();
        let (mut position, mut passed_on) = (0, std::mem::take(&mut self.passed_on));
        while let Some(hits) = self.first_level.count_plain_hits(&accesses[position..], |_, _, _| {}) {
            position += hits;
            let [address, rest] = accesses[position].each_ref().map(|word| word.load(Relaxed));
            if self.first_level.misses(address, (rest & 0xff) + 1) {
                passed_on.push([address, rest]);
            }
            position += 1;
        }
        self.last_level.warm(passed_on.iter().map(|[address, _]| address & !FETCH));
        for [address, rest] in passed_on.drain(..) {
            missed(Miss { label: label_in(rest), again: self.misses_last_level(address, (rest & 0xff) + 1) });
        }
        self.passed_on = passed_on;
        self.predictor.follow_lists(branches, targets, |label| missed(Miss { label, again: false }));
    }

    /// In place of [`run`](Self::run), where there are [`lines`](Self::lines). It gives the label of each miss, and for
    /// an access the fill to [complete](Lines::complete), the latest first. `is_write` is asked about labels.
    #[inline(always)]
    pub fn run_lines(&mut self, is_write: impl Fn(u64) -> bool, mut missed: impl FnMut(u64, usize)) {
        let Some(lines) = self.lines.as_deref_mut() else { return };
        let Batch { accesses, branches, targets } = self.lists.take();
        let (first_fill, mut position) = (lines.next_fill(), 0);
        while let Some(hits) = lines.count_plain_hits(&accesses[position..], |rest| is_write(label_in(rest))) {
            position += hits;
            let [address, rest] = accesses[position].each_ref().map(|word| word.load(Relaxed));
            let label = label_in(rest);
            lines.touch(address..address.saturating_add((rest & 0xff) + 1), 1, is_write(label), label);
            position += 1;
        }
        lines.misses_from(first_fill).for_each(|(label, fill)| missed(label, fill));
        self.predictor.follow_lists(branches, targets, |label| missed(label, 0));
    }

    #[inline(always)]
    fn misses_last_level(&mut self, address: u64, size: u64) -> bool {
        if let Some(prefetcher) = &mut self.prefetcher {
            prefetcher.see(address & !FETCH, |ahead| _ = self.last_level.misses(ahead, 1));
        }
        self.last_level.misses(address & !FETCH, size)
    }

    /// All the costs of an irregular segment, this time, but for what `payer` will owe for its lines.
    pub fn run_irregular(&mut self, segment: &Segment, irregular: &Irregular, payer: Option<Payer>) -> Tally {
        /// Within this many rounds the predictor has learnt a loop.
        const LEARNING: u64 = 12;
        let (mut costs, line) = ([0; EVENTS], self.options.d1.line);
        let (fetches, accesses) = segment.probes.split_at(segment.probes.partition_point(|it| it.event == Event::Ir));
        let mut touch = |probe: &Probe, address: u64, times: u64| {
            costs[probe.event as usize] += times;
            self.lists.forget(address, probe.size.into());
            if let Some(lines) = &mut self.lines {
                let bytes = address..address.saturating_add(u64::from(probe.size) * times.max(1));
                if let Some(outcome) = lines.access(probe.event, bytes, times.max(1), payer) {
                    probe.event.add_misses(&mut costs, [1, outcome.again.into()]);
                    outcome.write_back.into_iter().for_each(|event| costs[event as usize] += 1);
                }
            } else if self.first_level.misses(address, probe.size.into()) {
                let again = self.misses_last_level(address, probe.size.into());
                probe.event.add_misses(&mut costs, [1, again.into()]);
            }
        };
        fetches.iter().for_each(|probe| touch(probe, FETCH | (segment.pc + u64::from(probe.offset)), 0));
        let pieces =
            || irregular.pieces.iter().filter_map(|(index, piece)| Some((accesses.get(*index)?, piece.address)));
        if let Some((rounds, probe)) = irregular.rounds.zip(accesses.first()) {
            // Further elements in a line that has just been used cannot miss.
            let (size, mut round) = (u64::from(probe.size), 0);
            while round < rounds {
                let at = |start: u64| start.wrapping_add(round * size);
                let in_line = pieces().map(|(_, start)| (line - at(start) % line) / size).min();
                let times = in_line.unwrap_or(1).clamp(1, rounds - round);
                pieces().for_each(|(probe, start)| touch(probe, at(start), times));
                round += times;
            }
        } else {
            pieces().for_each(|(probe, address)| touch(probe, address, 1));
        }
        if let Some(rounds) = irregular.rounds.filter(|_| self.options.branch_sim) {
            let ways = (0..rounds.min(LEARNING)).map(|_| false).chain([true]);
            let outcomes = ways.map(|taken| Predictor::outcome(segment.pc, taken).into());
            self.predictor.follow(outcomes, |_, is_missed| costs[Event::Bcm as usize] += u64::from(is_missed));
            costs[Event::Bc as usize] = rounds + 1;
        }
        (costs[Event::Ir as usize], costs[Event::Ge as usize]) = (irregular.instructions(), segment.atomics());
        costs
    }
}
