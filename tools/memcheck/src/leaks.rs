//! The search for leaks: where its roots are, and what counts as a pointer.

use crate::Memcheck;
use crate::worker::Worker;
use std::ops::Range;
use vakt_engine::{MACHINE, Mapping, Snapshot, Thread};
use vakt_heap::Block;
use vakt_heap::leak::{self, Class, Heuristic, Inspect, Interior, Leaks, Roots};
use vakt_options::{LeakCheck, LeakHeuristic, LeakKind, Options, Set};
use vakt_pages::gaps;
use vakt_report::finding::LeakClass;
use vakt_report::{HeapUsage, LeakRecord};

/// Whether the output would show what the C library keeps on purpose, so that it is worth having it free that first.
pub fn shows_what_is_kept(options: &Options) -> bool {
    let kinds = [options.show_leak_kinds, options.errors_for_leak_kinds];
    !options.quiet || options.xml || kinds.iter().any(|kinds| kinds.contains(LeakKind::Reachable))
}

struct Inspector<'a> {
    checker: &'a Memcheck,
    /// The parts of large blocks that the program never touched.
    holes: Vec<Range<u64>>,
}

impl Inspect for Inspector<'_> {
    fn holes(&self) -> &[Range<u64>] {
        &self.holes
    }

    #[inline]
    fn word(&self, address: u64) -> u64 {
        self.checker.process.memory().word(address).unwrap_or(0)
    }

    fn counts(&self, address: u64) -> bool {
        let state = &self.checker.state;
        let word = address..address + 8;
        if self.checker.tracks_values { state.first_not_defined(word) } else { state.first_forbidden(word) }.is_none()
    }

    fn is_code(&self, address: u64) -> bool {
        self.checker.process.mapping_at(address).is_some_and(|mapping| mapping.attributes.is_executable())
    }
}

fn stack_pointer(thread: &Snapshot) -> u64 {
    thread.general[usize::from(MACHINE.stack_pointer / 8)]
}

impl Memcheck {
    pub fn root_ranges(&self, threads: &[Snapshot]) -> Vec<Range<u64>> {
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
            let module = self.process.modules.find(range.end - 1).filter(|_| attributes.is_readable())?;
            let data = module.writable_ranges().find(|data| data.start < range.end && range.start < data.end)?;
            Some(range.start.max(data.start)..range.end)
        };
        let mappings = self.process.mappings().into_iter().filter_map(may_hold_pointers);
        let in_use = mappings.flat_map(|range| gaps(range, &unused));
        in_use.flat_map(|range| self.process.touched_within(range)).collect()
    }

    /// Other threads must be stopped. At the end, the registers that `thread` need not keep are left out.
    pub fn search_for_leaks(&self, thread: &Thread, is_final: bool, heuristics: Set<LeakHeuristic>) -> Leaks {
        const LARGE_BLOCK: u64 = 1 << 20;
        let (process, threads) = (self.process, self.process.snapshots());
        let mut values = Vec::new();
        for other in &threads {
            let cells = if is_final && other.number == thread.number() { MACHINE.preserved } else { MACHINE.general };
            let is_defined = |&cell: &usize| other.slots[8 * cell..][..8] == [0; 8];
            values.extend(cells.indexes().filter(is_defined).map(|cell| other.general[cell]));
            values.push(other.thread_pointer);
        }
        let large = self.heap.blocks.live_large_blocks().filter(|block| block.size >= LARGE_BLOCK);
        let holes = large.flat_map(|block| gaps(block.range(), &process.touched_within(block.range()))).collect();
        let heuristics = heuristics.iter().map(|heuristic| match heuristic {
            LeakHeuristic::StdString => Heuristic::StdString,
            LeakHeuristic::Length64 => Heuristic::Length64,
            LeakHeuristic::NewArray => Heuristic::NewArray,
            LeakHeuristic::MultipleInheritance => Heuristic::MultipleInheritance,
        });
        let (interior, inspector) = (Interior::Possible(heuristics.collect()), Inspector { checker: self, holes });
        let own = self.records.live_blocks();
        if !own.is_empty() {
            let (blocks, carved) = self.innermost_blocks(own);
            let taken: Vec<_> = blocks.iter().map(Block::range).collect();
            let around = self.root_ranges(&threads).into_iter().chain(carved.iter().map(Block::range));
            let rest = |range: Range<u64>| {
                let first = taken.partition_point(|block| block.end <= range.start);
                gaps(range.clone(), &taken[first..taken.partition_point(|block| block.start < range.end).max(first)])
            };
            let ranges: Vec<_> = around.flat_map(rest).collect();
            return leak::search(blocks, Roots { ranges: &ranges, values: &values }, interior, &inspector);
        }
        let has_blocks = self.heap.blocks.live_blocks().next().is_some();
        let roots =
            Roots { ranges: &if has_blocks { self.root_ranges(&threads) } else { Vec::new() }, values: &values };
        leak::search(self.heap.blocks.live_blocks(), roots, interior, &inspector)
    }

    /// The blocks that hold no others, which are all but those that the program's own allocators carve up, and those.
    fn innermost_blocks(&self, mut own: Vec<Block>) -> (Vec<Block>, Vec<Block>) {
        let heap = &self.heap.blocks;
        own.retain(|block| !heap.owns(block.start) || heap.block_at(block.start).is_some_and(|outer| outer.is_live()));
        let mut blocks: Vec<_> = heap.live_blocks().chain(own).collect();
        blocks.sort_by_key(|block| (block.start, std::cmp::Reverse(block.size)));
        let holds_next = |at: usize| blocks.get(at + 1).is_some_and(|next| next.start < blocks[at].end());
        let those =
            |holding: bool| (0..blocks.len()).filter(|&at| holds_next(at) == holding).map(|at| blocks[at]).collect();
        (those(false), those(true))
    }

    pub fn leak_records(&self, leaks: &Leaks) -> Vec<LeakRecord<'_>> {
        let stacks = &self.heap.stacks;
        let records = leaks.records.iter().map(|record| LeakRecord {
            class: match record.class {
                Class::Definite => LeakClass::Definite,
                Class::Indirect => LeakClass::Indirect,
                Class::Possible => LeakClass::Possible,
                Class::Reachable => LeakClass::Reachable,
            },
            bytes: record.bytes,
            blocks: record.blocks,
            indirect_bytes: record.indirect_bytes,
            stack: stacks.frames(record.stack),
            owner: record.owner.map_or(&[], |owner| stacks.frames(owner)),
        });
        records.collect()
    }
}

pub fn finish(worker: &mut Worker, thread: &mut Thread) {
    let (checker, options) = (worker.checker, thread.process.session.options());
    checker.heap.functions.admit_if_none_found();
    let (mut totals, told) = (worker.allocator.totals(), vakt_engine::lock(&checker.records.all));
    totals += told.totals;
    let own = Vec::from_iter(told.loose.blocks.values().copied());
    drop(told);
    let blocks = checker.heap.blocks.live_blocks().chain(own);
    let (blocks_in_use, bytes_in_use) = blocks.fold((0, 0), |(count, bytes), block| (count + 1, bytes + block.size));
    thread.process.session.heap_summary(&HeapUsage {
        allocations: totals.allocations,
        frees: totals.frees,
        bytes_allocated: totals.bytes_allocated,
        bytes_in_use,
        blocks_in_use,
    });
    let shows_nothing = options.quiet && options.leak_check == LeakCheck::Summary;
    if options.leak_check != LeakCheck::No && !shows_nothing {
        let leaks = checker.search_for_leaks(thread, true, options.leak_check_heuristics);
        thread.process.session.leaks(&checker.leak_records(&leaks));
    }
    crate::trees::write(checker);
}
