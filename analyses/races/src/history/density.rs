//! Moves the cells of densely used memory onto huge pages. On small ones, most of a cache miss is the walk of the page tables.

use super::cell::Cell;
use super::{CHUNK_BITS, Chunk, GRANULES, Granule, HAS_SECOND_PLANE, History, ZONES};
use crate::keeping_errno;
use std::sync::atomic::Ordering::Relaxed;

/// Each use of huge pages splits a mapping, and the kernel limits their number.
const MOST_DENSE_PLANES: u32 = 4096;
const DENSE_ZONES: u32 = ZONES as u32 / 2;
/// The second plane counts as dense when granules have grown into it this often.
const DENSE_GROWTH: u32 = GRANULES as u32 / 8;

impl History {
    /// Whether much of the memory around this address has been used.
    pub fn is_dense(&self, address: u64) -> bool {
        self.chunk(address).is_some_and(|chunk| chunk.used_zones.load(Relaxed) >= DENSE_ZONES)
    }

    /// Memory beside what is densely used will be so too, and faults are most of what its first use costs.
    pub(super) fn note_new_chunk(&self, chunk: &Chunk, address: u64) {
        if self.is_dense(address.wrapping_sub(1 << CHUNK_BITS)) || self.is_dense(address + (1 << CHUNK_BITS)) {
            self.use_huge_pages(&chunk.planes[0]);
        }
    }

    pub(super) fn note_new_zone(&self, chunk: &Chunk) {
        if chunk.used_zones.fetch_add(1, Relaxed) + 1 == DENSE_ZONES {
            self.use_huge_pages(&chunk.planes[0]);
        }
    }

    /// The granule has begun to use its second plane.
    #[inline]
    pub fn note_growth(&self, Granule { chunk, .. }: Granule) {
        if chunk.growth.load(Relaxed) < DENSE_GROWTH
            && chunk.used_zones.load(Relaxed) >= DENSE_ZONES
            && chunk.growth.fetch_add(1, Relaxed) + 1 == DENSE_GROWTH
        {
            self.chunks[chunk.number.load(Relaxed)].fetch_or(HAS_SECOND_PLANE, Relaxed);
            self.use_huge_pages(&chunk.planes[1]);
        }
    }

    #[cold]
    fn use_huge_pages(&self, plane: &[Cell; GRANULES]) {
        if self.dense_planes.fetch_add(1, Relaxed) >= MOST_DENSE_PLANES {
            return;
        }
        for advice in [libc::MADV_HUGEPAGE, libc::MADV_COLLAPSE] {
            // SAFETY: the advice changes no contents.
            keeping_errno(|| unsafe { libc::madvise(plane.as_ptr().cast_mut().cast(), size_of_val(plane), advice) });
        }
    }
}
