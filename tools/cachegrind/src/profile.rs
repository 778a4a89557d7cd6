//! From counts by segment to the profile's file.

use crate::Cachegrind;
use crate::simulation::Findings;
use rustc_hash::FxHashMap;
use vakt_engine::lock;
use vakt_profiles::costs::{Costs, Position};
use vakt_profiling::Event::{self, Bc, Bcm, Bi, Bim, D1mr, D1mw, DLmr, DLmw, Dr, Dw, I1mr, ILmr, Ir};
use vakt_profiling::{Machine, Places, Segment, command, finish_with, write_file};

struct Profile {
    costs: Costs,
    places: Places,
    /// By the segments' owner.
    functions: FxHashMap<u32, usize>,
}

impl Profile {
    /// `costs` has those of each instruction.
    fn add<'a>(&mut self, segment: &Segment, costs: impl Iterator<Item = &'a [u64]>) {
        let function =
            *self.functions.entry(segment.owner).or_insert_with(|| self.costs.function(self.places.identity(segment)));
        if !self.places.has_lines(segment) {
            let function = &mut self.costs.functions[function];
            let at = Position { file: function.identity.file.clone(), ..Position::default() };
            return costs.for_each(|costs| function.add(&at, costs));
        }
        for (at, costs) in self.places.positions(segment).into_iter().zip(costs) {
            self.costs.functions[function].add(&Position { address: 0, ..at }, costs);
        }
    }
}

impl Cachegrind {
    fn events(&self) -> Vec<Event> {
        let (options, mut events) = (&self.process.options, vec![Ir]);
        events.extend([I1mr, ILmr, Dr, D1mr, DLmr, Dw, D1mw, DLmw].iter().filter(|_| options.cache_sim));
        events.extend([Bc, Bcm, Bi, Bim].iter().filter(|_| options.branch_sim));
        events
    }

    fn findings(&self) -> Findings {
        let mut all = Findings { misses: vec![[0; 2]; self.segments.probe_count()], ..Findings::default() };
        for simulation in self.simulations.all() {
            let mut simulation = lock(simulation);
            simulation.catch_up();
            all.add(&simulation.findings);
        }
        all
    }

    pub(crate) fn write_profile(&self) {
        let (process, events, mut findings) = (self.process, self.events(), self.findings());
        let mut costs = Costs::new(command(process), events.iter().map(|event| event.name()).collect());
        costs.description = self.machine.iter().flat_map(Machine::describe).collect();
        let mut profile =
            Profile { costs, places: Places::new(process, self.segments), functions: FxHashMap::default() };
        let (mut tallies, mut chosen) = (Vec::new(), Vec::new());
        let runs = lock(&self.counts).gather(self.segments, |_| true).to_vec();
        for ((number, segment), runs) in (0..).zip(self.segments.all()).zip(runs) {
            let misses = &mut findings.misses[segment.first_probe as usize..][..segment.probes.len()];
            let irregular = findings.irregular.get(&number);
            if runs > 0 || irregular.is_some() || misses.iter().any(|misses| misses[0] > 0) {
                segment.costs(runs, misses, irregular, &mut tallies);
                // The beginning of a segment that was cut short has the same probes.
                misses.fill([0; 2]);
                chosen.clear();
                chosen.extend(tallies.iter().flat_map(|tally| events.iter().map(|&event| tally[event as usize])));
                profile.add(segment, chosen.chunks(events.len()));
            }
        }
        let Profile { costs, places, .. } = profile;
        places.warn_if_incomplete();
        let path = process.options.cachegrind_out_file.expand(std::process::id());
        let is_written = write_file(process, &path, false, |out| costs.write_cachegrind(out));
        finish_with(process, is_written.then_some(&path), |most| [costs.rates(), costs.summary(most)].concat());
    }
}
