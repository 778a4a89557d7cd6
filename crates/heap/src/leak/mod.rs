//! The leak search: a conservative mark from the roots, then a second pass that finds who owns each lost block.
//!
//! It works on any list of blocks that do not overlap, so a program's own pools can join the heap's. It changes
//! nothing, and can be run again. Other threads should be stopped meanwhile.

mod cycles;
mod heuristics;
mod index;
mod keepers;
mod mark;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

pub use cycles::{Cycle, Pointer};
pub use heuristics::{Heuristic, Heuristics};
pub use keepers::{Keepers, Kept, Link};

use crate::{Block, StackId};

const WORD: u64 = 8;

/// The checked program's memory.
pub trait Inspect {
    /// What cannot be read or is not worth reading, in order and with no overlaps.
    fn holes(&self) -> &[Range<u64>];

    /// The aligned word at an address outside the holes.
    fn word(&self, address: u64) -> u64;

    /// Whether the word at this address may be taken for a pointer. Asked only if it points into a block.
    fn counts(&self, _address: u64) -> bool {
        true
    }

    /// Whether this address is in executable code. Asked only by [`Heuristic::MultipleInheritance`].
    fn is_code(&self, address: u64) -> bool;
}

/// The first part of `range` that lies in no hole. It may be empty.
fn readable(memory: &impl Inspect, mut range: Range<u64>) -> Range<u64> {
    let holes = memory.holes();
    for hole in &holes[holes.partition_point(|hole| hole.end <= range.start)..] {
        if hole.start > range.start {
            return range.start..range.end.min(hole.start);
        }
        range.start = hole.end.min(range.end);
    }
    range
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Roots<'a> {
    /// Data, stacks and other mappings. They must leave out the blocks themselves.
    pub ranges: &'a [Range<u64>],
    /// The contents of registers.
    pub values: &'a [u64],
}

/// What a pointer into the middle of a block proves.
#[derive(Clone, Copy, Debug)]
pub enum Interior {
    /// The block is possibly lost, unless one of these explains the pointer. This is Valgrind's rule.
    Possible(Heuristics),
    /// The block is reachable. This is LeakSanitizer's rule.
    Reachable,
}

/// Ordered from harmless to certain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Reachable,
    Possible,
    Indirect,
    Definite,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl Amount {
    /// Counts one more block.
    pub fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
        self.blocks += 1;
    }
}

/// The blocks of one class that were allocated at one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub class: Class,
    pub stack: StackId,
    pub bytes: u64,
    pub blocks: u64,
    /// The bytes that are lost only through these blocks. Zero unless the class is definite.
    pub indirect_bytes: u64,
    /// The start of the lowest block.
    pub example: u64,
    /// For indirect leaks, the stack of the definitely lost block that leads to the lowest one.
    pub owner: Option<StackId>,
}

pub struct Leaks {
    /// Smallest first, counting indirect bytes.
    pub records: Vec<Record>,
    /// The bytes of roots and blocks that were read.
    pub bytes_scanned: u64,
    by_heuristic: [Amount; Heuristic::ALL.len()],
    nodes: Vec<mark::Node>,
}

impl Leaks {
    pub fn total(&self, class: Class) -> Amount {
        let records = self.records.iter().filter(|record| record.class == class);
        records.fold(Amount::default(), |sum, record| Amount {
            bytes: sum.bytes + record.bytes,
            blocks: sum.blocks + record.blocks,
        })
    }

    /// The part of the reachable blocks that only this heuristic made so.
    pub fn reachable_by(&self, heuristic: Heuristic) -> Amount {
        self.by_heuristic[heuristic as usize]
    }

    /// The start of each definitely lost block, and the stack of its allocation.
    pub fn definitely_lost(&self) -> impl Iterator<Item = (u64, StackId)> {
        self.nodes.iter().filter(|node| node.class == Class::Definite).map(|node| (node.start, node.stack))
    }

    /// The blocks of a record, in address order.
    pub fn blocks_of(&self, record: &Record) -> impl Iterator<Item = Range<u64>> {
        let nodes = self.nodes.iter().filter(|node| (node.class, node.stack) == (record.class, record.stack));
        nodes.map(|node| node.start..node.start + node.size)
    }
}

/// Classifies `blocks`, such as [`Heap::live_blocks`](crate::Heap::live_blocks). Ignored blocks are reachable.
pub fn search(
    blocks: impl IntoIterator<Item = Block>,
    roots: Roots<'_>,
    interior: Interior,
    memory: &impl Inspect,
) -> Leaks {
    let (nodes, bytes_scanned) = mark::classify(blocks, roots, interior, memory);
    let mut by_heuristic = [Amount::default(); Heuristic::ALL.len()];
    let mut groups = BTreeMap::new();
    for node in &nodes {
        let (class, stack) = (node.class, node.stack);
        let owner = (class == Class::Indirect).then_some(node.owner);
        let empty = Record { class, stack, bytes: 0, blocks: 0, indirect_bytes: 0, example: node.start, owner };
        let record = groups.entry((class, stack)).or_insert(empty);
        record.bytes += node.size;
        record.blocks += 1;
        record.indirect_bytes += node.indirect_bytes;
        if let Some(heuristic) = node.heuristic {
            by_heuristic[heuristic as usize].add(node.size);
        }
    }
    let mut records: Vec<_> = groups.into_values().collect();
    records.sort_by_key(|record| (record.bytes + record.indirect_bytes, record.class, record.blocks));
    Leaks { records, bytes_scanned, by_heuristic, nodes }
}
