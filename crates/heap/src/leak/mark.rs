//! The passes that give each block its class. A block is read at most twice.

use alloc::vec::Vec;
use core::ops::Range;

use super::heuristics::Target;
use super::index::{Extent, Index};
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
    /// It is lost, and it or a block that it owns points to it.
    pub leads_to_itself: bool,
    /// Waiting to be read; for a lost block, that it has had its turn as an owner.
    queued: bool,
}

impl Extent for Node {
    fn start(&self) -> u64 {
        self.start
    }

    fn size(&self) -> u64 {
        self.size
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
        leads_to_itself: false,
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
        let mut candidates: Vec<_> =
            (0..self.nodes.len()).filter(|&at| self.nodes[at].class == Class::Definite).collect();
        // A cycle is blamed on the place that allocated first, which is an object sooner than one of its buffers.
        candidates.sort_by_key(|&at| self.nodes[at].stack);
        candidates.retain(|&owner| self.claim_from(owner));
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
        let Node { start, size, class: known, .. } = self.nodes[target];
        let (class, heuristic) = match (holder, self.interior) {
            (Holder::Lost(owner), _) => return self.claim(owner, target),
            (Holder::Possible, _) => (Class::Possible, self.nodes[target].heuristic),
            (Holder::Reachable, Interior::Possible(_)) if pointer != start && known == Class::Reachable => return,
            (Holder::Reachable, Interior::Possible(heuristics)) if pointer != start => {
                let is_pointer = &|value| self.index.find(&self.nodes, value).is_some();
                let heuristic =
                    heuristics.explain(self.memory, &Target { start, size, offset: pointer - start, is_pointer });
                (if heuristic.is_some() { Class::Reachable } else { Class::Possible }, heuristic)
            }
            (Holder::Reachable, _) => (Class::Reachable, None),
        };
        let node = &mut self.nodes[target];
        node.heuristic = heuristic;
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
        node.leads_to_itself |= target == owner;
        if node.class == Class::Definite && !node.queued {
            (node.class, node.owner) = (Class::Indirect, owner_stack);
            self.nodes[owner].indirect_bytes += self.nodes[target].size;
            self.queue.push(target as u32);
        }
    }
}
