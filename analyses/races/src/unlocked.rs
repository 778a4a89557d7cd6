//! The usual way of a plain access in compiled checks, which takes no lock.
//!
//! There no order depends on the record of a plain access. So if two threads change one granule's records within the
//! same few nanoseconds, and one record is lost, that can hide a race but cannot invent one. A thread's first access to
//! a granule still takes the lock, so two threads that come to a variable at the same moment see each other.

use crate::history::Granule;
use crate::record::first_granule;
use crate::{Entry, Nature, Record, Site, ThreadState};

impl ThreadState {
    /// A plain access within one granule. Says whether it is in the history now, which leaves no problem and does not
    /// move the time. If not, it must be told by [`access`](Self::access).
    #[inline(always)]
    pub fn try_access(&mut self, address: u64, size: u64, writes: bool, site: impl FnOnce(&Self) -> Site) -> bool {
        let (start, bytes) = first_granule(address, size);
        let new = self.timeline.now.doing(writes, Nature::Plain).with_bytes(bytes);
        let granule = self.detector.history.fetch(address, writes);
        granule.is_some_and(|granule| self.add_without_lock(granule, start, new, site))
    }

    #[inline(always)]
    pub(crate) fn add_without_lock(
        &mut self,
        granule: Granule,
        start: u64,
        new: Record,
        site: impl FnOnce(&Self) -> Site,
    ) -> bool {
        // The commonest counts are known to the compiler, which unrolls the loops.
        match granule.in_planes() {
            2 => self.add_among(granule, 2, start, new, site),
            4 => self.add_among(granule, 4, start, new, site),
            count => self.add_among(granule, count, start, new, site),
        }
    }

    #[inline(always)]
    fn add_among(
        &mut self,
        granule: Granule,
        count: usize,
        start: u64,
        new: Record,
        site: impl FnOnce(&Self) -> Site,
    ) -> bool {
        if (0..count).any(|at| granule.record(at).covers(new)) {
            return true;
        }
        if !granule.is_free_and_routine(new) || self.ignores(new.writes()) {
            return false;
        }
        if count == 2 && !granule.is_used() {
            if !self.is_unshared(start) {
                return false;
            }
            self.detector.history.prepare(granule, start);
        }
        let mut has_own = false;
        for old in (0..count).map(|at| granule.record(at)) {
            has_own |= (old.lane() == new.lane()) & (old.bytes() != 0);
            if new.conflicts_with(old) && old.overlaps(new) && (old.frees() || !self.timeline.follows(old)) {
                return false;
            }
        }
        if !has_own && !self.is_unshared(start) {
            return false;
        }
        self.last_access = new;
        place(granule, count, Entry { record: new, site: site(self) })
    }

    /// Whether it lies in the block that the thread allocated last, and the thread has released nothing since.
    #[inline(always)]
    fn is_unshared(&self, address: u64) -> bool {
        self.newest_block.1 == self.timeline.now && self.newest_block.0.contains(&address)
    }
}

/// For an access that conflicts with nothing. Fails if it needs another plane.
#[inline(always)]
fn place(granule: Granule, count: usize, Entry { record: new, site }: Entry) -> bool {
    let (mut same_site, mut free) = (count, count);
    for at in (0..count).rev() {
        let mut old = granule.record(at);
        if old.is_like(new) && granule.site(at) == site {
            same_site = at;
            continue;
        }
        // A read leaves other threads' records alone: they may be reading too, and changing them.
        if old.overlaps(new) && new.supersedes(old) && (new.writes() || old.lane() == new.lane()) {
            old = old.without_bytes_of(new);
            granule.set_record(at, old);
        }
        if old.bytes() == 0 {
            free = at;
        }
    }
    if same_site != count {
        granule.set_record(same_site, new.with_bytes_of(granule.record(same_site)));
    } else if free != count {
        granule.set(free, Entry { record: new, site });
    }
    same_site != count || free != count
}
