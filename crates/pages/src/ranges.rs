//! Ranges of addresses.

use crate::page_size;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The parts of `range` that none of `taken` covers. Those must be in order of their starts.
pub fn gaps(range: Range<u64>, taken: &[Range<u64>]) -> Vec<Range<u64>> {
    let (mut gaps, mut next) = (Vec::new(), range.start);
    for taken in taken.iter().filter(|taken| !taken.is_empty() && taken.start < range.end) {
        gaps.push(next..taken.start);
        next = next.max(taken.end);
    }
    gaps.push(next..range.end);
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

/// The parts of a range that are in memory or in swap, if the kernel will say. Nothing was written to the rest.
pub fn touched(range: Range<u64>) -> Option<Vec<Range<u64>>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const BATCH: u64 = 1 << 13;
    // Unlike `self`, this still works when the main thread has ended.
    let file = File::open("/proc/thread-self/pagemap").ok()?;
    let pages = range.start / page_size()..range.end.div_ceil(page_size());
    let (mut entries, mut parts) = (Vec::new(), Vec::<Range<u64>>::new());
    for first in pages.clone().step_by(BATCH as usize) {
        entries.resize(BATCH.min(pages.end - first) as usize, [0; 8]);
        file.read_exact_at(entries.as_flattened_mut(), first * 8).ok()?;
        let used = (first..).zip(&entries).filter(|(_, entry)| u64::from_le_bytes(**entry) & PRESENT_OR_SWAPPED != 0);
        for (page, _) in used {
            let part = (page * page_size()).max(range.start)..((page + 1) * page_size()).min(range.end);
            match parts.last_mut() {
                Some(last) if last.end == part.start => last.end = part.end,
                _ => parts.push(part),
            }
        }
    }
    Some(parts)
}

/// Whether less than a quarter of the range's first few megabytes is in memory.
pub fn is_mostly_untouched(range: Range<u64>) -> bool {
    let (start, mut resident) = (crate::page_floor(range.start), [0_u8; 1024]);
    let pages = (range.end - start).div_ceil(crate::page_size()).min(resident.len() as u64);
    // SAFETY: the kernel writes one byte for each page, and there is room for that many.
    let status = unsafe { libc::mincore(start as _, (pages * crate::page_size()) as usize, resident.as_mut_ptr()) };
    status == 0 && 4 * resident.iter().filter(|&&page| page & 1 != 0).count() < pages as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_allow_for_overlaps_and_empty_ranges() {
        assert_eq!(gaps(10..50, &[0..12, 5..8, 20..30, 22..25, 35..35, 45..60, 70..80]), [12..20, 30..45]);
        assert_eq!(gaps(10..20, &[0..5, 5..40]), []);
    }

    #[test]
    fn only_pages_that_were_written_are_touched() {
        let start = crate::Reserve::new().take(8 * page_size() as usize).unwrap();
        for page in [1, 2, 5] {
            // SAFETY: the pages are this test's.
            unsafe { start.add(page * page_size() as usize).write_volatile(1) };
        }
        let at = |page: u64| start.as_ptr() as u64 + page * page_size();
        assert_eq!(touched(at(1) + 8..at(8)).unwrap(), [at(1) + 8..at(3), at(5)..at(6)]);
    }
}
