//! The calls of the allocator that have nothing unusual about them, and come from a stack that is known.

use crate::allocator::{Allocator, BETWEEN_LIMIT_CHECKS, KNOWN_STACKS};
use crate::call::{Call, Usual};
use crate::heap::Observer;
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::Thread;
use vakt_heap::{Block, Event, StackId};
use vakt_ir::FunctionEntry;
use vakt_libc::allocators::Row;

impl Allocator {
    /// Gives the new block or 0, or else changes nothing. It needs no registers, so it serves as a shortcut whose number
    /// is the function's.
    #[inline(always)]
    pub fn perform_usual<O: Observer>(
        &mut self,
        thread: &mut Thread,
        entry: &FunctionEntry,
        tool: &mut O,
    ) -> Option<u64> {
        let (row, heap, [first, second]) = (self.plain_row(entry.number as usize)?, self.heap, entry.arguments);
        if heap.functions.has_branded_allocator() || self.retrying.is_some() || !self.own_calls.is_empty() {
            return None;
        }
        // Each arm tells the compiler which arguments there are, and so gets code with no test for the others.
        match Usual::of(row)? {
            Usual::Allocate => Some(self.allocate_usual(thread, entry, (row, first), tool)?.0),
            Usual::Release { .. } if first == 0 => Some(0),
            Usual::Release { is_sized } => {
                let small = heap.blocks.find_small(first)?;
                let event =
                    if self.needs_release_stack::<O>() { self.known_event(thread, entry)? } else { Event::default() };
                let is_expected = |block: &Block| is_made_for(row, block) && (!is_sized || block.size == second);
                let freed = heap.blocks.free_small(
                    &mut self.cache,
                    (small, event),
                    is_expected,
                    #[inline(always)]
                    |block| Self::tell_release(heap, thread, block, tool),
                );
                freed.map(|_| 0)
            }
            Usual::AllocateArray => self.reallocate_usual(thread, entry, (row, 0, first.checked_mul(second)?), tool),
            Usual::Reallocate => self.reallocate_usual(thread, entry, (row, first, second), tool),
        }
    }

    #[inline(always)]
    fn known_event(&self, thread: &Thread, entry: &FunctionEntry) -> Option<Event> {
        let stack = thread.known_stack_id(entry, (self.shapes.as_deref()?, &KNOWN_STACKS))?;
        Some(Event { stack: StackId(stack), thread: thread.number() })
    }

    #[inline(always)]
    fn allocate_usual(
        &mut self,
        thread: &mut Thread,
        entry: &FunctionEntry,
        (row, size): (&'static Row, u64),
        tool: &mut impl Observer,
    ) -> Option<(u64, Event)> {
        (size < self.until_limit_check.min(BETWEEN_LIMIT_CHECKS)).then_some(())?;
        let event = self.known_event(thread, entry)?;
        let start = self.place(thread, &Call { size: Some(size), ..Call::bare(row) }, event, tool)?;
        self.until_limit_check -= size;
        Some((start, event))
    }

    /// `block` may be 0.
    #[inline(never)]
    fn reallocate_usual(
        &mut self,
        thread: &mut Thread,
        entry: &FunctionEntry,
        (row, block, size): (&'static Row, u64, u64),
        tool: &mut impl Observer,
    ) -> Option<u64> {
        // Another thread could free the block meanwhile, which would take a report.
        let may_move = size != 0 && self.heap.users.load(Relaxed) == 1;
        let old = match block {
            0 => None,
            _ => Some(self.live_block(block).filter(|old| may_move && is_made_for(row, old))?),
        };
        let new = self.allocate_usual(thread, entry, (row, size), tool)?;
        old.inspect(|old| {
            self.move_block(thread, &Call { block, size: Some(size), ..Call::bare(row) }, old, new, tool)
        });
        Some(new.0)
    }
}

/// Whether a function that names no alignment may release the block.
#[inline(always)]
fn is_made_for(row: &Row, block: &Block) -> bool {
    block.family == row.family && block.align.is_none()
}
