//! The shadow that compiled checks read: one byte for each eight.
//!
//! 0 allows all eight bytes, 1 to 7 allow that many, and a value from 0x80 up says why none is allowed.

use crate::program::{self, load, store};
use crate::sys;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use vakt_abi::{ADDRESS_LIMIT, KERNELS_DIFFER_IN_ADDRESS_BITS, LARGEST_PAGE as PAGE};

pub const GRANULE: u64 = 8;
pub const OFFSET: u64 = vakt_native::SHADOW_OFFSET;
/// From this many shadow bytes up, clearing gives the pages back.
const DISCARDED_FROM: u64 = 64 << 10;

pub const HEAP_GUARD: u8 = 0xfa;
pub const FREED: u8 = 0xfd;
pub const FRAME_START: u8 = 0xf1;
pub const BETWEEN_LOCALS: u8 = 0xf2;
pub const FRAME_END: u8 = 0xf3;
pub const RETURNED: u8 = 0xf5;
pub const NOT_CONSTRUCTED: u8 = 0xf6;
pub const BY_REQUEST: u8 = 0xf7;
pub const OUT_OF_SCOPE: u8 = 0xf8;
pub const GLOBAL_GUARD: u8 = 0xf9;
pub const SPARE_ROOM: u8 = 0xfc;
pub const BEFORE_ALLOCA: u8 = 0xca;
pub const AFTER_ALLOCA: u8 = 0xcb;
pub const ARRAY_COOKIE: u8 = 0xac;
pub const BETWEEN_MEMBERS: u8 = 0xbb;
/// This is added to 0 to 7 where a container lacks an element that it was asked for.
pub const WATCHED: u8 = 0xd0;

static IS_GAP_OPEN: AtomicBool = AtomicBool::new(false);
static ADDRESS_SPACE: AtomicU64 = AtomicU64::new(ADDRESS_LIMIT);

#[inline(always)]
pub fn address_space() -> u64 {
    if KERNELS_DIFFER_IN_ADDRESS_BITS { ADDRESS_SPACE.load(Relaxed) } else { ADDRESS_LIMIT }
}

#[inline(always)]
pub fn range() -> Range<u64> {
    OFFSET..of(address_space())
}

/// The shadow of the shadow. Its first page is left readable, since tests read whole words.
#[inline(always)]
pub fn gap() -> Range<u64> {
    of(OFFSET) + PAGE..of(range().end) / PAGE * PAGE
}

pub fn map() -> Option<()> {
    ADDRESS_SPACE.store(vakt_pages::address_limit(), Relaxed);
    sys::map(Some(range().start), gap().start - range().start, sys::READ_WRITE)?;
    sys::map(Some(gap().start), gap().end - gap().start, libc::PROT_NONE)?;
    sys::map(Some(gap().end), range().end - gap().end, sys::READ_WRITE)?;
    sys::advise(range(), libc::MADV_DONTDUMP);
    sys::advise(range(), libc::MADV_NOHUGEPAGE);
    Some(())
}

/// Leaves the gap to the program, and gives it a shadow. CUDA's driver wants addresses there.
pub fn open_gap() {
    let end_of_shadow = of(gap().end).next_multiple_of(PAGE);
    sys::open(gap().start..end_of_shadow);
    sys::unmap(end_of_shadow..gap().end);
    IS_GAP_OPEN.store(true, Relaxed);
}

pub fn mappings() -> [Range<u64>; 2] {
    [range().start..if IS_GAP_OPEN.load(Relaxed) { of(gap().end) } else { gap().end }, gap().end..range().end]
}

#[inline(always)]
pub const fn of(address: u64) -> u64 {
    address / GRANULE + OFFSET
}

#[inline(always)]
pub const fn down(address: u64) -> u64 {
    address & !(GRANULE - 1)
}

#[inline(always)]
pub const fn up(address: u64) -> u64 {
    down(address.wrapping_add(GRANULE - 1))
}

/// Whether the program could own this address, and so whether it has a shadow.
pub fn covers(address: u64) -> bool {
    address < address_space() && (!range().contains(&address) || IS_GAP_OPEN.load(Relaxed) && gap().contains(&address))
}

#[inline(always)]
pub fn get(address: u64) -> u8 {
    load(of(address))
}

#[inline(always)]
pub fn set(address: u64, byte: u8) {
    store(of(address), byte);
}

/// Sets the granules from the one that holds `range.start` up to the one that holds `range.end`.
#[inline(always)]
pub fn fill(range: Range<u64>, byte: u8) {
    let start = of(range.start);
    let len = of(range.end).saturating_sub(start);
    let pattern = u64::from_ne_bytes([byte; 8]);
    // Two stores that may overlap do for every length up to twice their size.
    macro_rules! both_ends {
        ($value:expr) => {{
            store(start, $value);
            store(start + len - size_of_val(&$value) as u64, $value);
        }};
    }
    match len {
        2..=4 => both_ends!(pattern as u16),
        5..=8 => both_ends!(pattern as u32),
        9..=16 => both_ends!(pattern),
        17..=32 => both_ends!([pattern; 2]),
        _ => fill_any(start, len, byte),
    }
}

#[inline(never)]
fn fill_any(start: u64, len: u64, byte: u8) {
    let pages = start.next_multiple_of(PAGE)..(start + len) / PAGE * PAGE;
    if byte != 0 || len < DISCARDED_FROM || !sys::advise(pages.clone(), libc::MADV_DONTNEED) {
        return program::fill(start, len, byte);
    }
    program::fill(start, pages.start - start, 0);
    program::fill(pages.end, start + len - pages.end, 0);
}

/// Allows a heap block, whose slot is a multiple of 16 bytes and has at least 16 to spare.
#[inline(always)]
pub fn allow_block(start: u64, size: u64, upcoming: u64) {
    /// The last two shadow bytes, by the size's remainder.
    const TAILS: [[u8; 2]; 16] = {
        let (mut tails, mut rest) = ([[HEAP_GUARD; 2]; 16], 1);
        while rest < 16 {
            tails[rest as usize] = if rest <= 8 { [rest % 8, HEAP_GUARD] } else { [0, rest % 8] };
            rest += 1;
        }
        tails
    };
    vakt_abi::bytes::prefetch(of(upcoming));
    let whole = start + size / 16 * 16;
    fill(start..whole + 16, 0);
    store(of(whole), TAILS[size as usize % 16]);
}

#[inline(always)]
pub fn end_object_at(end: u64) {
    if !end.is_multiple_of(GRANULE) {
        set(end, (end % GRANULE) as u8);
    }
}

/// Allows the range, and what else of its first granule that implies.
pub fn allow(range: Range<u64>) {
    if range.is_empty() {
        return;
    }
    fill(range.clone(), 0);
    let (used, last) = ((range.end % GRANULE) as i8, get(range.end) as i8);
    if used != 0 && last != 0 {
        set(range.end, last.max(used) as u8);
    }
}

/// Forbids as much of the range as can be without forbidding anything else.
pub fn forbid(range: Range<u64>, why: u8) {
    if range.is_empty() {
        return;
    }
    let (kept, used) = ((range.start % GRANULE) as i8, (range.end % GRANULE) as i8);
    let reaches_end_of_last = (1..=used).contains(&(get(range.end) as i8));
    if kept != 0 && (down(range.start) != down(range.end) || reaches_end_of_last) {
        let first = get(range.start) as i8;
        set(range.start, if first == 0 { kept } else { first.min(kept) } as u8);
    }
    fill(up(range.start)..if reaches_end_of_last { up(range.end) } else { range.end }, why);
}

#[inline(always)]
pub fn is_forbidden(address: u64) -> bool {
    let byte = get(address) as i8;
    byte != 0 && (address % GRANULE) as i8 >= byte
}

/// Exact, and quick for the short ranges that most calls have.
#[inline(always)]
pub fn is_allowed(start: u64, len: u64) -> bool {
    if len.wrapping_sub(1) >= 7 * GRANULE {
        return len == 0 || is_long_range_allowed(start, len);
    }
    let last = start.wrapping_add(len - 1);
    let before_last = (1u64 << (8 * ((start % GRANULE + len - 1) / GRANULE))) - 1;
    load::<u64>(of(start)) & before_last == 0 && !is_forbidden(last)
}

#[inline(never)]
fn is_long_range_allowed(start: u64, len: u64) -> bool {
    let Some(last) = start.checked_add(len - 1).filter(|&last| last < address_space()) else { return false };
    let (mut at, end) = (of(start), of(last));
    while at + 32 <= end {
        if load::<[u64; 4]>(at).iter().fold(0, |all, word| all | word) != 0 {
            return false;
        }
        at += 32;
    }
    let mut rest = 0;
    while at + 8 <= end {
        rest |= load::<u64>(at);
        at += 8;
    }
    rest | load::<u64>(at) & ((1 << (8 * (end - at))) - 1) == 0 && !is_forbidden(last)
}

pub fn first_forbidden(start: u64, len: u64) -> Option<u64> {
    let (mut at, end) = (start, start.saturating_add(len));
    while at < end {
        if !covers(at) || is_forbidden(at) {
            return Some(at);
        }
        at = if get(at) == 0 { down(at) + GRANULE } else { at + 1 };
    }
    None
}

/// Why a forbidden byte is so. The tail of an object goes by what follows it.
pub fn reason(address: u64) -> u8 {
    match get(address) {
        1..8 => get(address + GRANULE),
        byte => byte,
    }
}
