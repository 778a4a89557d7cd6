//! Finds data races, lock orders that could deadlock, and misuse of the thread functions.
//!
//! Two accesses race if one is a write and no chain of releases and acquisitions leads from one to the other. Each thread
//! has a vector clock that says how much of the others' past it follows, and each eight bytes of memory have a short
//! history of accesses to compare with it. The clocks of atomics and locks hang off that same history.
//!
//! The crate knows nothing of how the program runs. A front end, which is the engine's tool or the compiled runtime,
//! tells each thread's [`ThreadState`] what the thread does, takes the [`Problem`]s that this leaves, and has a
//! [`Describer`] turn them into findings.

mod access;
mod atomics;
mod channels;
mod clock;
mod describe;
mod descriptors;
mod hindsight;
mod history;
mod lanes;
mod lifetimes;
mod locks;
mod objects;
mod order;
mod problem;
mod record;
mod sites;
mod thread;
mod unjoined;
mod unlocked;
mod waits;

pub use atomics::{AtomicEffect, MemoryOrder};
pub use channels::{Message, SystemCall};
pub use describe::{Describer, Report};
pub use hindsight::Guess;
pub use lanes::{Birth, Identity};
pub use locks::Mode;
pub use order::Awaited;
pub use problem::{HandlerMistake, Harm, Misuse, Primitive, Problem, Race};
pub use record::{Entry, Nature, Record, pieces};
pub use sites::{Place, Site};
pub use thread::ThreadState;
pub use waits::Round;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use vakt_heap::{Host, Stacks};

#[derive(Clone, Copy)]
pub struct Settings {
    /// The front end says which accesses are atomic, so no order depends on a record of a plain one.
    pub knows_atomics: bool,
    pub checks_lock_order: bool,
    pub checks_signal_holds_mutex: bool,
    pub checks_freed_locks: bool,
    pub reports_first_race_only: bool,
    /// An access to freed memory is a problem even if it is ordered after the `free`.
    pub reports_use_after_free: bool,
    /// In milliseconds, by [`Mode`].
    pub longest_holds: [Option<u64>; 2],
    /// The most frames that are kept of an earlier access.
    pub history_depth: usize,
}

/// What all threads share.
pub struct Detector {
    settings: Settings,
    history: history::History,
    stacks: Stacks,
    lanes: lanes::Lanes,
    order: Mutex<order::Order>,
    lock_sets: Mutex<sites::LockSets>,
    descriptors: Mutex<descriptors::Descriptors>,
    last_lock_id: AtomicU64,
    /// How often a lock has been unlocked, reset or freed behind its holder's back.
    lost_locks: AtomicU64,
    /// A bit for each signal that the program has sent.
    sent_signals: AtomicU64,
    has_threads: AtomicBool,
}

impl Detector {
    /// `None` if there is no address space.
    pub fn new<H: Host>(settings: Settings) -> Option<Self> {
        Some(Self {
            settings,
            history: history::History::new::<H>()?,
            stacks: Stacks::new::<H>()?,
            lanes: lanes::Lanes::new::<H>()?,
            order: Mutex::default(),
            lock_sets: Mutex::default(),
            descriptors: Mutex::default(),
            last_lock_id: 0.into(),
            lost_locks: 0.into(),
            sent_signals: 0.into(),
            has_threads: false.into(),
        })
    }

    /// Whether a second thread has been started.
    #[inline]
    pub fn has_threads(&self) -> bool {
        self.has_threads.load(Relaxed)
    }

    /// This address is about to be accessed, and its history may have left the processor's caches.
    #[inline(always)]
    pub fn expect_access(&self, address: u64) {
        self.history.fetch(address, true);
    }

    /// Whether the address lies in a block whose release has been recorded.
    #[inline]
    pub fn is_freed(&self, address: u64) -> bool {
        self.history.existing(address).is_some_and(history::Granule::is_freed)
    }

    /// Whether much of the memory around this address has been used.
    pub fn is_dense(&self, address: u64) -> bool {
        self.history.is_dense(address)
    }

    /// Whether the thread with this number has begun, and not ended.
    pub fn is_running(&self, number: u32) -> bool {
        self.lanes.roster().is_running(number)
    }

    /// Holds the locks. Take it before `fork`, drop it in both processes, and call [`ThreadState::forked`] in the child.
    pub fn lock_for_fork(&self) -> impl Sized {
        let tables = (lock(&self.order), lock(&self.lock_sets), lock(&self.descriptors));
        (tables, self.lanes.roster(), self.stacks.lock_for_fork())
    }
}

/// A panic ends the process, so no lock is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock().unwrap_or_else(|_| keeping_errno(|| mutex.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// In compiled checks `errno` is the program's, and it may be about to read it.
fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it is this thread's own.
    let (place, before) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = work();
    // SAFETY: as above.
    unsafe { *place = before };
    result
}

/// Adds a word to a hash. The high bits of the result are the good ones.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
