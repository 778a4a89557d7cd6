//! Atomics in a program that does not say which they are, nor what order they have.
//!
//! Every store of one then releases and every load acquires. A move that nothing marks as atomic is recorded like a plain
//! one, and gives its order after the fact, when it first conflicts. Such a store did not move its thread's time on, so
//! whoever acquires it follows all that the thread did at that time, before the store or after. The thread is given a
//! debt, and moves on when it next comes here. Until then it may be waiting for another such atomic, with loads that only
//! seem to come before the store that they will see.

use crate::clock::Clock;
use crate::history::Open;
use crate::record::first_granule;
use crate::{Entry, Nature, Problem, Race, Record, Round, Site, ThreadState};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// An aligned access of at most eight bytes, which is about to be made.
#[derive(Clone, Copy)]
pub struct Guess {
    pub address: u64,
    pub size: u64,
    pub reads: bool,
    pub writes: bool,
    pub nature: Nature,
    pub site: Site,
}

/// What the thread acquires once an instruction that it was about to run has run.
#[derive(Default)]
pub(crate) struct Pending {
    is_due: bool,
    /// The granule and bytes of an atomic that it has read.
    loaded: Option<(u64, u8)>,
    /// Of a barrier of the program's own. Nothing but the count says when the thread has passed it.
    round: Option<Round>,
}

impl ThreadState {
    /// Whether an earlier record needs no further order with what the thread is recording.
    #[inline]
    pub(crate) fn is_ordered_with(&self, other: Record) -> bool {
        let follows_this = || self.detector.lanes.get(other.lane()).time_of(self.now().lane()) >= self.now().time();
        self.timeline.follows(other) || self.is_catching_up && follows_this()
    }

    /// Brings the clock up to date. A front end that guesses calls it before each access; other calls begin with it.
    #[inline(always)]
    pub fn settle(&mut self) {
        if !self.is_settled() {
            self.settle_now();
        }
    }

    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        !self.pending.is_due && !self.timeline.lane.has_debt.load(Relaxed)
    }

    #[inline(never)]
    fn settle_now(&mut self) {
        self.acquire_pending();
        if self.timeline.lane.has_debt.load(Relaxed) {
            // The time moves first, so that `may_be_awaited` never finds the old time with no debt.
            self.timeline.tick();
            self.timeline.lane.has_debt.store(false, SeqCst);
            self.acquire_debt();
        }
    }

    /// The accesses that are told from now on were made a while ago. That was at the thread's present time, but perhaps
    /// after a load whose order it has not yet taken.
    #[inline]
    pub fn begin_catching_up(&mut self) {
        self.is_catching_up = true;
        if self.pending.is_due {
            self.acquire_pending();
        }
        if self.timeline.lane.has_debt.load(SeqCst) {
            self.acquire_debt();
        }
    }

    #[inline]
    pub fn end_catching_up(&mut self) {
        self.is_catching_up = false;
    }

    fn acquire_pending(&mut self) {
        self.pending.loaded.take().into_iter().for_each(|atomic| self.acquire_atomic(atomic));
        self.pending.round.take_if(|round| round.is_complete()).into_iter().for_each(|round| self.pass(&round));
        self.pending.is_due = self.pending.round.is_some();
    }

    #[cold]
    fn acquire_debt(&mut self) {
        let debt = self.detector.lanes.roster().debts.remove(&self.now().lane()).unwrap_or_default();
        self.timeline.acquire(&debt.clock);
        debt.atomics.into_iter().for_each(|atomic| self.acquire_atomic(atomic));
    }

    /// For the guard of a static variable, whose first byte is an atomic that code in line reads too.
    pub fn acquire_byte(&mut self, address: u64) {
        self.acquire_atomic(first_granule(address, 1));
    }

    fn acquire_atomic(&mut self, (granule, bytes): (u64, u8)) {
        if let Some(open) = self.detector.history.open_annexed(granule) {
            open.atomic_clocks(bytes).for_each(|clock| self.timeline.acquire(clock));
        }
    }

    pub fn pass_when_complete(&mut self, round: Round) {
        (self.pending.round, self.pending.is_due) = (Some(round), true);
    }

    /// A thread in the kernel is not between a check and its load.
    pub fn set_in_kernel(&self, is_in_kernel: bool) {
        self.timeline.lane.is_in_kernel.store(is_in_kernel, SeqCst);
    }

    /// Whether an access that counts as coming before this store may be a load that is yet to be made, or made again.
    #[inline(always)]
    pub(crate) fn may_be_awaited(&self, new: Record, old: Record) -> bool {
        let may_be_atomic = |record: Record| record.nature() != Nature::Plain;
        new.writes() && may_be_atomic(new) && !old.writes() && may_be_atomic(old) && old.lane() != new.lane() && {
            let lane = self.detector.lanes.get(old.lane());
            lane.has_debt.load(Relaxed) && !lane.is_in_kernel.load(SeqCst) && lane.time_of(old.lane()) == old.time()
        }
    }

    /// Records an access that may be atomic, or several side by side in one granule, unless there is anything to judge.
    #[inline(always)]
    pub fn guess_quickly(&mut self, guess: Guess) -> bool {
        let new = self.entry_of(guess);
        let Some(mut open) = self.detector.history.open(guess.address) else { return true };
        self.add_if_routine(&mut open, new)
    }

    #[inline(always)]
    fn entry_of(&self, Guess { address, size, writes, nature, site, .. }: Guess) -> Entry {
        Entry { record: self.timeline.now.doing(writes, nature).with_bytes(first_granule(address, size).1), site }
    }

    /// Records an access that may be atomic, and says whether it was taken for one. `may_synchronize` is asked of each
    /// earlier access that conflicts with it, unless the bytes are an atomic's already.
    pub fn guess(&mut self, guess: Guess, may_synchronize: impl FnMut(Entry, Entry) -> bool) -> bool {
        self.guess_or(guess, true, may_synchronize)
    }

    /// The same, but it records nothing unless the access is taken for an atomic.
    pub fn guess_only_atomic(&mut self, guess: Guess, may_synchronize: impl FnMut(Entry, Entry) -> bool) -> bool {
        self.guess_or(guess, false, may_synchronize)
    }

    #[inline(never)]
    fn guess_or(&mut self, guess: Guess, records: bool, mut may_synchronize: impl FnMut(Entry, Entry) -> bool) -> bool {
        let (new, mut judged) = (self.entry_of(guess), SmallVec::<[(Site, bool); 4]>::new());
        self.last_access = new.record;
        loop {
            let Some(mut open) = self.detector.history.open(guess.address) else { return false };
            let verdict = |old: &Entry| judged.iter().find(|it| it.0 == old.site).map(|it| it.1);
            let is_marked = open.atomic_bytes() & new.record.bytes() != 0;
            if is_marked || self.conflicts(&open, new.record).any(|old| verdict(&old) == Some(true)) {
                self.apply_guess(open, guess);
                return true;
            }
            let unjudged = self.conflicts(&open, new.record).find(|old| verdict(old).is_none());
            if let Some(old) = unjudged {
                drop(open);
                judged.push((old.site, old.record.nature() != Nature::Plain && may_synchronize(new, old)));
                continue;
            }
            if !records {
                return false;
            }
            let is_waiting = |old: &Entry| self.may_be_awaited(new.record, old.record);
            let waiting = open.overlapping(new.record).filter(is_waiting).map(|old| old.record.lane());
            let waiting = SmallVec::<[u16; 4]>::from_iter(waiting);
            self.access_generally(&mut open, guess.address..guess.address + guess.size, guess.address & !7, new);
            drop(open);
            self.forget_ended_locks();
            waiting
                .into_iter()
                .for_each(|lane| self.detector.lanes.add_debt(lane, |it| self.timeline.release(&mut it.clock)));
            return false;
        }
    }

    /// An access that is known to be atomic.
    #[inline]
    pub fn guessed_atomic(&mut self, guess: Guess) {
        if let Some(open) = self.detector.history.open(guess.address) {
            self.apply_guess(open, guess);
        }
    }

    /// A store that is known to be relaxed. It releases, since an unseen fence may precede it, but no fence covers the
    /// store itself: whoever sees its value may not yet free or reuse the variable.
    pub fn guessed_relaxed_store(&mut self, guess: Guess) {
        self.guessed_atomic(guess);
        if let Some(mut open) = self.detector.history.open(guess.address).filter(|_| !self.ignores(true)) {
            self.record_atomic(&mut open, guess.address..guess.address + guess.size, self.entry_of(guess));
        }
    }

    #[inline]
    fn apply_guess(&mut self, mut open: Open, guess: Guess) {
        let (Guess { address, reads, writes, nature, .. }, range) = (guess, guess.address..guess.address + guess.size);
        open.prefetch_annex();
        // An update counts as a write from its load on. Afterwards it would follow the other update, by acquiring.
        let own = self.entry_of(Guess { writes: writes || nature == Nature::Update, ..guess });
        let (granule, bytes) = (address & !7, own.record.bytes());
        let is_new = !open.atomic_bytes() & bytes != 0;
        let readers = if is_new { self.order_earlier_moves(&mut open, bytes) } else { SmallVec::new() };
        let is_ignored = self.ignores(writes);
        for other in open.overlapping(own.record.with_bytes(bytes & !open.ignored())).filter(|_| !is_ignored) {
            let is_open_question = other.record.nature() != Nature::Plain && own.record.conflicts_with(other.record);
            if is_open_question && !self.is_ordered_with(other.record) {
                let race = Race { range: range.clone(), granule, own, other };
                let loses_count = nature == Nature::Update && other.record.nature() == Nature::Update;
                self.problems.push(if loses_count { Problem::Race(race) } else { Problem::Unsure(race) });
            }
        }
        if reads {
            open.atomic_clocks(bytes).for_each(|clock| self.timeline.acquire(clock));
            (self.pending.loaded, self.pending.is_due) = (Some((granule, bytes)), true);
        }
        if !is_ignored {
            self.record_atomic(&mut open, range, own);
        }
        if writes {
            self.timeline.release(&mut open.make_atomic(bytes, &mut self.spares).clock);
        }
        drop(open);
        for lane in readers {
            self.detector.lanes.add_debt(lane, |debt| {
                if !debt.atomics.contains(&(granule, bytes)) {
                    debt.atomics.push((granule, bytes));
                }
            });
        }
    }

    /// Marks bytes as an atomic's. Earlier stores to them now release. Answers with the lanes whose loads must acquire.
    #[cold]
    fn order_earlier_moves(&mut self, open: &mut Open, bytes: u8) -> SmallVec<[u16; 4]> {
        let (lanes, own_lane) = (&self.detector.lanes, self.now().lane());
        let (mut released, mut readers) = (Clock::default(), SmallVec::<[u16; 4]>::new());
        let mut has_own_record = false;
        for Entry { record, .. } in open.overlapping(Record::default().with_bytes(bytes)) {
            let lane = lanes.get(record.lane());
            let is_current = lane.time_of(record.lane()) == record.time();
            if record.lane() == own_lane {
                has_own_record |= is_current;
            } else if record.nature() != Nature::Plain
                && !record.writes()
                && (is_current || !self.timeline.follows(record))
            {
                readers.push(record.lane());
            }
            if record.nature() != Nature::Plain && record.writes() {
                // All that the thread has acquired since is taken too: which of it came before the store is not known.
                let mut clock = Clock::default();
                clock.join_lane(lane, lanes.count());
                // That may follow the thread's own later times, and order must stay transitive.
                let time = record.time().max(lane.last_news.load(SeqCst));
                clock.set(record.lane(), time);
                if lane.time_of(record.lane()) == time {
                    lane.has_debt.store(true, SeqCst);
                }
                released.join(&clock);
            }
        }
        if self.detector.history.has_dropped.load(Relaxed) {
            readers.extend((0..lanes.count()).map(|lane| lane as u16).filter(|&lane| lane != own_lane));
        }
        if has_own_record {
            // The front end may be passing over this thread's accesses to the bytes, until its time moves.
            self.timeline.lane.has_debt.store(true, Relaxed);
        }
        open.make_atomic(bytes, &mut self.spares).clock.join(&released);
        readers
    }
}
