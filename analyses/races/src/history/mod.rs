//! The latest accesses to each granule of the program's memory.
//!
//! Each granule has a cell of 32 bytes, with a lock and two records. Further pairs of records lie in planes of their own,
//! so that only memory which needs them pays for them. A byte for each granule and one for each zone of them say where
//! there is anything to find, so that allocating and freeing a block need not touch the cells of its unused parts.

mod cell;
mod density;
mod forks;
mod sweep;

pub use cell::{Granule, Open};

use crate::record::{Entry, Record};
use cell::{Cell, PLANES};
use forks::Forks;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};
use vakt_heap::Host;

/// The program's addresses are below this. Descriptors, pipes and the like have made-up ones above it.
pub const MEMORY_END: u64 = 1 << 48;
pub const END: u64 = MEMORY_END + (16 << CHUNK_BITS);
const CHUNK_BITS: u32 = 20;
const CHUNKS: usize = (END >> CHUNK_BITS) as usize;
const GRANULES: usize = 1 << (CHUNK_BITS - 3);
const ZONE_GRANULES: usize = 512;
const ZONES: usize = GRANULES / ZONE_GRANULES;
/// Cells are aligned to this, so that huge pages can hold them.
const ALIGNMENT: usize = 2 << 20;
/// A bit in the pointer to a chunk, many of whose granules have more than two records.
const HAS_SECOND_PLANE: usize = 1;
/// How many accesses may be kept beyond those that the planes have room for.
const SPILL_ROOM: isize = 1 << 23;
/// What a granule's first such access costs besides, in accesses: it needs an annex.
const ANNEX_COST: isize = 16;

/// The values of a mark, for a granule or a zone.
const UNUSED: u8 = 0;
const USED: u8 = 1;
/// Part of a freed block and not used since. The block's first granule has the record of that.
const FREED: u8 = 2;

#[repr(C)]
struct Chunk {
    planes: [[Cell; GRANULES]; PLANES],
    /// Its index among the chunks.
    number: AtomicUsize,
    used_zones: AtomicU32,
    /// How often a granule has begun to use the second plane.
    growth: AtomicU32,
    /// The marks of a zone's granules are all `UNUSED` unless its own is `USED`.
    zones: [AtomicU8; ZONES],
    /// They are read a group at a time, which may run past the last.
    marks: [AtomicU8; GRANULES + sweep::GROUP],
}

pub struct History {
    chunks: &'static [AtomicPtr<Chunk>; CHUNKS],
    reserve: fn(usize) -> Option<NonNull<u8>>,
    dense_planes: AtomicU32,
    spill_room: AtomicIsize,
    /// That room has run out, and an access has been forgotten.
    pub has_dropped: AtomicBool,
    pub forks: Forks,
}

impl History {
    pub fn new<H: Host>() -> Option<Self> {
        // SAFETY: the pages are zeroed, aligned and never taken back, and zeros are null pointers.
        let chunks = unsafe { H::reserve(8 * CHUNKS)?.cast().as_ref() };
        let spill_room = SPILL_ROOM.into();
        Some(Self {
            chunks,
            reserve: H::reserve,
            dense_planes: 0.into(),
            spill_room,
            has_dropped: false.into(),
            forks: Forks::new::<H>()?,
        })
    }

    /// With whether it has [`HAS_SECOND_PLANE`].
    #[inline(always)]
    fn noted_chunk(&self, address: u64) -> Option<(&'static Chunk, bool)> {
        let pointer = self.chunks.get((address >> CHUNK_BITS) as usize)?.load(Acquire);
        // SAFETY: a pointer here is null or from `add_chunk`: to zeroed pages that stay for ever. A chunk is all atomics.
        let chunk = unsafe { pointer.map_addr(|start| start & !HAS_SECOND_PLANE).as_ref() }?;
        Some((chunk, pointer.addr() & HAS_SECOND_PLANE != 0))
    }

    #[inline(always)]
    fn chunk(&self, address: u64) -> Option<&'static Chunk> {
        Some(self.noted_chunk(address)?.0)
    }

    #[cold]
    fn add_chunk(&self, address: u64) -> Option<&'static Chunk> {
        let number = (address >> CHUNK_BITS) as usize;
        let place = self.chunks.get(number)?;
        let pages = (self.reserve)(size_of::<Chunk>() + ALIGNMENT).expect("the history of accesses has no room left");
        let fresh = pages.as_ptr().map_addr(|start| start.next_multiple_of(ALIGNMENT)).cast::<Chunk>();
        // SAFETY: as in `noted_chunk`.
        let chunk = unsafe { &*fresh };
        chunk.number.store(number, Relaxed);
        self.note_new_chunk(chunk, address);
        _ = place.compare_exchange(std::ptr::null_mut(), fresh, AcqRel, Acquire);
        self.chunk(address)
    }

    /// Like [`existing`](Self::existing), and starts to fetch the granule and the cells that it is likely to have.
    /// Cells that may only be read are not taken from other processors.
    #[inline(always)]
    pub fn fetch(&self, address: u64, will_change: bool) -> Option<Granule> {
        let (chunk, has_second_plane) = self.noted_chunk(address)?;
        let granule = Granule::new(chunk, address);
        granule.prefetch_plane(0, will_change);
        if has_second_plane {
            granule.prefetch_plane(1, will_change);
        }
        vakt_abi::bytes::prefetch(address);
        Some(granule)
    }

    /// `None` if nothing near the address has been used.
    #[inline(always)]
    pub fn existing(&self, address: u64) -> Option<Granule> {
        Some(Granule::new(self.chunk(address)?, address))
    }

    /// `None` for an address that no program can have.
    #[inline(always)]
    pub fn granule(&self, address: u64) -> Option<Granule> {
        Some(Granule::new(self.chunk(address).or_else(|| self.add_chunk(address))?, address))
    }

    /// Locks a granule. While it is open, no lock may be taken but the allocator's.
    #[inline(always)]
    pub fn open(&self, address: u64) -> Option<Open> {
        let granule = self.granule(address)?;
        let open = granule.lock(&self.forks);
        self.prepare(granule, address);
        Some(open)
    }

    /// Opens a granule only if it has the clock of an atomic, a lock or the like.
    #[inline]
    pub fn open_annexed(&self, address: u64) -> Option<Open> {
        Some(self.existing(address).filter(|granule| granule.has_annex())?.lock(&self.forks))
    }

    /// Says whether a granule that has spilled this many accesses may spill another.
    pub fn take_spill_room(&self, spilled: usize) -> bool {
        let cost = 1 + if spilled == 0 { ANNEX_COST } else { 0 };
        self.spill_room.fetch_update(Relaxed, Relaxed, |room| (room >= cost).then_some(room - cost)).is_ok()
    }

    pub fn return_spill_room(&self, before: usize, after: usize) {
        if before > after {
            self.spill_room.fetch_add((before - after) as isize + if after == 0 { ANNEX_COST } else { 0 }, Relaxed);
        }
    }

    /// Comes before any record is added.
    #[inline(always)]
    pub fn prepare(&self, granule: Granule, address: u64) {
        if granule.record(0) != Record::default() {
            return;
        }
        if granule.zone().load(Relaxed) != USED {
            self.begin_zone(granule);
        }
        granule.set_record(0, Record::BLANK);
        if granule.mark().load(Relaxed) == FREED {
            self.recall_free(granule, address);
        }
        granule.mark().store(USED, Relaxed);
    }

    /// Copies the record of a block's release into one of its granules.
    #[cold]
    fn recall_free(&self, granule: Granule, mut address: u64) {
        while let Some(earlier) = address.checked_sub(8).and_then(|address| self.existing(address)) {
            if earlier.zone().load(Relaxed) == FREED {
                address = (address - 8) & !(8 * ZONE_GRANULES as u64 - 1);
            } else if earlier.mark().load(Relaxed) == FREED {
                address -= 8;
            } else {
                if let Some(at) = (0..2).find(|&at| earlier.record(at).frees()) {
                    granule.set(0, Entry { record: earlier.record(at).with_bytes(0xff), site: earlier.site(at) });
                }
                return;
            }
        }
    }

    #[cold]
    fn begin_zone(&self, granule: Granule) {
        match granule.zone().swap(USED, Relaxed) {
            FREED => {
                let first = granule.index / ZONE_GRANULES * ZONE_GRANULES;
                granule.chunk.marks[first..][..ZONE_GRANULES].iter().for_each(|mark| mark.store(FREED, Relaxed));
            }
            UNUSED => self.note_new_zone(granule.chunk),
            _ => {}
        }
    }
}
