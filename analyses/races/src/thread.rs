//! One thread's part of the detector, from its start to its end. The other modules add what it does in between.

use crate::atomics::Fences;
use crate::clock::{Clock, Timeline};
use crate::hindsight::Pending;
use crate::lanes::Handle;
use crate::locks::HeldLocks;
use crate::objects::Spares;
use crate::problem::Problems;
use crate::{Birth, Detector, Identity, Misuse, Problem, Record, Site, lock};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub struct ThreadState {
    pub(crate) detector: &'static Detector,
    pub(crate) timeline: Timeline,
    /// The thread and time of its latest recorded access.
    pub(crate) last_access: Record,
    /// The heap block that it allocated last, and when.
    pub(crate) newest_block: (Range<u64>, Record),
    /// How many times over the program has asked that its reads, and its writes, be left out.
    pub ignoring: [u32; 2],
    /// The program has asked that its locks order nothing for now.
    pub takes_no_order: bool,
    pub(crate) pending: Pending,
    pub(crate) held: HeldLocks,
    pub(crate) fences: Fences,
    pub(crate) spares: Spares,
    pub(crate) problems: Problems,
    /// The thread's stack, if the front end looks at no access while there is only this thread.
    pub unwatched_stack: Range<u64>,
    /// The accesses now being told were made a while ago, so other threads' records may have come after them.
    pub(crate) is_catching_up: bool,
    identity: Identity,
}

impl ThreadState {
    pub fn new(detector: &'static Detector, birth: Birth) -> Self {
        detector.history.forks.note_thread();
        let (timeline, hides_races) = detector.lanes.occupy(&birth);
        let mut problems = Problems::default();
        if hides_races {
            problems.push(Problem::Limit("hundreds of threads ended unjoined, and the oldest were forgotten"));
        }
        Self {
            detector,
            // Until it has made an access, the lane may still have records of the thread before.
            last_access: Record::at(timeline.now.lane(), timeline.now.time() - 1),
            timeline,
            newest_block: Default::default(),
            ignoring: [0; 2],
            takes_no_order: false,
            pending: Pending::default(),
            held: HeldLocks::default(),
            fences: Fences::default(),
            spares: Spares::default(),
            problems,
            unwatched_stack: 0..0,
            is_catching_up: false,
            identity: birth.identity,
        }
    }

    #[inline]
    pub fn number(&self) -> u32 {
        self.identity.number
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// It changes whenever the thread releases anything.
    #[inline(always)]
    pub fn now(&self) -> Record {
        self.timeline.now
    }

    #[inline(always)]
    pub fn ignores(&self, writes: bool) -> bool {
        self.ignoring[usize::from(writes)] != 0
    }

    /// Begins or ends a stretch in which the front end is to leave out reads, or writes. Stretches nest.
    pub fn ignore(&mut self, writes: bool, begins: bool) {
        let depth = &mut self.ignoring[usize::from(writes)];
        *depth = depth.saturating_add_signed(if begins { 1 } else { -1 });
    }

    pub fn rename(&self, name: String) {
        if let Some(tenant) = self.detector.lanes.roster().tenant_of(self.now()) {
            tenant.name = Some(name);
        }
    }

    /// The thread is about to start another, which will follow all that this one has done.
    pub fn spawn(&mut self, number: u32, created: Site) -> Birth {
        self.detector.has_threads.store(true, SeqCst);
        self.detector.history.forks.note_thread();
        self.settle();
        let mut birth = Birth { created, ..Birth::unparented(number) };
        self.timeline.release(&mut birth.clock);
        birth
    }

    /// Says which thread a `pthread_t` stands for. Both the thread and its parent do, since either may come first.
    /// The second is not heard: by then the handle may have passed to another thread.
    pub fn bind_handle(&self, handle: u64, identity: &Identity) {
        let handles = &mut self.detector.lanes.roster().handles;
        if !identity.life.has_handle.swap(true, Relaxed) {
            handles.insert(handle, Handle { identity: identity.clone(), is_joined: false });
        }
    }

    /// Before a join, a detach or a cancellation: afterwards, the handle may stand for another thread already.
    pub fn thread_of(&mut self, handle: u64) -> Option<Identity> {
        let roster = self.detector.lanes.roster();
        let known = roster.handles.get(&handle)?;
        if known.is_joined {
            self.problems.push(Problem::Misuse(Misuse::SpentHandle { thread: known.identity.number }));
        }
        Some(known.identity.clone())
    }

    pub fn joined(&mut self, handle: u64, other: &Identity) {
        self.settle();
        other.life.final_clock.get().into_iter().for_each(|clock| self.timeline.acquire(clock));
        self.detector.expect_no_join(other);
        let handles = &mut self.detector.lanes.roster().handles;
        if let Some(known) = handles.get_mut(&handle).filter(|known| known.identity.number == other.number) {
            known.is_joined = true;
        }
    }

    /// Makes what `earlier` has done so far come before what this does next, as when one fiber gives way to another.
    pub fn follow(&mut self, earlier: &mut Self) {
        let mut clock = Clock::default();
        earlier.timeline.release(&mut clock);
        self.timeline.acquire(&clock);
    }

    /// For a thread whose start was not seen. It may follow anything that has happened.
    pub fn follow_everything(&mut self) {
        self.timeline.acquire(&self.detector.lanes.everything());
    }

    /// The thread is the only one of a new process, so nothing that the others did can race with what is to come.
    pub fn forked(&mut self) {
        self.detector.history.forks.note_fork();
        self.follow_everything();
        lock(&self.detector.order).waits.clear();
        self.detector.lanes.roster().unjoined.clear();
    }

    /// `may_outlive` says of a mutex's address whether it is one that its owner may end with.
    pub fn check_locks_at_end(&mut self, may_outlive: impl Fn(u64) -> bool) {
        self.drop_lost_locks();
        while let Some(held) = self.held.last() {
            if held.mode == crate::Mode::Shared || !may_outlive(held.address) {
                self.problems.push(Problem::Misuse(Misuse::EndedHolding { lock: held.address, taken: held.site }));
            }
            self.unlock(held.address, None, false);
        }
    }

    /// The thread's last call. Its lane passes to another.
    pub fn end(&mut self) {
        self.settle();
        let mut clock = Clock::default();
        self.timeline.release(&mut clock);
        _ = self.identity.life.final_clock.set(clock);
        self.set_in_kernel(true);
        self.detector.lanes.roster().vacate(self.now().lane(), self.last_access.time());
    }
}
