//! Finds overruns of locals and globals in programs that were built with `-g` and no optimisation.
//!
//! An address that is formed from the frame pointer or from a constant names a variable, and `malloc` names a block. A
//! *tag* that says so goes along with the pointer, through registers and memory, and each access through the pointer is
//! checked against that object. Code that is not covered neither keeps nor needs tags: a tag is dropped wherever the
//! pointer is not the one that it was made for. When unsure, there is no tag.
#![forbid(unsafe_code)]

mod check;
mod doubts;
mod frame;
mod function;
mod instrument;
mod knowledge;
mod linear;
mod liveness;
mod locals;
mod objects;
mod recall;
mod sites;
mod tables;
mod tags;
mod watched_calls;

pub use check::Violation;
pub use frame::Frame;
pub use instrument::{Helpers, Tracker};
pub use tables::TABLE_SIZE;
pub use tags::{SLOTS, ThreadTags, clear_registers, tests_for_tagged_arguments};
pub use watched_calls::WatchedCall;

use knowledge::Knowledge;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use vakt_engine::{Process, lock};
use vakt_ir::Block;
use vakt_symbols::Module;

pub struct Bounds {
    process: &'static Process,
    knowledge: Mutex<Knowledge>,
    has_candidates: AtomicBool,
    is_active: AtomicBool,
}

impl Bounds {
    pub fn new(process: &'static Process) -> Self {
        let (has_candidates, is_active) = (false.into(), false.into());
        Self { process, knowledge: Knowledge::new(process).into(), has_candidates, is_active }
    }

    pub fn module_loaded(&self, module: &Arc<Module>) {
        if module.has_own_variables() {
            lock(&self.knowledge).add(module.clone());
            self.has_candidates.store(true, Relaxed);
        } else {
            knowledge::admit(self.process, module, "built without -g");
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
        let function = knowledge.function_at(block.instructions[0].pc)?;
        self.is_active.store(true, Relaxed);
        Some(Tracker::new(self.process, knowledge, function, block, helpers))
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        lock(&self.knowledge)
    }
}
