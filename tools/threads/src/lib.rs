//! Helgrind and DRD: the detector of `vakt-races`, fed from an unmodified program.
//!
//! Translated code consults a `filter`, which says that this thread has made this access since it last released anything,
//! and `runs`, which gather accesses that follow one another in memory. Hot code puts others in a `queue`, and the rest
//! come to Rust. Until a second thread exists, no access can race, and none is looked at. A binary does not say which
//! moves are atomic, so `evidence` does.

mod access;
mod annotations;
mod calls;
mod catching_up;
mod deliberate;
mod diagnostics;
mod evidence;
mod filter;
mod functions;
mod handlers;
mod instrument;
mod kernel;
mod library;
mod manner;
mod objects;
mod queue;
mod report;
mod runs;
mod slots;
mod source_text;
mod updates;
mod worker;

use rustc_hash::FxHashMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use vakt_engine::{Extent, Needs, Process, Thread, Tool, ToolThread, lock};
use vakt_intercept::ProgramHeap;
use vakt_ir::{Block, Code, Version};
use vakt_options::{HistoryLevel, Options, Personality};
use vakt_races::{Birth, Detector, Settings};
use vakt_symbols::Module;

pub const NEEDS: Needs = Needs { shadow: true, adds_code: true, table: queue::TABLE_SIZE, ..Needs::NOTHING };

/// What all threads share.
pub struct ThreadChecker {
    process: &'static Process,
    is_drd: bool,
    detector: Detector,
    heap: ProgramHeap,
    functions: functions::Functions,
    /// For the threads that have been spawned and have not begun, by number.
    births: Mutex<FxHashMap<u32, Birth>>,
    /// The main thread's thread pointer, under which it is known, since no creator tells its handle.
    main_pointer: std::sync::OnceLock<u64>,
    tags: Mutex<filter::Tags>,
    evidence: Mutex<evidence::Known>,
    /// Counts the instructions that may make runs, so that neighbours get different slots.
    run_makers: AtomicUsize,
    /// This process is the child of a `fork`.
    has_forked: AtomicBool,
    diagnostics: Option<diagnostics::Diagnostics>,
}

struct EnginePages;

// SAFETY: the engine's reserve is page-aligned, zeroed and never taken back.
unsafe impl vakt_heap::Host for EnginePages {
    fn reserve(length: usize) -> Option<NonNull<u8>> {
        vakt_engine::reserve(length)
    }

    fn yield_now() {
        std::thread::yield_now();
    }
}

fn settings(options: &Options, is_drd: bool) -> Settings {
    let limits = [options.exclusive_threshold, options.shared_threshold];
    Settings {
        knows_atomics: false,
        checks_lock_order: !is_drd && options.track_lockorders,
        checks_signal_holds_mutex: if is_drd {
            options.report_signal_unlocked
        } else {
            options.check_cond_signal_mutex
        },
        checks_freed_locks: is_drd || options.personality == Personality::Vakt,
        reports_first_race_only: options.first_race_only,
        reports_use_after_free: false,
        longest_holds: limits.map(|limit| limit.filter(|&limit| limit > 0)),
        history_depth: if options.history_level == HistoryLevel::Full { options.history_backtrace_size } else { 1 },
    }
}

pub fn make(process: &'static Process) -> Result<Box<dyn Tool + Send>, String> {
    let is_drd = process.options.tool == vakt_options::Tool::Drd;
    let detector = Detector::new::<EnginePages>(settings(&process.options, is_drd));
    Ok(Box::new(ThreadChecker {
        process,
        is_drd,
        detector: detector.ok_or("cannot reserve address space for the history of accesses")?,
        heap: ProgramHeap::new(process, 0, None)?,
        functions: Default::default(),
        births: Mutex::default(),
        main_pointer: Default::default(),
        tags: Mutex::default(),
        evidence: Mutex::new(evidence::Known::new(&process.options)),
        run_makers: 0.into(),
        has_forked: false.into(),
        diagnostics: diagnostics::Diagnostics::new(&process.options),
    }))
}

impl ThreadChecker {
    fn checks_stacks(&self) -> bool {
        if self.is_drd { self.process.options.check_stack_var } else { self.process.options.check_stack_refs }
    }

    /// Whether unjoined threads and a spoiled `errno` are findings. Valgrind's tools mind neither.
    fn minds_tidiness(&self) -> bool {
        self.process.options.personality == Personality::Vakt
    }

    fn is_users(&self, pc: u64) -> bool {
        self.process.modules.find(pc).is_some_and(|module| !module.is_system_library())
    }

    /// The memory begins a new life: its accesses, atomics and locks are forgotten.
    fn forget(&self, range: Range<u64>) {
        self.detector.forget(range.clone());
        self.clear_tags(range);
    }

    #[inline]
    fn clear_tags(&self, range: Range<u64>) {
        if self.detector.has_threads() {
            filter::clear(self.process.shadow(), range);
        }
    }
}

impl Tool for ThreadChecker {
    fn extent(&self, pc: u64, version: Version) -> Extent {
        if instrument::stand_in(self, pc, version).is_some() { Extent::StandIn } else { Extent::Long }
    }

    fn instrument(&self, block: &Block, code: &mut Code) {
        instrument::block(self, block, code);
    }

    fn allows_traces(&self) -> bool {
        true
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        thread.set_slot(slots::WATCHED_SP, u64::MAX);
        let birth = lock(&self.births).remove(&thread.number());
        match birth.or((thread.number() == 1).then(|| Birth::unparented(1))) {
            Some(birth) => Box::new(worker::Worker::new(self, thread, birth)),
            None => Box::new(worker::Unchecked::new(self, thread)),
        }
    }

    fn module_loaded(&self, module: &Arc<Module>) {
        let is_c_library = self.heap.functions.module_loaded(module);
        self.functions.module_loaded(module, is_c_library);
    }

    fn module_unloaded(&self, module: &Arc<Module>) {
        self.heap.functions.module_unloaded(module);
        self.functions.hooks.forget(module);
        lock(&self.evidence).forget(module.range());
    }

    fn memory_reset(&self, range: Range<u64>) {
        self.forget(range);
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _first = (lock(&self.evidence), lock(&self.births), self.detector.lock_for_fork());
        let _rest = (lock(&self.tags), self.heap.lock_for_fork());
        let _locks = self.diagnostics.as_ref().map(|it| lock(&it.undestroyed));
        fork();
    }

    fn block_near(&self, address: u64) -> Option<vakt_report::Block<'_>> {
        self.heap.blocks.block_at(address).map(|block| self.heap.describe(&block))
    }
}
