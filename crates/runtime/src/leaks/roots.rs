//! Where pointers to blocks may be: all of the program's memory that it has written to, its own mappings included.

use crate::heap::heap;
use crate::sys::PAGE;
use crate::{arena, program, shadow};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use vakt_heap::Memory as _;
use vakt_heap::leak::Inspect;

/// Of a block this large, only the pages that were touched are read.
const LARGE_BLOCK: u64 = 1 << 20;

pub struct Memory {
    pub roots: Vec<Range<u64>>,
    /// The parts of the heap that the program has protected or never touched, in order.
    holes: Vec<Range<u64>>,
}

/// `holes` must be in order of their starts.
fn without(range: Range<u64>, holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let (mut parts, mut start) = (Vec::new(), range.start);
    for hole in holes.iter().filter(|hole| hole.start < range.end && range.start < hole.end && !hole.is_empty()) {
        parts.push(start..hole.start);
        start = start.max(hole.end);
    }
    parts.push(start..range.end);
    parts.retain(|part| !part.is_empty());
    parts
}

/// The parts that are in memory or in swap. The rest holds no pointer, and may lie past the end of a file.
fn touched(page_map: Option<&File>, range: Range<u64>) -> Vec<Range<u64>> {
    const PRESENT_OR_SWAPPED: u8 = 0xc0;
    const BATCH: u64 = 8192;
    let (mut parts, last) = (Vec::<Range<u64>>::new(), range.end.div_ceil(PAGE));
    for first in (range.start / PAGE..last).step_by(BATCH as usize) {
        let mut entries = vec![0; 8 * BATCH.min(last - first) as usize];
        let is_known = page_map.is_some_and(|file| file.read_exact_at(&mut entries, 8 * first).is_ok());
        for (page, entry) in (first..).map(|number| number * PAGE).zip(entries.chunks(8)) {
            if if is_known { entry[7] & PRESENT_OR_SWAPPED == 0 } else { !crate::sys::is_readable(page) } {
                continue;
            }
            let end = range.end.min(page + PAGE);
            match parts.last_mut().filter(|part| part.end == page) {
                Some(part) => part.end = end,
                None => parts.push(page.max(range.start)..end),
            }
        }
    }
    parts
}

impl Memory {
    /// `left_out` are the unused parts of stacks.
    pub fn now(mut left_out: Vec<Range<u64>>) -> Option<Self> {
        // Unlike `self`, this still works when the main thread has ended.
        let maps = std::fs::read("/proc/thread-self/maps").ok()?;
        let page_map = File::open("/proc/thread-self/pagemap").ok();
        let heap_range = heap().memory().range();
        left_out.extend([shadow::RANGE, arena::range(), heap_range.clone()]);
        left_out.sort_by_key(|range| range.start);

        let (mut roots, mut holes) = (Vec::new(), Vec::new());
        for line in String::from_utf8_lossy(&maps).lines() {
            let mut fields = line.split_ascii_whitespace();
            let (start, end) = fields.next()?.split_once('-')?;
            let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
            let (access, name) = (fields.next()?, fields.nth(3).unwrap_or_default());
            let is_device =
                name.starts_with("/dev/") && !name.starts_with("/dev/zero") && !name.starts_with("/dev/shm/");
            let is_data = access.starts_with("rw") || access.starts_with('r') && name.is_empty();
            if !access.starts_with('r') && range.start < heap_range.end && heap_range.start < range.end {
                holes.push(range);
            } else if is_data && !is_device {
                roots.extend(without(range, &left_out).into_iter().flat_map(|part| touched(page_map.as_ref(), part)));
            }
        }
        for block in heap().live_large_blocks().filter(|block| block.size >= LARGE_BLOCK) {
            holes.extend(without(block.range(), &touched(page_map.as_ref(), block.range())));
        }
        holes.sort_by_key(|range| range.start);
        let holes = without(heap_range.clone(), &without(heap_range, &holes));
        Some(Self { roots, holes })
    }
}

impl Inspect for Memory {
    fn readable(&self, mut range: Range<u64>) -> Option<Range<u64>> {
        for hole in &self.holes[self.holes.partition_point(|hole| hole.end <= range.start)..] {
            if hole.start > range.start {
                return Some(range.start..range.end.min(hole.start));
            }
            range.start = hole.end.min(range.end);
        }
        Some(range)
    }

    #[inline]
    fn word(&self, address: u64) -> u64 {
        program::load(address)
    }

    /// A pool may keep its links in memory that it has forbidden.
    fn counts(&self, address: u64) -> bool {
        !shadow::is_forbidden(address) || shadow::get(address) == shadow::BY_REQUEST
    }

    fn is_code(&self, _address: u64) -> bool {
        false
    }
}
