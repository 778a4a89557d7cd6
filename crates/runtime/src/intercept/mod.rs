//! The C library is not compiled with checks, so the memory that it uses for the program is checked on the way in or
//! out. The library's own function always does the work.
//!
//! Only functions that glibc 2.34 has are replaced: a configure script would take any other for present.

mod format;
mod io;
mod strings;
mod wide;

use crate::checks::{reads, writes};
use crate::flags::Sanitizer;
use crate::program::string_length;
use crate::report::{self, Origin, with_stop};
use crate::settings::settings;
use vakt_report::Problem;

/// Returns the string's length.
#[inline(always)]
fn reads_string(string: u64) -> u64 {
    let length = string_length(string);
    reads(string, length + 1);
    length
}

/// For a string that may end at `limit` bytes with no zero.
#[inline(always)]
fn reads_string_within(string: u64, limit: u64) -> u64 {
    let length = next!(strnlen(string, limit));
    reads(string, limit.min(length + 1));
    length
}

fn reads_optional_string(string: u64) {
    if string != 0 {
        reads_string(string);
    }
}

fn writes_optional(address: u64, size: u64) {
    if address != 0 {
        writes(address, size);
    }
}

#[inline(always)]
fn must_not_overlap(function: &str, to: u64, written: u64, from: u64, read: u64) {
    if (to.wrapping_sub(from) < read && written != 0) | (from.wrapping_sub(to) < written && read != 0) {
        overlap(function, to, from, read);
    }
}

#[cold]
#[inline(never)]
fn overlap(function: &str, destination: u64, source: u64, length: u64) {
    let problem = Problem::Overlap { function, destination, source, length: Some(length) };
    let is_error = with_stop(Origin::here(), |stop| {
        !settings().suppressions.hides_call(stop.stack()) && stop.report(Sanitizer::Address, stop.evidence(problem))
    });
    report::conclude(Sanitizer::Address, is_error, true);
}

/// Checks what a call did, if its result is not negative. Returns that result.
#[inline(always)]
fn after(result: u64, check: impl FnOnce(u64)) -> u64 {
    if result as i64 >= 0 {
        check(result);
    }
    result
}

/// The same for a function that returns an `int`.
#[inline(always)]
fn after_int(result: u64, check: impl FnOnce(u64)) -> u64 {
    after(i64::from(result as i32) as u64, check)
}

/// The same for one that returns null on failure.
#[inline(always)]
fn after_pointer(result: u64, check: impl FnOnce(u64)) -> u64 {
    if result != 0 {
        check(result);
    }
    result
}
