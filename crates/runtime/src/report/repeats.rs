//! Errors that come again and again in a program that goes on after them.
//!
//! A report stops the thread, unwinds it in full and takes locks, only to find that it is a repeat. So the error is
//! first named by its stack as an allocation would be, and a known one is counted here, with no lock. The session hears of it at the end.

use crate::arena::lock;
use crate::settings::settings;
use std::hash::{BuildHasher, Hash};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_report::{Problem, Session};

const SLOTS: usize = 4096;
const PROBES: usize = 8;

/// Each slot's key, or 0, and how many repeats the session has not heard of.
static TABLE: [[AtomicU64; 2]; SLOTS] = [const { [const { AtomicU64::new(0) }; 2] }; _];
static COUNTED: Mutex<Vec<(usize, Counted)>> = Mutex::new(Vec::new());

/// An error as the session knows it.
pub struct Counted {
    pub problem: Problem<'static>,
    pub stack: Vec<u64>,
}

/// What went wrong, and through which calls.
#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    #[inline(always)]
    pub fn new(what: impl Hash) -> Option<Self> {
        // With this option, the distance from the stack pointer decides what is an error.
        settings().options.ignore_range_below_sp.is_none().then_some(())?;
        Some(Self(rustc_hash::FxBuildHasher.hash_one((what, crate::stack::capture::current()?)) | 1))
    }

    fn slots(self) -> impl Iterator<Item = usize> {
        (0..PROBES).map(move |probe| ((self.0 >> 1) as usize + probe) % SLOTS)
    }

    /// Says whether the error is known.
    pub fn count_repeat(self) -> bool {
        let known = self.slots().find(|&slot| TABLE[slot][0].load(Relaxed) == self.0);
        known.map(|slot| TABLE[slot][1].fetch_add(1, Relaxed)).is_some()
    }

    /// `counted` is `None` for an error of which the session is not told.
    pub fn remember(self, counted: Option<Counted>) {
        let taken = self.slots().find(|&slot| TABLE[slot][0].compare_exchange(0, self.0, Relaxed, Relaxed).is_ok());
        lock(&COUNTED).value.extend(taken.zip(counted));
    }
}

pub fn tell(session: &Session) {
    for (slot, Counted { problem, stack }) in lock(&COUNTED).value.iter() {
        session.count_repeats(problem, stack, TABLE[*slot][1].swap(0, Relaxed));
    }
}

pub fn lock_for_fork() -> impl Sized {
    lock(&COUNTED)
}

/// A child of `fork` reports its own errors.
pub fn forget() {
    for (slot, _) in lock(&COUNTED).value.drain(..) {
        TABLE[slot].iter().for_each(|word| word.store(0, Relaxed));
    }
}
