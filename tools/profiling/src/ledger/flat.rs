//! The quicker way for a detailed ledger that has one context, always collects and keeps no clock.
//!
//! Nothing then needs the events in order, so each part of the machine gets a tight loop of its own.

use super::{Course, Ledger, MISPREDICTED, RUNS};
use crate::caches::FirstLevel;
use crate::predictor::{Branch, Predictor};
use crate::{Record, Segment};
use std::sync::atomic::AtomicU64;

#[derive(Default)]
pub(super) struct Flat {
    /// For each segment, the runs that its cell has not been told of.
    runs: Vec<u64>,
    /// The segment whose way out shows only in the next batch. It counts while the course has one undecided.
    latest: u32,
    /// Room for the index of each record that a mispredicted branch led to.
    surprises: Vec<usize>,
}

fn number(word: &AtomicU64) -> u32 {
    Record::read(word).number()
}

/// Notes the surprises, and says how many there are.
#[inline(never)]
fn predict(
    predictor: &mut Predictor,
    course: &mut Course,
    segments: &'static [Segment],
    records: &[AtomicU64],
    surprises: &mut [usize],
) -> usize {
    let way_out = |segment: &Segment| (segment.branch, segment.next_pc());
    let (mut branch, mut next_pc) = course.undecided.map_or((Branch::default(), 0), way_out);
    let (mut from, mut history, mut count) = (course.undecided.unwrap_or(&segments[0]), course.history, 0);
    for (index, word) in records.iter().enumerate() {
        let segment = &segments[number(word) as usize];
        let missed = match branch.is_indirect() {
            true => predictor.misses_target(from.last_pc(), segment.pc),
            false => predictor.misses_direction(branch, &mut history, segment.pc != next_pc),
        };
        if missed {
            surprises[count] = index;
            count += 1;
        }
        (from, (branch, next_pc)) = (segment, way_out(segment));
    }
    (course.undecided, course.history) = (Some(from), history);
    count
}

/// Counts runs up to a segment that may have missed a cache, whose index it gives.
#[inline(always)]
fn count_hits(
    code: &mut FirstLevel,
    course: &mut Course,
    (segments, runs): (&[Segment], &mut [u64]),
    records: &[AtomicU64],
    next_data_miss: usize,
) -> Option<usize> {
    let (mut now, mut accesses, runs) = (course.now, course.accesses, &mut runs[..segments.len()]);
    let stop = records.iter().map(|word| number(word) as usize).position(|number| {
        let segment = &segments[number];
        runs[number] += 1;
        accesses += segment.traced_addresses();
        next_data_miss < accesses || !code.holds(segment.lines, &mut now)
    });
    (course.now, course.accesses) = (now, accesses);
    stop
}

impl Ledger {
    /// Runs a batch's records, after [its accesses](Self::run_accesses).
    pub fn run_all(&mut self, mut records: &[AtomicU64]) {
        let (segments, Some(last)) = (self.segments.all(), records.last()) else { return };
        self.flat.runs.resize(segments.len(), 0);
        if let Some(predictor) = &mut self.core.predictor {
            self.flat.surprises.resize(self.flat.surprises.len().max(records.len()), 0);
            for at in 0..predict(predictor, &mut self.course, segments, records, &mut self.flat.surprises) {
                let before = self.flat.surprises[at].checked_sub(1);
                let cell = self.admit(0, before.map_or(self.flat.latest, |index| number(&records[index])));
                self.cells[cell.0 as usize + MISPREDICTED] += 1;
            }
            (self.flat.latest, self.course.place) = (number(last), super::key_and_place(0, number(last)).1);
        }
        if self.segments.lines.is_none() {
            records.iter().for_each(|word| self.flat.runs[number(word) as usize] += 1);
            records = &[];
        }
        while let Some(index) = count_hits(
            &mut self.core.code,
            &mut self.course,
            (segments, &mut self.flat.runs),
            records,
            self.data_misses.next,
        ) {
            let number = number(&records[index]);
            let (cell, segment) = (self.admit(0, number), &segments[number as usize]);
            if !self.core.code.holds(segment.lines, &mut self.course.now) {
                self.course.now = self.fetch(cell, segment, self.course.now);
            }
            self.charge_data_misses(cell, segment, self.course.accesses);
            records = &records[index + 1..];
        }
        // An irregular segment may come next, and settles the branch by its place.
        self.admit(0, number(last));
    }

    pub(super) fn settle_flat(&mut self) {
        for (number, runs) in (0..).zip(std::mem::take(&mut self.flat.runs)).filter(|&(_, runs)| runs > 0) {
            let cell = self.admit(0, number);
            self.cells[cell.0 as usize + RUNS] += runs;
        }
    }
}
