//! Each live thread has a lane, which is its index in every clock. Lanes are reused, so clocks stay short.

use crate::clock::Clock;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use vakt_engine::lock;
use vakt_heap::StackId;

/// Past this many idle lanes, one is reused although its last thread is not known to have ended before the new one began.
/// Races with that thread are then missed.
const MOST_IDLE: usize = 256;
/// How many of a lane's threads can still be named in a report.
const TENANTS_KEPT: usize = 1024;

#[derive(Clone)]
pub struct Tenant {
    pub number: u32,
    pub created: StackId,
    pub name: Option<String>,
    since: u64,
}

#[derive(Default)]
pub struct Shared {
    /// As of the thread's latest acquisition. Its own time is not kept up to date.
    pub clock: Clock,
    /// Atomics that the thread read before they were known to be any.
    pub owed: Vec<u64>,
    tenants: VecDeque<Tenant>,
}

#[derive(Default)]
pub struct Lane {
    pub shared: Mutex<Shared>,
    /// The thread has to acquire those, and to move its time on.
    pub is_owed: AtomicBool,
}

impl Lane {
    pub fn owe(&self, key: u64) {
        let owed = &mut lock(&self.shared).owed;
        if owed.last() != Some(&key) {
            owed.push(key);
        }
        self.is_owed.store(true, SeqCst);
    }

    pub fn tenant_at(&self, time: u64) -> Option<Tenant> {
        lock(&self.shared).tenants.iter().rev().find(|tenant| tenant.since <= time).cloned()
    }

    pub fn rename(&self, name: String) {
        lock(&self.shared).tenants.back_mut().into_iter().for_each(|tenant| tenant.name = Some(name.clone()));
    }
}

/// What a thread leaves for one that it starts.
pub struct Birth {
    pub clock: Clock,
    pub created: StackId,
}

#[derive(Default)]
pub struct Lanes {
    all: Vec<Arc<Lane>>,
    /// With their last times, the longest idle first.
    idle: VecDeque<(u16, u64)>,
    pub births: FxHashMap<u32, Birth>,
    /// By thread pointer, which is what a `pthread_t` holds: each live thread's number, and each ended one's clock.
    pub numbers: FxHashMap<u64, u32>,
    pub ended: FxHashMap<u64, Clock>,
}

impl Lanes {
    pub fn get(&self, lane: u16) -> Arc<Lane> {
        self.all[usize::from(lane)].clone()
    }

    pub fn in_use(&self) -> Vec<u16> {
        (0..self.all.len() as u16).filter(|&lane| self.idle.iter().all(|idle| idle.0 != lane)).collect()
    }

    /// Gives a new thread its lane and its first clock.
    pub fn occupy(&mut self, number: u32, Birth { mut clock, created }: Birth) -> (u16, Clock) {
        let known = self.idle.iter().rposition(|&(lane, last)| clock.of(lane) >= last);
        let reused = known.or((self.idle.len() > MOST_IDLE).then_some(0)).and_then(|at| self.idle.remove(at));
        let (lane, last) = reused.unwrap_or_else(|| {
            self.all.push(Arc::default());
            (u16::try_from(self.all.len() - 1).expect("more than 65,536 threads are alive"), 0)
        });
        clock.set(lane, last + 1);
        let mut shared = lock(&self.all[usize::from(lane)].shared);
        if shared.tenants.len() == TENANTS_KEPT {
            shared.tenants.pop_front();
        }
        shared.tenants.push_back(Tenant { number, created, name: None, since: last + 1 });
        shared.clock.join(&clock);
        shared.owed.clear();
        (lane, clock)
    }

    /// In the child of a `fork`: takes every other lane out of use for good, and names them.
    pub fn abandon_others(&mut self, own: u16) -> Vec<u16> {
        self.idle.clear();
        (0..self.all.len() as u16).filter(|&lane| lane != own).collect()
    }

    pub fn vacate(&mut self, lane: u16, thread_pointer: u64, clock: Clock) {
        self.idle.push_back((lane, clock.of(lane)));
        self.numbers.remove(&thread_pointer);
        self.ended.insert(thread_pointer, clock);
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        Vec::from_iter(self.all.iter().map(|lane| lock(&lane.shared)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_are_reused_at_once_after_a_join_and_in_the_end_without() {
        for joins in [true, false] {
            let (mut lanes, mut parent) = (Lanes::default(), Clock::default());
            for number in 0..2000 {
                let (lane, clock) = lanes.occupy(number, Birth { clock: parent.clone(), created: StackId::default() });
                assert_eq!(lanes.get(lane).tenant_at(clock.of(lane)).map(|tenant| tenant.number), Some(number));
                _ = joins && parent.join(&clock);
                lanes.vacate(lane, 1, clock);
            }
            assert_eq!(lanes.all.len(), if joins { 1 } else { MOST_IDLE + 1 });
        }
    }
}
