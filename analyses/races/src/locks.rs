//! Mutexes, spin locks and read-write locks: who holds them, what they order, and how they are misused.

use crate::objects::LockState;
use crate::sites::NOT_LOOKED_UP;
use crate::{Detector, Entry, Misuse, Nature, Site, ThreadState, mix};
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Exclusive,
    Shared,
}

/// A recursive lock is held once for each time that it was taken.
#[derive(Clone, Copy)]
pub struct Held {
    pub address: u64,
    pub id: u64,
    pub mode: Mode,
    pub site: Site,
    /// Whether it takes part in lock orders.
    pub is_ordered: bool,
    /// Known only if an option limits how long it may be held.
    pub since: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct HeldLocks {
    /// The oldest first. Many locks are given up in that order, or in its reverse.
    list: VecDeque<Held>,
    /// Of the set of addresses, and of the set of ids.
    pub hash: u64,
    pub id_hash: u64,
    /// What stands for the set in a site.
    pub set_bits: Cell<u32>,
    /// The detector's count of lost locks when the list was last compared with them.
    losses_seen: u64,
    /// The ids of locks whose memory the thread has reused, which the order has yet to forget.
    pub ended: Vec<u64>,
    /// Hashes of the locks held and the next one taken, for which the order is known to have every edge.
    pub known_nestings: Vec<u64>,
}

/// Sums of these tell sets apart, as sums of products alone would not.
fn scramble(word: u64) -> u64 {
    mix(mix(0, word), word)
}

impl HeldLocks {
    #[inline]
    fn push(&mut self, held: Held) {
        self.hash = self.hash.wrapping_add(scramble(held.address));
        self.id_hash = self.id_hash.wrapping_add(scramble(held.id << 1 | held.mode as u64));
        self.set_bits.set(NOT_LOOKED_UP);
        self.list.push_back(held);
    }

    #[inline]
    fn remove(&mut self, at: usize) -> Option<Held> {
        let held = if at + 1 == self.list.len() { self.list.pop_back() } else { self.list.remove(at) }?;
        self.hash = self.hash.wrapping_sub(scramble(held.address));
        self.id_hash = self.id_hash.wrapping_sub(scramble(held.id << 1 | held.mode as u64));
        self.set_bits.set(NOT_LOOKED_UP);
        Some(held)
    }

    #[inline]
    fn position(&self, address: u64) -> Option<usize> {
        let is_at = |&at: &usize| self.list[at].address == address;
        let ends = [self.list.len().checked_sub(1)?, 0];
        ends.into_iter().find(is_at).or_else(|| (0..self.list.len()).rfind(is_at))
    }

    pub fn has(&self, address: u64) -> bool {
        self.position(address).is_some()
    }

    #[inline]
    pub fn last(&self) -> Option<Held> {
        self.list.back().copied()
    }

    pub fn latest(&self, most: usize) -> impl Iterator<Item = &Held> {
        self.list.range(self.list.len().saturating_sub(most)..)
    }

    /// All of them, or if there are many, the `most` oldest and the `most` latest.
    pub fn ends(&self, most: usize) -> impl Iterator<Item = &Held> {
        let oldest = self.list.len().saturating_sub(most).min(most);
        self.list.range(..oldest).chain(self.latest(most))
    }
}

impl LockState {
    /// While there is one thread, a front end may look at no writes. It then cannot tell a lock on the stack from the
    /// next one in its place, unless a call sets each up.
    pub fn describe(&mut self, detector: &Detector, address: u64, mode: Mode, site: Site, is_on_stack: bool) -> Held {
        if self.id == 0 {
            self.id = detector.last_lock_id.fetch_add(1, Relaxed) + 1;
        }
        let is_ordered = !is_on_stack || self.was_initialized || detector.has_threads();
        Held { address, id: self.id, mode, site, is_ordered, since: None }
    }
}

impl ThreadState {
    #[inline(always)]
    pub fn holds_any(&self) -> bool {
        !self.held.list.is_empty()
    }

    pub fn holds(&self, address: u64) -> bool {
        self.held.has(address)
    }

    /// The thread has taken a lock. `uses_memory` is false for one that is only an annotation's name.
    #[inline]
    pub fn locked(&mut self, address: u64, mode: Mode, site: Site, uses_memory: bool) {
        self.settle();
        let (number, mut open) = (self.number(), self.open_object(address));
        // The lock cannot itself order its setting up before its use.
        self.use_object(&mut open, address, uses_memory.then_some(site));
        let object = open.make_object(address, &mut self.spares);
        if !self.takes_no_order {
            self.timeline.acquire(&object.clock);
            if mode == Mode::Exclusive {
                self.timeline.acquire(&object.lock.read_clock);
            }
        }
        let lock = &mut object.lock;
        if mode == Mode::Shared {
            lock.readers.push(number);
        } else {
            if lock.owner.is_none_or(|owner| owner.0 != number) {
                (lock.owner, lock.depth) = (Some((number, site)), 0);
            }
            lock.depth += 1;
        }
        let held = lock.describe(self.detector, address, mode, site, self.unwatched_stack.contains(&address));
        drop(open);
        self.held
            .push(Held { since: self.detector.settings.longest_holds[mode as usize].map(|_| Instant::now()), ..held });
    }

    /// The thread is about to give a lock up. Says whether it held it; if not and `is_strict`, that is a misuse.
    #[inline]
    pub fn unlock(&mut self, address: u64, site: Option<Site>, is_strict: bool) -> bool {
        self.settle();
        let held = self.held.position(address).and_then(|at| self.held.remove(at));
        let (number, mut open) = (self.number(), self.open_object(address));
        self.use_object(&mut open, address, site);
        let object = open.make_object(address, &mut self.spares);
        let (lock, is_shared) = (&mut object.lock, held.is_some_and(|held| held.mode == Mode::Shared));
        if !lock.is_transparent && !self.takes_no_order {
            self.timeline.release(if is_shared { &mut lock.read_clock } else { &mut object.clock });
        }
        if let Some(at) = lock.readers.iter().position(|&reader| reader == number) {
            lock.readers.swap_remove(at);
        }
        lock.depth = if held.is_some() { lock.depth.saturating_sub(u32::from(!is_shared)) } else { 0 };
        let owner = if lock.depth == 0 { lock.owner.take() } else { None };
        drop(open);
        match held {
            Some(Held { since: None, .. }) => {}
            Some(held) => self.check_hold_time(held),
            None => self.unlocked_unheld(address, owner, is_strict),
        }
        held.is_some()
    }

    #[cold]
    fn check_hold_time(&mut self, held: Held) {
        let milliseconds = held.since.map_or(0, |since| since.elapsed().as_millis() as u64);
        if let Some(limit) = self.detector.settings.longest_holds[held.mode as usize].filter(|&it| milliseconds > it) {
            self.misused(Misuse::HeldTooLong { lock: held.address, milliseconds, limit, taken: held.site });
        }
    }

    #[cold]
    fn unlocked_unheld(&mut self, lock: u64, owner: Option<(u32, Site)>, is_strict: bool) {
        self.detector.lost_locks.fetch_add(owner.is_some().into(), Relaxed);
        if is_strict {
            let foreign = |(owner, taken)| Misuse::ForeignUnlock { lock, owner, taken };
            self.misused(owner.map_or(Misuse::NotLocked { lock }, foreign));
        }
    }

    /// Forgets the lock, condition, semaphore or barrier at this address. With a site, that writes its first byte.
    pub fn discard(&mut self, address: u64, site: Option<Site>) {
        self.settle();
        let mut open = self.open_object(address);
        if let Some(site) = site.filter(|_| !self.ignores(true)) {
            let record = self.now().doing(true, Nature::Plain).with_bytes(1 << (address % 8));
            self.record_atomic(&mut open, address..address + 1, Entry { record, site });
        }
        open.remove_object(address).into_iter().for_each(|object| self.retire(&object));
        drop(open);
        self.forget_ended_locks();
    }

    /// A call sets up a lock, a condition or a semaphore.
    pub fn initialize(&mut self, address: u64, site: Option<Site>) {
        self.discard(address, site);
        if self.unwatched_stack.contains(&address) {
            self.note_set_up(address);
        }
    }

    pub fn note_set_up(&mut self, address: u64) {
        self.open_object(address).make_object(address, &mut self.spares).lock.was_initialized = true;
    }

    /// Whether [that](Self::note_set_up) has been noted of an object which has not ended since, and which nobody waits on.
    pub fn is_set_up_and_idle(&self, address: u64) -> bool {
        self.look(address, |object| object.lock.was_initialized && object.waits.blocked == 0) == Some(true)
    }

    /// The program says that the thread holds no lock.
    pub fn check_none_held(&mut self) {
        self.drop_lost_locks();
        for at in 0..self.held.list.len() {
            let held = &self.held.list[at];
            self.misused(Misuse::StillHeld { lock: held.address, taken: held.site });
        }
    }

    /// The frame in which a lock lies has returned.
    pub fn abandon(&mut self, lock: u64) {
        self.drop_lost_locks();
        if let Some(at) = self.held.position(lock) {
            self.misused(Misuse::Abandoned { lock, taken: self.held.list[at].site });
            while self.unlock(lock, None, false) {}
        }
    }

    /// A call ends any of those, or a barrier. Says whether it was free to.
    pub fn destroy(&mut self, address: u64, site: Option<Site>) -> bool {
        let misuse = self.look(address, |object| {
            let (verb, taken) = ("destroyed", object.lock.owner.map(|owner| owner.1));
            let held = object.lock.holder().map(|holder| Misuse::WhileHeld { verb, lock: address, holder, taken });
            held.or(object.waits.misuse_if_awaited(verb))
        });
        let is_free = misuse.as_ref().is_none_or(Option::is_none);
        match misuse.flatten() {
            Some(misuse) => self.misused(misuse),
            None => self.discard(address, site),
        }
        is_free
    }

    /// The program says that the thread has taken a lock of its own making, which must then have been free for that.
    pub fn check_claim(&mut self, lock: u64, mode: Mode) {
        let number = self.number();
        let owner = self.look(lock, |object| object.lock.owner).flatten();
        if let Some((holder, taken)) = owner.filter(|owner| mode == Mode::Shared || owner.0 != number) {
            let verb = if mode == Mode::Shared { "read-locked" } else { "locked" };
            self.misused(Misuse::WhileHeld { verb, lock, holder, taken: Some(taken) });
        }
    }

    /// The program says that the thread is letting such a lock go, and how it held it.
    pub fn check_release(&mut self, lock: u64, mode: Mode) {
        if let Some(held) = self.held.position(lock).map(|at| self.held.list[at]).filter(|held| held.mode != mode) {
            self.misused(Misuse::WrongMode { lock, held: held.mode, taken: held.site });
        }
    }

    /// Whether the program has said that such a lock outlives its destructor, if it has said either.
    pub fn is_static(&self, address: u64) -> Option<bool> {
        self.look(address, |object| object.lock.is_static)?
    }

    pub fn set_static(&mut self, address: u64, is_static: bool) {
        self.open_object(address).make_object(address, &mut self.spares).lock.is_static = Some(is_static);
    }

    /// The lock at this address may have been [moved](Self::relocate) here since the thread took it.
    pub fn follow_moved_lock(&mut self, address: u64) {
        let id = self.look(address, |object| object.lock.id);
        while let Some(at) = self.held.list.iter().position(|held| Some(held.id) == id && held.address != address) {
            self.held.remove(at).into_iter().for_each(|held| self.held.push(Held { address, ..held }));
        }
    }

    /// The program has asked that a lock order nothing.
    pub fn make_transparent(&mut self, address: u64) {
        self.open_object(address).make_object(address, &mut self.spares).lock.is_transparent = true;
    }

    /// Another thread may have unlocked or freed what this one took.
    #[inline]
    pub(crate) fn drop_lost_locks(&mut self) {
        let (losses, number) = (self.detector.lost_locks.load(Relaxed), self.number());
        if std::mem::replace(&mut self.held.losses_seen, losses) == losses {
            return;
        }
        for at in (0..self.held.list.len()).rev() {
            let held = self.held.list[at];
            let is_own = |lock: &LockState| {
                lock.id == held.id && (held.mode == Mode::Shared || lock.owner.is_some_and(|owner| owner.0 == number))
            };
            if self.look(held.address, |object| is_own(&object.lock)) != Some(true) {
                self.held.remove(at);
            }
        }
    }
}
