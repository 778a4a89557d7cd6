//! The misses of a batch. They are found before its records are run, and hung on those that they belong to.

use crate::trace::{self, Record};
use std::sync::atomic::AtomicU64;
use vakt_ir::{Code, Place};
use vakt_profiling::{Core, Event, Segment};

/// An entry's label is a byte for its probe's index, one for its event, a spare one, and two for its record.
pub fn label(code: &mut Code, word: Place, byte: u8, (segment, probe): (&Segment, usize)) {
    code.store(word, 4, u64::from_le_bytes([byte, probe as u8, segment.probes[probe].event as u8, 0, 0, 0, 0, 0]));
    let record = trace::latest_record(code, segment);
    code.store(word.plus(4), 2, record);
}

#[derive(Clone, Copy)]
pub struct Miss {
    pub probe: u8,
    pub event: u8,
    /// It missed the last level too.
    pub again: bool,
    /// With [`Core::lines`], that is not known until this fill of theirs has been completed.
    pub fill: u32,
    /// The number of the record's next miss, or 0.
    next: u32,
}

/// They are numbered from 1.
#[derive(Default)]
pub struct Misses(Vec<Miss>);

impl Misses {
    /// `records` has the whole batch.
    #[inline(never)]
    pub fn find(&mut self, core: &mut Core, records: &[AtomicU64]) {
        if core.lines.is_some() {
            let is_write = |label: u64| label.to_le_bytes()[1] == Event::Dw as u8;
            core.run_lines(is_write, |label, fill| self.hang(records, label, false, fill as u32));
        } else {
            core.run(|miss| self.hang(records, miss.label, miss.again, 0));
        }
    }

    #[inline(always)]
    fn hang(&mut self, records: &[AtomicU64], label: u64, again: bool, fill: u32) {
        let [probe, event, _, low, high, ..] = label.to_le_bytes();
        let offset = u16::from_le_bytes([low, high]).wrapping_sub(records.as_ptr().addr() as u16);
        if let Some(word) = records.get(usize::from(offset) / 8) {
            let record = Record::read(word);
            self.0.push(Miss { probe, event, again, fill, next: record.first_miss() });
            record.with_first_miss(self.0.len() as u32).write(word);
        }
    }

    #[inline(always)]
    pub fn of(&self, record: Record) -> impl Iterator<Item = Miss> {
        let numbered = |number: u32| self.0.get((number as usize).wrapping_sub(1)).copied();
        std::iter::successors(numbered(record.first_miss()), move |miss| numbered(miss.next))
    }

    /// Gives the first of a new chain, of the record's misses at so many of its probes.
    pub fn keep(&mut self, record: Record, probes: usize) -> u32 {
        let kept = Vec::from_iter(self.of(record).filter(|miss| usize::from(miss.probe) < probes));
        kept.into_iter().rfold(0, |next, miss| {
            self.0.push(Miss { next, ..miss });
            self.0.len() as u32
        })
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
