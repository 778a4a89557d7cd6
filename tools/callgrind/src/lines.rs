//! `--simulate-wb` and `--cacheuse`. A line is charged to the code that loaded it, in the context of that time, so
//! each access is simulated only when its record is run.

use crate::ledger::Cell;
use crate::misses::Misses;
use crate::trace::Record;
use rustc_hash::FxHashMap;
use vakt_profiling::Event::{Bc, Bcm, Bi, Bim};
use vakt_profiling::{Lines, Payer, Segment, Tally, add_tally};

/// The costs that come from [`Lines`], for each instruction of each cell.
#[derive(Default)]
pub struct LineCosts {
    by_payer: FxHashMap<Payer, Tally>,
    /// One record's probes and their addresses.
    accesses: Vec<(u8, u64)>,
}

pub fn payer(cell: Cell, instruction: u8) -> Payer {
    u64::from(cell.0) << 8 | u64::from(instruction)
}

impl LineCosts {
    /// Simulates a record's accesses. With a `clock`, they count.
    pub fn run(
        &mut self,
        lines: &mut Lines,
        (cell, segment): (Cell, &Segment),
        (record, listed): (Record, &Misses),
        mut clock: Option<&mut Tally>,
    ) {
        self.accesses.clear();
        self.accesses.extend(listed.of(record).map(|entry| (entry.probe, entry.address)));
        self.accesses.sort_unstable();
        for &(probe, address) in &self.accesses {
            let probe = segment.probes[usize::from(probe)];
            let payer = payer(cell, probe.instruction);
            lines.payer = clock.is_some().then_some(payer);
            let events = match probe.event {
                Bc => &[Bcm],
                Bi => &[Bim],
                event => lines.access(event, address, probe.size.into(), 1),
            };
            if let Some(clock) = clock.as_deref_mut().filter(|_| !events.is_empty()) {
                for sums in [self.by_payer.entry(payer).or_default(), clock] {
                    events.iter().for_each(|&event| sums[event as usize] += 1);
                }
            }
        }
    }

    /// Adds the costs of the lines that have been evicted. The calls that loaded them are over, so no clock has them.
    pub fn collect(&mut self, lines: &mut Lines) {
        lines.take_bills(|payer, costs| add_tally(self.by_payer.entry(payer).or_default(), costs));
    }

    /// For each of so many instructions of a cell that has any: its index and its costs.
    pub fn of(&self, cell: Cell, length: u8) -> impl Iterator<Item = (usize, &Tally)> {
        let length = if self.by_payer.is_empty() { 0 } else { length };
        (0..length).filter_map(move |index| Some((index.into(), self.by_payer.get(&payer(cell, index))?)))
    }

    pub fn zero(&mut self) {
        self.by_payer.clear();
    }
}
