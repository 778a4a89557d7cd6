//! Where pointers to blocks may be: all of the program's memory that it has written to, its own mappings included.

use crate::heap::heap;
use crate::sys::PAGE;
use crate::{arena, program, shadow};
use std::ops::Range;
use vakt_heap::Memory as _;
use vakt_heap::leak::Inspect;
use vakt_pages::gaps;

/// Of a block this large, only the pages that were touched are read.
const LARGE_BLOCK: u64 = 1 << 20;

pub struct Memory {
    pub roots: Vec<Range<u64>>,
    /// The parts of the heap that the program has protected or never touched, in order.
    holes: Vec<Range<u64>>,
}

/// The parts that may hold a pointer. The rest may lie past the end of a file.
fn touched(range: Range<u64>) -> Vec<Range<u64>> {
    vakt_pages::touched(range.clone()).unwrap_or_else(|| {
        let pages = (range.start / PAGE..range.end.div_ceil(PAGE)).map(|number| number * PAGE);
        let absent = pages.filter(|&page| !crate::sys::is_readable(page)).map(|page| page..page + PAGE);
        gaps(range, &absent.collect::<Vec<_>>())
    })
}

impl Memory {
    /// `left_out` are the unused parts of stacks.
    pub fn now(mut left_out: Vec<Range<u64>>) -> Option<Self> {
        // Unlike `self`, this still works when the main thread has ended.
        let maps = std::fs::read("/proc/thread-self/maps").ok()?;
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
                roots.extend(gaps(range, &left_out).into_iter().flat_map(touched));
            }
        }
        for block in heap().live_large_blocks().filter(|block| block.size >= LARGE_BLOCK) {
            holes.extend(gaps(block.range(), &touched(block.range())));
        }
        holes.sort_by_key(|range| range.start);
        let holes = gaps(heap_range.clone(), &gaps(heap_range, &holes));
        Some(Self { roots, holes })
    }
}

impl Inspect for Memory {
    fn holes(&self) -> &[Range<u64>] {
        &self.holes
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
