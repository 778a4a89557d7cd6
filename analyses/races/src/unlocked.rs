//! The usual ways of a plain access in compiled checks, which take no lock.
//!
//! There no order depends on the record of a plain access. So if two threads change one granule's records within the
//! same few nanoseconds, and one record is lost, that can hide a race but cannot invent one. A thread's first access to
//! a granule still takes the lock, so two threads that come to a variable at the same moment see each other.

use crate::access::{Attempt, PLACES_BEFORE_SHARING};
use crate::history::Granule;
use crate::record::first_granule;
use crate::{Entry, Nature, Record, Site, ThreadState};

impl ThreadState {
    /// A plain access within one granule. Says whether it is in the history now, which leaves no problem and does not
    /// move the time. If not, it must be told by [`access`](Self::access).
    #[inline(always)]
    pub fn try_access(&mut self, address: u64, size: u64, writes: bool, site: impl FnOnce(&Self) -> Site) -> bool {
        let (start, bytes) = first_granule(address, size);
        let record = self.timeline.now.doing(writes, Nature::Plain).with_bytes(bytes);
        let Some(granule) = self.detector.history.fetch(address, writes) else { return false };
        granule.record(0).covers(record) | granule.record(1).covers(record)
            || !self.ignores(writes) && self.add_plain(granule, start, Entry { record, site: site(self) })
    }

    /// If it fails, the general way is still right.
    #[inline(always)]
    pub(crate) fn add_plain(&mut self, granule: Granule, start: u64, new: Entry) -> bool {
        self.last_access = new.record;
        if granule.is_simple() && self.changes_only_its_own(granule, start, new.record) {
            self.detector.history.prepare(granule, start);
            if self.add_quickly(granule, 2, new) == Attempt::Added {
                return true;
            }
        }
        match new.record.writes() {
            false => self.add_to_shared::<false>(granule, start, new),
            true => self.add_to_shared::<true>(granule, start, new),
        }
    }

    /// For a granule that [is simple](Granule::is_simple).
    #[inline(always)]
    fn changes_only_its_own(&self, granule: Granule, start: u64, new: Record) -> bool {
        let (first, second) = (granule.record(0), granule.record(1));
        if first == Record::default() {
            return self.is_unshared(start);
        }
        let (owns_first, owns_second) = (is_own(first, new), is_own(second, new));
        owns_first && (owns_second || is_left_alone(second, new)) || owns_second && is_left_alone(first, new)
    }

    /// Whether it lies in the block that the thread allocated last, and the thread has released nothing since.
    #[inline(always)]
    fn is_unshared(&self, address: u64) -> bool {
        self.newest_block.1 == self.timeline.now && self.newest_block.0.contains(&address)
    }

    #[inline(never)]
    fn add_to_shared<const WRITES: bool>(&mut self, granule: Granule, start: u64, new: Entry) -> bool {
        let (new, count) = (Entry { record: new.record.doing(WRITES, Nature::Plain), ..new }, granule.in_planes());
        let is_first = granule.all(
            count,
            #[inline(always)]
            |_, old| !old.has_lane_and_time_of(new.record),
        );
        !is_first && self.join_own_record(granule, count, new) || self.add_with_lock::<WRITES>(granule, start, new)
    }

    #[inline(never)]
    fn add_with_lock<const WRITES: bool>(&mut self, granule: Granule, start: u64, new: Entry) -> bool {
        let (new, history) = (Entry { record: new.record.doing(WRITES, Nature::Plain), ..new }, &self.detector.history);
        let mut open = granule.lock(&history.forks);
        history.prepare(granule, start);
        let count = open.in_planes();
        open.is_routine(new.record) && self.add_among(&mut open, count, new)
    }

    /// For an access that the thread has made already, or that adds bytes to a record of its own, as a walk through a
    /// string does. An unrolled loop walks from several sites.
    #[inline(always)]
    fn join_own_record(&self, granule: Granule, count: usize, Entry { record: new, site }: Entry) -> bool {
        let (mut own, mut superseded, mut in_use, mut is_covered) = (count, (count, Record::default()), 0, false);
        let is_routine = granule.all(
            count,
            #[inline(always)]
            |at, old| {
                in_use += usize::from(old.bytes() != 0);
                if !old.overlaps(new) {
                    if old.is_like(new) && old.leads_to(new) {
                        own = at;
                    }
                    return true;
                }
                if old.covers(new) {
                    is_covered = true;
                    return false;
                }
                if !self.timeline.follows(old) {
                    return !new.conflicts_with(old);
                }
                !old.frees() && (!new.supersedes(old) || std::mem::replace(&mut superseded, (at, old)).0 == count)
            },
        );
        if !is_routine || own == count || !granule.is_free_and_routine(new) {
            return is_covered;
        }
        let joined = granule.record(own);
        if !joined.is_like(new) || in_use < PLACES_BEFORE_SHARING && granule.site(own) != site {
            return false;
        }
        granule.set_record(own, joined.with_bytes_of(new));
        if let (at, old) = superseded
            && at != count
        {
            granule.replace_record(at, old, old.without_bytes_of(new));
        }
        true
    }
}

#[inline(always)]
fn is_own(old: Record, new: Record) -> bool {
    old.lane() == new.lane() && old.bytes() != 0
}

#[inline(always)]
fn is_left_alone(old: Record, new: Record) -> bool {
    old.bytes() == 0 || !new.supersedes(old)
}
