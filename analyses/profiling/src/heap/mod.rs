//! What Massif and DHAT share: the program's `malloc`, a clock of instructions, the exact peak, and frames' names.

mod clock;
mod gauges;
mod labels;

pub use clock::{Clock, FREE_SLOTS};
pub use gauges::{Amount, Gauges};
pub use labels::{Label, Labels};

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use vakt_engine::{Extent, Process};
use vakt_intercept::{AllocatorFunction, ProgramHeap, call_stand_in};
use vakt_ir::{Block, Code, Control, HelperId, Test, Value, Version};
use vakt_symbols::{Module, NameSet};

/// The argument is an [`AllocatorFunction`].
pub const ALLOCATOR: HelperId = HelperId(2);
/// For [`Heap::note_exit`].
pub const EXIT: HelperId = HelperId(3);

/// Nothing is checked here, so blocks are held back only to spare large ones the trip to the kernel.
const QUARANTINE_BYTES: u64 = 256 << 10;
const LANDMARKS: [&str; 3] = ["exit", "_ZN9__gnu_cxx9__freeresEv", "__libc_freeres"];

pub struct Heap {
    process: &'static Process,
    pub program: ProgramHeap,
    names: NameSet,
    landmarks: [AtomicU64; LANDMARKS.len()],
    is_exiting: AtomicBool,
}

impl Heap {
    /// It takes no more than `bytes` of addresses.
    pub fn new(process: &'static Process, bytes: u64) -> Result<Self, String> {
        let program = ProgramHeap::at_most(bytes, process, QUARANTINE_BYTES, None)?;
        Ok(Self {
            process,
            program,
            names: NameSet::new(LANDMARKS),
            landmarks: Default::default(),
            is_exiting: false.into(),
        })
    }

    pub fn module_loaded(&self, module: &Module) {
        let is_c_library = self.program.functions.module_loaded(module);
        for (index, symbol) in module.functions_named(&self.names).filter(|found| is_c_library || found.0 == 1) {
            _ = self.landmarks[index].compare_exchange(0, symbol.address, Relaxed, Relaxed);
        }
    }

    pub fn module_unloaded(&self, module: &Module) {
        self.program.functions.module_unloaded(module);
        let own = self.landmarks.iter().filter(|landmark| module.range().contains(&landmark.load(Relaxed)));
        own.for_each(|landmark| landmark.store(0, Relaxed));
    }

    fn function_at(&self, pc: u64, version: Version) -> Option<AllocatorFunction> {
        (version == Version::default()).then(|| self.program.functions.at(pc))?
    }

    pub fn extent(&self, pc: u64, version: Version) -> Extent {
        if self.function_at(pc, version).is_some() { Extent::StandIn } else { Extent::Long }
    }

    /// `before` adds the tool's own code to the instruction with an index. A tool that `has_shortcut` does the usual
    /// calls of the allocator there.
    pub fn instrument(
        &self,
        block: &Block,
        code: &mut Code,
        has_shortcut: bool,
        mut before: impl FnMut(&mut Code, usize),
    ) {
        let first = &block.instructions[0];
        let stand_in = (first.control == Control::Return).then(|| self.function_at(first.pc, block.version)).flatten();
        for index in 0..block.instructions.len() {
            code.begin(index);
            before(code, index);
            if let Some(function) = stand_in {
                let keeps_vectors = self.program.functions.must_keep_vectors(function);
                let call = |code: &mut Code| call_stand_in(code, ALLOCATOR, function.0.into(), keeps_vectors);
                match self.program.functions.shortcut(function).filter(|_| has_shortcut) {
                    Some(routine) => code.when(Test::Declines(routine), call),
                    None => call(code),
                }
            } else if index == 0 && first.pc == self.landmarks[0].load(Relaxed) {
                code.call(EXIT, [Value::ZERO; 3]);
            }
            code.execute();
        }
    }

    /// The program has called `exit`, so its libraries expect to be wound up.
    pub fn note_exit(&self) {
        self.is_exiting.store(true, Relaxed);
    }

    /// Those that free what the libraries keep for good.
    pub fn cleanup_functions(&self) -> Vec<u64> {
        let options = &self.process.options;
        let wanted = self.landmarks[1..].iter().zip([options.run_cxx_freeres, options.run_libc_freeres]);
        let due = wanted.filter(|entry| entry.1 && self.is_exiting.load(Relaxed));
        due.map(|entry| entry.0.load(Relaxed)).filter(|&address| address != 0).collect()
    }

    pub fn warn_if_unseen(&self) {
        if !self.program.functions.has_malloc() {
            self.process.session.note(
                "no malloc was found, as in a stripped static program; --tool=massif --pages-as-heap=yes needs none",
            );
        }
    }
}
