//! Callgrind: costs along the call graph.
//!
//! Translated code only writes a trace. A [`Recorder`] follows it with a stack of its own, which goes by the stack
//! pointer and not by pairs of calls and returns, so that `longjmp`, exceptions and tail calls leave it right.

mod dump;
mod graph;
mod harvest;
mod ledger;
mod misses;
mod monitor;
mod paths;
mod recorder;
mod rules;
mod trace;
mod worker;

use paths::Paths;
use recorder::Recorder;
use std::sync::Mutex;
use trace::Trace;
use vakt_engine::{Process, Thread, Tool, ToolThread};
use vakt_ir::{Block, Code, Leg};
use vakt_options::{Options, SystemTime};
use vakt_profiling::Event::{self, *};
use vakt_profiling::{EVENTS, Lister, Machine, Pool, Segments, Switch, USUAL_EVENTS, check_writable};

pub use vakt_profiling::NEEDS;

/// It keeps the first `WIDTH` events of a [`Tally`](vakt_profiling::Tally): one, the usual ones, or all.
struct Callgrind<const WIDTH: usize> {
    process: &'static Process,
    segments: &'static Segments,
    paths: &'static Paths,
    machine: Machine,
    switch: Switch,
    events: Vec<Event>,
    recorders: Pool<Recorder<WIDTH>>,
    /// Taken before any recorder's lock.
    dumps: Mutex<dump::Dumps>,
}

fn events(options: &Options) -> Vec<Event> {
    let groups: [(bool, &[Event]); 8] = [
        (true, &[Ir]),
        (options.cache_sim, &[Dr, Dw, I1mr, D1mr, D1mw, ILmr, DLmr, DLmw]),
        (options.cache_sim && options.simulate_wb, &[ILdmr, DLdmr, DLdmw]),
        (options.branch_sim, &[Bc, Bcm, Bi, Bim]),
        (options.cache_sim && options.cacheuse, &[AcCost1, SpLoss1, AcCost2, SpLoss2]),
        (options.collect_bus, &[Ge]),
        (options.collect_systime != SystemTime::No, &[SysCount, SysTime]),
        (options.collect_systime == SystemTime::Nanoseconds, &[SysCpuTime]),
    ];
    groups.into_iter().filter(|group| group.0).flat_map(|group| group.1).copied().collect()
}

pub fn make(process: &'static Process) -> Result<Box<dyn Tool + Send>, String> {
    check_writable(&process.options.callgrind_out_file)?;
    let segments = Box::leak(Box::new(Segments::new(process)?));
    segments.modifying_writes = true;
    let paths = Box::leak(Box::new(Paths::new()?));
    Ok(match events(&process.options).into_iter().map(|event| event as usize).max() {
        Some(0) => Box::new(Callgrind::<1>::new(process, segments, paths)),
        Some(..USUAL_EVENTS) => Box::new(Callgrind::<USUAL_EVENTS>::new(process, segments, paths)),
        _ => Box::new(Callgrind::<EVENTS>::new(process, segments, paths)),
    })
}

impl<const WIDTH: usize> Callgrind<WIDTH> {
    fn new(process: &'static Process, segments: &'static Segments, paths: &'static Paths) -> Self {
        let options = &process.options;
        Self {
            process,
            segments,
            paths,
            machine: Machine::new(options),
            switch: Switch::new(options.instr_atstart),
            events: events(options),
            recorders: Pool::default(),
            dumps: Mutex::default(),
        }
    }
}

impl<const WIDTH: usize> Tool for Callgrind<WIDTH> {
    fn allows_traces(&self) -> bool {
        true
    }

    fn instrument(&self, block: &Block, code: &mut Code) {
        if self.switch.is_on() {
            Trace::instrument(&self.process.options, self.segments, block, code)
        } else {
            code.copy(block)
        }
    }

    fn improve_trace(&self, legs: &mut [Leg]) {
        if WIDTH == 1 && self.switch.is_on() && !recorder::is_watchful(&self.process.options) {
            self.paths.join(self.segments, legs);
        } else {
            Lister::improve_trace(legs);
        }
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        Box::new(worker::Worker::new(self, thread))
    }

    fn monitor_commands(&self) -> &'static [&'static str] {
        monitor::COMMANDS
    }

    fn monitor(&self, thread: &mut Thread, name: &str, arguments: &[&str]) -> Result<String, String> {
        self.run_command(thread, name, arguments)
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _dumps = vakt_engine::lock(&self.dumps);
        self.recorders.with_locks_held(fork);
    }
}
