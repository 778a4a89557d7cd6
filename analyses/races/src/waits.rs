//! Conditions and barriers.

use crate::clock::Clock;
use crate::objects::WaitState;
use crate::{Misuse, Mode, Site, ThreadState, lock};
use std::sync::{Arc, Mutex};

/// One round of a barrier. Its threads keep it, since the first to leave may destroy the barrier.
#[derive(Clone)]
pub struct Round {
    barrier: u64,
    /// The past of all that have arrived, once the round is complete.
    clock: Arc<Mutex<Option<Clock>>>,
}

impl Round {
    pub(crate) fn is_complete(&self) -> bool {
        lock(&self.clock).is_some()
    }
}

impl WaitState {
    pub fn misuse_if_awaited(&self, verb: &'static str) -> Option<Misuse> {
        let noun = if self.round_size == 0 { "condition" } else { "barrier" };
        (self.blocked > 0).then_some(Misuse::EndedWhileAwaited { verb, noun, waiters: self.blocked })
    }
}

impl ThreadState {
    /// The thread is about to wait on a condition. Says whether the mutex was its to let go of.
    pub fn begin_wait(&mut self, condition: u64, mutex: u64, site: Site) -> bool {
        self.settle();
        let mut open = self.open_object(condition);
        self.use_object(&mut open, condition, Some(site));
        let waits = &mut open.make_object(condition, &mut self.spares).waits;
        let other =
            Some(std::mem::replace(&mut waits.mutex, mutex)).filter(|&other| waits.blocked > 0 && other != mutex);
        (waits.inside, waits.blocked) = (waits.inside + 1, waits.blocked + 1);
        drop(open);
        other.into_iter().for_each(|other| self.misused(Misuse::TwoMutexes { own: mutex, other }));
        let is_held = self.held.has(mutex);
        if !is_held {
            self.misused(Misuse::WaitWithoutMutex { mutex });
        }
        is_held && self.unlock(mutex, Some(site), true)
    }

    /// The wait is over, however it ended. With a site, the thread has the mutex again.
    pub fn end_wait(&mut self, condition: u64, mutex: u64, was_signalled: bool, relocked: Option<Site>) {
        self.look(condition, |object| {
            object.waits.inside = object.waits.inside.saturating_sub(1);
            object.waits.blocked = object.waits.blocked.min(object.waits.inside);
        });
        if was_signalled {
            self.acquire(condition, None);
        }
        relocked.into_iter().for_each(|site| self.locked(mutex, Mode::Exclusive, site, true));
    }

    pub fn signal(&mut self, condition: u64, wakes_all: bool, site: Site) {
        self.settle();
        let mut open = self.open_object(condition);
        // With nobody waiting, a signal tells nobody anything.
        if let Some(object) = open.object(condition).filter(|object| object.waits.inside > 0) {
            let (mutex, waits) = (object.waits.mutex, &mut object.waits);
            waits.blocked = if wakes_all { 0 } else { waits.blocked.saturating_sub(1) };
            self.timeline.release(&mut object.clock);
            if self.detector.settings.checks_signal_holds_mutex && !self.held.has(mutex) {
                self.misused(Misuse::SignalWithoutMutex { mutex });
            }
        }
        // After the release: a waiter can also wake by itself, so its waking does not entitle it to end the condition.
        self.use_object(&mut open, condition, Some(site));
    }

    pub fn initialize_barrier(&mut self, barrier: u64, round_size: u64, site: Option<Site>) {
        match self.look(barrier, |object| object.waits.misuse_if_awaited("set up again")).flatten() {
            Some(misuse) => self.misused(misuse),
            None => self.discard(barrier, site),
        }
        self.open_object(barrier).make_object(barrier, &mut self.spares).waits =
            WaitState { round_size, ..WaitState::default() };
    }

    pub fn arrive(&mut self, barrier: u64, site: Option<Site>) -> Round {
        self.settle();
        let (number, mut open) = (self.number(), self.open_object(barrier));
        self.use_object(&mut open, barrier, site);
        let object = open.make_object(barrier, &mut self.spares);
        self.timeline.release(&mut object.clock);
        let waits = &mut object.waits;
        let round = waits.round.get_or_insert_with(|| Round { barrier, clock: Arc::default() }).clone();
        waits.is_crowded |= waits.threads.len() as u64 == waits.round_size && !waits.threads.contains(&number);
        if !waits.is_crowded && !waits.threads.contains(&number) {
            waits.threads.push(number);
        }
        // Another process may have set the barrier up, and then its size is not known.
        (waits.inside, waits.blocked) = (waits.inside + 1, (waits.blocked + 1).min(waits.round_size));
        if waits.blocked == waits.round_size && waits.round_size != 0 {
            *lock(&round.clock) = Some(object.clock.clone());
            (waits.round, waits.blocked) = (None, 0);
        }
        round
    }

    /// The barrier has let the thread through.
    pub fn pass(&mut self, round: &Round) {
        let own_round = lock(&round.clock).clone();
        let so_far = self.look(round.barrier, |object| {
            let waits = &mut object.waits;
            waits.inside = waits.inside.saturating_sub(1);
            // Some of its threads are in another process.
            if own_round.is_none() {
                (waits.is_crowded, waits.blocked) = (true, waits.blocked.min(waits.inside));
            }
            // With more threads than a round takes, the barrier may have counted them in another order than we have.
            waits.is_crowded.then(|| object.clock.clone())
        });
        own_round.into_iter().chain(so_far.flatten()).for_each(|clock| self.timeline.acquire(&clock));
    }
}
