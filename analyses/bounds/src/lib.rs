//! Finds overruns of locals and globals, and uses of objects that are gone, in programs that were not rebuilt for it.
//!
//! In unoptimised code with `-g`, an address that is formed from the frame pointer or from a constant names a variable,
//! and `malloc` names a block. A *tag* that says so goes along with the pointer, through registers and memory, and each
//! access through the pointer is checked against that object. Code that is not covered neither keeps nor needs tags: a
//! tag is dropped wherever the pointer is not the one that it was made for. When unsure, there is no tag.
//!
//! `optimised` carries tags through optimised code, `guards` protects every frame's saved registers, and
//! `lifetimes` follows C++'s containers and destructors.
#![forbid(unsafe_code)]

mod check;
mod doubts;
mod frame;
mod function;
mod guards;
mod instrument;
mod knowledge;
mod lifetimes;
mod linear;
mod linked_in;
mod liveness;
mod locals;
mod objects;
mod optimised;
mod recall;
mod sites;
mod spills;
mod tables;
mod tags;
mod tracker;
mod watched_calls;

pub use check::Violation;
pub use frame::Frame;
pub use guards::{Guards, Smash, judge_write};
pub use instrument::Helpers;
pub use lifetimes::{Destroyed, Graveyard};
pub use tables::TABLE_SIZE;
pub use tags::{SLOTS, ThreadTags, clear_registers, exit_unless_argument_is_safe, when_any_argument_is_tagged};
pub use tracker::Tracker;
pub use watched_calls::WatchedCall;

use knowledge::{Covered, Knowledge};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use vakt_engine::{Process, lock};
use vakt_ir::Block;
use vakt_symbols::Module;

pub struct Bounds {
    process: &'static Process,
    knowledge: Mutex<Knowledge>,
    graveyard: Mutex<Graveyard>,
    has_candidates: AtomicBool,
    is_active: AtomicBool,
}

impl Bounds {
    pub fn new(process: &'static Process, covers_optimised: bool) -> Self {
        let (has_candidates, is_active) = (false.into(), false.into());
        Self {
            process,
            knowledge: Knowledge::new(process, covers_optimised).into(),
            graveyard: Mutex::default(),
            has_candidates,
            is_active,
        }
    }

    pub fn module_loaded(&self, module: &Arc<Module>) {
        if module.has_own_variables() {
            lock(&self.knowledge).add(module.clone());
            self.has_candidates.store(true, Relaxed);
        } else {
            lock(&self.knowledge).add_library(module);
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
        let knowledge = self.may_cover_code().then(|| lock(&self.knowledge))?;
        let tracker = Tracker::new(self.process, knowledge, block, helpers)?;
        self.is_active.fetch_or(tracker.makes_tags(), Relaxed);
        Some(tracker)
    }

    pub fn graveyard(&self) -> MutexGuard<'_, Graveyard> {
        lock(&self.graveyard)
    }

    /// Whether the load at `pc` is after the value of what it reads, as far as unoptimised code shows.
    pub fn uses_value_at(&self, pc: u64) -> bool {
        let is_plain = matches!(lock(&self.knowledge).function_at(pc), Some(Covered::Plain(_)));
        is_plain && !Destroyed::is_copied_at(self.process, pc)
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        (lock(&self.knowledge), self.graveyard())
    }
}
