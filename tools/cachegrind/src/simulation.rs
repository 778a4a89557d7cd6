//! What the simulation has found.

use rustc_hash::FxHashMap;
use vakt_ir::{Code, Place};
use vakt_profiling::{Core, EVENTS, Irregular, Machine, Segment, Segments, Tally, add_tally};

/// An entry's label is the number of its probe.
pub fn label(code: &mut Code, word: Place, byte: u8, (segment, probe): (&Segment, usize)) {
    code.store(word, 4, (u64::from(segment.first_probe) + probe as u64) << 8 | u64::from(byte));
}

#[derive(Default)]
pub struct Findings {
    /// Of each probe, at the first level and at the last.
    pub misses: Vec<[u64; 2]>,
    /// All the costs of each irregular segment.
    pub irregular: FxHashMap<u32, Tally>,
}

impl Findings {
    fn add_irregular(&mut self, segment: u32, costs: &Tally) {
        add_tally(self.irregular.entry(segment).or_insert([0; EVENTS]), costs);
    }

    /// These must have room for the other's probes.
    pub fn add(&mut self, other: &Self) {
        let pairs = self.misses.as_flattened_mut().iter_mut().zip(other.misses.as_flattened());
        pairs.for_each(|(sum, count)| *sum += count);
        other.irregular.iter().for_each(|(&segment, costs)| self.add_irregular(segment, costs));
    }
}

/// One thread's, and then another's.
pub struct Simulation {
    pub core: Core,
    pub findings: Findings,
    segments: &'static Segments,
}

impl Simulation {
    pub fn new(machine: &Machine, segments: &'static Segments) -> Self {
        Self { core: machine.core(), findings: Findings::default(), segments }
    }

    #[inline(never)]
    pub fn catch_up(&mut self) {
        self.findings.misses.resize(self.segments.probe_count(), [0; 2]);
        let misses = &mut self.findings.misses[..];
        self.core.run(|miss| {
            misses[miss.label as usize].iter_mut().zip(miss.counts()).for_each(|(sum, count)| *sum += count);
        });
    }

    pub fn run_irregular(&mut self, segment: u32, irregular: &Irregular) {
        let costs = self.core.run_irregular(&self.segments.all()[segment as usize], irregular, None);
        self.findings.add_irregular(segment, &costs);
    }
}
