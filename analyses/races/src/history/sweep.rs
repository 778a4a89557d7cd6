//! Goes over a block that is allocated or freed, and touches only the cells that are in use.

use super::{CHUNK_BITS, END, FREED, Granule, History, UNUSED, USED, ZONE_GRANULES};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use vakt_abi::bytes::Sixteen;

const ZONE: u64 = 8 * ZONE_GRANULES as u64;
/// Past this, a freed block is marked only where it has a history. A vast one may hardly have been used.
const LONGEST_MARKED: u64 = 1 << 30;

impl History {
    /// Has `empty` clear each used granule that the range touches, and then marks them all as unused or as freed.
    #[inline(always)]
    pub fn sweep(&self, range: Range<u64>, is_freed: bool, mut empty: impl FnMut(Granule, u64)) {
        let (mut next, end) = (range.start & !7, if range.is_empty() { 0 } else { range.end.min(END) });
        let new_mark = if is_freed { FREED } else { UNUSED };
        while next < end {
            let Some(first) = (if is_freed && next < range.start + LONGEST_MARKED {
                self.granule(next)
            } else {
                self.existing(next)
            }) else {
                next = (next + 1).next_multiple_of(1 << CHUNK_BITS);
                continue;
            };
            let part = next..(next + 1).next_multiple_of(ZONE).min(end);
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
            let marks = first.chunk.marks[first.index..].as_ptr().cast::<u8>();
            for group in (0..count).step_by(16) {
                // SAFETY: the group begins among the chunk's marks, and there are sixteen to spare after those.
                let used = unsafe { Sixteen::load(marks.add(group)) }.equal(Sixteen::splat(USED));
                let mut used = u32::from(used) & ((1 << (count - group).min(16)) - 1);
                while used != 0 {
                    let address = part.start + 8 * (group as u64 + u64::from(used.trailing_zeros()));
                    empty(Granule::new(first.chunk, address), address);
                    used &= used - 1;
                }
            }
            // SAFETY: the part lies in one zone, and its marks are atomics that stand for this block alone.
            unsafe { marks.cast_mut().write_bytes(if is_whole { UNUSED } else { new_mark }, count) };
        }
    }
}
