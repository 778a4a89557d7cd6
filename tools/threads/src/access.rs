//! An access that the filter has not seen: compared with the history, and then added to it.

use crate::deliberate::{holds_class, stores_same_word};
use crate::filter::{NO_TAG, SHARED_READS};
use crate::history::{Granule, Head, RECORDS, Record, granules};
use crate::instrument::{Manner, slot};
use crate::objects::atomic_key;
use crate::worker::Worker;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::Thread;
use vakt_heap::StackId;
use vakt_options::HistoryLevel;

/// In pairs of words of the thread's table, after the shared reads.
const SITES_CACHED: usize = 1 << 13;

/// A place in the program, as the words of an interned stack: the number of locks held, their addresses, and the frames.
#[derive(Clone, Copy)]
pub struct Site {
    pub id: StackId,
    /// Debug information shows that the instruction is an atomic load or store.
    is_atomic: bool,
    /// It replaces an object's pointer to its virtual functions.
    sets_class: bool,
}

/// An earlier access that is not ordered with this one.
#[derive(Clone, Copy)]
pub struct Conflict {
    pub record: Record,
    pub site: StackId,
}

enum Verdict {
    Recorded,
    /// It is recorded, and is a store for which the threads of these lanes may be waiting.
    Awaited([Option<u16>; RECORDS]),
    /// Some of the bytes belong to an atomic.
    Atomic,
    Conflict(Conflict),
}

impl Worker {
    /// `touched` is the address that the instruction is about to use, if it could be that of an atomic.
    #[inline]
    pub fn site(&mut self, thread: &mut Thread, touched: Option<(u64, Manner)>) -> Site {
        let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let place = [thread.pc(), thread.sp(), thread.slot(slot::CALLS), touched.is_some().into()];
        let key = place.into_iter().chain(self.held.iter().map(|held| held.address)).fold(0, mix);
        let entry = &thread.table()[SHARED_READS + 2 * ((key >> 40) as usize % SITES_CACHED)..][..2];
        // Calls are not counted until there is a second thread.
        if entry[0].load(Relaxed) != key || !self.detector.is_threaded.load(Relaxed) {
            let Site { id, is_atomic, sets_class } = self.new_site(thread, touched);
            entry[0].store(key, Relaxed);
            entry[1].store(u64::from(id.0) | u64::from(is_atomic) << 32 | u64::from(sets_class) << 33, Relaxed);
        }
        let word = entry[1].load(Relaxed);
        Site { id: StackId(word as u32), is_atomic: word >> 32 & 1 != 0, sets_class: word >> 33 != 0 }
    }

    #[inline(never)]
    fn new_site(&mut self, thread: &mut Thread, touched: Option<(u64, Manner)>) -> Site {
        let (options, words) = (&thread.process.options, &mut self.scratch);
        let depth = if options.history_level == HistoryLevel::Full { options.history_backtrace_size } else { 1 };
        words.clear();
        words.push(self.held.len() as u64);
        words.extend(self.held.iter().map(|held| held.address));
        let first_frame = words.len();
        words.resize(first_frame + depth, 0);
        let depth = thread.unwind(&mut words[first_frame..]);
        let id = self.detector.heap.stacks.intern(&words[..first_frame + depth]);
        let is_atomic =
            touched.is_some_and(|(address, manner)| self.detector.is_atomic_access(thread.pc(), address, manner));
        let sets_class =
            touched.is_some_and(|(address, manner)| manner.has(Manner::WRITES) && holds_class(thread, address));
        Site { id, is_atomic, sets_class }
    }

    #[inline]
    fn is_left_out(&self, writes: bool) -> bool {
        self.ignores[usize::from(writes)] || self.calls.last().is_some_and(|call| call.hides_accesses)
    }

    #[inline]
    pub fn is_ordered(&self, record: Record) -> bool {
        record.time() <= self.clock.of(record.lane())
    }

    /// By one instruction.
    #[inline]
    pub fn access(&mut self, thread: &mut Thread, address: u64, size: u64, manner: Manner) {
        let writes = manner.has(Manner::WRITES);
        if self.is_left_out(writes) {
            return;
        }
        if manner.has(Manner::LOCKED) {
            return self.access_atomic(thread, address, size, manner);
        }
        let is_word = size <= 8 && address & (size - 1) == 0;
        let site = self.site(thread, (is_word && !manner.has(Manner::LOCAL)).then_some((address, manner)));
        if site.is_atomic {
            return self.access_atomic(thread, address, size, manner);
        }
        let writes = writes && !(site.sets_class && stores_same_word(thread, address));
        self.settle(thread);
        let record = Record::new(self.lane, self.clock.of(self.lane), writes, is_word && manner.has(Manner::MOVE));
        let record = record.publishing(is_word && manner.has(Manner::MAY_PUBLISH));
        let mut is_tagged = true;
        for (start, bytes) in granules(address..address.saturating_add(size)) {
            let Some(granule) = self.detector.history.granule(start) else { return };
            // The tag comes first, so that a thread which makes these bytes an atomic wipes it.
            is_tagged &= granule.head().atomic & bytes == 0 && self.filter.mark(thread, start, bytes, writes);
            match self.record(granule, record.with_bytes(bytes), site.id, is_word, false) {
                Verdict::Recorded if writes && granule.head().has_objects => self.detector.renew_locks(start),
                Verdict::Recorded => {}
                Verdict::Awaited(lanes) => lanes.into_iter().flatten().for_each(|lane| self.release_to(thread, lane)),
                Verdict::Conflict(_) if self.detector.ignore_standard_stream(address) => {}
                Verdict::Conflict(conflict) if !self.is_synchronization(thread, address, record, conflict, is_word) => {
                    self.report_race(
                        thread,
                        address..address + size,
                        start,
                        record.with_bytes(bytes),
                        site.id,
                        conflict,
                    );
                    self.record(granule, record.with_bytes(bytes), site.id, is_word, true);
                }
                _ => {
                    thread.process.shadow().fill(address, size, NO_TAG);
                    return self.access_atomic(thread, address, size, manner);
                }
            }
        }
        if !is_tagged && !writes && size.is_power_of_two() {
            self.filter.note_shared_read(thread, address, size);
        }
    }

    pub fn access_pieces(&mut self, thread: &mut Thread, index: usize, manner: Manner) {
        let (Some(described), mut pieces) = (thread.instruction_at(thread.pc()), Vec::new()) else { return };
        described.for_each_piece(index, thread, &mut |piece| pieces.push(piece));
        for piece in pieces {
            self.access_range(
                thread,
                piece.address..piece.address.saturating_add(piece.size),
                manner.has(Manner::WRITES),
            );
        }
    }

    /// By a block instruction, a string function or the kernel.
    pub fn access_range(&mut self, thread: &mut Thread, range: Range<u64>, writes: bool) {
        self.access_range_at(thread, range, writes, None);
    }

    /// The site is the present one, unless it is given.
    pub fn access_range_at(&mut self, thread: &mut Thread, mut range: Range<u64>, writes: bool, site: Option<StackId>) {
        const PLAUSIBLE_LENGTH: u64 = 1 << 20;
        if range.is_empty() || self.is_left_out(writes) {
            return;
        }
        if range.end - range.start > PLAUSIBLE_LENGTH {
            let block = self.detector.heap.blocks.block_at(range.start).map(|block| block.end());
            let end = block.or_else(|| Some(thread.process.mapping_at(range.start)?.range.end));
            range.end = range.end.min(end.unwrap_or(0).max(range.start + PLAUSIBLE_LENGTH));
        }
        let site = site.unwrap_or_else(|| self.site(thread, None).id);
        self.access_parts(thread, range.clone(), [range], writes, site);
    }

    /// A write of the whole block. Past its start it is recorded only where there is a history, which keeps it cheap.
    pub fn access_freed(&mut self, thread: &mut Thread, block: Range<u64>) {
        const ALWAYS_RECORDED: u64 = 64;
        let (split, end) = (block.end.min(block.start + ALWAYS_RECORDED), block.end);
        if !self.is_left_out(true) {
            let used = self.detector.history.used(split..end).map(|address| address..end.min(address + 8));
            let site = self.site(thread, None).id;
            self.access_parts(thread, block.clone(), std::iter::once(block.start..split).chain(used), true, site);
        }
    }

    fn access_parts(
        &mut self,
        thread: &mut Thread,
        range: Range<u64>,
        parts: impl IntoIterator<Item = Range<u64>>,
        writes: bool,
        site: StackId,
    ) {
        self.settle(thread);
        let record = Record::new(self.lane, self.clock.of(self.lane), writes, false);
        for (start, bytes) in parts.into_iter().flat_map(granules) {
            let Some(granule) = self.detector.history.granule(start) else { return };
            if let Verdict::Conflict(conflict) = self.record(granule, record.with_bytes(bytes), site, false, false) {
                self.report_race(thread, range.clone(), start, record.with_bytes(bytes), site, conflict);
                self.record(granule, record.with_bytes(bytes), site, false, true);
            }
            if writes && granule.head().has_objects {
                self.detector.renew_locks(start);
            }
        }
    }

    /// A conflict leaves the history as it is, unless `is_forced`.
    #[inline(always)]
    fn record(&self, granule: Granule, new: Record, site: StackId, is_word: bool, is_forced: bool) -> Verdict {
        let head = granule.head();
        if is_word && head.atomic & new.bytes() != 0 {
            return Verdict::Atomic;
        }
        if (0..head.count).any(|at| granule.record(at.into()).covers(new)) {
            return Verdict::Recorded;
        }
        granule.change(|head| {
            if head.atomic & new.bytes() != 0 {
                if is_word {
                    return Verdict::Atomic;
                }
                // A wider write is the beginning of another variable's life.
                head.atomic &= if new.writes() { !new.bytes() } else { 0xff };
            }
            let new = new.with_bytes(new.bytes() & !head.atomic);
            let mut waiting = [None; RECORDS];
            for at in (0..usize::from(head.count)).filter(|_| !is_forced) {
                let old = granule.record(at);
                let collides = old.bytes() & new.bytes() & !head.ignored != 0 && (old.writes() || new.writes());
                if collides && !self.is_ordered(old) {
                    return Verdict::Conflict(Conflict { record: old, site: granule.site(at) });
                }
                if collides && (new.is_move() || new.may_publish()) && self.may_be_waiting(old) {
                    waiting[at] = Some(old.lane());
                }
            }
            self.add(granule, head, new, site);
            if waiting == [None; RECORDS] { Verdict::Recorded } else { Verdict::Awaited(waiting) }
        })
    }

    #[inline(always)]
    fn add(&self, granule: Granule, head: &mut Head, new: Record, site: StackId) {
        let (count, mut free) = (usize::from(head.count), None);
        let mut alike = None;
        for at in 0..count {
            let mut old = granule.record(at);
            if old.with_bytes(0) == new.with_bytes(0) && granule.site(at) == site {
                alike = Some(at);
            } else if old.bytes() & new.bytes() != 0 && (new.writes() || !old.writes() && self.is_ordered(old)) {
                // Whatever races with the old access on these bytes races with the new one too.
                old = old.with_bytes(old.bytes() & !new.bytes());
                granule.set_record(at, old);
            }
            free = free.or((old.bytes() == 0).then_some(at));
        }
        let merge = |at: usize| granule.set_record(at, new.with_bytes(new.bytes() | granule.record(at).bytes()));
        if let Some(at) = alike {
            return merge(at);
        }
        if let Some(at) = free.or((count < RECORDS).then_some(count)) {
            head.count = head.count.max(at as u8 + 1);
            return granule.set(at, new, site);
        }
        if let Some(at) = (0..RECORDS).find(|&at| granule.record(at).with_bytes(0) == new.with_bytes(0)) {
            return merge(at);
        }
        let worth = |&at: &usize| (granule.record(at).writes(), !self.is_ordered(granule.record(at)));
        granule.set((0..RECORDS).min_by_key(worth).unwrap_or(0), new, site);
        head.has_dropped_records = true;
    }

    /// Every atomic store releases and every atomic load acquires, since the instructions do not say which order was meant.
    pub fn access_atomic(&mut self, thread: &mut Thread, address: u64, size: u64, manner: Manner) {
        let (key, bytes) =
            (atomic_key(address), granules(address..address.saturating_add(size)).next().map_or(0, |it| it.1));
        let Some(granule) = self.detector.history.granule(address) else { return };
        if self.loaded != Some(key) {
            self.settle(thread);
        }
        if !granule.head().atomic & bytes != 0 {
            self.make_atomic(thread, granule, address, bytes);
        }
        if manner.has(Manner::WRITES) {
            self.release(thread, key);
        }
        if manner.has(Manner::READS) {
            self.loaded = Some(key);
        }
    }
}
