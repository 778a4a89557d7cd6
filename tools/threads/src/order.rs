//! Deadlocks: those that the order of taking locks makes possible, and those that happen.

use crate::Detector;
use crate::locks::{Held, Mode};
use crate::worker::Worker;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use vakt_engine::{Thread, lock};
use vakt_heap::StackId;

/// One lock was taken while another was held.
#[derive(Clone)]
pub struct Edge {
    pub first: Held,
    pub second: Held,
    pub thread: u32,
    /// The locks that were held alone every time. Edges that share one cannot meet.
    guards: Vec<u64>,
}

#[derive(Clone, Copy)]
pub enum Awaited {
    Lock(u64, Mode),
    /// By its `pthread_t`.
    Thread(u64),
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub thread: u32,
    pub awaited: Awaited,
    pub site: StackId,
}

#[derive(Default)]
struct Node {
    later: FxHashMap<u64, Edge>,
    earlier: FxHashSet<u64>,
}

#[derive(Default)]
pub struct Order {
    /// By lock id.
    nodes: FxHashMap<u64, Node>,
    /// By thread number.
    pub waits: FxHashMap<u32, Wait>,
}

impl Order {
    pub fn forget(&mut self, id: u64) {
        let Node { later, earlier } = self.nodes.remove(&id).unwrap_or_default();
        for other in later.into_keys().chain(earlier) {
            self.nodes.entry(other).and_modify(|node| _ = (node.earlier.remove(&id), node.later.remove(&id)));
        }
    }

    /// Answers with the other edges of a cycle that this one closes.
    fn add(&mut self, edge: Edge) -> Option<Vec<Edge>> {
        let (first, second) = (edge.first.id, edge.second.id);
        let guards = match self.nodes.entry(first).or_default().later.entry(second) {
            Entry::Occupied(old) if old.get().guards.iter().all(|guard| edge.guards.contains(guard)) => return None,
            Entry::Occupied(mut old) => {
                old.get_mut().guards.retain(|guard| edge.guards.contains(guard));
                old.get().guards.clone()
            }
            Entry::Vacant(place) => place.insert(edge).guards.clone(),
        };
        self.nodes.entry(second).or_default().earlier.insert(first);
        let (mut reached_by, mut queue) = (FxHashMap::<u64, &Edge>::default(), VecDeque::from([second]));
        while let Some(from) = queue.pop_front().filter(|_| !reached_by.contains_key(&first)) {
            let edges = self.nodes.get(&from).into_iter().flat_map(|node| &node.later);
            for (&to, edge) in edges.filter(|(_, edge)| edge.guards.iter().all(|guard| !guards.contains(guard))) {
                if to != second && !reached_by.contains_key(&to) {
                    reached_by.insert(to, edge);
                    queue.push_back(to);
                }
            }
        }
        let back =
            std::iter::successors(Some(*reached_by.get(&first)?), |edge| reached_by.get(&edge.first.id).copied());
        Some(Vec::from_iter(back.cloned()).into_iter().rev().collect())
    }
}

impl Detector {
    /// The program has written over a lock. That is how `std::mutex` and the static initializers make a new one.
    #[cold]
    pub fn renew_locks(&self, granule: u64) {
        self.objects.retire_locks_within(granule).into_iter().for_each(|id| lock(&self.order).forget(id));
    }
}

impl Worker {
    pub fn check_order(&mut self, thread: &mut Thread, second: Held) {
        self.drop_lost_locks(thread);
        for first in self.held.clone() {
            let others = self.held.iter().filter(|held| held.id != first.id && held.mode == Mode::Exclusive);
            let edge = Edge { first, second, thread: thread.number(), guards: others.map(|held| held.id).collect() };
            let cycle = lock(&self.detector.order).add(edge.clone());
            cycle.into_iter().for_each(|cycle| self.report_order(thread, &edge, &cycle));
        }
    }

    /// The threads without which this wait cannot end.
    fn holders(&self, awaited: Awaited) -> Vec<u32> {
        match awaited {
            Awaited::Thread(pointer) => Vec::from_iter(lock(&self.detector.lanes).numbers.get(&pointer).copied()),
            Awaited::Lock(address, mode) => {
                let holders = self.detector.objects.look(address, |object| {
                    let readers = object.readers.iter().copied().filter(|_| mode == Mode::Exclusive);
                    object.owner.iter().map(|owner| owner.0).chain(readers).collect()
                });
                holders.unwrap_or_default()
            }
        }
    }

    /// A thread on the list can let go of nothing while the list is locked, so a cycle among them is real.
    pub fn check_deadlock(&mut self, thread: &mut Thread, awaited: Awaited) {
        let own = Wait { thread: thread.number(), awaited, site: self.site(thread, None).id };
        let mut order = lock(&self.detector.order);
        order.waits.insert(own.thread, own);
        let (mut paths, mut seen) = (vec![vec![own]], FxHashSet::default());
        while let Some(path) = paths.pop() {
            for holder in self.holders(path[path.len() - 1].awaited) {
                if holder == own.thread {
                    drop(order);
                    return self.report_deadlock(thread, &path);
                }
                let next = order.waits.get(&holder).filter(|_| seen.insert(holder));
                paths.extend(next.map(|&next| [&path[..], &[next]].concat()));
            }
        }
    }
}
