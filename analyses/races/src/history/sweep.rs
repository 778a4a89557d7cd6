//! Goes over a block that is allocated or freed, and touches only the cells that are in use.

use super::{CHUNK_BITS, END, FREED, Granule, History, UNUSED, USED, ZONE_GRANULES};
use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use vakt_abi::bytes::Sixteen;

/// This many granules are swept with no branch on their number. Most blocks have fewer.
pub const GROUP: usize = 32;
const ZONE: u64 = 8 * ZONE_GRANULES as u64;
/// Past this, a freed block is marked only where it has a history. A vast one may hardly have been used.
const LONGEST_MARKED: u64 = 1 << 30;

impl History {
    /// Has `empty` clear each used granule that the range touches, and then marks them all as unused or as freed.
    #[inline(always)]
    pub fn sweep(&self, range: Range<u64>, is_freed: bool, mut empty: impl FnMut(Granule, u64)) {
        if range.is_empty() {
            return;
        }
        let (start, count) = (range.start & !7, ((range.end - 1) / 8 - range.start / 8 + 1) as usize);
        match self.existing(start) {
            Some(first)
                if count <= GROUP
                    && first.index % ZONE_GRANULES + count <= ZONE_GRANULES
                    && first.zone().load(Relaxed) == USED =>
            {
                sweep_group(first, start, count, if is_freed { FREED } else { UNUSED }, &mut empty)
            }
            _ => self.sweep_zones(start..range.end.min(END), is_freed, empty),
        }
    }

    #[inline(never)]
    fn sweep_zones(&self, range: Range<u64>, is_freed: bool, mut empty: impl FnMut(Granule, u64)) {
        let (mut next, new_mark) = (range.start, if is_freed { FREED } else { UNUSED });
        while next < range.end {
            let Some(first) = (if is_freed && next < range.start + LONGEST_MARKED {
                self.granule(next)
            } else {
                self.existing(next)
            }) else {
                next = (next + 1).next_multiple_of(1 << CHUNK_BITS);
                continue;
            };
            let part = next..(next + 1).next_multiple_of(ZONE).min(range.end);
            let (count, zone_mark) = ((part.end - part.start).div_ceil(8) as usize, first.zone().load(Relaxed));
            next = part.end;
            if zone_mark == new_mark {
                continue;
            }
            let is_whole = count == ZONE_GRANULES;
            if is_whole {
                first.zone().store(new_mark, Relaxed);
            } else if zone_mark != USED {
                self.begin_zone(first);
            }
            if is_whole && zone_mark != USED {
                continue;
            }
            for done in (0..count).step_by(GROUP) {
                let (start, mark) = (part.start + 8 * done as u64, if is_whole { UNUSED } else { new_mark });
                sweep_group(Granule::new(first.chunk, start), start, (count - done).min(GROUP), mark, &mut empty);
            }
        }
    }
}

/// `count` granules in one zone, from the one at `start`.
#[inline(always)]
fn sweep_group(first: Granule, start: u64, count: usize, mark: u8, empty: &mut impl FnMut(Granule, u64)) {
    let mut marks = first.chunk.marks[first.index..].as_ptr().cast::<u8>().cast_mut();
    // SAFETY: the group begins among the chunk's marks, and there is a group to spare after those.
    let used_from = |at| u64::from(unsafe { Sixteen::load(marks.add(at)) }.equal(Sixteen::splat(USED))) << at;
    let mut used = (used_from(0) | used_from(16)) & ((1 << count) - 1);
    while used != 0 {
        let address = start + 8 * u64::from(used.trailing_zeros());
        empty(Granule::new(first.chunk, address), address);
        used &= used - 1;
    }
    let mut elsewhere = [0_u8; GROUP];
    for width in [GROUP, 16, 8, 4, 2, 1] {
        // SAFETY: the widths that `count` has add up to it. Those marks are atomics that stand for this block alone.
        unsafe {
            select_unpredictable(count & width != 0, marks, elsewhere.as_mut_ptr()).write_bytes(mark, width);
            marks = marks.add(count & width);
        }
    }
}
