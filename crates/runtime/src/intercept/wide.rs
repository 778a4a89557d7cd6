//! `wchar.h`.

use super::{after, must_not_overlap};
use crate::checks::{reads, writes};
use crate::program::load;

const UNIT: u64 = 4;

fn bytes(count: u64) -> u64 {
    count.saturating_mul(UNIT)
}

/// Returns the length, in characters.
pub(super) fn reads_wide_string(string: u64, limit: u64) -> u64 {
    let length = (0..limit).find(|at| load::<u32>(string + UNIT * at) == 0).unwrap_or(limit);
    reads(string, bytes(limit.min(length + 1)));
    length
}

fn compares(left: u64, right: u64, limit: u64) {
    let unit = |string: u64, at: u64| load::<u32>(string + UNIT * at);
    let end = (0..limit).find(|&at| unit(left, at) != unit(right, at) || unit(left, at) == 0);
    [left, right].into_iter().for_each(|string| reads(string, bytes(end.map_or(limit, |at| at + 1))));
}

intercept! {
    wcslen(string) => |real| after(real(), |length| reads(string, bytes(length + 1)));
    wcsnlen(string, limit) => |real| after(real(), |length| reads(string, bytes(limit.min(length + 1))));
    wcsdup(string), wcsrchr(string, unit), fputws(string, stream) => |real| { reads_wide_string(string, u64::MAX); real() };
    wcschr(string, unit) => |real| {
        let found = real();
        reads_wide_string(string, if found == 0 { u64::MAX } else { (found - string) / UNIT + 1 });
        found
    };
    wcscmp(left, right) => |real| { compares(left, right, u64::MAX); real() };
    wcsncmp(left, right, limit) => |real| { compares(left, right, limit); real() };
    wcscpy(to, from), __wcscpy_chk(to, from, room) => |real| {
        let size = bytes(reads_wide_string(from, u64::MAX) + 1);
        writes(to, size);
        must_not_overlap("wcscpy", to, size, from, size);
        real()
    };
    wcsncpy(to, from, count), __wcsncpy_chk(to, from, count, room) => |real| {
        reads_wide_string(from, count);
        writes(to, bytes(count));
        real()
    };
    wcscat(to, from), __wcscat_chk(to, from, room) => |real| {
        writes(to + bytes(reads_wide_string(to, u64::MAX)), bytes(reads_wide_string(from, u64::MAX) + 1));
        real()
    };
    wcsncat(to, from, limit), __wcsncat_chk(to, from, limit, room) => |real| {
        writes(to + bytes(reads_wide_string(to, u64::MAX)), bytes(reads_wide_string(from, limit) + 1));
        real()
    };
    wmemcpy(to, from, count), __wmemcpy_chk(to, from, count, room),
    wmemmove(to, from, count), __wmemmove_chk(to, from, count, room) => |real| {
        reads(from, bytes(count));
        writes(to, bytes(count));
        real()
    };
    wmemset(to, unit, count), __wmemset_chk(to, unit, count, room) => |real| { writes(to, bytes(count)); real() };
    wmemcmp(left, right, count) => |real| { reads(left, bytes(count)); reads(right, bytes(count)); real() };
    mbstowcs(to, from, room), __mbstowcs_chk(to, from, room, size) => |real| {
        after(real(), |count| super::writes_optional(to, bytes(room.min(count + 1))))
    };
    wcstombs(to, from, room), __wcstombs_chk(to, from, room, size) => |real| {
        after(real(), |count| super::writes_optional(to, room.min(count + 1)))
    };
}
