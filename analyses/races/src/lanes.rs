//! Each live thread has a lane, which is its index in every clock. Lanes are reused, so clocks stay short.

use crate::clock::{Clock, Timeline};
use crate::sites::SiteCache;
use crate::{Record, Site, lock};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use vakt_heap::Host;

const MOST_LANES: usize = 1 << 16;
/// Past this many idle lanes, one is reused although its last thread is not known to have ended before the new one began.
const MOST_IDLE: usize = 512;
/// How many of a lane's threads can still be named in a report.
const TENANTS_KEPT: usize = 256;

/// What other threads can see of a lane without a lock. It is all zeros when new.
#[repr(C)]
pub struct Lane {
    /// The thread has a [`Debt`] to take up, and must move its time on.
    pub has_debt: AtomicBool,
    pub is_in_kernel: AtomicBool,
    /// Keeps those two out of the cache line that the thread writes all the time.
    _gap: [u64; 7],
    /// The thread's own time when it last learned anything of another's.
    pub last_news: AtomicU64,
    pub times: [AtomicU64; MOST_LANES],
    pub sites: SiteCache,
}

impl Lane {
    #[inline(always)]
    pub fn time_of(&self, lane: u16) -> u64 {
        self.times[usize::from(lane)].load(Relaxed)
    }
}

/// Order that other threads have found for a thread in hindsight.
#[derive(Default)]
pub struct Debt {
    pub clock: Clock,
    /// Granules and bytes that it read before they were known to be atomics.
    pub atomics: SmallVec<[(u64, u8); 2]>,
}

/// One of the threads that a lane has had.
#[derive(Clone)]
pub struct Tenant {
    pub number: u32,
    pub created: Site,
    pub name: Option<String>,
    since: u64,
}

/// A thread as others know it, from before it starts until it has been joined.
#[derive(Clone)]
pub struct Identity {
    pub number: u32,
    pub(crate) life: Arc<Life>,
}

#[derive(Default)]
pub struct Life {
    pub has_handle: AtomicBool,
    pub final_clock: OnceLock<Clock>,
}

impl Identity {
    pub fn has_ended(&self) -> bool {
        self.life.final_clock.get().is_some()
    }
}

/// What a thread leaves for one that it starts.
pub struct Birth {
    pub identity: Identity,
    pub(crate) clock: Clock,
    pub(crate) created: Site,
}

impl Birth {
    /// For a thread that follows nothing.
    pub fn unparented(number: u32) -> Self {
        let identity = Identity { number, life: Arc::default() };
        Self { identity, clock: Clock::default(), created: Site::default() }
    }
}

/// The thread that a `pthread_t` stands for.
pub struct Handle {
    pub identity: Identity,
    pub is_joined: bool,
}

struct Idle {
    lane: u16,
    /// The time of its last access. Whoever follows that can take the lane and lose nothing.
    last_access: u64,
}

#[derive(Default)]
pub struct Roster {
    tenants: Vec<VecDeque<Tenant>>,
    pub debts: FxHashMap<u16, Debt>,
    /// The longest idle first.
    idle: VecDeque<Idle>,
    pub handles: FxHashMap<u64, Handle>,
    /// By number, each with where it was created.
    pub unjoined: BTreeMap<u32, (Identity, Site)>,
}

impl Roster {
    pub fn tenant_of(&mut self, record: Record) -> Option<&mut Tenant> {
        let tenants = self.tenants.get_mut(usize::from(record.lane()))?;
        tenants.iter_mut().rev().find(|tenant| tenant.since <= record.time())
    }

    pub fn is_running(&self, number: u32) -> bool {
        let lane = self.tenants.iter().position(|tenants| tenants.back().is_some_and(|last| last.number == number));
        lane.is_some_and(|lane| self.idle.iter().all(|idle| usize::from(idle.lane) != lane))
    }

    pub fn vacate(&mut self, lane: u16, last_access: u64) {
        self.idle.push_back(Idle { lane, last_access });
    }
}

pub struct Lanes {
    table: &'static [AtomicPtr<Lane>; MOST_LANES],
    count: AtomicUsize,
    reserve: fn(usize) -> Option<NonNull<u8>>,
    roster: Mutex<Roster>,
}

impl Lanes {
    pub fn new<H: Host>() -> Option<Self> {
        // SAFETY: the pages are zeroed, aligned and never taken back, and zeros are null pointers.
        let table = unsafe { H::reserve(8 * MOST_LANES)?.cast().as_ref() };
        Some(Self { table, count: 0.into(), reserve: H::reserve, roster: Mutex::default() })
    }

    pub fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }

    pub fn count(&self) -> usize {
        self.count.load(Acquire)
    }

    #[inline]
    pub fn get(&self, lane: u16) -> &'static Lane {
        // SAFETY: a pointer here is null or from `add`: to zeroed pages that stay for ever. A lane is all integers.
        unsafe { self.table[usize::from(lane)].load(Acquire).as_ref() }.expect("the lane has had a thread")
    }

    fn add(&self, roster: &mut Roster) -> u16 {
        let index = u16::try_from(roster.tenants.len()).expect("more than 65,536 threads are alive");
        let pages = (self.reserve)(size_of::<Lane>()).expect("there is no room for another thread's clock");
        self.table[usize::from(index)].store(pages.cast().as_ptr(), Release);
        roster.tenants.push(VecDeque::new());
        self.count.store(roster.tenants.len(), Release);
        index
    }

    /// Gives a new thread its lane. Also says whether races with the lane's last thread can now go unseen.
    pub fn occupy(&self, birth: &Birth) -> (Timeline, bool) {
        let mut roster = self.roster();
        let followed = roster.idle.iter().rposition(|idle| birth.clock.of(idle.lane) >= idle.last_access);
        let forced = (followed.is_none() && roster.idle.len() > MOST_IDLE).then_some(0);
        let reused = followed.or(forced).and_then(|at| roster.idle.remove(at));
        let index = reused.map_or_else(|| self.add(&mut roster), |idle| idle.lane);
        let lane = self.get(index);
        let (since, tenants) = (lane.time_of(index) + 1, &mut roster.tenants[usize::from(index)]);
        if tenants.len() == TENANTS_KEPT {
            tenants.pop_front();
        }
        tenants.push_back(Tenant { number: birth.identity.number, created: birth.created, name: None, since });
        roster.debts.remove(&index);
        lane.is_in_kernel.store(false, Relaxed);
        (Timeline::new(lane, index, since, &birth.clock, self.count()), forced.is_some())
    }

    pub fn add_debt(&self, lane: u16, add: impl FnOnce(&mut Debt)) {
        add(self.roster().debts.entry(lane).or_default());
        self.get(lane).has_debt.store(true, SeqCst);
    }

    /// A clock that follows all that every thread has done so far.
    pub fn everything(&self) -> Clock {
        let (mut clock, count) = (Clock::default(), self.count());
        clock.join_lane(self.get(0), count);
        (0..count).map(|lane| lane as u16).for_each(|lane| clock.set(lane, self.get(lane).time_of(lane)));
        clock
    }
}
