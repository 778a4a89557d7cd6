//! Which root keeps each block alive.
//!
//! A root dominates the blocks that no other root leads to. Only that top level of the dominator tree is wanted, so the
//! graph is never built: each block learns of the first root that reaches it and of one other, and passes the news on.
//! A block is read at most twice, and costs about 40 bytes.
//!
//! Roots come in rounds. A block that an earlier round has reached is not shared with a later one, so a pointer that a
//! function holds for a moment takes nothing from the global that owns the block.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use super::index::{Extent, Index};
use super::{Inspect, WORD, readable};

const NO_ROOT: u32 = u32::MAX;

struct Node {
    start: u64,
    size: u64,
    root: u32,
    other_root: u32,
    path: u32,
    /// Where in the block the first pointer to it pointed.
    entry: u32,
}

impl Extent for Node {
    fn start(&self) -> u64 {
        self.start
    }

    fn size(&self) -> u64 {
        self.size
    }
}

/// A block, and who keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kept {
    pub size: u64,
    /// `None` if nothing leads to the block.
    pub root: Option<u32>,
    /// Another root of the same round that leads to it too.
    pub shared_with: Option<u32>,
    /// The caller's name for the shortest way from `root`.
    pub path: u32,
}

/// A pointer in a block that was reached by `path`.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub path: u32,
    /// From where the pointer to the block points; `None` if it lies before that.
    pub offset: Option<u64>,
    /// The bytes from there to the block's end.
    pub room: u64,
}

pub struct Keepers<'a, I> {
    memory: &'a I,
    nodes: Vec<Node>,
    index: Index,
    queue: VecDeque<u32>,
    /// The roots below this number belong to earlier rounds.
    round_start: u32,
    next_root: u32,
}

impl<'a, I: Inspect> Keepers<'a, I> {
    /// There are about `count` blocks, and they do not overlap.
    pub fn new(blocks: impl IntoIterator<Item = Range<u64>>, count: usize, memory: &'a I) -> Self {
        let mut nodes = Vec::with_capacity(count);
        nodes.extend(blocks.into_iter().map(|Range { start, end }| Node {
            start,
            size: end - start,
            root: NO_ROOT,
            other_root: NO_ROOT,
            path: 0,
            entry: 0,
        }));
        nodes.sort_unstable_by_key(|node| node.start);
        Self { memory, index: Index::new(&nodes), nodes, queue: VecDeque::new(), round_start: 0, next_root: 0 }
    }

    /// Whether the value points into a block that no earlier round has reached.
    pub fn is_open(&self, value: u64) -> bool {
        self.index.find(&self.nodes, value).is_some_and(|target| self.nodes[target].root >= self.round_start)
    }

    /// Takes the next word from `range` that [is open](Self::is_open): its address and its value.
    pub fn next_pointer(&self, range: &mut Range<u64>) -> Option<(u64, u64)> {
        while !range.is_empty() {
            let part = readable(self.memory, range.clone());
            for address in (part.start.div_ceil(WORD)..part.end / WORD).map(|word| word * WORD) {
                let value = self.memory.word(address);
                if self.is_open(value) && self.memory.counts(address) {
                    range.start = address + WORD;
                    return Some((address, value));
                }
            }
            range.start = part.end;
        }
        None
    }

    /// Says that a root holds this pointer. The roots of a round have higher numbers than those of earlier ones.
    pub fn hold(&mut self, root: u32, pointer: u64, path: impl FnOnce() -> u32) {
        self.next_root = self.next_root.max(root + 1);
        self.reach([root, NO_ROOT], pointer, path);
    }

    fn reach(&mut self, roots: [u32; 2], pointer: u64, path: impl FnOnce() -> u32) {
        let Some(target) = self.index.find(&self.nodes, pointer) else { return };
        let node = &mut self.nodes[target];
        if node.root == NO_ROOT {
            [node.root, node.other_root] = roots;
            (node.path, node.entry) = (path(), u32::try_from(pointer - node.start).unwrap_or(u32::MAX));
        } else if node.root >= self.round_start
            && node.other_root == NO_ROOT
            && let Some(other) = roots.into_iter().find(|&root| root != node.root && root != NO_ROOT)
        {
            node.other_root = other;
        } else {
            return;
        }
        self.queue.push_back(target as u32);
    }

    /// Follows the pointers of this round's roots as far as they lead. `extend` names a path that is one link longer.
    pub fn end_round(&mut self, mut extend: impl FnMut(Link) -> u32) {
        while let Some(holder) = self.queue.pop_front() {
            let Node { start, size, root, other_root, path, entry } = self.nodes[holder as usize];
            let (mut rest, entry) = (start..start + size, start + u64::from(entry));
            while let Some((address, pointer)) = self.next_pointer(&mut rest) {
                let link = Link { path, offset: address.checked_sub(entry), room: start + size - entry };
                self.reach([root, other_root], pointer, || extend(link));
            }
        }
        self.round_start = self.next_root;
    }

    /// In order of address.
    pub fn blocks(&self) -> impl Iterator<Item = Kept> {
        let known = |root: u32| (root != NO_ROOT).then_some(root);
        self.nodes.iter().map(move |node| Kept {
            size: node.size,
            root: known(node.root),
            shared_with: known(node.other_root),
            path: node.path,
        })
    }
}
