//! One granule's cell: its records, its lock, and the annex that the lock guards.

use super::{Chunk, FREED, Forks, GRANULES, USED, ZONE_GRANULES, ZONES};
use crate::Site;
use crate::objects::{Annex, Spares};
use crate::record::{Entry, Record};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;
use vakt_abi::bytes::{prefetch, prefetch_for_writing};

pub const PLANES: usize = 4;
const IN_PLANES: usize = 2 * PLANES;
const CACHE_LINE: u64 = 64;

// The head, from the bottom.
const LOCKED: u64 = 1;
/// Two bits count the planes in use beyond the first.
const PLANES_SHIFT: u32 = 1;
const FURTHER_PLANES: u64 = 3 << PLANES_SHIFT;
/// The annex has spilled accesses or ignored bytes.
const HAS_EXTRAS: u64 = 1 << 3;
/// The annex has a lock, a condition or the like.
const HAS_OBJECTS: u64 = 1 << 4;
/// A bit for each byte that belongs to an atomic.
const ATOMIC_SHIFT: u32 = 8;
const ANNEX_SHIFT: u32 = 16;

#[inline(always)]
fn records_in_planes(head: u64) -> usize {
    2 + 2 * ((head & FURTHER_PLANES) >> PLANES_SHIFT) as usize
}

/// The bits of a head which say that a plain access concerns more than the records in the planes.
#[inline(always)]
fn beyond_records(access: Record) -> u64 {
    HAS_EXTRAS | (u64::from(access.writes()) * HAS_OBJECTS) | u64::from(access.bytes()) << ATOMIC_SHIFT
}

#[repr(C, align(32))]
pub struct Cell {
    records: [AtomicU64; 2],
    sites: [AtomicU32; 2],
    /// Used in the first plane only.
    head: AtomicU64,
}

/// Its first record is all zeros exactly when it is unused.
#[derive(Clone, Copy)]
pub struct Granule {
    pub(super) chunk: &'static Chunk,
    pub(super) index: usize,
}

impl Granule {
    #[inline(always)]
    pub(super) fn new(chunk: &'static Chunk, address: u64) -> Self {
        Self { chunk, index: (address / 8) as usize % GRANULES }
    }

    #[inline(always)]
    fn cell(self, at: usize) -> &'static Cell {
        &self.chunk.planes[at / 2 % PLANES][self.index % GRANULES]
    }

    #[inline(always)]
    pub(super) fn mark(self) -> &'static AtomicU8 {
        &self.chunk.marks[self.index % GRANULES]
    }

    #[inline(always)]
    pub(super) fn zone(self) -> &'static AtomicU8 {
        &self.chunk.zones[self.index / ZONE_GRANULES % ZONES]
    }

    #[inline(always)]
    fn head(self) -> u64 {
        self.cell(0).head.load(Relaxed)
    }

    /// Whether it has its first two records and nothing else, and no thread is changing them.
    #[inline(always)]
    pub fn is_simple(self) -> bool {
        self.head() == 0
    }

    #[inline]
    pub fn is_used(self) -> bool {
        self.record(0) != Record::default()
    }

    #[inline(always)]
    pub fn is_freed(self) -> bool {
        match self.zone().load(Relaxed) {
            USED => match self.mark().load(Relaxed) {
                USED => self.record(0).frees(),
                mark => mark == FREED,
            },
            zone => zone == FREED,
        }
    }

    #[inline(always)]
    pub fn has_annex(self) -> bool {
        self.head() >> ANNEX_SHIFT != 0
    }

    /// How many records its planes have.
    #[inline(always)]
    pub fn in_planes(self) -> usize {
        records_in_planes(self.head())
    }

    /// Whether no thread is changing it, and a plain access concerns only the records in its planes.
    #[inline(always)]
    pub fn is_free_and_routine(self, access: Record) -> bool {
        self.head() & (LOCKED | beyond_records(access)) == 0
    }

    #[inline(always)]
    pub fn record(self, at: usize) -> Record {
        Record(self.cell(at).records[at % 2].load(Relaxed))
    }

    /// Whether `test` holds of each of the first `count` records. It is written out, so that each place is a constant.
    #[inline(always)]
    pub fn all(self, count: usize, mut test: impl FnMut(usize, Record) -> bool) -> bool {
        const _: () = assert!(IN_PLANES == 8);
        self.both(0, &mut test)
            && (count == 2
                || self.both(2, &mut test)
                    && (count == 4 || self.both(4, &mut test) && (count == 6 || self.both(6, &mut test))))
    }

    #[inline(always)]
    fn both(self, at: usize, test: &mut impl FnMut(usize, Record) -> bool) -> bool {
        test(at, self.record(at)) && test(at + 1, self.record(at + 1))
    }

    #[inline(always)]
    pub fn site(self, at: usize) -> Site {
        Site(self.cell(at).sites[at % 2].load(Relaxed))
    }

    #[inline(always)]
    pub fn set_record(self, at: usize, record: Record) {
        self.cell(at).records[at % 2].store(record.0, Relaxed);
    }

    /// Does nothing if another thread has changed the record since it was read.
    #[inline(always)]
    pub fn replace_record(self, at: usize, old: Record, new: Record) {
        _ = self.cell(at).records[at % 2].compare_exchange(old.0, new.0, Relaxed, Relaxed);
    }

    #[inline(always)]
    pub fn set(self, at: usize, entry: Entry) {
        self.cell(at).sites[at % 2].store(entry.site.0, Relaxed);
        self.set_record(at, entry.record);
    }

    /// The cells that follow are fetched too, since an object's next field or element is mostly used next.
    #[inline(always)]
    pub fn prefetch_plane(self, plane: usize, will_change: bool) {
        let cell = std::ptr::from_ref(self.cell(2 * plane)) as u64;
        if will_change {
            prefetch_for_writing(cell)
        } else {
            prefetch(cell)
        }
        prefetch(cell + CACHE_LINE);
    }

    #[inline(always)]
    pub fn prefetch(self) {
        self.prefetch_plane(0, true);
        prefetch_for_writing(std::ptr::from_ref(self.mark()) as u64);
    }

    /// For one that [is simple](Self::is_simple).
    #[inline(always)]
    pub fn clear(self) {
        self.set_record(0, Record::default());
        self.set_record(1, Record::default());
    }

    #[inline(always)]
    pub fn lock(self, forks: &Forks) -> Open {
        if self.cell(0).head.fetch_or(LOCKED, SeqCst) & LOCKED != 0 {
            self.wait_for_lock(forks);
        }
        Open { granule: self, head: self.head() & !LOCKED }
    }

    #[cold]
    fn wait_for_lock(self, forks: &Forks) {
        const SPINS: u32 = 200;
        const YIELDS: u32 = SPINS + 50;
        const NAP: Duration = Duration::from_micros(100);
        /// Two seconds at least.
        const ABANDONED: u32 = YIELDS + 20_000;
        let head = &self.cell(0).head;
        for attempt in 0_u32.. {
            if self.head() & LOCKED == 0 && head.fetch_or(LOCKED, SeqCst) & LOCKED == 0 {
                return;
            }
            match attempt {
                ..SPINS => std::hint::spin_loop(),
                // It may have been halfway through changing the annex.
                _ if forks.has_lost_holder(attempt >= ABANDONED) => return head.store(LOCKED, SeqCst),
                SPINS..YIELDS => std::thread::yield_now(),
                _ => std::thread::sleep(NAP),
            }
        }
    }
}

/// A locked granule.
pub struct Open {
    pub granule: Granule,
    head: u64,
}

/// All that a granule had, on its way to another.
pub struct Contents {
    /// Without the annex.
    head: u64,
    entries: Vec<Entry>,
    pub annex: Option<Box<Annex>>,
}

impl Drop for Open {
    #[inline(always)]
    fn drop(&mut self) {
        self.granule.cell(0).head.store(self.head, Release);
    }
}

impl Open {
    /// Whether a plain access concerns only the records in its planes.
    #[inline(always)]
    pub fn is_routine(&self, access: Record) -> bool {
        self.head & beyond_records(access) == 0
    }

    /// Whether it has its first two records and nothing else.
    #[inline(always)]
    pub fn is_bare(&self) -> bool {
        self.head == 0
    }

    /// Whether all that it knows of accesses lies in its planes.
    #[inline(always)]
    pub fn has_only_planes(&self) -> bool {
        self.head & HAS_EXTRAS == 0
    }

    #[inline(always)]
    pub fn atomic_bytes(&self) -> u8 {
        (self.head >> ATOMIC_SHIFT) as u8
    }

    #[inline(always)]
    pub fn set_atomic_bytes(&mut self, bytes: u8) {
        self.head = self.head & !(0xff << ATOMIC_SHIFT) | u64::from(bytes) << ATOMIC_SHIFT;
    }

    #[inline(always)]
    fn annex_pointer(&self) -> *mut Annex {
        std::ptr::with_exposed_provenance_mut((self.head >> ANNEX_SHIFT) as usize)
    }

    /// An atomic's clock is reached in several steps, which would each wait for memory in turn.
    #[inline(always)]
    pub fn prefetch_annex(&self) {
        let start = self.head >> ANNEX_SHIFT;
        if start != 0 {
            (0..size_of::<Annex>() as u64).step_by(CACHE_LINE as usize).for_each(|at| prefetch_for_writing(start + at));
        }
    }

    #[inline(always)]
    pub fn annex(&self) -> Option<&Annex> {
        // SAFETY: the pointer is null or a box that the cell owns, and the cell is locked.
        unsafe { self.annex_pointer().as_ref() }
    }

    #[inline(always)]
    pub fn annex_mut(&mut self) -> Option<&mut Annex> {
        // SAFETY: as in `annex`.
        unsafe { self.annex_pointer().as_mut() }
    }

    #[inline(always)]
    pub fn make_annex(&mut self, spares: &mut Spares) -> &mut Annex {
        if self.annex_pointer().is_null() {
            self.head |= (Box::into_raw(spares.take()).expose_provenance() as u64) << ANNEX_SHIFT;
        }
        // SAFETY: as in `annex`, and it is not null.
        unsafe { &mut *self.annex_pointer() }
    }

    #[inline(always)]
    pub fn note_objects(&mut self, has_objects: bool) {
        self.head = self.head & !HAS_OBJECTS | (u64::from(has_objects) * HAS_OBJECTS);
    }

    fn note_extras(&mut self) {
        let has_extras = self.annex().is_some_and(|annex| annex.ignored != 0 || !annex.spilled.is_empty());
        self.head = self.head & !HAS_EXTRAS | (u64::from(has_extras) * HAS_EXTRAS);
    }

    /// The bytes on which no race is reported.
    #[inline(always)]
    pub fn ignored(&self) -> u8 {
        self.annex().filter(|_| self.head & HAS_EXTRAS != 0).map_or(0, |annex| annex.ignored)
    }

    pub fn set_ignored(&mut self, bytes: u8, spares: &mut Spares) {
        self.make_annex(spares).ignored = bytes;
        self.note_extras();
    }

    /// Makes the granule unused.
    pub fn clear(&mut self) -> Option<Box<Annex>> {
        let annex = self.annex_pointer();
        self.head = 0;
        self.granule.clear();
        // SAFETY: the cell owned the box, and no longer points to it.
        (!annex.is_null()).then(|| unsafe { Box::from_raw(annex) })
    }

    /// Makes the granule unused.
    pub fn take_contents(&mut self) -> Contents {
        let (head, entries) =
            (self.head % (1 << ANNEX_SHIFT), (0..self.in_planes()).map(|at| self.entry(at)).collect());
        Contents { head, entries, annex: self.clear() }
    }

    /// For a granule that has no annex.
    pub fn put_contents(&mut self, Contents { head, entries, annex }: Contents) {
        entries.into_iter().enumerate().for_each(|(at, entry)| self.granule.set(at, entry));
        self.head = head | annex.map_or(0, |annex| (Box::into_raw(annex).expose_provenance() as u64) << ANNEX_SHIFT);
    }

    #[inline(always)]
    pub fn in_planes(&self) -> usize {
        records_in_planes(self.head)
    }

    #[inline]
    pub fn spilled(&self) -> &[Entry] {
        self.annex().filter(|_| self.head & HAS_EXTRAS != 0).map_or(&[], |annex| &annex.spilled)
    }

    /// How many places it has for accesses. One with no bytes is free.
    #[inline]
    pub fn places(&self) -> usize {
        self.in_planes() + self.spilled().len()
    }

    #[inline]
    pub fn entry(&self, at: usize) -> Entry {
        match at.checked_sub(IN_PLANES) {
            None => Entry { record: self.granule.record(at), site: self.granule.site(at) },
            Some(at) => self.spilled()[at],
        }
    }

    #[inline]
    pub fn set_entry(&mut self, at: usize, entry: Entry) {
        match (at.checked_sub(IN_PLANES), self.annex_mut()) {
            (Some(at), Some(annex)) => annex.spilled[at] = entry,
            _ => self.granule.set(at, entry),
        }
    }

    /// The accesses that touched any of the same bytes.
    #[inline]
    pub fn overlapping(&self, access: Record) -> impl Iterator<Item = Entry> {
        (0..self.places()).map(|at| self.entry(at)).filter(move |old| old.record.overlaps(access))
    }

    /// Adds a plane, unless all are in use.
    #[inline]
    pub fn grow(&mut self, entry: Entry) -> bool {
        let at = self.in_planes();
        if at < IN_PLANES {
            self.granule.set(at, entry);
            self.granule.set_record(at + 1, Record::default());
            self.head += 1 << PLANES_SHIFT;
        }
        at < IN_PLANES
    }

    pub fn spill(&mut self, entry: Entry, spares: &mut Spares) {
        self.make_annex(spares).spilled.push(entry);
        self.note_extras();
    }

    /// Gives up the places from `count` on, as far as whole planes allow.
    #[inline]
    pub fn truncate(&mut self, count: usize) {
        let further = (count.clamp(1, IN_PLANES) as u64 - 1) / 2;
        self.head = self.head & !FURTHER_PLANES | further << PLANES_SHIFT;
        if self.head & HAS_EXTRAS != 0 {
            self.annex_mut().into_iter().for_each(|annex| annex.spilled.truncate(count.saturating_sub(IN_PLANES)));
            self.note_extras();
        }
    }
}
