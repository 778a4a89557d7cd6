//! The calls that compiled checks make, and the same checks for the functions that the runtime replaces.

use crate::settings::flags;
use crate::{report, shadow};
use vakt_finding::Op;

#[inline(always)]
fn check(op: Op, address: u64, size: u64, may_go_on: bool) {
    if !shadow::is_allowed(address, size) {
        report::bad_access(op, address, size, may_go_on);
    }
}

#[inline(always)]
pub fn reads(address: u64, size: u64) {
    check(Op::Read, address, size, true);
}

#[inline(always)]
pub fn writes(address: u64, size: u64) {
    check(Op::Write, address, size, true);
}

/// Whether a function that stops early in a string is still held to all of it.
#[inline(always)]
pub fn is_strict() -> bool {
    flags().strict_string_checks
}

macro_rules! accesses {
    ($verb:literal, $op:expr) => {
        accesses!($verb, $op, "", "", false);
        accesses!($verb, $op, "exp_", "", false);
        accesses!($verb, $op, "", "_noabort", true);
    };
    ($verb:literal, $op:expr, $prefix:literal, $suffix:literal, $may_go_on:literal) => {
        accesses!($verb, $op, $prefix, $suffix, $may_go_on, 1 2 4 8 16);
        export! {
            fn ["__asan_report_", $prefix, $verb, "_n", $suffix](address: u64, size: u64) {
                report::bad_access($op, address, size, $may_go_on);
            }
            fn ["__asan_", $prefix, $verb, "N", $suffix](address: u64, size: u64) {
                check($op, address, size, $may_go_on);
            }
        }
    };
    ($verb:literal, $op:expr, $prefix:literal, $suffix:literal, $may_go_on:literal, $($size:literal)+) => {
        export! {$(
            fn ["__asan_report_", $prefix, $verb, $size, $suffix](address: u64) {
                report::bad_access($op, address, $size, $may_go_on);
            }
            fn ["__asan_", $prefix, $verb, $size, $suffix](address: u64) {
                check($op, address, $size, $may_go_on);
            }
        )+}
    };
}

accesses!("load", Op::Read);
accesses!("store", Op::Write);

macro_rules! unaligned {
    ($($bits:literal $type:ty),+) => {
        export! {$(
            fn ["__sanitizer_unaligned_load", $bits](address: u64) -> $type {
                reads(address, $bits / 8);
                crate::program::load(address)
            }
            fn ["__sanitizer_unaligned_store", $bits](address: u64, value: $type) {
                writes(address, $bits / 8);
                crate::program::store(address, value);
            }
        )+}
    };
}

unaligned!(16 u16, 32 u32, 64 u64);

#[unsafe(export_name = export!(@name __asan_shadow_memory_dynamic_address))]
static SHADOW_OFFSET: u64 = shadow::OFFSET;

export! {
    fn __asan_report_error(_pc: u64, _fp: u64, _sp: u64, address: u64, is_write: i32, size: u64) {
        report::bad_access(if is_write != 0 { Op::Write } else { Op::Read }, address, size, false);
    }

    fn __sanitizer_ptr_cmp(left: u64, right: u64) {
        check_pair(left, right);
    }

    fn __sanitizer_ptr_sub(left: u64, right: u64) {
        check_pair(left, right);
    }
}

/// Two pointers into one object have no guard zone between them.
fn check_pair(left: u64, right: u64) {
    let (low, high, level) = (left.min(right), left.max(right), flags().detect_invalid_pointer_pairs);
    if level == 0 || low == high || (level == 1 && low == 0) {
        return;
    }
    let is_boundary = |address| {
        !shadow::covers(address) || !matches!(shadow::reason(address), shadow::SPARE_ROOM | shadow::BY_REQUEST)
    };
    if low == 0 || shadow::first_forbidden(low, high - low).is_some_and(is_boundary) {
        let message = format!("the pointers are {left:#x} and {right:#x}");
        report::other_about("invalid-pointer-pair", message, Some([[left, 0], [right, 0]]));
    }
}
