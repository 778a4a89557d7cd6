//! For each block, where a pointer to it last died, and when.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_heap::StackId;

/// No two blocks start closer together than this.
const BLOCK_SPACING: u64 = 32;
/// The table is reserved for this much of the heap at a time.
const REGION: u64 = 1 << 30;
/// A block is busy once its note has been written this often. The count is the low byte of an entry's time.
const BUSY_BLOCK: u8 = u8::MAX;
const DISTANCE_BITS: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Cause {
    Overwritten = 1,
    Freed,
    Returned,
    ScopeEnded,
    Thrown,
    Jumped,
    /// The function gave it to its caller, as its result or in an object, and no variable has had it since.
    HandedBack,
    /// A container let go of it.
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Note {
    pub(super) stack: StackId,
    pub(super) cause: Cause,
    /// From the stack's first instruction to the statement that is to be named.
    pub(super) distance: i32,
    /// The number of the variable that held the pointer, in the stack's first function.
    pub(super) local: Option<u8>,
}

impl Note {
    /// `None` if the distance is too great.
    fn pack(self) -> Option<u64> {
        let distance = self.distance.checked_mul(1 << (32 - DISTANCE_BITS))? as u32;
        let local = self.local.map_or(0, |local| local.wrapping_add(1));
        Some(u64::from(self.stack.0) << 32 | u64::from(distance | u32::from(local) << 4 | self.cause as u32))
    }

    fn unpack(word: u64) -> Option<Self> {
        use Cause::*;
        let causes = [Overwritten, Freed, Returned, ScopeEnded, Thrown, Jumped, HandedBack, Removed];
        Some(Self {
            stack: StackId((word >> 32) as u32),
            cause: *causes.get((word as usize & 15).checked_sub(1)?)?,
            distance: word as i32 >> (32 - DISTANCE_BITS),
            local: ((word >> 4) as u8).checked_sub(1),
        })
    }
}

/// The time, and the note or 0.
type Entry = [AtomicU64; 2];

pub(super) struct Notes {
    heap_start: u64,
    regions: Box<[OnceLock<&'static [Entry]>]>,
    /// Counts the changes. Threads may miss each other's counts, which only blurs the order of what they do at once.
    clock: AtomicU64,
}

fn reserve_region() -> &'static [Entry] {
    let count = (REGION / BLOCK_SPACING) as usize;
    let Some(start) = vakt_engine::reserve(count * size_of::<Entry>()) else { return &[] };
    // SAFETY: these pages are zeroed, which is a valid entry; nothing else uses them, and they are never taken back.
    unsafe { std::slice::from_raw_parts(start.as_ptr().cast(), count) }
}

impl Notes {
    pub fn new(heap: &Range<u64>) -> Self {
        let regions = (0..(heap.end - heap.start).div_ceil(REGION)).map(|_| OnceLock::new()).collect();
        Self { heap_start: heap.start, regions, clock: AtomicU64::new(0) }
    }

    #[inline]
    fn entry(&self, start: u64) -> Option<&Entry> {
        let offset = start.wrapping_sub(self.heap_start);
        let region = self.regions.get((offset / REGION) as usize)?.get_or_init(reserve_region);
        region.get((offset % REGION / BLOCK_SPACING) as usize)
    }

    pub fn now(&self) -> u64 {
        self.clock.load(Relaxed)
    }

    pub fn address_of_clock(&self) -> u64 {
        self.clock.as_ptr() as u64
    }

    /// Storing 0 there erases the note of a busy block.
    pub fn address_of(&self, start: u64) -> Option<u64> {
        self.entry(start).map(|[_, packed]| packed.as_ptr() as u64)
    }

    /// Erases the note at this address, which is that of the pointer's block. Fails if that starts in another region.
    #[inline]
    pub fn erase_at(&self, pointer: u64, address: u64) -> bool {
        let region = self.regions.get((pointer.wrapping_sub(self.heap_start) / REGION) as usize);
        let entry = region
            .and_then(OnceLock::get)
            .and_then(|region| region.get(address.wrapping_sub(region.as_ptr() as u64) as usize / size_of::<Entry>()));
        entry.inspect(|[_, packed]| packed.store(0, Relaxed)).is_some()
    }

    /// `None` erases the note of the block that starts here.
    #[inline]
    pub fn write(&self, start: u64, note: Option<Note>) -> Written {
        let now = self.now() + 1;
        self.clock.store(now, Relaxed);
        let Some([time, packed]) = self.entry(start) else { return Written { now, count: 0 } };
        let count = (time.load(Relaxed) as u8).saturating_add(1);
        time.store(now << 8 | u64::from(count), Relaxed);
        packed.store(note.and_then(Note::pack).unwrap_or(0), Relaxed);
        Written { now, count }
    }

    /// For a block that is being freed. Says whether it was busy.
    pub fn clear(&self, start: u64) -> bool {
        let Some([time, packed]) = self.entry(start) else { return false };
        let was_busy = time.load(Relaxed) as u8 == BUSY_BLOCK;
        time.store(0, Relaxed);
        packed.store(0, Relaxed);
        was_busy
    }

    /// With its time. That of a busy block's erased note is not kept, and so counts as the latest of all.
    pub fn read(&self, start: u64) -> (u64, Option<Note>) {
        let Some([time, packed]) = self.entry(start) else { return (0, None) };
        let (time, note) = (time.load(Relaxed), Note::unpack(packed.load(Relaxed)));
        (if note.is_none() && time as u8 == BUSY_BLOCK { u64::MAX } else { time }, note)
    }
}

/// What the writing of a note has found.
#[derive(Clone, Copy)]
pub(super) struct Written {
    pub now: u64,
    /// How often the block's note has been written, up to a limit.
    pub count: u8,
}

impl Written {
    pub fn is_busy(self) -> bool {
        self.count == BUSY_BLOCK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_is_read_back_whole_or_not_at_all() {
        for (distance, local) in [(0, None), (-1, Some(0)), ((1 << 19) - 1, Some(254)), (-(1 << 19), Some(7))] {
            let note = Note { stack: StackId(u32::MAX - 1), cause: Cause::Removed, distance, local };
            assert_eq!(note.pack().and_then(Note::unpack), Some(note));
            assert_eq!(Note { distance: 1 << 19, ..note }.pack(), None);
        }
        assert_eq!(Note::unpack(0), None);
    }
}
