//! DHAT: for each place that allocates, how long its blocks live and how their bytes are used.
#![forbid(unsafe_code)]

mod copies;
mod counters;
mod ledger;
mod members;
mod profile;
mod worker;

use copies::Copies;
use ledger::Ledger;
use std::sync::{Arc, Mutex};
use vakt_engine::{Extent, Needs, Process, Thread, Tool, ToolThread, lock};
use vakt_ir::{Block, Code, Version};
use vakt_options::DhatMode;
use vakt_profiling::check_writable;
use vakt_profiling::heap::{Clock, Heap};
use vakt_symbols::Module;

pub const NEEDS: Needs = Needs { table: 0, kernel_accesses: true, ..vakt_profiling::NEEDS };

struct Dhat {
    process: &'static Process,
    mode: DhatMode,
    /// Only in the heap mode is it told of modules; otherwise the program keeps its own `malloc`.
    heap: Heap,
    heap_start: u64,
    copies: Copies,
    ledger: Mutex<Ledger>,
}

pub fn make(process: &'static Process) -> Result<Box<dyn Tool + Send>, String> {
    check_writable(&process.options.dhat_out_file)?;
    let heap_start = process.tool_heap().map_or(0, |range| range.start);
    let heap = Heap::new(process, 1 << counters::heap_bits(heap_start))?;
    let ledger = Mutex::new(Ledger::new(counters::Counters::new(process, heap_start)?));
    Ok(Box::new(Dhat { process, mode: process.options.mode, heap, heap_start, copies: Copies::default(), ledger }))
}

impl Tool for Dhat {
    fn allows_traces(&self) -> bool {
        true
    }

    fn extent(&self, pc: u64, version: Version) -> Extent {
        self.heap.extent(pc, version)
    }

    fn instrument(&self, block: &Block, code: &mut Code) {
        self.heap.instrument(block, code, false, |code, index| {
            Clock::instrument(block, code, index);
            match self.mode {
                DhatMode::Heap => counters::instrument(self.heap_start, &block.instructions[index], code),
                DhatMode::Copy => self.copies.instrument(&block.instructions[index], code),
                DhatMode::AdHoc => {}
            }
        });
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        Box::new(worker::Worker::new(self, thread))
    }

    fn module_loaded(&self, module: &Arc<Module>) {
        match self.mode {
            DhatMode::Heap => self.heap.module_loaded(module),
            DhatMode::Copy => self.copies.module_loaded(module),
            DhatMode::AdHoc => {}
        }
    }

    fn module_unloaded(&self, module: &Arc<Module>) {
        self.heap.module_unloaded(module);
        self.copies.module_unloaded(module);
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _locks = (lock(&self.ledger), self.heap.program.lock_for_fork());
        fork();
    }

    fn cleanup_functions(&self) -> Vec<u64> {
        self.heap.cleanup_functions()
    }
}
