//! Where an access was made, in 32 bits: the instruction, its callers, and the locks that were held.
//!
//! Unwinding at each access would be far too slow. So the front end keeps a hash of the calls in progress, and each
//! thread remembers the site that it found for a hash and an instruction. The callers are interned apart from the
//! instruction, so that one unwinding serves all of a function's accesses.
//!
//! A thread's locks change far more often than its code. So the first sets of locks get numbers, which stand in a site's
//! high bits, and only the sites of later sets are interned with their locks.

use crate::{Detector, ThreadState, lock, mix};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_heap::StackId;

const CACHE_BITS: u32 = 14;
/// A report names no more locks than this for each side.
const MOST_LOCKS: usize = 8;

/// The bits of a site with a numbered set of locks: this one, the set's number, and the site without locks.
const HAS_LOCK_SET: u32 = 1 << 31;
const BARE_BITS: u32 = 20;
const MOST_LOCK_SETS: usize = 1 << (31 - BARE_BITS);
/// What a thread notes of its locks, besides those bits: it has not looked them up, or their set has no number.
pub const NOT_LOOKED_UP: u32 = 0;
const UNNUMBERED: u32 = 1;

type Locks = SmallVec<[u64; MOST_LOCKS]>;

#[derive(Default)]
pub struct LockSets {
    by_hash: FxHashMap<u64, usize>,
    all: Vec<Locks>,
}

/// Names the interned words: the instruction, the id of its callers, and perhaps the addresses of the locks.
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

impl Place {
    #[inline(always)]
    fn key(self) -> u64 {
        mix(self.calls ^ self.purpose, self.pc)
    }
}

impl ThreadState {
    /// The site and its notes, if the thread remembers them.
    #[inline(always)]
    pub fn known_site(&self, place: Place) -> Option<(Site, u32)> {
        self.known_bare_site(place).map(|(bare, notes)| (self.with_locks(bare), notes))
    }

    /// The same without the locks that the thread holds.
    #[inline(always)]
    pub fn known_bare_site(&self, place: Place) -> Option<(Site, u32)> {
        let word = self.timeline.lane.sites.get(place.key())?;
        Some((Site(word as u32), (word >> 32) as u32))
    }

    /// `unwind` writes return addresses, the innermost first, and says how many. `notes` are the front end's own.
    #[inline(never)]
    pub fn new_site(&self, place: Place, notes: u32, unwind: impl FnOnce(&mut [u64]) -> usize) -> Site {
        let callers = self.remembered(mix(place.calls, u64::MAX), || self.intern_callers(unwind));
        let bare = Site(self.detector.stacks.intern(&[place.pc, callers]).0);
        self.timeline.lane.sites.put(place.key(), u64::from(bare.0) | u64::from(notes) << 32);
        self.with_locks(bare)
    }

    /// For a front end that has no hash of the calls at this point.
    pub fn site_by_unwinding(&self, pc: u64, unwind: impl FnOnce(&mut [u64]) -> usize) -> Site {
        self.with_locks(Site(self.detector.stacks.intern(&[pc, self.intern_callers(unwind)]).0))
    }

    #[inline(always)]
    fn remembered(&self, key: u64, find: impl FnOnce() -> u64) -> u64 {
        let cache = &self.timeline.lane.sites;
        cache.get(key).unwrap_or_else(|| {
            let value = find();
            cache.put(key, value);
            value
        })
    }

    fn intern_callers(&self, unwind: impl FnOnce(&mut [u64]) -> usize) -> u64 {
        let mut frames = SmallVec::<[u64; 64]>::from_elem(0, self.detector.settings.history_depth - 1);
        let depth = if frames.is_empty() { 0 } else { unwind(&mut frames) };
        self.detector.stacks.intern(&frames[..depth]).0.into()
    }

    #[inline(always)]
    pub fn with_locks(&self, bare: Site) -> Site {
        match self.held.set_bits.get() {
            _ if !self.holds_any() => bare,
            bits @ HAS_LOCK_SET.. if bare.0 >> BARE_BITS == 0 => Site(bits | bare.0),
            _ => self.look_up_locks(bare),
        }
    }

    #[inline(never)]
    fn look_up_locks(&self, bare: Site) -> Site {
        if self.held.set_bits.get() == NOT_LOOKED_UP {
            self.held
                .set_bits
                .set(self.remembered(mix(self.held.hash, u64::MAX - 1), || self.number_locks().into()) as u32);
            return self.with_locks(bare);
        }
        let intern = || {
            let words = SmallVec::<[u64; 2 + MOST_LOCKS]>::from_iter(
                self.detector.words(bare).iter().copied().chain(self.locks()),
            );
            self.detector.stacks.intern(&words).0.into()
        };
        Site(self.remembered(mix(self.held.hash, bare.0.into()), intern) as u32)
    }

    fn locks(&self) -> Locks {
        self.held.latest(MOST_LOCKS).map(|held| held.address).collect()
    }

    #[cold]
    fn number_locks(&self) -> u32 {
        let LockSets { by_hash, all } = &mut *lock(&self.detector.lock_sets);
        if all.len() < MOST_LOCK_SETS && !by_hash.contains_key(&self.held.hash) {
            by_hash.insert(self.held.hash, all.len());
            all.push(self.locks());
        }
        by_hash.get(&self.held.hash).map_or(UNNUMBERED, |&number| HAS_LOCK_SET | (number as u32) << BARE_BITS)
    }
}

impl Detector {
    fn words(&self, site: Site) -> &[u64] {
        self.stacks.frames(StackId(if site.0 >= HAS_LOCK_SET { site.0 % (1 << BARE_BITS) } else { site.0 }))
    }

    pub fn pc_of(&self, site: Site) -> u64 {
        self.words(site).first().copied().unwrap_or(0)
    }

    /// The instruction, and then return addresses.
    pub fn stack_of(&self, site: Site) -> Vec<u64> {
        let &[pc, callers, ..] = self.words(site) else { return Vec::new() };
        [&[pc], self.stacks.frames(StackId(callers as u32))].concat()
    }

    pub(crate) fn locks_of(&self, site: Site) -> Vec<u64> {
        match site.0.checked_sub(HAS_LOCK_SET) {
            Some(bits) => lock(&self.lock_sets).all[(bits >> BARE_BITS) as usize].to_vec(),
            None => self.words(site).get(2..).unwrap_or_default().to_vec(),
        }
    }
}
