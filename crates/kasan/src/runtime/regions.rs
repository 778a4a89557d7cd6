//! The memory that is checked, and where its shadow lies.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use core::{ptr, slice};

use super::{Mode, Refusal, require};

const MAX_REGIONS: usize = 16;

/// A range of addresses with its shadow. Callers keep the addresses that they pass inside it.
#[derive(Clone, Copy)]
pub struct Region {
    pub start: usize,
    pub end: usize,
    /// Added to a granule's number, this gives its shadow byte.
    shadow_offset: usize,
}

impl Region {
    /// # Safety
    /// `shadow` has a byte for each granule, for ever.
    pub unsafe fn new<M: Mode>(start: usize, end: usize, shadow: usize) -> Self {
        Self { start, end, shadow_offset: shadow.wrapping_sub(start / M::GRANULE) }
    }

    pub fn contains(self, address: usize) -> bool {
        (self.start..self.end).contains(&address)
    }

    #[inline(always)]
    fn shadow<const GRANULE: usize>(self, address: usize, granules: usize) -> *mut u8 {
        debug_assert!(address >= self.start && address / GRANULE + granules <= self.end / GRANULE);
        ptr::with_exposed_provenance_mut((address / GRANULE).wrapping_add(self.shadow_offset))
    }

    #[inline(always)]
    pub fn read<const GRANULE: usize>(self, address: usize) -> u8 {
        // SAFETY: the granule is in the region, so `new` vouches for its shadow. Volatile, as other processors
        // write it.
        unsafe { self.shadow::<GRANULE>(address, 1).read_volatile() }
    }

    pub fn fill<const GRANULE: usize>(self, address: usize, granules: usize, value: u8) {
        let shadow = self.shadow::<GRANULE>(address, granules);
        // SAFETY: as in `read`.
        unsafe {
            if granules > 16 {
                return shadow.write_bytes(value, granules);
            }
            // Volatile keeps the short loop from turning into the slower call.
            (0..granules).for_each(|i| shadow.add(i).write_volatile(value));
        }
    }

    /// How many granules from `address` on have the shadow byte `value`, up to `granules`.
    #[inline]
    pub fn run_of<const GRANULE: usize>(self, address: usize, granules: usize, value: u8) -> usize {
        const WORD: usize = size_of::<usize>();
        let shadow = self.shadow::<GRANULE>(address, granules);
        let mut done = 0;
        // SAFETY: as in `read`; words are read only where they are aligned and lie wholly in the range.
        unsafe {
            while done < granules && shadow.add(done).read_volatile() == value {
                done += 1;
                if shadow.add(done).cast::<usize>().is_aligned() {
                    let word = usize::from_ne_bytes([value; WORD]);
                    while granules - done >= WORD && shadow.add(done).cast::<usize>().read_volatile() == word {
                        done += WORD;
                    }
                }
            }
        }
        done
    }

    /// The words at `address` itself, if they lie in the region.
    pub fn words(self, address: usize, count: usize) -> Option<&'static [usize]> {
        let inside = self.contains(address) && (self.end - address) / size_of::<usize>() >= count;
        // SAFETY: regions are memory, and callers pass the aligned start of a granule of a stack.
        inside.then(|| unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), count) })
    }
}

/// An unused entry is empty by each of its bounds alone. A reader that sees one bound of a new entry but not
/// the other therefore passes it by.
struct Entry {
    start: AtomicUsize,
    end: AtomicUsize,
    shadow_offset: AtomicUsize,
}

pub struct Regions([Entry; MAX_REGIONS]);

impl Regions {
    pub const fn new() -> Self {
        Self(
            [const {
                Entry {
                    start: AtomicUsize::new(usize::MAX),
                    end: AtomicUsize::new(0),
                    shadow_offset: AtomicUsize::new(0),
                }
            }; _],
        )
    }

    /// The first region is added before other processors run checked code, so it needs no barrier.
    #[inline(always)]
    pub fn first_contains(&self, address: usize) -> Option<Region> {
        self.0[0].containing(address, Relaxed)
    }

    #[inline]
    pub fn find(&self, address: usize) -> Option<Region> {
        self.first_contains(address).or_else(|| self.find_later(address))
    }

    #[inline(never)]
    fn find_later(&self, address: usize) -> Option<Region> {
        self.0[1..]
            .iter()
            .take_while(|entry| entry.end.load(Relaxed) != 0)
            .find_map(|entry| entry.containing(address, Acquire))
    }

    /// Publishes a region once `prepare` has set up its shadow. The caller holds the lock.
    pub fn add(&self, region: Region, prepare: impl FnOnce() -> Result<(), Refusal>) -> Result<(), Refusal> {
        let apart = |entry: &Entry| entry.end.load(Relaxed) <= region.start || region.end <= entry.start.load(Relaxed);
        require(self.0.iter().all(apart), c"the region overlaps an earlier one")?;
        let entry = self.0.iter().find(|entry| entry.end.load(Relaxed) == 0).ok_or(c"there are 16 regions already")?;
        prepare()?;
        entry.shadow_offset.store(region.shadow_offset, Relaxed);
        entry.start.store(region.start, Relaxed);
        entry.end.store(region.end, Release);
        Ok(())
    }
}

impl Entry {
    #[inline(always)]
    fn containing(&self, address: usize, order: Ordering) -> Option<Region> {
        let (start, end) = (self.start.load(Relaxed), self.end.load(order));
        (start <= address && address < end).then(|| Region {
            start,
            end,
            shadow_offset: self.shadow_offset.load(Relaxed),
        })
    }
}
