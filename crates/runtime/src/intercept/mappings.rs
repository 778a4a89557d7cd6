//! Mappings, whose shadow must not outlive them.

use crate::shadow;
use vakt_pages::page_size;

/// Memory that is mapped anew must not inherit the marks of what was there.
fn forget_mapping(start: u64, len: u64) {
    let end = start.saturating_add(len.next_multiple_of(page_size()));
    crate::leaks::forget_mapping(start..end);
    if shadow::covers(start) && shadow::covers(end - 1) && (start > shadow::OFFSET || end <= shadow::OFFSET) {
        shadow::fill(start..end, 0);
    }
}

intercept! {
    mmap(place, len, protection, flags, file, offset), mmap64(place, len, protection, flags, file, offset) => |real| {
        let start = real();
        if start as i64 >= 0 && flags as i32 & libc::MAP_FIXED != 0 {
            forget_mapping(start, len);
        }
        start
    };
    // Once it is unmapped, another thread may have the range.
    munmap(start, len) => |real| {
        if start.is_multiple_of(page_size()) && (1..crate::shadow::address_space()).contains(&len) {
            forget_mapping(start, len);
        }
        real()
    };
}
