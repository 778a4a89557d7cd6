//! Deadlocks: those that the order of taking locks makes possible, and those that happen.

use crate::locks::{Held, Mode};
use crate::{Problem, Site, ThreadState, lock, mix};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

/// A thread that holds many locks adds edges from this many of the oldest and of the latest. The edges between the
/// others lead to the latest already.
const MOST_EDGES: usize = 4;
/// A lock that guards an inner order is looked for among this many of the oldest and of the latest.
const MOST_GUARDS: usize = 16;
const NESTING_BITS: u32 = 9;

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
    /// By its number.
    Thread(u32),
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub thread: u32,
    pub awaited: Awaited,
    pub site: Site,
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
    pub fn forget(&mut self, ids: &mut Vec<u64>) {
        for id in ids.drain(..) {
            let Node { later, earlier } = self.nodes.remove(&id).unwrap_or_default();
            for other in later.into_keys().chain(earlier) {
                self.nodes.entry(other).and_modify(|node| _ = (node.earlier.remove(&id), node.later.remove(&id)));
            }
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

impl ThreadState {
    /// The thread is about to wait for a lock for as long as it takes.
    #[inline]
    pub fn will_lock(&mut self, address: u64, mode: Mode, site: Site) {
        if self.held.last().is_some() && self.detector.settings.checks_lock_order {
            self.check_order(address, mode, site);
        }
    }

    #[inline(never)]
    fn check_order(&mut self, address: u64, mode: Mode, site: Site) {
        self.drop_lost_locks();
        let (thread, mut open) = (self.number(), self.open_object(address));
        let state = &mut open.make_object(address, &mut self.spares).lock;
        let is_held = state.owner.is_some_and(|owner| owner.0 == thread) || state.readers.contains(&thread);
        let second = state.describe(self.detector, address, mode, site, self.unwatched_stack.contains(&address));
        drop(open);
        let nesting = mix(self.held.id_hash, second.id);
        self.held.known_nestings.resize(1 << NESTING_BITS, 0);
        let known = &mut self.held.known_nestings[(nesting >> (64 - NESTING_BITS)) as usize];
        if is_held || !second.is_ordered || std::mem::replace(known, nesting) == nesting {
            return;
        }
        let mut order = lock(&self.detector.order);
        for &first in self.held.ends(MOST_EDGES).filter(|held| held.is_ordered) {
            let others = self.held.ends(MOST_GUARDS).filter(|held| held.id != first.id && held.mode == Mode::Exclusive);
            let edge = Edge { first, second, thread, guards: others.map(|held| held.id).collect() };
            if let Some(cycle) = order.add(edge.clone()) {
                self.problems.push(Problem::LockOrder(edge.into(), cycle));
            }
        }
    }

    /// The threads without which this wait cannot end.
    fn holders(&self, awaited: Awaited) -> Vec<u32> {
        match awaited {
            Awaited::Thread(number) => vec![number],
            Awaited::Lock(address, mode) => {
                let holders = self.look(address, |object| {
                    let readers = object.lock.readers.iter().copied().filter(|_| mode == Mode::Exclusive);
                    object.lock.owner.iter().map(|owner| owner.0).chain(readers).collect()
                });
                holders.unwrap_or_default()
            }
        }
    }

    /// The thread is about to sleep, perhaps for something that will never come. A thread on the list of those that wait
    /// can let go of nothing while the list is locked, so a cycle among them is real.
    pub fn begin_blocking(&mut self, awaited: Awaited, site: Site) {
        let own = Wait { thread: self.number(), awaited, site };
        let mut order = lock(&self.detector.order);
        order.waits.insert(own.thread, own);
        let (mut paths, mut seen) = (vec![vec![own]], FxHashSet::default());
        while let Some(path) = paths.pop() {
            for holder in self.holders(path[path.len() - 1].awaited) {
                if holder == own.thread {
                    return self.problems.push(Problem::Deadlock(path));
                }
                let next = order.waits.get(&holder).filter(|_| seen.insert(holder));
                paths.extend(next.map(|&next| [&path[..], &[next]].concat()));
            }
        }
    }

    pub fn end_blocking(&self) {
        lock(&self.detector.order).waits.remove(&self.number());
    }
}
