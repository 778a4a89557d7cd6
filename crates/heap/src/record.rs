//! The sixteen bytes that describe a small block.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::memory::Zeroable;
use crate::{Block, Event, Family, Request, StackId};

// Fields of `Record::facts`, as (shift, width).
const STATE: (u32, u32) = (0, 2);
const FAMILY: (u32, u32) = (2, 2);
/// The logarithm of the requested alignment plus one, or zero for none.
const ALIGN: (u32, u32) = (4, 4);
const SIZE: (u32, u32) = (8, 16);
const ALLOCATING_THREAD: (u32, u32) = (24, 20);
const FREEING_THREAD: (u32, u32) = (44, 20);

const UNUSED: u64 = 0;
const LIVE: u64 = 1;
const FREED: u64 = 2;
const LIVE_IGNORED: u64 = 3;

#[inline(always)]
fn field(facts: u64, (shift, width): (u32, u32)) -> u64 {
    (facts >> shift) & ((1 << width) - 1)
}

#[inline(always)]
fn thread_bits(event: Event, (shift, _): (u32, u32)) -> u64 {
    u64::from(event.thread.min(Event::UNKNOWN_THREAD)) << shift
}

#[inline(always)]
fn is_live(facts: u64) -> bool {
    facts & LIVE != 0
}

pub(crate) struct Record {
    facts: AtomicU64,
    allocation_stack: AtomicU32,
    release_stack: AtomicU32,
}

// SAFETY: it holds only integers.
unsafe impl Zeroable for Record {}

impl Record {
    pub fn clear(&self) {
        self.facts.store(UNUSED, Relaxed);
    }

    #[inline(always)]
    pub fn allocate(&self, request: &Request) {
        let align = request.align.map_or(0, |align| u64::from(align.trailing_zeros()) + 1);
        let facts = LIVE
            | (request.family as u64) << FAMILY.0
            | align << ALIGN.0
            | request.size << SIZE.0
            | thread_bits(request.event, ALLOCATING_THREAD);
        self.allocation_stack.store(request.event.stack.0, Relaxed);
        self.facts.store(facts, Release);
    }

    /// Of threads that free a block at once, one succeeds. A lone thread is spared the locked instruction, which
    /// would wait for all of the program's pending stores.
    #[inline(always)]
    pub fn free(
        &self,
        start: u64,
        event: Event,
        threaded: bool,
        is_expected: impl Fn(&Block) -> bool,
    ) -> Option<Block> {
        let mut facts = self.facts.load(Acquire);
        while is_live(facts) && is_expected(&self.decode(facts, start)) {
            let freed = facts & !LIVE_IGNORED | FREED | thread_bits(event, FREEING_THREAD);
            if !threaded {
                self.facts.store(freed, Release);
            } else if let Err(current) = self.facts.compare_exchange(facts, freed, Release, Acquire) {
                facts = current;
                continue;
            }
            self.release_stack.store(event.stack.0, Relaxed);
            return Some(Block { freed: Some(event), ..self.decode(facts, start) });
        }
        None
    }

    pub fn reattribute(&self, event: Event) -> bool {
        let others = !(((1 << ALLOCATING_THREAD.1) - 1) << ALLOCATING_THREAD.0);
        let update = |facts| is_live(facts).then_some(facts & others | thread_bits(event, ALLOCATING_THREAD));
        self.allocation_stack.store(event.stack.0, Relaxed);
        self.facts.fetch_update(Release, Relaxed, update).is_ok()
    }

    pub fn ignore(&self) -> bool {
        self.facts.fetch_update(Relaxed, Relaxed, |facts| is_live(facts).then_some(facts | LIVE_IGNORED)).is_ok()
    }

    #[inline(always)]
    pub fn block(&self, start: u64) -> Option<Block> {
        let facts = self.facts.load(Acquire);
        (field(facts, STATE) != UNUSED).then(|| self.decode(facts, start))
    }

    #[inline(always)]
    fn decode(&self, facts: u64, start: u64) -> Block {
        let event = |stack: &AtomicU32, thread| Event {
            stack: StackId(stack.load(Relaxed)),
            thread: field(facts, thread) as u32,
        };
        Block {
            start,
            size: field(facts, SIZE),
            align: field(facts, ALIGN).checked_sub(1).map(|log| 1 << log),
            family: match field(facts, FAMILY) {
                0 => Family::Malloc,
                1 => Family::New,
                _ => Family::NewArray,
            },
            allocated: event(&self.allocation_stack, ALLOCATING_THREAD),
            freed: (!is_live(facts)).then(|| event(&self.release_stack, FREEING_THREAD)),
            ignored: field(facts, STATE) == LIVE_IGNORED,
        }
    }
}
