//! Massif: how much memory the program holds over time, and who allocated it.
#![forbid(unsafe_code)]

mod history;
mod monitor;
mod pages;
mod profile;
mod stacks;
mod worker;

use history::History;
use std::sync::Arc;
use vakt_engine::{BusyLock, Extent, Needs, Process, Thread, Tool, ToolThread};
use vakt_ir::{Block, Code, Leg, Version};
use vakt_leaks::{Inspector, Owners};
use vakt_options::TimeUnit;
use vakt_profiling::check_writable;
use vakt_profiling::heap::{Clock, Heap};
use vakt_symbols::Module;

pub const NEEDS: Needs = Needs { table: 0, ..vakt_profiling::NEEDS };

struct Massif {
    process: &'static Process,
    /// With pages as the heap it is told of no module, so the program keeps its own `malloc`.
    heap: Heap,
    history: BusyLock<History>,
    owners: Owners,
}

pub fn make(process: &'static Process) -> Result<Box<dyn Tool + Send>, String> {
    check_writable(&process.options.massif_out_file)?;
    let (heap, history) = (Heap::new(process, u64::MAX)?, BusyLock::new(History::new(process)));
    Ok(Box::new(Massif { process, heap, history, owners: Owners::default() }))
}

impl Massif {
    /// Nothing here tells a pointer from stale bytes.
    fn inspector(&self) -> Inspector<'_> {
        Inspector::new(self.process, &self.heap.program, |_| true)
    }

    fn measures_blocks(&self) -> bool {
        self.process.options.heap && !self.process.options.pages_as_heap
    }
}

impl Tool for Massif {
    fn allows_traces(&self) -> bool {
        true
    }

    fn extent(&self, pc: u64, version: Version) -> Extent {
        self.heap.extent(pc, version)
    }

    fn instrument(&self, block: &Block, code: &mut Code) {
        let options = &self.process.options;
        // Following a stack takes the registers, which a shortcut does not have.
        self.heap.instrument(block, code, !options.stacks, |code, index| {
            if options.time_unit == TimeUnit::Instructions {
                Clock::instrument(block, code, index);
            }
            if options.stacks {
                stacks::instrument(block, code, index);
            }
        });
    }

    fn improve_trace(&self, legs: &mut [Leg]) {
        Clock::improve_trace(legs);
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        Box::new(worker::Worker::new(self, thread))
    }

    fn module_loaded(&self, module: &Arc<Module>) {
        if self.measures_blocks() {
            self.heap.module_loaded(module);
        }
    }

    fn module_unloaded(&self, module: &Arc<Module>) {
        self.heap.module_unloaded(module);
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _locks = (self.history.lock(), self.heap.program.lock_for_fork(), self.owners.lock_for_fork());
        fork();
    }

    fn monitor_commands(&self) -> &'static [&'static str] {
        monitor::COMMANDS
    }

    fn monitor(&self, thread: &mut Thread, name: &str, arguments: &[&str]) -> Result<String, String> {
        self.run_command(thread, name, arguments)
    }

    fn cleanup_functions(&self) -> Vec<u64> {
        self.heap.cleanup_functions()
    }
}
