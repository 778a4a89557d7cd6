//! Cachegrind: instructions by source line, and on request the misses of simulated caches and branch predictors.
#![forbid(unsafe_code)]

mod counts;
mod profile;
mod simulation;
mod worker;

use std::sync::Mutex;
use vakt_engine::{Process, Thread, Tool, ToolThread, lock};
use vakt_ir::{Block, Code, Leg};
use vakt_profiling::{Irregular, Lister, Machine, Pool, Segments, Switch, check_writable};

pub use vakt_profiling::NEEDS;

struct Cachegrind {
    process: &'static Process,
    segments: &'static Segments,
    switch: Switch,
    counts: Mutex<counts::Counts>,
    /// If anything is simulated.
    machine: Option<Machine>,
    simulations: Pool<simulation::Simulation>,
}

pub fn make(process: &'static Process) -> Result<Box<dyn Tool + Send>, String> {
    let options = &process.options;
    check_writable(&options.cachegrind_out_file)?;
    Ok(Box::new(Cachegrind {
        process,
        segments: Box::leak(Box::new(Segments::new(process)?)),
        switch: Switch::new(options.instr_at_start),
        counts: Mutex::default(),
        machine: (options.cache_sim || options.branch_sim).then(|| Machine::new(options)),
        simulations: Pool::default(),
    }))
}

impl Tool for Cachegrind {
    fn allows_traces(&self) -> bool {
        true
    }

    fn instrument(&self, block: &Block, code: &mut Code) {
        let divided = self.switch.is_on().then(|| self.segments.divide(block)).flatten();
        let Some(divided) = divided else { return code.copy(block) };
        let mut lister = Lister::new(&self.process.options, true, &simulation::label);
        for (number, segment, indexes) in divided {
            if segment.is_irregular {
                Irregular::instrument(code, number, indexes.start);
                continue;
            }
            for index in indexes.clone() {
                code.begin(index);
                if index == indexes.start {
                    counts::count(code, number);
                }
                lister.execute(code, segment, index - indexes.start, &block.instructions[indexes.clone()]);
            }
        }
    }

    fn improve_trace(&self, legs: &mut [Leg]) {
        Lister::improve_trace(legs);
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        Box::new(worker::Worker::new(self, thread))
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _counts = lock(&self.counts);
        self.simulations.with_locks_held(fork);
    }
}
