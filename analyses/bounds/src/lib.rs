//! Finds overruns of locals and globals in programs that were built with `-g` and no optimisation.
//!
//! An address that is formed from the frame pointer or from a constant names a variable, and `malloc` names a block. A
//! *tag* that says so goes along with the pointer, through registers and memory, and each access through the pointer is
//! checked against that object. Code that is not covered neither keeps nor needs tags: a tag is dropped wherever the
//! pointer is not the one that it was made for. When unsure, there is no tag.
#![forbid(unsafe_code)]

mod check;
mod dynamic;
mod frame;
mod function;
mod instrument;
mod linear;
mod liveness;
mod loans;
mod objects;
mod recall;
mod sites;
mod source;
mod tables;
mod tags;

pub use check::Violation;
pub use frame::Frame;
pub use instrument::{Helpers, Tracker};
pub use loans::Loan;
pub use tables::TABLE_SIZE;
pub use tags::{ThreadTags, clear_registers};

use function::Function;
use objects::Objects;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use vakt_engine::{Process, lock};
use vakt_ir::Block;
use vakt_symbols::Module;

/// A module that has debug information of its own.
struct Candidate {
    module: Arc<Module>,
    /// Its sections of ordinary variables, and its table of addresses. They are read on first use.
    sections: Option<[Vec<Range<u64>>; 2]>,
    /// By start: the end, and the function if it is covered.
    functions: BTreeMap<u64, (u64, Option<Arc<Function>>)>,
}

#[derive(Default)]
struct Knowledge {
    candidates: Vec<Candidate>,
    /// The program's own modules that have no debug information.
    bare: Vec<Arc<Module>>,
    objects: Objects,
    source: source::Source,
}

pub struct Bounds {
    process: &'static Process,
    knowledge: Mutex<Knowledge>,
    has_candidates: AtomicBool,
    is_active: AtomicBool,
}

impl Knowledge {
    fn candidate(&mut self, address: u64) -> Option<&mut Candidate> {
        self.candidates.iter_mut().rfind(|it| it.module.range().contains(&address) && it.module.is_loaded())
    }

    fn function_at(&mut self, process: &Process, pc: u64) -> Option<Arc<Function>> {
        let Candidate { module, functions, .. } = self.candidate(pc)?;
        if let Some((_, (_, function))) = functions.range(..=pc).next_back().filter(|(_, (end, _))| pc < *end) {
            return function.clone();
        }
        let range = module.function_at(pc).map(|symbol| symbol.address..symbol.address + symbol.size)?;
        let function = Function::new(process, module, range.clone()).map(Arc::new);
        functions.insert(range.start, (range.end, function.clone()));
        function
    }
}

impl Bounds {
    pub fn new(process: &'static Process) -> Self {
        let (has_candidates, is_active) = (false.into(), false.into());
        Self { process, knowledge: Mutex::default(), has_candidates, is_active }
    }

    pub fn module_loaded(&self, module: &Arc<Module>) {
        let mut knowledge = lock(&self.knowledge);
        if module.has_own_debug_info() {
            knowledge.candidates.push(Candidate { module: module.clone(), sections: None, functions: BTreeMap::new() });
            self.has_candidates.store(true, Relaxed);
        } else if module.path().is_absolute() && !module.is_system_library() {
            knowledge.bare.push(module.clone());
        }
    }

    /// Whether any covered code has run.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    pub fn may_cover_code(&self) -> bool {
        self.has_candidates.load(Relaxed)
    }

    /// `None` if the block is not covered.
    pub fn tracker<'a>(&'a self, block: &'a Block<'a>, helpers: Helpers) -> Option<Tracker<'a>> {
        let mut knowledge = self.may_cover_code().then(|| lock(&self.knowledge))?;
        let function = knowledge.function_at(self.process, block.instructions[0].pc)?;
        self.is_active.store(true, Relaxed);
        Some(Tracker::new(self.process, knowledge, function, block, helpers))
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        lock(&self.knowledge)
    }

    /// A line for each of the program's own modules whose code was not all covered.
    pub fn coverage(&self) -> Vec<String> {
        let knowledge = lock(&self.knowledge);
        let name = |module: &Module| vakt_report::printable(&module.path().to_string_lossy()).into_owned();
        let is_optimised = |it: &&Candidate| it.functions.values().all(|function| function.1.is_none());
        let bare = knowledge.bare.iter().map(|module| (name(module), "it has no debug information (compile with -g)"));
        let optimised = knowledge.candidates.iter().filter(is_optimised);
        let optimised =
            optimised.map(|it| (name(&it.module), "none of its code that ran is C or C++ compiled with -O0"));
        let lines =
            bare.chain(optimised).map(|(name, why)| format!("Locals and globals were not checked in {name}: {why}."));
        let limit = "Some variables were not checked: the program takes the addresses of more than 130,000.";
        lines.chain(knowledge.objects.is_full().then(|| limit.to_owned())).collect()
    }
}
