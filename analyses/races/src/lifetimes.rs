//! Memory that begins a new life or ends one, with the atomics and locks in it.

use crate::history::{Granule, Open};
use crate::objects::Object;
use crate::record::granules;
use crate::{Entry, Misuse, Problem, Record, Site, ThreadState, lock};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

impl ThreadState {
    /// The memory has been allocated or mapped, so its past is of no account.
    #[inline]
    pub fn forget(&mut self, range: Range<u64>) {
        self.detector
            .history
            .sweep(range, false, |granule, _| if granule.is_simple() { granule.clear() } else { self.empty(granule) });
    }

    /// The same for a heap block, which no other thread knows of yet.
    #[inline]
    pub fn allocate(&mut self, block: Range<u64>) {
        self.newest_block = (block.clone(), self.timeline.now);
        self.forget(block);
    }

    #[inline(never)]
    fn empty(&mut self, granule: Granule) {
        self.discard_contents(&mut granule.lock(&self.detector.history.forks), false);
        self.forget_ended_locks();
    }

    /// A block is freed. With a site, that counts as a write of all of it.
    #[inline]
    pub fn free(&mut self, block: Range<u64>, site: Option<Site>) {
        let (history, record) = (&self.detector.history, self.timeline.now.freeing().with_bytes(0xff));
        let Some(site) = site.filter(|_| !block.is_empty()) else {
            return history
                .sweep(block.clone(), false, |granule, start| self.free_granule(granule, &block, start, None));
        };
        let entry = Entry { record, site };
        history.sweep(block.start + 8..block.end, true, |granule, start| {
            let is_past = |at| self.timeline.follows(granule.record(at));
            if granule.is_simple() && is_past(0) && is_past(1) {
                granule.clear();
            } else {
                self.free_granule(granule, &block, start, Some(entry));
            }
        });
        let is_own = |record: Record| record.lane() == entry.record.lane() && record.bytes() != 0;
        if self.detector.settings.knows_atomics
            && let Some(granule) = history.existing(block.start).filter(|granule| granule.is_simple())
            && is_own(granule.record(0))
            && self.timeline.follows(granule.record(1))
        {
            // As in `unlocked`.
            granule.set(0, entry);
            granule.set_record(1, Record::default());
            self.last_access = record;
            return;
        }
        let Some(mut open) = history.open(block.start) else { return };
        let (granule, timeline) = (open.granule, &self.timeline);
        let is_past = |at| timeline.follows(granule.record(at));
        if !(open.is_bare() && is_past(0) && is_past(1)) {
            self.end_granule(&mut open, &block, block.start, Some(entry));
        }
        granule.clear();
        granule.set(0, entry);
        self.last_access = record;
        drop(open);
        self.forget_ended_locks();
    }

    #[inline(never)]
    fn free_granule(&mut self, granule: Granule, block: &Range<u64>, start: u64, write: Option<Entry>) {
        self.end_granule(&mut granule.lock(&self.detector.history.forks), block, start, write);
        self.forget_ended_locks();
    }

    #[inline(never)]
    fn end_granule(&mut self, open: &mut Open, block: &Range<u64>, start: u64, write: Option<Entry>) {
        let is_past = open.has_only_planes() && open.granule.all(open.in_planes(), |_, old| self.timeline.follows(old));
        if !is_past && let Some((Entry { record, site }, (_, bytes))) = write.zip(granules(start..block.end).next()) {
            self.check(open, block.clone(), start, Entry { record: record.with_bytes(bytes), site });
        }
        self.discard_contents(open, self.detector.settings.checks_freed_locks);
    }

    fn discard_contents(&mut self, open: &mut Open, minds_held_locks: bool) {
        let Some(annex) = open.clear() else { return };
        self.detector.history.return_spill_room(annex.spilled.len(), 0);
        for object in &annex.objects {
            if let Some(holder) = object.lock.holder().filter(|_| minds_held_locks) {
                let (lock, taken) = (object.address, object.lock.owner.map(|owner| owner.1));
                self.problems.push(Problem::Misuse(Misuse::WhileHeld { verb: "freed", lock, holder, taken }));
            }
            self.retire(object);
        }
        self.spares.give(annex);
    }

    /// A plain write ends an atomic that it covers, and a lock that is free: that is how `std::mutex` makes a new one.
    pub(crate) fn write_over(&mut self, open: &mut Open, granule: u64, bytes: u8) {
        open.set_atomic_bytes(open.atomic_bytes() & !bytes);
        let Some(annex) = open.annex_mut() else { return };
        annex.atomics.retain(|atomic| atomic.bytes & !bytes != 0);
        let is_covered = |object: &&mut Object| bytes >> (object.address.wrapping_sub(granule) % 8) & 1 != 0;
        for object in annex.objects.iter_mut().filter(is_covered).filter(|it| it.lock.holder().is_none()) {
            self.retire(object);
            // Its clock stays, since annotations name plain variables too.
            (object.lock.id, object.lock.was_initialized) = (0, false);
        }
    }

    /// Notes the end of an object. [`forget_ended_locks`](Self::forget_ended_locks) must follow.
    pub(crate) fn retire(&mut self, object: &Object) {
        if object.lock.holder().is_some() {
            self.detector.lost_locks.fetch_add(1, Relaxed);
        }
        self.held.ended.extend((object.lock.id != 0).then_some(object.lock.id));
    }

    /// It takes the lock of the order, so no granule may be open.
    #[inline(always)]
    pub(crate) fn forget_ended_locks(&mut self) {
        if !self.held.ended.is_empty() {
            lock(&self.detector.order).forget(&mut self.held.ended);
            self.drop_lost_locks();
        }
    }

    /// A collector has moved whole granules, while no other thread uses them. Their histories and locks go with them.
    pub fn relocate(&mut self, from: u64, to: u64, size: u64) {
        let (history, count) = (&self.detector.history, if from == to { 0 } else { size / 8 });
        // The ranges may overlap.
        for offset in (0..count).map(|at| 8 * if to < from { at } else { count - 1 - at }) {
            let (from, to) = (from.wrapping_add(offset), to.wrapping_add(offset));
            let used = history.existing(from).filter(|granule| granule.is_used());
            let contents = used.map(|granule| granule.lock(&history.forks).take_contents());
            self.forget(from..from.saturating_add(8));
            self.forget(to..to.saturating_add(8));
            let Some((mut contents, mut open)) = contents.and_then(|it| Some((it, history.open(to)?))) else {
                continue;
            };
            for object in contents.annex.iter_mut().flat_map(|annex| &mut annex.objects) {
                object.address = to + object.address % 8;
            }
            open.put_contents(contents);
        }
    }

    /// Turns the reports of races on these bytes off, or on again.
    pub fn ignore_memory(&mut self, range: Range<u64>, is_ignored: bool) {
        for (start, bytes) in granules(range) {
            let Some(mut open) = self.detector.history.open(start) else { return };
            let ignored = if is_ignored { open.ignored() | bytes } else { open.ignored() & !bytes };
            if ignored != open.ignored() {
                open.set_ignored(ignored, &mut self.spares);
            }
        }
    }
}

impl crate::Detector {
    /// A block is about to be allocated or freed here. Its history may have left the processor's caches.
    #[inline(always)]
    pub fn expect_block(&self, start: u64) {
        self.history.existing(start).into_iter().for_each(Granule::prefetch);
    }

    /// Like [`ThreadState::forget`], where no thread is at hand.
    pub fn forget(&self, range: Range<u64>) {
        self.history.sweep(range, false, |granule, _| {
            let Some(annex) = granule.lock(&self.history.forks).clear() else { return };
            let locks = annex.objects.iter().map(|object| &object.lock).filter(|lock| lock.id != 0);
            self.lost_locks.fetch_add(locks.clone().filter(|lock| lock.holder().is_some()).count() as u64, Relaxed);
            self.history.return_spill_room(annex.spilled.len(), 0);
            lock(&self.order).forget(&mut locks.map(|lock| lock.id).collect());
        });
    }
}
