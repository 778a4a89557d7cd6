//! Divides the address space between the program, the engine and the shadow.
//!
//! With a shadow, from the bottom: the program, the code cache, a gap, the table of indirect targets and the engine's
//! first small blocks, the shadow, the engine's arena, and whatever the kernel mapped for the engine. All that is not the program's is reserved, so the
//! kernel has no choice but to put the program's mappings low, next to the cache. Without one, nothing is reserved.
//!
//! The addresses here are for a kernel with 47 bits or more. With fewer, they are all [`scaled`] down.

use super::arena;
use super::maps::kernel_mappings;
use crate::sys::{self, READ_WRITE};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_abi::KERNELS_DIFFER_IN_ADDRESS_BITS;
use vakt_host::lookup::{SHADOW_BIAS, TABLE_ENTRIES, TABLE_OFFSET};
use vakt_pages::{LARGEST_PAGE, gaps};

const TABLE: u64 = 1 << 46;
/// A round offset would put each byte and its shadow in the same cache set and make their loads and stores alias.
const SHADOW_FROM_TABLE: i64 = SHADOW_BIAS as i64 - TABLE_OFFSET;
const TABLE_SIZE: u64 = TABLE_ENTRIES as u64 * 8;
const _: () = assert!(SHADOW_FROM_TABLE >= HUGE_PAGE as i64);
const ARENA_SIZE: u64 = 1 << 40;
pub const HUGE_PAGE: u64 = 2 << 20;
/// What the kernel maps for the engine lies above this, apart from its break.
const HIGH: u64 = 0x6000_0000_0000;
/// Clear of the engine wherever the kernel has put that, so that the program gets the same addresses in every run.
const PROGRAM_END: u64 = 0x2c00_0000_0000;

/// With no limit on the stack, the kernel maps the engine anywhere below this. The three places that follow then move up.
const LOW: u64 = 0x1600_0000_0000;
const LIFT: u64 = 0x1100_0000_0000;
/// For a tool's heap, and then for the main stack to grow down into.
const TOOL_HEAP: Range<u64> = 0x0800_0000_0000..0x0a00_0000_0000;
const LOW_STACK_TOP: u64 = 0x0fff_0000_0000;
const LOW_BREAK: u64 = 0x0555_5555_0000;
const HIGH_BREAK: u64 = 0x5580_0000_0000;
/// Where the heap has been scaled down, it may go on up to here.
const TOOL_HEAP_LIMIT: u64 = 0x0e00_0000_0000;

static SCALED_TABLE: AtomicU64 = AtomicU64::new(0);

/// From a byte to its shadow.
#[inline(always)]
pub fn shadow_offset() -> u64 {
    let table = if KERNELS_DIFFER_IN_ADDRESS_BITS { SCALED_TABLE.load(Relaxed) } else { TABLE };
    table.wrapping_add_signed(SHADOW_FROM_TABLE)
}

/// Halves an address as often as it takes for the engine to lie well above [`HIGH`].
fn scaled(address: u64) -> u64 {
    let engine = scaled as *const () as u64;
    let is_enough = |halvings: &u32| !KERNELS_DIFFER_IN_ADDRESS_BITS || HIGH >> halvings <= engine - engine / 16;
    address >> (0..u64::BITS).find(is_enough).unwrap_or(0) & !(LARGEST_PAGE - 1)
}

pub fn low_stack_top() -> u64 {
    scaled(LOW_STACK_TOP)
}

pub struct Layout {
    pub has_shadow: bool,
    tool_heap: Option<Range<u64>>,
    /// The program's addresses are all below this.
    pub program_end: u64,
    pub cache: Range<u64>,
    pub table: u64,
    /// Where the break of a position-independent program starts.
    pub default_break: u64,
    /// Where the main stack must go, if it cannot be the kernel's own.
    pub stack_top: Option<u64>,
    /// Ranges that the program may neither map nor unmap, in order.
    pub reserved: Vec<Range<u64>>,
}

impl Layout {
    pub fn claim(has_shadow: bool, cache_size: u64) -> Option<Self> {
        let mut layout = if has_shadow { Self::with_shadow(cache_size) } else { Self::plain(cache_size) }?;
        layout.reserved.push(layout.cache.clone());
        layout.reserved.sort_by_key(|range| range.start);
        Some(layout)
    }

    fn plain(cache_size: u64) -> Option<Self> {
        let table = sys::map_fresh(None, TABLE_SIZE, READ_WRITE, 0)?;
        // Left to the kernel, the engine's memory would fill holes that the program has made and means to use again.
        arena::PAGES.prefer(table.saturating_sub(scaled(ARENA_SIZE)));
        Some(Self {
            has_shadow: false,
            tool_heap: None,
            program_end: u64::MAX,
            cache: map_cache(cache_size)?,
            table,
            default_break: scaled(HIGH_BREAK),
            stack_top: None,
            reserved: std::iter::once(table..table + TABLE_SIZE).collect(),
        })
    }

    fn with_shadow(cache_size: u64) -> Option<Self> {
        let user_end = vakt_pages::address_limit() - LARGEST_PAGE;
        let engine: Vec<_> =
            kernel_mappings()?.into_iter().map(|line| line.0).filter(|range| range.start < user_end).collect();
        let [table, high, low_break] = [TABLE, HIGH, LOW_BREAK].map(scaled);
        SCALED_TABLE.store(table, Relaxed);
        let (offset, arena_size) = (shadow_offset(), ARENA_SIZE.min(table / 4));
        let lowest_high = engine.iter().map(|range| range.start).filter(|&start| start >= high).min()?;
        let arena_start = (lowest_high - arena_size) / HUGE_PAGE * HUGE_PAGE - HUGE_PAGE;
        let mut program_end = ((arena_start - offset) / HUGE_PAGE * HUGE_PAGE).min(scaled(PROGRAM_END));
        let in_the_way = scaled(LOW_BREAK - ARENA_SIZE)..scaled(LOW);
        let lift = if engine.iter().any(|range| in_the_way.contains(&range.start)) { scaled(LIFT) } else { 0 };
        let heap_start = scaled(TOOL_HEAP.start);
        let heap_end = (heap_start + (TOOL_HEAP.end - TOOL_HEAP.start)).min(scaled(TOOL_HEAP_LIMIT));
        let tool_heap = heap_start + lift..heap_end + lift;
        let mut reserved = vec![program_end..u64::MAX, tool_heap.clone()];
        for gap in gaps(program_end..user_end, &engine) {
            sys::map_fresh(Some(gap.start), gap.end - gap.start, libc::PROT_NONE, 0)?;
        }
        // The engine's break lies where some shadow would be, so the program cannot have the addresses it stands for.
        for taken in engine.iter().filter(|range| (offset..arena_start).contains(&range.start)) {
            let denied = sys::page_floor(taken.start - offset)..sys::page_ceil(taken.end - offset);
            for gap in gaps(denied, &reserved.iter().rev().take(1).cloned().collect::<Vec<_>>()) {
                sys::map_fresh(Some(gap.start), gap.end - gap.start, libc::PROT_NONE, 0);
                reserved.push(gap);
            }
        }
        sys::map_fresh(Some(tool_heap.start), tool_heap.end - tool_heap.start, libc::PROT_NONE, 0)?;

        let cache = map_cache(cache_size)?;
        // With no shadow of its own, the cache is safe from every checked store.
        if cache.end + 2 * HUGE_PAGE >= program_end {
            sys::map_fresh(Some(cache.end), program_end - cache.end, libc::PROT_NONE, 0);
            // A search for a terminator stops at this page.
            program_end = sys::map_fresh(Some(cache.start - sys::page_size()), sys::page_size(), libc::PROT_NONE, 0)?;
            reserved.push(program_end..cache.start);
        }
        let shadow = sys::page_floor(offset)..sys::page_ceil(offset + program_end);
        let arena = arena_start..arena_start + arena_size;
        for range in gaps(shadow, &engine).into_iter().chain([table..table + HUGE_PAGE, arena.clone()]) {
            let flags = sys::ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: this replaces only the placeholders that were mapped above.
            if sys::is_failure(unsafe { sys::map(range.start, range.end - range.start, READ_WRITE, flags, -1, 0) }) {
                return None;
            }
            sys::hint_sparse(range);
        }
        // One huge page costs as much as a hundred small ones, and the table alone has more. The rest of it is for free.
        sys::hint(table..table + HUGE_PAGE, libc::MADV_HUGEPAGE);
        // SAFETY: both have just been mapped for this alone, and the program has not started.
        unsafe {
            arena::PAGES.confine_to(arena);
            arena::PAGES.give_to_allocator(table + TABLE_SIZE..table + HUGE_PAGE);
        }
        Some(Self {
            has_shadow: true,
            tool_heap: Some(tool_heap),
            program_end,
            cache,
            table,
            default_break: low_break + lift,
            stack_top: Some(low_stack_top() + lift),
            reserved,
        })
    }

    pub fn tool_heap(&self) -> Option<Range<u64>> {
        self.tool_heap.clone()
    }

    pub fn is_in_tool_heap(&self, range: &Range<u64>) -> bool {
        self.tool_heap().is_some_and(|heap| heap.start <= range.start && range.end <= heap.end)
    }

    /// Whether the program must keep out of any of this range.
    pub fn is_reserved(&self, range: &Range<u64>) -> bool {
        self.reserved.iter().any(|reserved| reserved.start < range.end && range.start < reserved.end)
    }
}

fn map_cache(size: u64) -> Option<Range<u64>> {
    let start = sys::map_fresh(None, size, READ_WRITE | libc::PROT_EXEC, 0)?;
    Some(start..start + size)
}
