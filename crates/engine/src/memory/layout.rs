//! Divides the address space between the program, the engine and the shadow.
//!
//! With a shadow, from the bottom: the program, the code cache, a gap, the table of indirect targets, the shadow, the
//! engine's arena, and whatever the kernel mapped for the engine. All that is not the program's is reserved, so the
//! kernel has no choice but to put the program's mappings low, next to the cache. Without one, nothing is reserved.

use super::arena;
use super::maps::kernel_mappings;
use crate::sys::{self, READ_WRITE};
use std::ops::Range;
use vakt_abi::ADDRESS_LIMIT;
use vakt_host::lookup::{SHADOW_BIAS, TABLE_ENTRIES, TABLE_OFFSET};
use vakt_pages::{LARGEST_PAGE, gaps};

const TABLE: u64 = 1 << 46;
/// A round 2^46 would put each byte and its shadow in the same cache set and make their loads and stores alias.
pub const SHADOW_OFFSET: u64 = TABLE.wrapping_add_signed(SHADOW_BIAS as i64 - TABLE_OFFSET);
const TABLE_SIZE: u64 = TABLE_ENTRIES as u64 * 8;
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
pub const LOW_STACK_TOP: u64 = 0x0fff_0000_0000;
const LOW_BREAK: u64 = 0x0555_5555_0000;
const HIGH_BREAK: u64 = 0x5580_0000_0000;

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

    /// Why there is no room for a shadow, if the kernel's own layout is the reason.
    pub fn obstacle() -> Option<&'static str> {
        if address_limit() < 2 * TABLE {
            return Some("this kernel's addresses have fewer than the 47 bits that the shadow memory needs");
        }
        let is_in_the_way = (TABLE..TABLE + ARENA_SIZE).contains(&(address_limit as *const () as u64));
        is_in_the_way
            .then_some("with no limit on the stack, this kernel leaves no room for the shadow memory; set `ulimit -s`")
    }

    fn plain(cache_size: u64) -> Option<Self> {
        let table = sys::map_fresh(None, TABLE_SIZE, READ_WRITE, 0)?;
        Some(Self {
            has_shadow: false,
            tool_heap: None,
            program_end: u64::MAX,
            cache: map_cache(cache_size)?,
            table,
            default_break: HIGH_BREAK,
            stack_top: None,
            reserved: std::iter::once(table..table + TABLE_SIZE).collect(),
        })
    }

    fn with_shadow(cache_size: u64) -> Option<Self> {
        let user_end = address_limit() - LARGEST_PAGE;
        let engine: Vec<_> =
            kernel_mappings()?.into_iter().map(|line| line.0).filter(|range| range.start < user_end).collect();
        let lowest_high = engine.iter().map(|range| range.start).filter(|&start| start >= HIGH).min()?;
        let arena_start = (lowest_high - ARENA_SIZE) / HUGE_PAGE * HUGE_PAGE - HUGE_PAGE;
        let mut program_end = ((arena_start - SHADOW_OFFSET) / HUGE_PAGE * HUGE_PAGE).min(PROGRAM_END);
        let lift =
            if engine.iter().any(|range| (LOW_BREAK - ARENA_SIZE..LOW).contains(&range.start)) { LIFT } else { 0 };
        let tool_heap = TOOL_HEAP.start + lift..TOOL_HEAP.end + lift;
        let mut reserved = vec![program_end..u64::MAX, tool_heap.clone()];
        for gap in gaps(program_end..user_end, &engine) {
            sys::map_fresh(Some(gap.start), gap.end - gap.start, libc::PROT_NONE, 0)?;
        }
        // The engine's break lies where some shadow would be, so the program cannot have the addresses it stands for.
        for taken in engine.iter().filter(|range| (SHADOW_OFFSET..arena_start).contains(&range.start)) {
            let denied = sys::page_floor(taken.start - SHADOW_OFFSET)..sys::page_ceil(taken.end - SHADOW_OFFSET);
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
        let shadow = sys::page_floor(SHADOW_OFFSET)..sys::page_ceil(SHADOW_OFFSET + program_end);
        let arena = arena_start..arena_start + ARENA_SIZE;
        for range in gaps(shadow, &engine).into_iter().chain([TABLE..TABLE + TABLE_SIZE, arena.clone()]) {
            let flags = sys::ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: this replaces only the placeholders that were mapped above.
            if sys::is_failure(unsafe { sys::map(range.start, range.end - range.start, READ_WRITE, flags, -1, 0) }) {
                return None;
            }
            sys::hint(range, libc::MADV_DONTDUMP);
        }
        // SAFETY: it has just been mapped for this alone, and the program has not started.
        unsafe { arena::PAGES.confine_to(arena) };
        Some(Self {
            has_shadow: true,
            tool_heap: Some(tool_heap),
            program_end,
            cache,
            table: TABLE,
            default_break: LOW_BREAK + lift,
            stack_top: Some(LOW_STACK_TOP + lift),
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

/// Some kernels have fewer bits than the processor. All put the first stack, and the program's name, near the top.
fn address_limit() -> u64 {
    // SAFETY: it takes any key.
    unsafe { libc::getauxval(libc::AT_EXECFN) }.next_power_of_two().min(ADDRESS_LIMIT)
}

fn map_cache(size: u64) -> Option<Range<u64>> {
    let start = sys::map_fresh(None, size, READ_WRITE | libc::PROT_EXEC, 0)?;
    Some(start..start + size)
}
