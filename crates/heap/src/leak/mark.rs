//! The passes that give each block its class. A block is read at most twice.

use alloc::vec::Vec;
use core::ops::Range;

use super::index::Index;
use super::{Class, Heuristic, Inspect, Interior, Roots, WORD, readable};
use crate::{Block, StackId};

pub(super) struct Node {
    pub start: u64,
    pub size: u64,
    pub indirect_bytes: u64,
    pub stack: StackId,
    /// The stack of the lost block that claimed this one last.
    pub owner: StackId,
    /// Definite until a pointer to the block is found.
    pub class: Class,
    pub heuristic: Option<Heuristic>,
    /// Waiting to be read; for a lost block, that it has had its turn as an owner.
    queued: bool,
}

impl Node {
    /// A pointer to an empty block still points to it.
    pub fn end(&self) -> u64 {
        self.start + self.size.max(1)
    }
}

/// What holds the pointers being followed.
#[derive(Clone, Copy)]
enum Holder {
    Reachable,
    Possible,
    /// The lost block at this index, or one that it owns.
    Lost(usize),
}

struct Marker<'a, I> {
    memory: &'a I,
    interior: Interior,
    nodes: Vec<Node>,
    index: Index,
    queue: Vec<u32>,
    bytes_scanned: u64,
}

/// Returns the nodes in address order, and the bytes read.
pub(super) fn classify(
    blocks: impl IntoIterator<Item = Block>,
    roots: Roots<'_>,
    interior: Interior,
    memory: &impl Inspect,
) -> (Vec<Node>, u64) {
    let node = |block: Block| Node {
        start: block.start,
        size: block.size,
        indirect_bytes: 0,
        stack: block.allocated.stack,
        owner: block.allocated.stack,
        class: if block.ignored { Class::Reachable } else { Class::Definite },
        heuristic: None,
        queued: block.ignored,
    };
    let mut nodes: Vec<_> = blocks.into_iter().map(node).collect();
    nodes.sort_unstable_by_key(|node| node.start);
    let queue = (0..nodes.len() as u32).filter(|&index| nodes[index as usize].queued).collect();
    let mut marker = Marker { memory, interior, index: Index::new(&nodes), nodes, queue, bytes_scanned: 0 };
    marker.mark_from(roots);
    marker.find_owners();
    (marker.nodes, marker.bytes_scanned)
}

impl<I: Inspect> Marker<'_, I> {
    fn mark_from(&mut self, roots: Roots<'_>) {
        for &value in roots.values {
            if let Some(target) = self.index.find(&self.nodes, value) {
                self.follow(Holder::Reachable, target, value);
            }
        }
        for range in roots.ranges {
            self.scan(Holder::Reachable, range.clone());
        }
        while let Some(index) = self.queue.pop() {
            let node = &mut self.nodes[index as usize];
            node.queued = false;
            let holder = if node.class == Class::Reachable { Holder::Reachable } else { Holder::Possible };
            self.scan_node(holder, index as usize);
        }
    }

    /// Leaves definite only the lost blocks that no other leads to, and one block of each such cycle.
    ///
    /// The first round finds candidates, of which an earlier one never leads to a later one. So when they claim
    /// blocks again, last first, each is claimed before its turn or not at all.
    fn find_owners(&mut self) {
        let candidates: Vec<_> = (0..self.nodes.len()).filter(|&owner| self.claim_from(owner)).collect();
        for node in self.nodes.iter_mut().filter(|node| node.class >= Class::Indirect) {
            (node.class, node.queued, node.indirect_bytes) = (Class::Definite, false, 0);
        }
        for owner in candidates.into_iter().rev() {
            self.claim_from(owner);
        }
    }

    /// Says whether the block was lost and unclaimed.
    fn claim_from(&mut self, owner: usize) -> bool {
        let unclaimed = self.nodes[owner].class == Class::Definite;
        if unclaimed {
            self.nodes[owner].queued = true;
            self.queue.push(owner as u32);
            while let Some(index) = self.queue.pop() {
                self.scan_node(Holder::Lost(owner), index as usize);
            }
        }
        unclaimed
    }

    fn scan_node(&mut self, holder: Holder, index: usize) {
        let Node { start, size, .. } = self.nodes[index];
        self.scan(holder, start..start + size);
    }

    fn scan(&mut self, holder: Holder, mut range: Range<u64>) {
        while !range.is_empty() {
            let part = readable(self.memory, range.clone());
            for word in part.start.div_ceil(WORD)..part.end / WORD {
                let value = self.memory.word(word * WORD);
                if let Some(target) = self.index.find(&self.nodes, value)
                    && self.memory.counts(word * WORD)
                {
                    self.follow(holder, target, value);
                }
            }
            self.bytes_scanned += part.end - part.start;
            range.start = part.end;
        }
    }

    fn follow(&mut self, holder: Holder, target: usize, pointer: u64) {
        let node = &mut self.nodes[target];
        let offset = pointer - node.start;
        let class = match (holder, self.interior) {
            (Holder::Lost(owner), _) => return self.claim(owner, target),
            (Holder::Possible, _) => Class::Possible,
            (Holder::Reachable, Interior::Possible(heuristics)) if offset != 0 => {
                if node.class == Class::Reachable {
                    return;
                }
                node.heuristic = heuristics.explain(self.memory, node.start, node.size, offset);
                if node.heuristic.is_some() { Class::Reachable } else { Class::Possible }
            }
            (Holder::Reachable, _) => {
                node.heuristic = None;
                Class::Reachable
            }
        };
        if class < node.class {
            node.class = class;
            if !core::mem::replace(&mut node.queued, true) {
                self.queue.push(target as u32);
            }
        }
    }

    fn claim(&mut self, owner: usize, target: usize) {
        let owner_stack = self.nodes[owner].stack;
        let node = &mut self.nodes[target];
        if node.class == Class::Definite && !node.queued {
            (node.class, node.owner) = (Class::Indirect, owner_stack);
            self.nodes[owner].indirect_bytes += self.nodes[target].size;
            self.queue.push(target as u32);
        }
    }
}
