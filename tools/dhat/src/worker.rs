//! One thread's allocations, accesses and requests.

use crate::copies::{COPY, Copies, RESOLVED};
use crate::counters::{HALF_FULL, IRREGULAR, directions};
use crate::ledger::Ledger;
use crate::{Dhat, profile};
use std::ops::Range;
use std::sync::MutexGuard;
use vakt_engine::{Effect, KernelAccess, Thread, ToolThread, lock};
use vakt_heap::{Allocation, Block, Request};
use vakt_intercept::{Allocator, AllocatorFunction, Observer};
use vakt_ir::HelperId;
use vakt_options::DhatMode;
use vakt_profiling::heap::{ALLOCATOR, Clock, EXIT};

const AD_HOC_EVENT: u64 = u32::from_be_bytes(*b"DH\0\0") as u64;
const COUNT_BY_OFFSET: u64 = AD_HOC_EVENT + 1;

pub struct Worker {
    tool: &'static Dhat,
    allocator: Allocator,
    plane: usize,
}

/// One call of the allocator. A new block waits here, in case it takes the place of an old one.
struct Seen {
    tool: &'static Dhat,
    plane: usize,
    new: Option<(Range<u64>, Request)>,
}

impl Observer for Seen {
    const KEEPS_RELEASE_STACKS: bool = false;

    #[inline]
    fn allocated(&mut self, _: &mut Thread, allocation: &Allocation, request: &Request, _: bool) {
        self.new = Some((allocation.start..allocation.start + request.size, *request));
    }

    #[inline]
    fn released(&mut self, thread: &mut Thread, block: &Block) {
        self.record(thread, Some(block.start));
    }
}

impl Seen {
    #[inline]
    fn record(&mut self, thread: &mut Thread, released: Option<u64>) {
        /// As far as a string function reads past the block before.
        const OVERREAD: u64 = 128;
        let mut ledger = self.tool.ledger_now(thread);
        let old = released.and_then(|start| ledger.release(start));
        if let Some((block, request)) = self.new.take() {
            ledger.spill(self.plane, block.start..block.end.min(block.start + OVERREAD), None);
            ledger.allocate(block, request.event.stack, request.family, old);
        } else if let Some(old) = old {
            ledger.end_life(old);
        }
    }
}

impl Dhat {
    #[inline]
    fn ledger_now(&self, thread: &mut Thread) -> MutexGuard<'_, Ledger> {
        let mut ledger = lock(&self.ledger);
        ledger.time += Clock::elapsed(thread);
        ledger
    }

    fn start_of_block(&self, address: u64) -> Option<u64> {
        self.heap.program.blocks.block_at(address).filter(Block::is_live).map(|block| block.start)
    }

    fn touch(&self, bytes: Range<u64>, is_write: bool) {
        if let Some(start) = self.start_of_block(bytes.start) {
            lock(&self.ledger).touch(start, bytes, is_write);
        }
    }
}

impl Worker {
    pub fn new(tool: &'static Dhat, thread: &mut Thread) -> Self {
        let allocator = Allocator::new(&tool.heap.program, tool.process.options.num_callers + 1);
        Self { tool, allocator, plane: lock(&tool.ledger).counters.join(thread) }
    }

    fn add_event(&mut self, thread: &mut Thread, weight: u64) {
        let stack = self.allocator.event(thread).stack;
        lock(&self.tool.ledger).add_event(stack, weight);
    }

    fn count_irregular(&self, thread: &mut Thread) {
        let Some(described) = thread.instruction_at(thread.pc()) else { return };
        for (index, access) in described.instruction.accesses().iter().enumerate() {
            described.for_each_piece(index, thread, &mut |piece| {
                for (_, is_write) in directions(access.kind).into_iter().zip([false, true]).filter(|entry| entry.0) {
                    self.tool.touch(piece.address..piece.address.saturating_add(piece.size), is_write);
                }
            });
        }
    }
}

impl ToolThread for Worker {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, [first, second, _]: [u64; 3]) -> u64 {
        let tool = self.tool;
        match helper {
            ALLOCATOR => {
                let mut seen = Seen { tool, plane: self.plane, new: None };
                let outcome = self.allocator.perform(thread, AllocatorFunction(first as u8), &mut seen);
                if seen.new.is_some() {
                    seen.record(thread, None);
                }
                return outcome as u64;
            }
            HALF_FULL => {
                let start = tool.start_of_block(first).or_else(|| tool.start_of_block(first + second - 1));
                lock(&tool.ledger).spill(self.plane, first..first + second, start);
            }
            IRREGULAR => self.count_irregular(thread),
            COPY => self.add_event(thread, Copies::length(thread, first)),
            RESOLVED => tool.copies.resolved(thread, first),
            EXIT => tool.heap.note_exit(),
            _ => {}
        }
        0
    }

    fn kernel_will_touch(&mut self, _: &mut Thread, effect: Effect) {
        if effect.access != KernelAccess::MayWrite {
            self.tool.touch(effect.range, false);
        }
    }

    fn kernel_wrote(&mut self, _: &mut Thread, range: Range<u64>) {
        self.tool.touch(range, true);
    }

    fn client_request(&mut self, thread: &mut Thread, request: u64, [argument, ..]: [u64; 5]) -> Option<u64> {
        match (request, self.tool.mode) {
            (AD_HOC_EVENT, DhatMode::AdHoc) => self.add_event(thread, argument),
            (COUNT_BY_OFFSET, DhatMode::Heap) => {
                let result = lock(&self.tool.ledger).count_by_offset(argument);
                if let Err(reason) = result {
                    thread.process.warn_once(&format!("DHAT_HISTOGRAM_MEMORY has no effect: {reason}"));
                }
            }
            _ => return None,
        }
        Some(0)
    }

    fn exit(&mut self, thread: &mut Thread) {
        self.allocator.flush();
        drop(self.tool.ledger_now(thread));
    }

    fn finish(&mut self, thread: &mut Thread) {
        let (instructions, ledger) = (Clock::elapsed_in_all(thread), &mut *lock(&self.tool.ledger));
        ledger.time += instructions;
        ledger.close();
        profile::finish(self.tool, ledger);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        lock(&self.tool.ledger).counters.leave(self.plane);
    }
}
