//! Memcheck: which bytes the program may touch, and which bits hold a value. Addrcheck is the first half alone.
//!
//! Each block has two versions. The *fast* one only makes sure that nothing is undefined or forbidden, and at the first
//! sign of either goes over to the *full* one, which follows every bit up to the next branch.
#![forbid(unsafe_code)]

mod access;
mod allocation;
mod branches;
mod evaluation;
mod hoisted;
mod hooks;
mod instrument;
mod kernel;
mod large_blocks;
mod leaks;
mod library;
mod origin;
mod registers;
mod requests;
mod resumed;
mod soft_floats;
mod stack;
mod state;
mod strings;
mod variables;
mod watched;
mod worker;

use hooks::Functions;
use state::{FORBIDDEN, State};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use vakt_bounds::Bounds;
use vakt_engine::{Extent, Needs, Process, Thread, Tool, ToolThread};
use vakt_intercept::ProgramHeap;
use vakt_ir::{Block, Code, Leg, Version};
use vakt_leaks::{Losses, Owners};
use vakt_symbols::Module;
use worker::Worker;

pub const NEEDS: Needs = Needs { shadow: true, adds_code: true, kernel_accesses: true, table: vakt_bounds::TABLE_SIZE };

pub struct Memcheck {
    process: &'static Process,
    tracks_values: bool,
    tracks_origins: bool,
    state: State,
    heap: ProgramHeap,
    large_blocks: large_blocks::LargeBlocks,
    functions: Functions,
    bounds: Option<Bounds>,
    losses: Option<Losses>,
    meeting_places: hoisted::MeetingPlaces,
    owners: Owners,
    records: requests::Records,
    /// The program has called `exit`, so its C library expects to be wound up.
    is_exiting: AtomicBool,
    /// Of each helper, by the threads that have ended.
    calls: [AtomicU64; worker::helper::NAMES.len()],
}

pub fn make(process: &'static Process) -> Result<Box<dyn Tool + Send>, String> {
    let options = &process.options;
    let tracks_values = options.undef_value_errors && options.tool != vakt_options::Tool::Addrcheck;
    if options.track_origins && !tracks_values {
        return Err("--track-origins=yes has nothing to track with --tool=addrcheck".into());
    }
    let checks_variables = match options.tool {
        vakt_options::Tool::Memcheck => options.check_variables,
        tool => tool == vakt_options::Tool::Sgcheck,
    };
    Ok(Box::new(Memcheck {
        bounds: checks_variables.then(|| Bounds::new(process, options.tool == vakt_options::Tool::Sgcheck)),
        losses: options
            .track_leaks
            .then(|| Losses::new(process, worker::helper::LOSS, registers::LOSSES, state::DESTROYED)),
        meeting_places: Default::default(),
        owners: Owners::default(),
        process,
        tracks_values,
        tracks_origins: options.track_origins,
        state: State::new(process.shadow()),
        heap: ProgramHeap::new(process, options.freelist_vol, Some(FORBIDDEN))?,
        large_blocks: Default::default(),
        functions: Functions::default(),
        records: requests::Records::default(),
        is_exiting: false.into(),
        calls: Default::default(),
    }))
}

impl Tool for Memcheck {
    fn allows_traces(&self) -> bool {
        true
    }

    fn extent(&self, pc: u64, version: Version) -> Extent {
        instrument::extent(self, pc, version)
    }

    fn instrument(&self, block: &Block, code: &mut Code) {
        instrument::block(self, block, code);
        self.losses.iter().for_each(|losses| losses.instrument(&self.heap, block, code));
        self.meeting_places.instrument(block, code);
    }

    fn improve_trace(&self, legs: &mut [Leg]) {
        // `--track-leaks` needs every frame marked, since it takes what is defined for a pointer.
        if self.losses.is_none() {
            instrument::improve_trace(legs);
        }
    }

    fn is_successor(&self, version: Version) -> bool {
        instrument::is_successor(version)
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        Box::new(Worker::new(self, thread))
    }

    fn module_loaded(&self, module: &Arc<Module>) {
        let is_c_library = self.heap.functions.module_loaded(module);
        self.functions.module_loaded(self.process, module, is_c_library);
        self.losses.iter().for_each(|losses| losses.module_loaded(module));
        if let Some(bounds) = &self.bounds {
            bounds.module_loaded(module);
        }
        if self.bounds.is_some() || self.checks_printed_overlap() {
            self.functions.watch_library(module, is_c_library);
        }
    }

    fn module_unloaded(&self, module: &Arc<Module>) {
        self.heap.functions.module_unloaded(module);
        self.functions.module_unloaded(module);
        self.losses.iter().for_each(|losses| losses.module_unloaded(module));
    }

    fn memory_reset(&self, range: Range<u64>) {
        if self.heap.blocks.owns(range.start) {
            self.state.define_if_allowed(range);
        } else {
            self.state.shadow.fill_lazily(range.start, range.end - range.start, state::DEFINED);
        }
    }

    fn memory_moved(&self, from: Range<u64>, to: u64) {
        if self.state.first_not_defined(from.clone()).is_some() {
            self.state.copy(to, from.start, from.end - from.start);
        }
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _records = (vakt_engine::lock(&self.records.all), vakt_engine::lock(&self.meeting_places.all));
        let _locks = (self.heap.lock_for_fork(), self.state.lock_for_fork());
        let _bounds = self.bounds.as_ref().map(Bounds::lock_for_fork);
        let _leaks = (self.owners.lock_for_fork(), self.losses.as_ref().map(Losses::lock_for_fork));
        fork();
    }

    fn block_near(&self, address: u64) -> Option<vakt_report::Block<'_>> {
        self.block_blamed(address, address).map(|block| self.heap.describe(&block))
    }

    fn debugger_wrote(&self, range: Range<u64>) {
        self.state.define_if_allowed(range);
    }

    fn monitor_commands(&self) -> &'static [&'static str] {
        requests::COMMANDS
    }

    fn monitor(&self, thread: &mut Thread, name: &str, arguments: &[&str]) -> Result<String, String> {
        self.run_command(thread, name, arguments)
    }

    fn cleanup_functions(&self) -> Vec<u64> {
        let is_due = self.is_exiting.load(Relaxed) && leaks::shows_what_is_kept(&self.process.options);
        if is_due { self.functions.cleanup(&self.process.options) } else { Vec::new() }
    }
}
