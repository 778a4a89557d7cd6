//! From a word to the block that it points into, in close to constant time.
//!
//! Blocks lie in a few dense clusters. Each cluster has a directory with about one entry for each of its blocks.

use alloc::vec::Vec;
use core::ops::Range;

/// A block, as far as the index cares.
pub(super) trait Extent {
    fn start(&self) -> u64;

    fn size(&self) -> u64;

    /// A pointer to an empty block still points to it.
    fn end(&self) -> u64 {
        self.start() + self.size().max(1)
    }
}

const CLUSTER_GAP: u64 = 4 << 20;

struct Cluster {
    addresses: Range<u64>,
    shift: u32,
    /// Where its entries start in the directory.
    first_entry: usize,
}

pub(super) struct Index {
    bounds: Range<u64>,
    clusters: Vec<Cluster>,
    /// For each equal part of a cluster, the first node that ends after the part's start.
    directory: Vec<u32>,
}

impl Index {
    /// `nodes` are in address order.
    pub fn new(nodes: &[impl Extent]) -> Self {
        let (mut clusters, mut directory) = (Vec::new(), Vec::new());
        let mut next = 0;
        for run in nodes.chunk_by(|a, b| b.start().saturating_sub(a.end()) < CLUSTER_GAP) {
            let addresses = run[0].start()..run[run.len() - 1].end();
            let len = addresses.end - addresses.start;
            let shift = (len / run.len() as u64).max(1).ilog2() + 1;
            let run_end = next + run.len();
            let first_entry = directory.len();
            for part in 0..=(len >> shift) + 1 {
                while next + 1 < run_end && nodes[next].end() <= addresses.start + (part << shift) {
                    next += 1;
                }
                directory.push(next as u32);
            }
            next = run_end;
            clusters.push(Cluster { addresses, shift, first_entry });
        }
        let bounds = nodes.first().map_or(0, Extent::start)..nodes.last().map_or(0, Extent::end);
        Self { bounds, clusters, directory }
    }

    #[inline]
    pub fn find(&self, nodes: &[impl Extent], pointer: u64) -> Option<usize> {
        if !self.bounds.contains(&pointer) {
            return None;
        }
        let cluster = self.clusters.get(self.clusters.partition_point(|cluster| cluster.addresses.end <= pointer))?;
        let entry = cluster.first_entry + (pointer.checked_sub(cluster.addresses.start)? >> cluster.shift) as usize;
        let (low, high) = (self.directory[entry] as usize, self.directory[entry + 1] as usize);
        let index = low + nodes[low..high].partition_point(|node| node.end() <= pointer);
        (nodes[index].start()..nodes[index].end()).contains(&pointer).then_some(index)
    }
}
