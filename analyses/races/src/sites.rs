//! Where an access was made, in 32 bits: the instruction, its callers, and the locks that were held.
//!
//! Unwinding at each access would be far too slow. So the front end keeps a hash of the calls in progress, and each
//! thread remembers the site that it found for a hash and an instruction. The callers are interned apart from the
//! instruction, so that one unwinding serves all of a function's accesses.

use crate::{Detector, ThreadState, mix};
use smallvec::SmallVec;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_heap::StackId;

const CACHE_BITS: u32 = 14;
/// A report names no more locks than this for each side.
const MOST_LOCKS: usize = 8;

/// Names the interned words: the instruction, the id of its callers, and the addresses of the locks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site(pub u32);

#[derive(Clone, Copy)]
pub struct Place {
    pub pc: u64,
    /// Tells one chain of callers from another.
    pub calls: u64,
    /// Tells apart the uses of one instruction that need different notes.
    pub purpose: u64,
}

/// Keys and their values. It is all zeros when new, and stays true for a lane's later threads.
pub struct SiteCache([[AtomicU64; 2]; 1 << CACHE_BITS]);

impl SiteCache {
    #[inline(always)]
    fn get(&self, key: u64) -> Option<u64> {
        let [known, value] = &self.0[(key >> (64 - CACHE_BITS)) as usize];
        (known.load(Relaxed) == key).then(|| value.load(Relaxed))
    }

    fn put(&self, key: u64, value: u64) {
        let entry = &self.0[(key >> (64 - CACHE_BITS)) as usize];
        entry.iter().zip([key, value]).for_each(|(word, value)| word.store(value, Relaxed));
    }
}

impl ThreadState {
    #[inline(always)]
    fn site_key(&self, place: Place) -> u64 {
        mix(place.calls ^ self.held.hash ^ place.purpose, place.pc)
    }

    /// The site and its notes, if the thread remembers them.
    #[inline(always)]
    pub fn known_site(&self, place: Place) -> Option<(Site, u32)> {
        let word = self.timeline.lane.sites.get(self.site_key(place))?;
        Some((Site(word as u32), (word >> 32) as u32))
    }

    /// `unwind` writes return addresses, the innermost first, and says how many. `notes` are the front end's own.
    #[inline(never)]
    pub fn new_site(&self, place: Place, notes: u32, unwind: impl FnOnce(&mut [u64]) -> usize) -> Site {
        let (cache, key) = (&self.timeline.lane.sites, mix(place.calls, u64::MAX));
        let callers = cache.get(key).unwrap_or_else(|| {
            let callers = self.intern_callers(unwind);
            cache.put(key, callers);
            callers
        });
        let site = self.intern_site(place.pc, callers);
        cache.put(self.site_key(place), u64::from(site.0) | u64::from(notes) << 32);
        site
    }

    /// For a front end that has no hash of the calls at this point.
    pub fn site_by_unwinding(&self, pc: u64, unwind: impl FnOnce(&mut [u64]) -> usize) -> Site {
        self.intern_site(pc, self.intern_callers(unwind))
    }

    fn intern_callers(&self, unwind: impl FnOnce(&mut [u64]) -> usize) -> u64 {
        let mut frames = SmallVec::<[u64; 64]>::from_elem(0, self.detector.settings.history_depth - 1);
        let depth = if frames.is_empty() { 0 } else { unwind(&mut frames) };
        self.detector.stacks.intern(&frames[..depth]).0.into()
    }

    fn intern_site(&self, pc: u64, callers: u64) -> Site {
        let locks = self.held.latest(MOST_LOCKS).map(|held| held.address);
        let words = SmallVec::<[u64; 2 + MOST_LOCKS]>::from_iter([pc, callers].into_iter().chain(locks));
        Site(self.detector.stacks.intern(&words).0)
    }
}

impl Detector {
    fn words(&self, site: Site) -> &[u64] {
        self.stacks.frames(StackId(site.0))
    }

    pub fn pc_of(&self, site: Site) -> u64 {
        self.words(site).first().copied().unwrap_or(0)
    }

    /// The instruction, and then return addresses.
    pub fn stack_of(&self, site: Site) -> Vec<u64> {
        let &[pc, callers, ..] = self.words(site) else { return Vec::new() };
        [&[pc], self.stacks.frames(StackId(callers as u32))].concat()
    }

    pub(crate) fn locks_of(&self, site: Site) -> &[u64] {
        self.words(site).get(2..).unwrap_or_default()
    }
}
