//! Cachegrind: instructions by source line, and on request the misses of simulated caches and branch predictors.
#![forbid(unsafe_code)]

mod counting;
mod simulating;

use rustc_hash::FxHashMap;
use vakt_engine::{Process, Tool};
use vakt_profiles::costs::{Costs, Position};
use vakt_profiling::{Event, Places, Segment, Segments, Switch, check_writable, command, finish_with, write_file};

pub use vakt_profiling::NEEDS;

const START_INSTRUMENTATION: u64 = u32::from_be_bytes(*b"CG\0\0") as u64;
const STOP_INSTRUMENTATION: u64 = START_INSTRUMENTATION + 1;

pub fn make(process: &'static Process) -> Result<Box<dyn Tool + Send>, String> {
    let options = &process.options;
    check_writable(&options.cachegrind_out_file)?;
    let segments = Box::leak(Box::new(Segments::new(process)?));
    let run = Run { process, segments, switch: Switch::new(options.instr_at_start) };
    Ok(match options.cache_sim || options.branch_sim {
        true => Box::new(simulating::Simulating::new(run)),
        false => Box::new(counting::Counting::new(run)),
    })
}

/// What both forms of the tool have.
struct Run {
    process: &'static Process,
    segments: &'static Segments,
    switch: Switch,
}

impl Run {
    fn answer(&self, request: u64) -> Option<u64> {
        [START_INSTRUMENTATION, STOP_INSTRUMENTATION].contains(&request).then(|| {
            self.switch.set(self.process, request == START_INSTRUMENTATION);
            0
        })
    }

    fn profile(&self, events: &[Event]) -> Profile {
        let costs = Costs::new(command(self.process), events.iter().map(|event| event.name()).collect());
        Profile { costs, places: Places::new(self.process, self.segments), functions: FxHashMap::default() }
    }

    fn finish(&self, Profile { costs, places, .. }: Profile) {
        places.warn_if_incomplete();
        let path = self.process.options.cachegrind_out_file.expand(std::process::id());
        let is_written = write_file(self.process, &path, false, |out| costs.write_cachegrind(out));
        finish_with(self.process, is_written.then_some(&path), |most| [costs.rates(), costs.summary(most)].concat());
    }
}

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
            return costs.take(segment.length.into()).for_each(|costs| function.add(&at, costs));
        }
        for (at, costs) in self.places.positions(segment).into_iter().zip(costs) {
            self.costs.functions[function].add(&Position { address: 0, ..at }, costs);
        }
    }
}
