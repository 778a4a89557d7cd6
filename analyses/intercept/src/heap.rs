//! The heap that a tool keeps for the program, and what the tool hears of it.

use crate::AllocatorFunctions;
use crate::arena::Arena;
use crate::trees::Traffic;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use vakt_engine::{Process, Thread, lock};
use vakt_heap::{Allocation, Block, Config, Event, Family, Heap, Request, Stacks};
use vakt_options::MemoryTree;
use vakt_report::{Problem, finding};

/// What a tool hears of the heap.
pub trait Observer {
    /// Whether `free` is worth a stack.
    const KEEPS_RELEASE_STACKS: bool = true;

    /// The block holds zeros for the program if `cleared`.
    fn allocated(&mut self, _thread: &mut Thread, _allocation: &Allocation, _request: &Request, _cleared: bool) {}

    /// `realloc` has copied this many bytes to the block just allocated, and is about to release the old one.
    fn moved(&mut self, _thread: &mut Thread, _old: &Block, _new_start: u64, _length: u64) {}

    /// No thread can have been given the memory again yet.
    fn released(&mut self, _thread: &mut Thread, _block: &Block) {}

    /// A stand-in has stored into the program's memory.
    fn wrote(&mut self, _thread: &mut Thread, _range: Range<u64>) {}

    fn misused(&mut self, _thread: &mut Thread, _problem: Problem, _block: Option<Block>) {}
}

/// The heap that all threads share.
pub struct ProgramHeap {
    pub functions: AllocatorFunctions,
    pub blocks: Heap<Arena>,
    pub stacks: Stacks,
    /// How many threads have been given an [`Allocator`](crate::Allocator).
    pub(crate) users: AtomicUsize,
    pub(crate) traffic: Option<Box<Traffic>>,
}

impl ProgramHeap {
    /// With `forbidden`, that is the shadow of all that lies between blocks. The tool needs a shadow either way.
    pub fn new(process: &'static Process, quarantine_bytes: u64, forbidden: Option<u8>) -> Result<Self, String> {
        Self::at_most(u64::MAX, process, quarantine_bytes, forbidden)
    }

    /// The same, in only the first `bytes` of the range that the engine offers.
    pub fn at_most(
        bytes: u64,
        process: &'static Process,
        quarantine_bytes: u64,
        forbidden: Option<u8>,
    ) -> Result<Self, String> {
        let config = Config { quarantine_bytes, min_guard: process.options.redzone_size };
        let blocks = Arena::new(process, bytes, forbidden).and_then(|arena| Heap::new(arena, config));
        let (blocks, stacks) = blocks.zip(Stacks::new::<Arena>()).ok_or("cannot reserve address space for the heap")?;
        let traffic = (process.options.xtree_memory == MemoryTree::Full).then(Box::default);
        Ok(Self { functions: AllocatorFunctions::new(process), blocks, stacks, users: 0.into(), traffic })
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        let own = (self.functions.own.lock_for_fork(), self.blocks.lock_for_fork(), self.stacks.lock_for_fork());
        (own, self.traffic.as_ref().map(|traffic| lock(&traffic.0)))
    }

    /// The block as a report takes it.
    pub fn describe(&self, block: &Block) -> vakt_report::Block<'_> {
        let number = |event: Event| if event.thread == Event::UNKNOWN_THREAD { 0 } else { event.thread };
        let allocated = self.stacks.frames(block.allocated.stack);
        vakt_report::Block {
            alignment: block.align,
            freed: block.freed.map(|event| self.stacks.frames(event.stack)),
            allocated_by: number(block.allocated),
            freed_by: block.freed.map_or(0, number),
            ..vakt_report::Block::new(block.start, block.size, reported_family(block.family), allocated)
        }
    }
}

pub(crate) fn reported_family(family: Family) -> finding::Family {
    match family {
        Family::Malloc => finding::Family::Malloc,
        Family::New => finding::Family::New,
        Family::NewArray => finding::Family::NewArray,
    }
}
