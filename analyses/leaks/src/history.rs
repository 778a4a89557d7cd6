//! What a report can say of a leak besides its allocation.

use crate::{Inspector, Losses, cycles};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use vakt_heap::leak::{Class, Leaks};
use vakt_report::LeakHistory;

/// How many words one search may read in all to follow cycles.
const CYCLE_BUDGET: u64 = 4 << 20;
/// Naming a cycle opens debug information, so it is done for only this many records, the largest.
const MOST_CYCLES_NAMED: usize = 50;

/// One for each of the search's records.
pub fn histories(leaks: &Leaks, memory: &Inspector, losses: Option<&Losses>) -> Vec<LeakHistory> {
    let mut histories = vec![LeakHistory::default(); leaks.records.len()];
    let (mut budget, mut named) = (CYCLE_BUDGET, 0);
    let definite = || leaks.records.iter().enumerate().rev().filter(|(_, record)| record.class == Class::Definite);
    for (at, record) in definite().filter(|(_, record)| record.indirect_bytes > 0) {
        let cycle = leaks.cycle_through(record.example, memory, &mut budget).unwrap_or_default();
        if !cycle.ring.is_empty() && named < MOST_CYCLES_NAMED {
            histories[at].cycle = cycles::members(&cycle.ring, memory).unwrap_or_default();
            named += 1;
        }
    }
    let Some(losses) = losses else { return histories };

    let record_of: FxHashMap<_, _> = definite().map(|(at, record)| (record.stack, at)).collect();
    let mut counts = FxHashMap::default();
    for (start, stack) in leaks.definitely_lost() {
        // A block of the program's own allocator is not the heap's block that it lies in.
        let is_tracked = memory.heap.blocks.block_at(start).is_some_and(|block| block.allocated.stack == stack);
        let cycle = leaks.cycle_through(start, memory, &mut budget).filter(|_| is_tracked);
        if let Some(note) = cycle.and_then(|cycle| losses.latest_note(&cycle.members)) {
            *counts.entry((record_of[&stack], note)).or_insert(0) += 1;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(key, blocks)| (Reverse(blocks), key));
    definite().for_each(|(at, _)| histories[at].was_tracked = true);
    for ((at, note), blocks) in counts {
        histories[at].losses.extend(losses.describe(note, blocks, &memory.heap.stacks));
    }
    histories
}
