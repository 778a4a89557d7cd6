//! Keeps the shadow in step with the heap.

use crate::Memcheck;
use crate::large_blocks::LARGE;
use crate::origin::Origin;
use crate::state::{DEFINED, FORBIDDEN, UNDEFINED};
use std::ops::Range;
use vakt_engine::Thread;
use vakt_heap::{Allocation, Block, Request};
use vakt_intercept::Observer;
use vakt_report::Problem;

impl Observer for &Memcheck {
    #[inline(always)]
    fn allocated(&mut self, _: &mut Thread, allocation: &Allocation, request: &Request, cleared: bool) {
        let byte = if cleared || !self.tracks_values { DEFINED } else { UNDEFINED };
        if request.size >= LARGE {
            return self.large_blocks.fill_new(self.state.shadow, allocation.start, request.size, byte);
        }
        self.state.shadow.fill(allocation.start, request.size, byte);
        self.state.shadow.prefetch(allocation.upcoming);
    }

    fn moved(&mut self, _: &mut Thread, old: &Block, new_start: u64, length: u64) {
        match self.state.first_not_defined(old.start..old.start + length) {
            None => self.state.shadow.fill(new_start, length, DEFINED),
            Some(_) => self.copy_allowed(new_start, old.start, length, |address| self.origin_in_heap(address)),
        }
    }

    #[inline(always)]
    fn released(&mut self, _: &mut Thread, block: &Block) {
        if block.size >= LARGE {
            return self.large_blocks.fill_freed(self.state.shadow, block.start, block.size, FORBIDDEN);
        }
        self.state.shadow.fill(block.start, block.size, FORBIDDEN);
    }

    fn wrote(&mut self, thread: &mut Thread, range: Range<u64>) {
        self.store_defined(thread, range.start, range.end - range.start, thread.sp());
    }

    fn misused(&mut self, thread: &mut Thread, problem: Problem, block: Option<Block>) {
        self.report(thread, problem, block, Origin::UNKNOWN);
    }
}
