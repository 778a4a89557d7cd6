//! The search for leaks in Memcheck's heap and the program's own pools, and what is said of the heap at exit.

use crate::Memcheck;
use crate::worker::Worker;
use std::ops::Range;
use vakt_engine::{MACHINE, Thread};
use vakt_heap::Block;
use vakt_heap::leak::{self, Class, Heuristic, Interior, Leaks, Roots};
use vakt_leaks::{Inspector, Owners, root_ranges};
use vakt_options::{LeakCheck, LeakHeuristic, LeakKind, Options, Set};
use vakt_pages::gaps;
use vakt_report::finding::LeakClass;
use vakt_report::{HeapUsage, LeakHistory, LeakRecord};

/// Whether the output would show what the C library keeps on purpose, so that it is worth having it free that first.
pub fn shows_what_is_kept(options: &Options) -> bool {
    let kinds = [options.show_leak_kinds, options.errors_for_leak_kinds];
    !options.quiet || options.xml || kinds.iter().any(|kinds| kinds.contains(LeakKind::Reachable))
}

impl Memcheck {
    pub fn inspector(&self) -> Inspector<'_> {
        Inspector::new(self.process, &self.heap, |address| {
            let (state, word) = (&self.state, address..address + 8);
            if self.tracks_values { state.first_not_defined_or_watched(word) } else { state.first_forbidden(word) }
                .is_none()
        })
    }

    /// Other threads must be stopped. At the end, the registers that `thread` need not keep are left out.
    pub fn search_for_leaks(&self, thread: &Thread, is_final: bool, heuristics: Set<LeakHeuristic>) -> Leaks {
        let (process, threads) = (self.process, self.process.snapshots());
        let mut values = Vec::new();
        for other in &threads {
            let kept = if is_final && other.number == thread.number() { MACHINE.preserved } else { MACHINE.general };
            let cells = kept & MACHINE.general;
            let is_defined = |&cell: &usize| other.slots[8 * cell..][..8] == [0; 8];
            values.extend(cells.indexes().filter(is_defined).map(|cell| vakt_engine::without_tag(other.general[cell])));
            values.push(other.thread_pointer);
        }
        let heuristics = heuristics.iter().map(|heuristic| match heuristic {
            LeakHeuristic::StdString => Heuristic::StdString,
            LeakHeuristic::Length64 => Heuristic::Length64,
            LeakHeuristic::NewArray => Heuristic::NewArray,
            LeakHeuristic::MultipleInheritance => Heuristic::MultipleInheritance,
            LeakHeuristic::Header => Heuristic::Header,
            LeakHeuristic::Tag => Heuristic::Tag,
        });
        let (interior, inspector) = (Interior::Possible(heuristics.collect()), self.inspector());
        let own = self.records.live_blocks();
        if !own.is_empty() {
            let (blocks, carved) = self.innermost_blocks(own);
            let taken: Vec<_> = blocks.iter().map(Block::range).collect();
            let around = root_ranges(process, &threads).into_iter().chain(carved.iter().map(Block::range));
            let rest = |range: Range<u64>| {
                let first = taken.partition_point(|block| block.end <= range.start);
                gaps(range.clone(), &taken[first..taken.partition_point(|block| block.start < range.end).max(first)])
            };
            let ranges: Vec<_> = around.flat_map(rest).collect();
            return leak::search(blocks, Roots { ranges: &ranges, values: &values }, interior, &inspector);
        }
        let has_blocks = self.heap.blocks.live_blocks().next().is_some();
        let roots =
            Roots { ranges: &if has_blocks { root_ranges(process, &threads) } else { Vec::new() }, values: &values };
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

    /// For each record of the search. Other threads must still be stopped.
    pub fn leak_histories(&self, leaks: &Leaks) -> Vec<LeakHistory> {
        vakt_leaks::histories(leaks, &self.inspector(), self.losses.as_ref())
    }

    pub fn leak_records<'a>(&'a self, leaks: &Leaks, histories: &'a [LeakHistory]) -> Vec<LeakRecord<'a>> {
        let stacks = &self.heap.stacks;
        let records = leaks.records.iter().enumerate().map(|(at, record)| LeakRecord {
            history: histories.get(at),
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
        let histories = if options.leak_check == LeakCheck::Full { checker.leak_histories(&leaks) } else { Vec::new() };
        thread.process.session.leaks(&checker.leak_records(&leaks, &histories));
    }
    if options.show_owners {
        Owners::tell_at_exit(&checker.inspector());
    }
    checker.heap.write_trees();
}

/// The hooks of `--track-leaks`.
impl Worker {
    #[inline(never)]
    pub fn pointer_dies(&mut self, thread: &mut Thread, arguments: [u64; 3]) {
        if let Some(losses) = &self.checker.losses {
            self.losses.call((losses, &self.checker.heap), thread, arguments);
        }
    }

    /// The kernel is about to write to this memory, or to unmap it.
    pub fn kernel_wipes(&mut self, thread: &mut Thread, range: Range<u64>, unmaps: bool) {
        if let Some(losses) = &self.checker.losses {
            self.losses.kernel_wipes((losses, &self.checker.heap), thread, (range, unmaps));
        }
    }
}
