//! Reports what the check of locals and globals finds.

use crate::access::Touch;
use crate::worker::Worker;
use vakt_bounds::Violation;
use vakt_engine::Thread;
use vakt_report::finding::{Kind, Op};
use vakt_report::{Evidence, Problem};

impl Worker {
    fn block_size(&self, start: u64) -> Option<u64> {
        let block = self.checker.heap.blocks.block_at(start)?;
        (block.start == start && block.is_live()).then_some(block.size)
    }

    #[inline]
    pub fn has_tagged_arguments(&self, thread: &Thread) -> bool {
        self.tags.as_ref().is_some_and(|tags| tags.has_tagged_arguments(thread))
    }

    /// For an access by covered code. `how` has its size above a bit that says whether it writes.
    pub fn check_tag(&self, thread: &mut Thread, tag: u64, address: u64, how: u64) {
        let touch = Touch::new(if how & 1 == 0 { Op::Read } else { Op::Write }, address, how >> 1);
        let range = address..address.saturating_add(touch.size);
        let found = self.tags.as_ref().and_then(|tags| tags.check(thread, tag, range, |at| self.block_size(at)));
        self.report_violation(thread, touch, found, None);
    }

    /// For a stand-in's argument, or for the kernel's. Says whether the other checks are still due.
    pub fn check_lent(&self, thread: &mut Thread, argument: Option<usize>, touch: Touch) -> bool {
        let Some(tags) = self.tags.as_ref().filter(|tags| tags.has_tagged_arguments(thread)) else { return true };
        let range = touch.address..touch.address.saturating_add(touch.size);
        let found = tags.check_range(thread, argument, range, |at| self.block_size(at));
        !self.report_violation(thread, touch, found, None)
    }

    /// For a variable that was passed to the function at `callee`, which has returned.
    pub fn check_returned(&self, thread: &mut Thread, tag: u64, touch: Touch, callee: u64) {
        let range = touch.address..touch.address.saturating_add(touch.size);
        let found = self.tags.as_ref().and_then(|tags| tags.check(thread, tag, range, |at| self.block_size(at)));
        self.report_violation(thread, touch, found, Some(callee));
    }

    /// Says whether there was one that is now accounted for. `callee` is a function that did it and has returned.
    fn report_violation(
        &self,
        thread: &mut Thread,
        touch: Touch,
        found: Option<Violation>,
        callee: Option<u64>,
    ) -> bool {
        let Some(Violation { kind, address, start, variable }) = found else { return false };
        let (checker, Touch { op, size, parameter, .. }) = (self.checker, touch);
        // Guard zones speak for themselves.
        if kind == Kind::HeapBufferOverflow && checker.state.first_forbidden(checker.range_of(touch)).is_some() {
            return false;
        }
        let problem = Problem::Access { kind, op, address, size, parameter };
        let Some(stack) = thread.stack_if_new(&problem) else { return true };
        let stack = Vec::from_iter(callee.into_iter().chain(stack));
        let block = checker.heap.blocks.block_at(start).filter(|_| variable.is_none());
        let block = block.map(|block| checker.heap.describe(&block));
        thread.report(Evidence { block, object: variable.as_ref(), ..Evidence::new(problem, &stack) });
        true
    }
}
