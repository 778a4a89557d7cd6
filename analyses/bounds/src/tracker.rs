//! Chooses what is added to a block, by the kind of function that it belongs to.

use crate::Frame;
use crate::instrument::{Helpers, PlainTracker};
use crate::knowledge::{Covered, Knowledge};
use crate::lifetimes::{self, Method};
use crate::optimised::OptimisedTracker;
use std::sync::{Arc, MutexGuard};
use vakt_engine::Process;
use vakt_ir::{Block, Code, HelperId, Instruction};

enum Kind<'a> {
    Plain(PlainTracker<'a>),
    Optimised(OptimisedTracker<'a>),
    /// The first block of a method of the C++ library's, with the method's number.
    Library(HelperId, u64, Arc<Method>),
}

/// Instruments one block.
pub struct Tracker<'a>(Kind<'a>);

impl<'a> Tracker<'a> {
    pub(crate) fn new(
        process: &'a Process,
        mut knowledge: MutexGuard<'a, Knowledge>,
        block: &'a Block<'a>,
        helpers: Helpers,
    ) -> Option<Self> {
        let (instructions, pc) = (block.instructions, block.instructions[0].pc);
        Some(Self(match knowledge.function_at(pc) {
            Some(Covered::Plain(function)) => {
                Kind::Plain(PlainTracker::new(process, knowledge, function, block, helpers))
            }
            Some(Covered::Optimised(function)) => {
                Kind::Optimised(OptimisedTracker { knowledge, function, instructions, helpers })
            }
            None => {
                knowledge.library_method_at(pc).map(|(number, method)| Kind::Library(helpers.method, number, method))?
            }
        }))
    }

    pub(crate) fn makes_tags(&self) -> bool {
        !matches!(self.0, Kind::Library(..))
    }

    /// That of an unoptimised function, if the instruction is part of it.
    pub fn frame(&self, instruction: &Instruction) -> Option<&Frame> {
        if let Kind::Plain(tracker) = &self.0 { tracker.frame(instruction) } else { None }
    }

    /// Adds code that must run once, after any way out of the block and before the instruction executes.
    pub fn instruction(&mut self, code: &mut Code, index: usize) {
        match &mut self.0 {
            Kind::Plain(tracker) => tracker.instruction(code, index),
            Kind::Optimised(tracker) => tracker.instruction(code, index),
            Kind::Library(helper, number, method) if index == 0 => lifetimes::enter(code, *helper, *number, method),
            Kind::Library(..) => {}
        }
    }
}
