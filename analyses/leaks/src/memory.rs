//! The program's memory as a search for pointers sees it: where the roots are, and which words count.

use std::ops::Range;
use vakt_engine::{MACHINE, Mapping, Process, Snapshot};
use vakt_heap::leak::Inspect;
use vakt_intercept::ProgramHeap;
use vakt_pages::gaps;

/// From this size on, the kernel is asked which pages of a block were ever used.
const LARGE_BLOCK: u64 = 1 << 20;

pub struct Inspector<'a> {
    pub(crate) process: &'a Process,
    pub(crate) heap: &'a ProgramHeap,
    /// The parts of large blocks that the program never touched.
    holes: Vec<Range<u64>>,
    is_in_use: Box<dyn Fn(u64) -> bool + 'a>,
}

impl<'a> Inspector<'a> {
    /// `is_in_use` says whether the word at an address is something that the program put there and may still read.
    pub fn new(process: &'a Process, heap: &'a ProgramHeap, is_in_use: impl Fn(u64) -> bool + 'a) -> Self {
        let large = heap.blocks.live_large_blocks().filter(|block| block.size >= LARGE_BLOCK);
        let holes = large.flat_map(|block| gaps(block.range(), &process.touched_within(block.range()))).collect();
        Self { process, heap, holes, is_in_use: Box::new(is_in_use) }
    }
}

impl Inspect for Inspector<'_> {
    fn holes(&self) -> &[Range<u64>] {
        &self.holes
    }

    #[inline]
    fn word(&self, address: u64) -> u64 {
        vakt_engine::without_tag(self.process.memory().word(address).unwrap_or(0))
    }

    fn counts(&self, address: u64) -> bool {
        (self.is_in_use)(address)
    }

    fn is_code(&self, address: u64) -> bool {
        self.process.mapping_at(address).is_some_and(|mapping| mapping.attributes.is_executable())
    }
}

pub(crate) fn stack_pointer(thread: &Snapshot) -> u64 {
    thread.general[usize::from(MACHINE.stack_pointer / 8)]
}

/// All memory outside the heap in which the program may keep a pointer, in order of address.
pub fn root_ranges(process: &Process, threads: &[Snapshot]) -> Vec<Range<u64>> {
    let in_own_stack = threads.iter().filter(|thread| thread.stack.contains(&stack_pointer(thread)));
    let below = |thread: &Snapshot| {
        // Only a thread that was stopped in the middle of a function can have something in its red zone.
        let red_zone = if threads.len() > 1 { MACHINE.red_zone.into() } else { 0 };
        thread.stack.start..stack_pointer(thread).saturating_sub(red_zone)
    };
    let mut unused: Vec<_> = in_own_stack.map(below).collect();
    unused.sort_by_key(|range| range.start);
    let may_hold_pointers = |Mapping { range, attributes }: Mapping| {
        if attributes.is_writable() || !attributes.from_file {
            return attributes.is_readable().then_some(range);
        }
        // A module's data is made read-only once it has been relocated.
        let module = process.modules.find(range.end - 1).filter(|_| attributes.is_readable())?;
        let data = module.writable_ranges().find(|data| data.start < range.end && range.start < data.end)?;
        Some(range.start.max(data.start)..range.end)
    };
    let mappings = process.mappings().into_iter().filter_map(may_hold_pointers);
    let in_use = mappings.flat_map(|range| gaps(range, &unused));
    in_use.flat_map(|range| process.touched_within(range)).collect()
}
