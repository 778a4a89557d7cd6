//! Mutexes, spin locks and read-write locks: who holds them, what they order, and how they are misused.

use crate::worker::Worker;
use std::time::Instant;
use vakt_engine::{Thread, lock};
use vakt_heap::StackId;

/// Where glibc's mutex keeps its kind, and the bit there that says that its owner may die.
const MUTEX_KIND: u64 = 16;
const ROBUST: u64 = 16;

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
    pub site: StackId,
    /// Known only if an option limits how long it may be held.
    since: Option<Instant>,
}

#[derive(Clone, Copy)]
pub enum Misuse {
    NotLocked,
    Foreign,
    Failure,
    Mutex,
    Condition,
    UnlockedSignal,
    HeldTooLong,
}

impl Misuse {
    /// Its name in Helgrind's suppressions and XML, and in DRD's.
    pub fn names(self) -> [&'static str; 2] {
        match self {
            Self::NotLocked => ["UnlockUnlocked", "MutexErr"],
            Self::Foreign => ["UnlockForeign", "MutexErr"],
            Self::Failure => ["PthAPIerror", "GenericErr"],
            Self::Mutex => ["Misc", "MutexErr"],
            Self::Condition => ["Misc", "CondErr"],
            Self::UnlockedSignal => ["Dubious", "CondRaceErr"],
            Self::HeldTooLong => ["Misc", "HoldtimeErr"],
        }
    }
}

impl Worker {
    fn threshold(&self, mode: Mode) -> Option<u64> {
        let options = &self.detector.process.options;
        if mode == Mode::Shared { options.shared_threshold } else { options.exclusive_threshold }
            .filter(|&limit| limit > 0)
    }

    /// Before the thread tries to take a lock. Answers with the site's id.
    pub fn begin_lock(&mut self, thread: &mut Thread, address: u64, mode: Mode, waits: bool) -> u64 {
        let (detector, site) = (self.detector, self.site(thread, None).id);
        let is_ordered = waits && !detector.is_drd && thread.process.options.track_lockorders;
        if is_ordered && !self.held.is_empty() && self.held.iter().all(|held| held.address != address) {
            let id = detector.with_object(address, |object| detector.objects.lock_id(object));
            self.check_order(thread, Held { address, id, mode, site, since: None });
        }
        site.0.into()
    }

    pub fn end_lock(&mut self, thread: &mut Thread, address: u64, mode: Mode, site: StackId) {
        self.settle(thread);
        let detector = self.detector;
        let (id, is_new) = detector.with_object(address, |object| {
            let mut is_new = self.clock.join(&object.clock);
            if mode == Mode::Shared {
                object.readers.push(thread.number());
            } else {
                is_new |= self.clock.join(&object.others);
                object.owner = Some((thread.number(), site));
            }
            (detector.objects.lock_id(object), is_new)
        });
        is_new.then(|| self.publish());
        self.held.push(Held { address, id, mode, site, since: self.threshold(mode).map(|_| Instant::now()) });
    }

    /// Says whether the thread held the lock.
    pub fn unlock(&mut self, thread: &mut Thread, address: u64, is_strict: bool) -> bool {
        self.settle(thread);
        let held = self.held.iter().rposition(|held| held.address == address).map(|at| self.held.remove(at));
        let is_still_held = self.held.iter().any(|held| held.address == address);
        let owner = self.detector.with_object(address, |object| {
            let is_shared = held.is_some_and(|held| held.mode == Mode::Shared);
            _ = !object.is_transparent
                && if is_shared { &mut object.others } else { &mut object.clock }.join(&self.clock);
            if let Some(at) = object.readers.iter().position(|&reader| reader == thread.number()) {
                object.readers.swap_remove(at);
            }
            object.owner.take_if(|_| !is_still_held)
        });
        self.tick(thread);
        let name = || self.detector.lock_name(address);
        match (held, owner) {
            (Some(Held { since: Some(since), mode, site, .. }), _) => {
                let (time, limit) = (since.elapsed().as_millis() as u64, self.threshold(mode).unwrap_or(u64::MAX));
                if time > limit {
                    let text = format!("it held {} for {time} ms, and the limit is {limit} ms", name());
                    self.report_misuse(thread, Misuse::HeldTooLong, text, Some(site));
                }
            }
            (None, Some((owner, site))) if is_strict => {
                let text = format!("it unlocked {}, which thread {owner} holds", name());
                self.report_misuse(thread, Misuse::Foreign, text, Some(site));
            }
            (None, None) if is_strict => {
                self.report_misuse(
                    thread,
                    Misuse::NotLocked,
                    format!("it unlocked {}, which it had not locked", name()),
                    None,
                );
            }
            _ => {}
        }
        held.is_some()
    }

    /// Forgets what was at this address.
    pub fn discard(&mut self, address: u64) {
        self.held.retain(|held| held.address != address);
        let id = self.detector.objects.remove(address).map(|object| object.lock_id).filter(|&id| id != 0);
        id.into_iter().for_each(|id| lock(&self.detector.order).forget(id));
    }

    /// Says whether the lock was free.
    pub fn destroy(&mut self, thread: &mut Thread, address: u64) -> bool {
        let state = self.detector.objects.look(address, |object| (object.owner, object.readers.first().copied()));
        let (owner, reader) = state.unwrap_or_default();
        let Some(holder) = owner.map(|owner| owner.0).or(reader) else {
            self.discard(address);
            return true;
        };
        let text = format!("it destroyed {} while thread {holder} held it", self.detector.lock_name(address));
        self.report_misuse(thread, Misuse::Mutex, text, owner.map(|owner| owner.1));
        false
    }

    /// Another thread may have unlocked or freed what this one took.
    pub fn drop_lost_locks(&mut self, thread: &Thread) {
        let (objects, number) = (&self.detector.objects, thread.number());
        self.held.retain(|held| {
            let is_own = |object: &mut crate::objects::Object| {
                object.lock_id == held.id
                    && (held.mode == Mode::Shared || object.owner.is_some_and(|owner| owner.0 == number))
            };
            objects.look(held.address, is_own) == Some(true)
        });
    }

    pub fn check_exit(&mut self, thread: &mut Thread) {
        self.drop_lost_locks(thread);
        while let Some(&Held { address, site, mode, .. }) = self.held.last() {
            let is_robust = thread.memory().word(address + MUTEX_KIND).is_some_and(|kind| kind & ROBUST != 0);
            if mode == Mode::Shared || !is_robust {
                let text = format!("the thread ended while holding {}", self.detector.lock_name(address));
                self.report_misuse(thread, Misuse::Mutex, text, Some(site));
            }
            self.unlock(thread, address, false);
        }
    }
}
