//! An access is compared with a granule's history, and then added to it.
//!
//! Nearly every access finds a few records that it follows, and replaces one. That takes a few instructions, in
//! line. All else goes the general way, which also reports.

use crate::history::{Granule, Open};
use crate::record::{first_granule, granules};
use crate::{Entry, Nature, Problem, Race, Record, Site, ThreadState};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// With this many places in use, accesses that differ only in their bytes and sites share one.
pub(crate) const PLACES_BEFORE_SHARING: usize = 4;

/// What became of an attempt to add an access the quick way.
#[derive(PartialEq, Eq)]
pub(crate) enum Attempt {
    Added,
    /// It conflicts with nothing, and the records have made way for it, but it needs another place.
    Full,
    /// Nothing has been changed.
    Declined,
}

impl ThreadState {
    /// A plain access within one granule.
    #[inline(always)]
    pub fn access_within(&mut self, address: u64, size: u64, writes: bool, site: Site) {
        let record = self.timeline.now.doing(writes, Nature::Plain).with_bytes(first_granule(address, size).1);
        self.access_granule(address..address + size, address & !7, Entry { record, site });
    }

    /// A plain access of any length.
    #[inline]
    pub fn access(&mut self, range: Range<u64>, writes: bool, site: Site) {
        let (history, access) = (&self.detector.history, self.timeline.now.doing(writes, Nature::Plain));
        for (start, bytes) in granules(range.clone()) {
            let (Some(granule), record) = (history.granule(start), access.with_bytes(bytes)) else { return };
            // The lock lets two accesses that come at the same moment see each other. Once is enough for that.
            let needs_no_lock = start > range.start && bytes == 0xff && granule.is_simple();
            if needs_no_lock {
                history.prepare(granule, start);
            }
            if !(needs_no_lock && self.add_quickly(granule, 2, Entry { record, site }) == Attempt::Added) {
                self.access_granule(range.clone(), start, Entry { record, site });
            }
        }
    }

    #[inline(always)]
    fn access_granule(&mut self, range: Range<u64>, start: u64, new: Entry) {
        if self.detector.settings.knows_atomics
            && let Some(granule) = self.detector.history.existing(start)
            && self.add_plain(granule, start, new)
        {
            return;
        }
        let Some(mut open) = self.detector.history.open(start) else { return };
        if !self.add_if_routine(&mut open, new) {
            self.access_generally(&mut open, range, start, new);
            drop(open);
            self.forget_ended_locks();
        }
    }

    /// For an access that is not atomic. If it fails, the general way is still right.
    #[inline(always)]
    pub(crate) fn add_if_routine(&mut self, open: &mut Open, new: Entry) -> bool {
        self.last_access = new.record;
        open.is_routine(new.record) && self.add_to_planes(open, new)
    }

    #[inline(always)]
    pub(crate) fn record_atomic(&mut self, open: &mut Open, range: Range<u64>, new: Entry) {
        self.last_access = new.record;
        if !(open.has_only_planes() && self.add_to_planes(open, new)) {
            self.check(open, range.clone(), range.start & !7, new);
            self.add(open, new);
        }
    }

    #[inline(always)]
    fn add_to_planes(&self, open: &mut Open, new: Entry) -> bool {
        match (open.in_planes(), new.record.writes()) {
            (2, _) => self.add_among(open, 2, new),
            (_, false) => self.add_among_many::<false>(open, new),
            (_, true) => self.add_among_many::<true>(open, new),
        }
    }

    #[inline(never)]
    fn add_among_many<const WRITES: bool>(&self, open: &mut Open, new: Entry) -> bool {
        self.add_among(open, open.in_planes(), Entry { record: new.record.doing(WRITES, new.record.nature()), ..new })
    }

    /// `count` is the number of records in the planes.
    #[inline(always)]
    pub(crate) fn add_among(&self, open: &mut Open, count: usize, new: Entry) -> bool {
        let granule = open.granule;
        match self.add_quickly(granule, count, new) {
            Attempt::Declined => return false,
            Attempt::Added => {
                if count > 2 && granule.record(count - 1).bytes() | granule.record(count - 2).bytes() == 0 {
                    open.truncate(count - 2);
                }
            }
            Attempt::Full if count < PLACES_BEFORE_SHARING => return self.grow(open, new),
            Attempt::Full => match (0..count).find(|&at| granule.record(at).is_like(new.record)) {
                Some(at) => granule.set_record(at, granule.record(at).with_bytes_of(new.record)),
                None => return self.grow(open, new),
            },
        }
        true
    }

    #[inline]
    fn grow(&self, open: &mut Open, new: Entry) -> bool {
        let has_grown = open.grow(new);
        if has_grown && open.in_planes() == 4 {
            self.detector.history.note_growth(open.granule);
        }
        has_grown
    }

    /// Among the first `count` records.
    #[inline(always)]
    pub(crate) fn add_quickly(&self, granule: Granule, count: usize, Entry { record: new, site }: Entry) -> Attempt {
        let (mut superseded, mut free, mut same_site, mut if_stopped) = (0_u32, 0_u32, count, Attempt::Declined);
        let is_due = granule.all(
            count,
            #[inline(always)]
            |at, mut old| {
                if old.overlaps(new) {
                    if old.covers(new) {
                        if_stopped = Attempt::Added;
                        return false;
                    }
                    if self.timeline.follows(old) {
                        if old.frees() || self.may_be_awaited(new, old) {
                            return false;
                        }
                        if new.supersedes(old) {
                            (old, superseded) = (old.without_bytes_of(new), superseded | 1 << at);
                        }
                    } else if new.conflicts_with(old) {
                        return false;
                    }
                }
                if old.is_like(new) && granule.site(at) == site {
                    same_site = at;
                }
                free |= u32::from(old.bytes() == 0) << at;
                true
            },
        );
        if !is_due {
            return if_stopped;
        }
        let place = |bits: u32| if count == 2 { !bits as usize & 1 } else { bits.trailing_zeros() as usize };
        while superseded != 0 {
            let at = place(superseded);
            granule.set_record(at, granule.record(at).without_bytes_of(new));
            superseded &= superseded - 1;
        }
        if same_site != count {
            granule.set_record(same_site, new.with_bytes_of(granule.record(same_site)));
        } else if free != 0 {
            granule.set(place(free), Entry { record: new, site });
        } else {
            return Attempt::Full;
        }
        Attempt::Added
    }

    #[inline(never)]
    pub(crate) fn access_generally(&mut self, open: &mut Open, range: Range<u64>, start: u64, new: Entry) {
        let is_racing = self.check(open, range, start, new);
        self.add(open, new);
        if new.record.writes() && !is_racing {
            self.write_over(open, start, new.record.bytes());
        }
    }

    /// The earlier accesses that need an order with this one, and have none.
    pub(crate) fn conflicts(&self, open: &Open, new: Record) -> impl Iterator<Item = Entry> {
        let checked = new.with_bytes(new.bytes() & !open.ignored());
        open.overlapping(checked).filter(move |old| new.conflicts_with(old.record) && !self.is_ordered_with(old.record))
    }

    /// Says whether the access races.
    #[inline(never)]
    pub(crate) fn check(&mut self, open: &mut Open, range: Range<u64>, granule: u64, own: Entry) -> bool {
        let (settings, mut racing) = (&self.detector.settings, 0);
        let checked = own.record.with_bytes(own.record.bytes() & !open.ignored());
        let is_on_atomic = open.atomic_bytes() & checked.bytes() != 0;
        for other in open.overlapping(checked) {
            let race = || Race { range: range.clone(), granule, own, other };
            if self.is_ordered_with(other.record) {
                if other.record.frees() && settings.reports_use_after_free && !own.record.frees() {
                    self.problems.push(Problem::UseAfterFree(race()));
                }
            } else if own.record.conflicts_with(other.record) {
                let has_plain_side = [own, other].iter().any(|side| side.record.nature() == Nature::Plain);
                // Any other conflict on an atomic has been judged in `apply_guess`.
                if has_plain_side || !is_on_atomic {
                    racing |= checked.bytes() & other.record.bytes();
                    self.problems.push(Problem::Race(race()));
                }
            }
        }
        if racing != 0 && settings.reports_first_race_only {
            open.set_ignored(open.ignored() | racing, &mut self.spares);
        }
        racing != 0
    }

    #[inline(never)]
    pub(crate) fn add(&mut self, open: &mut Open, new: Entry) {
        let (places, mut in_use) = (open.places(), 0);
        let (mut free, mut same_site, mut other_site) = (None, None, None);
        for at in 0..places {
            let mut old = open.entry(at);
            // After a race, a write replaces what it raced with: that has been told.
            let is_past =
                self.timeline.follows(old.record) || new.record.writes() && new.record.nature() == Nature::Plain;
            if old.record.is_like(new.record) && old.record.bytes() != 0 && old.site == new.site {
                same_site = Some(at);
            } else if old.record.overlaps(new.record) && is_past && new.record.supersedes(old.record) {
                old.record = old.record.without_bytes_of(new.record);
                open.set_entry(at, old);
            }
            match old.record.bytes() {
                0 => free = free.or(Some(at)),
                _ => in_use = at + 1,
            }
            other_site = other_site.or(old.record.is_like(new.record).then_some(at));
        }
        let Some(at) = same_site.or(free).or(other_site.filter(|_| places >= PLACES_BEFORE_SHARING)) else {
            return self.add_place(open, new);
        };
        let old = open.entry(at);
        let merged = Entry { record: new.record.with_bytes(new.record.bytes() | old.record.bytes()), site: old.site };
        open.set_entry(at, if old.record.bytes() == 0 { new } else { merged });
        let spilled = open.spilled().len();
        open.truncate(in_use.max(at + 1));
        self.detector.history.return_spill_room(spilled, open.spilled().len());
    }

    fn add_place(&mut self, open: &mut Open, new: Entry) {
        if self.grow(open, new) {
            return;
        }
        if self.detector.history.take_spill_room(open.spilled().len()) {
            return open.spill(new, &mut self.spares);
        }
        let worth = |old: Record| (old.writes(), !self.timeline.follows(old));
        open.set_entry((0..open.places()).min_by_key(|&at| worth(open.entry(at).record)).unwrap_or(0), new);
        if !self.detector.history.has_dropped.load(Relaxed) && !self.detector.history.has_dropped.swap(true, Relaxed) {
            self.problems
                .push(Problem::Limit("so many threads shared so much memory that some accesses were forgotten"));
        }
    }
}
