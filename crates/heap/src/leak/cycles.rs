//! Lost blocks that point to each other in a ring.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;

use super::index::Extent;
use super::{Class, Inspect, Leaks, WORD, readable};

/// A word in a lost block that points into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    /// The start of the block that holds it.
    pub block: u64,
    pub address: u64,
    pub value: u64,
}

#[derive(Debug, Default)]
pub struct Cycle {
    /// The shortest way from the block back to itself. Empty if there is none through another block.
    pub ring: Vec<Pointer>,
    /// The starts of the block and of all that lead to it. A pointer to any of them would have kept it.
    pub members: Vec<u64>,
}

impl Leaks {
    fn lost_block_at(&self, address: u64) -> Option<usize> {
        let at = self.nodes.partition_point(|node| node.end() <= address);
        self.nodes.get(at).filter(|node| node.start <= address && node.class >= Class::Indirect).map(|_| at)
    }

    /// For the start of a definitely lost block. `None` if the search would read more words than `budget` has left.
    pub fn cycle_through(&self, start: u64, memory: &impl Inspect, budget: &mut u64) -> Option<Cycle> {
        let first = self.lost_block_at(start)?;
        if !self.nodes[first].leads_to_itself {
            return Some(Cycle { ring: Vec::new(), members: vec![start] });
        }
        // For each block that the first leads to, the pointers to it in the order in which they were found.
        let mut incoming = BTreeMap::from([(first, Vec::<(usize, Pointer)>::new())]);
        let (mut order, mut next) = (vec![first], 0);
        while let Some(&holder) = order.get(next) {
            next += 1;
            let block = self.nodes[holder].start;
            let mut rest = block..block + self.nodes[holder].size;
            while !rest.is_empty() {
                let part = readable(memory, rest.clone());
                *budget = budget.checked_sub(1 + (part.end - part.start) / WORD)?;
                for address in (part.start.div_ceil(WORD)..part.end / WORD).map(|word| word * WORD) {
                    let value = memory.word(address);
                    if let Some(target) = self.lost_block_at(value).filter(|&it| it != holder && memory.counts(address))
                    {
                        order.extend((!incoming.contains_key(&target)).then_some(target));
                        incoming.entry(target).or_default().push((holder, Pointer { block, address, value }));
                    }
                }
                rest.start = part.end;
            }
        }

        let earlier = |&(holder, _): &(usize, Pointer)| incoming[&holder].first().filter(|_| holder != first).copied();
        let backwards = core::iter::successors(incoming[&first].first().copied(), earlier);
        let mut ring: Vec<_> = backwards.map(|(_, pointer)| pointer).collect();
        ring.reverse();

        let (mut members, mut pending) = (Vec::new(), vec![first]);
        while let Some(member) = pending.pop() {
            if let Some(pointers) = incoming.remove(&member) {
                members.push(self.nodes[member].start);
                pending.extend(pointers.into_iter().map(|(holder, _)| holder));
            }
        }
        Some(Cycle { ring, members })
    }
}
