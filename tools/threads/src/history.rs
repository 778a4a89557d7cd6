//! The latest accesses to each granule, which is eight aligned bytes of the program's memory.
//!
//! A granule has room for four records. They lie in four planes, so that memory which needs only one pays for only one.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use vakt_heap::{PAGE, StackId};

pub const RECORDS: usize = 4;
const ADDRESS_BITS: u32 = 47;
const CHUNK_BITS: u32 = 20;
const GRANULES: usize = 1 << (CHUNK_BITS - 3);
/// A lock that stays taken for this many yields was left behind by a `fork`.
const MOST_YIELDS: u32 = 20_000;

/// One access: from the top, the time, the lane, three flags and a bit for each byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record(u64);

impl Record {
    const WRITES: u64 = 1 << 8;
    const IS_MOVE: u64 = 1 << 9;
    const MAY_PUBLISH: u64 = 1 << 10;

    #[inline]
    pub fn new(lane: u16, time: u64, writes: bool, is_move: bool) -> Self {
        Self(time << 27 | u64::from(lane) << 11 | u64::from(is_move) << 9 | u64::from(writes) << 8)
    }

    #[inline]
    pub fn with_bytes(self, bytes: u8) -> Self {
        Self(self.0 & !0xff | u64::from(bytes))
    }

    #[inline]
    pub fn publishing(self, may_publish: bool) -> Self {
        Self(self.0 | if may_publish { Self::MAY_PUBLISH } else { 0 })
    }

    pub fn bytes(self) -> u8 {
        self.0 as u8
    }

    pub fn writes(self) -> bool {
        self.0 & Self::WRITES != 0
    }

    /// Whether it was an instruction that a compiler uses for an atomic load or store.
    pub fn is_move(self) -> bool {
        self.0 & Self::IS_MOVE != 0
    }

    /// Whether it was an update that a compiler makes of an atomic load and store, by the variable's only writer.
    pub fn may_publish(self) -> bool {
        self.0 & Self::MAY_PUBLISH != 0
    }

    pub fn lane(self) -> u16 {
        (self.0 >> 11) as u16
    }

    pub fn time(self) -> u64 {
        self.0 >> 27
    }

    /// Whether whatever races with `other` races with this too.
    #[inline]
    pub fn covers(self, other: Self) -> bool {
        self.0 >> 11 == other.0 >> 11 && other.0 & !self.0 & (Self::WRITES | 0xff) == 0
    }
}

/// What is known of a granule besides its records.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Head {
    pub count: u8,
    /// Bytes that are part of an atomic variable, and bytes on which no race is reported.
    pub atomic: u8,
    pub ignored: u8,
    /// A clock or a lock is kept for an address in it.
    pub has_objects: bool,
    pub has_dropped_records: bool,
}

const LOCKED: u32 = 1 << 31;

impl Head {
    #[inline]
    fn unpack(word: u32) -> Self {
        let [count, atomic, ignored, flags] = word.to_le_bytes();
        Self { count, atomic, ignored, has_objects: flags & 1 != 0, has_dropped_records: flags & 2 != 0 }
    }

    #[inline]
    fn pack(self) -> u32 {
        let flags = u8::from(self.has_objects) | u8::from(self.has_dropped_records) << 1;
        u32::from_le_bytes([self.count, self.atomic, self.ignored, flags])
    }
}

struct Entry {
    record: AtomicU64,
    site: AtomicU32,
    /// Used in the first plane only.
    head: AtomicU32,
}

struct Chunk {
    /// The odd length keeps the planes out of each other's cache sets.
    planes: [[Entry; GRANULES + 68]; RECORDS],
    /// For each page of the program's.
    is_used: [AtomicBool; GRANULES * 8 / PAGE as usize],
}

#[derive(Clone, Copy)]
pub struct Granule {
    chunk: &'static Chunk,
    index: usize,
}

impl Granule {
    #[inline]
    fn entry(self, plane: usize) -> &'static Entry {
        &self.chunk.planes[plane % RECORDS][self.index % GRANULES]
    }

    #[inline]
    pub fn head(self) -> Head {
        Head::unpack(self.entry(0).head.load(Acquire))
    }

    #[inline]
    pub fn record(self, at: usize) -> Record {
        Record(self.entry(at).record.load(Relaxed))
    }

    #[inline]
    pub fn site(self, at: usize) -> StackId {
        StackId(self.entry(at).site.load(Relaxed))
    }

    #[inline]
    pub fn set_record(self, at: usize, record: Record) {
        self.entry(at).record.store(record.0, Relaxed);
    }

    #[inline]
    pub fn set(self, at: usize, record: Record, site: StackId) {
        self.set_record(at, record);
        self.entry(at).site.store(site.0, Relaxed);
    }

    /// Runs `work` with the granule locked. It must take no other lock.
    #[inline]
    pub fn change<T>(self, work: impl FnOnce(&mut Head) -> T) -> T {
        let (word, mut yields) = (&self.entry(0).head, 0);
        let mut old = word.load(Relaxed) & !LOCKED;
        while let Err(seen) = word.compare_exchange(old, old | LOCKED, Acquire, Relaxed)
            && yields < MOST_YIELDS
        {
            old = seen & !LOCKED;
            if seen & LOCKED != 0 {
                yields += 1;
                std::thread::yield_now();
            }
        }
        let is_used = &self.chunk.is_used[self.index % GRANULES * 8 / PAGE as usize];
        if !is_used.load(Relaxed) {
            is_used.store(true, Relaxed);
        }
        let mut head = Head::unpack(old);
        let result = work(&mut head);
        word.store(head.pack(), Release);
        result
    }
}

/// The granules of a range, each with a bit for each of its bytes that is in the range.
#[inline]
pub fn granules(range: Range<u64>) -> impl Iterator<Item = (u64, u8)> {
    let mut next = range.start;
    std::iter::from_fn(move || {
        let (granule, left) = (next & !7, range.end.checked_sub(next).filter(|&left| left > 0)?);
        let bytes = ((1_u32 << left.min(8)) - 1) << (next % 8);
        next = granule.saturating_add(8);
        Some((granule, bytes as u8))
    })
}

pub struct History {
    chunks: &'static [AtomicPtr<Chunk>; 1 << (ADDRESS_BITS - CHUNK_BITS)],
}

impl History {
    pub fn new() -> Option<Self> {
        // SAFETY: the pages are zeroed, aligned and never taken back, and zeros are null pointers.
        Some(Self { chunks: unsafe { vakt_engine::reserve(8 << (ADDRESS_BITS - CHUNK_BITS))?.cast().as_ref() } })
    }

    #[inline]
    fn existing(&self, address: u64) -> Option<&'static Chunk> {
        // SAFETY: a pointer here is null or from `add`: to zeroed pages that stay for ever. A chunk is all atomics.
        unsafe { self.chunks.get((address >> CHUNK_BITS) as usize)?.load(Acquire).as_ref() }
    }

    #[cold]
    fn add(&self, address: u64) -> Option<&'static Chunk> {
        let place = self.chunks.get((address >> CHUNK_BITS) as usize)?;
        let fresh = vakt_engine::reserve(size_of::<Chunk>()).expect("the history of accesses has outgrown its 1 TB");
        _ = place.compare_exchange(std::ptr::null_mut(), fresh.cast().as_ptr(), AcqRel, Acquire);
        self.existing(address)
    }

    /// `None` for an address that no program can have.
    #[inline]
    pub fn granule(&self, address: u64) -> Option<Granule> {
        let chunk = self.existing(address).or_else(|| self.add(address))?;
        Some(Granule { chunk, index: (address / 8) as usize % GRANULES })
    }

    /// Turns the reports of races on these bytes off, or on again. Fails outside the address space.
    pub fn ignore(&self, range: Range<u64>, is_ignored: bool) -> Option<()> {
        for (start, bytes) in granules(range) {
            let set =
                |head: &mut Head| head.ignored = if is_ignored { head.ignored | bytes } else { head.ignored & !bytes };
            self.granule(start)?.change(set);
        }
        Some(())
    }

    /// The parts of the range, each within a page, in which some granule may have been used.
    fn used_pages(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &'static Chunk, &'static AtomicBool)> {
        let (mut next, end) = (range.start & !7, if range.is_empty() { 0 } else { range.end.min(1 << ADDRESS_BITS) });
        std::iter::from_fn(move || {
            while next < end {
                let Some(chunk) = self.existing(next) else {
                    next = (next + 1).next_multiple_of(1 << CHUNK_BITS);
                    continue;
                };
                let part = next..(next + 1).next_multiple_of(PAGE).min(end);
                next = part.end;
                let is_used = &chunk.is_used[(part.start / PAGE) as usize % chunk.is_used.len()];
                if is_used.load(Relaxed) {
                    return Some((part, chunk, is_used));
                }
            }
            None
        })
    }

    /// The granules that the range touches and that have records.
    pub fn used(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.used_pages(range).flat_map(|(part, chunk, _)| {
            part.step_by(8).filter(move |address| Granule { chunk, index: (address / 8) as usize }.head().count > 0)
        })
    }

    /// Empties every granule that the range touches, and names those that had objects.
    pub fn clear(&self, range: Range<u64>, mut had_objects: impl FnMut(u64)) {
        for (part, chunk, is_used) in self.used_pages(range) {
            is_used.store(part.end - part.start < PAGE, Relaxed);
            for address in part.step_by(8) {
                let head = &chunk.planes[0][(address / 8) as usize % GRANULES].head;
                if let old @ 1.. = head.load(Relaxed) {
                    head.store(0, Relaxed);
                    Head::unpack(old).has_objects.then(|| had_objects(address));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_cut_into_granules() {
        assert_eq!(Vec::from_iter(granules(13..26)), [(8, 0xe0), (16, 0xff), (24, 0x03)]);
        assert_eq!(Vec::from_iter(granules(2..4)), [(0, 0x0c)]);
        assert_eq!(granules(5..5).count(), 0);
    }

    #[test]
    fn clearing_reaches_across_pages_and_chunks_and_no_further() {
        let (history, mut named) = (History::new().unwrap(), Vec::new());
        let addresses = [0x10_0ff0, 0x10_0ff8, 0x10_1000, 0x30_0000, 0x30_0008];
        addresses.iter().for_each(|&address| history.granule(address).unwrap().change(|head| head.has_objects = true));
        history.clear(0x10_0ff8..0x30_0001, |address| named.push(address));
        assert_eq!(named, addresses[1..4]);
        history.clear(0..1 << 32, |address| named.push(address));
        assert_eq!(named[3..], [addresses[0], addresses[4]]);
    }
}
