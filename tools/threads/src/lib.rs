//! Helgrind and DRD: one happens-before detector, with vector clocks.
//!
//! Each eight bytes of memory have a short `history` of accesses. Translated code consults only a `filter`, which says
//! that this thread has made this access since it last released anything; all others come to Rust. Until a second thread
//! exists, no access can race, and none is looked at.

mod access;
mod annotations;
mod atomics;
mod calls;
mod channels;
mod clock;
mod deliberate;
mod filter;
mod functions;
mod hindsight;
mod history;
mod instrument;
mod lanes;
mod locks;
mod objects;
mod order;
mod report;
mod strings;
mod worker;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use vakt_engine::{Extent, Needs, Process, Thread, Tool, ToolThread, lock};
use vakt_intercept::ProgramHeap;
use vakt_ir::{Block, Code, Version};
use vakt_symbols::Module;

pub const NEEDS: Needs = Needs { shadow: true, adds_code: true, table: vakt_ir::Place::TABLE_SIZE, ..Needs::NOTHING };

pub struct Detector {
    process: &'static Process,
    is_drd: bool,
    /// A second thread has been started.
    is_threaded: AtomicBool,
    heap: ProgramHeap,
    functions: functions::Functions,
    history: history::History,
    objects: objects::Objects,
    running: hindsight::Running,
    lanes: Mutex<lanes::Lanes>,
    tags: Mutex<filter::Tags>,
    order: Mutex<order::Order>,
    sources: Mutex<atomics::Sources>,
}

pub fn make(process: &'static Process) -> Result<Box<dyn Tool + Send>, String> {
    Ok(Box::new(Detector {
        process,
        is_drd: process.options.tool == vakt_options::Tool::Drd,
        is_threaded: false.into(),
        heap: ProgramHeap::new(process, 0, None)?,
        functions: Default::default(),
        history: history::History::new().ok_or("cannot reserve address space for the history of accesses")?,
        objects: Default::default(),
        running: Default::default(),
        lanes: Mutex::default(),
        tags: Mutex::default(),
        order: Mutex::default(),
        sources: Mutex::default(),
    }))
}

impl Detector {
    fn is_threaded(&self) -> bool {
        self.is_threaded.load(SeqCst)
    }

    fn checks_stacks(&self) -> bool {
        if self.is_drd { self.process.options.check_stack_var } else { self.process.options.check_stack_refs }
    }

    /// The memory begins a new life: its accesses, atomics and locks are forgotten.
    fn forget(&self, range: Range<u64>) {
        self.forget_history(range.clone());
        if self.is_threaded() {
            self.process.shadow().fill_lazily(range.start, range.end - range.start, filter::NO_TAG);
        }
    }

    fn forget_history(&self, range: Range<u64>) {
        self.history.clear(range, |granule| {
            self.objects.remove_within(granule).into_iter().for_each(|id| lock(&self.order).forget(id));
        });
    }
}

impl Tool for Detector {
    fn extent(&self, pc: u64, version: Version) -> Extent {
        if instrument::stand_in(self, pc, version).is_some() { Extent::StandIn } else { Extent::Long }
    }

    fn instrument(&self, block: &Block, code: &mut Code) {
        instrument::block(self, block, code);
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        Box::new(worker::Worker::new(self, thread))
    }

    fn module_loaded(&self, module: &Arc<Module>) {
        let is_c_library = self.heap.functions.module_loaded(module);
        self.functions.module_loaded(module, is_c_library);
    }

    fn module_unloaded(&self, module: &Arc<Module>) {
        self.heap.functions.module_unloaded(module);
        self.functions.hooks.forget(module);
        lock(&self.sources).forget(module.range());
    }

    fn memory_reset(&self, range: Range<u64>) {
        self.forget(range);
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _first = (lock(&self.sources), lock(&self.order), self.objects.lock_for_fork());
        let lanes = lock(&self.lanes);
        let _rest = (lanes.lock_for_fork(), lock(&self.tags), self.heap.lock_for_fork());
        fork();
    }

    fn block_near(&self, address: u64) -> Option<vakt_report::Block<'_>> {
        self.heap.blocks.block_at(address).map(|block| self.heap.describe(&block))
    }
}
