//! How the lists grow that have an entry for each translation.

use crate::sys;

/// A short run needs this part of a full list, and then no pages beyond those that the engine's heap starts with.
const FIRST_SHARE: usize = 256;
const POPULATED_AT_ONCE: u64 = 64 << 10;

/// Makes room for `more` entries. A list that outgrows its first room gets room for `most` at once: that costs nothing
/// until it is used, whereas each time a list grows it leaves its old pages behind.
#[inline]
pub fn make_room<T>(list: &mut Vec<T>, more: usize, most: usize) {
    if list.capacity() - list.len() < more {
        _ = list.try_reserve(if list.is_empty() { most / FIRST_SHARE } else { most });
    }
    let spare = list.spare_capacity_mut().as_ptr_range();
    let next = (spare.start as u64).next_multiple_of(POPULATED_AT_ONCE);
    if next < spare.start.wrapping_add(more) as u64 && next + POPULATED_AT_ONCE <= spare.end as u64 {
        // One call is cheaper than a fault for each page.
        sys::hint(next..next + POPULATED_AT_ONCE, libc::MADV_POPULATE_WRITE);
    }
}
