//! `string.h`, and the functions that read numbers from strings.

use super::{must_not_overlap, reads_string, reads_string_within, writes_optional};
use crate::checks::{is_strict, reads, writes};
use crate::linked::LINKED;
use crate::program::{call_optional, load, store_optional, string_length};
use crate::settings::flags;
use crate::sys::PAGE;
use std::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_min_epu8, _mm_movemask_epi8, _mm_setzero_si128};

#[inline(always)]
fn moves(to: u64, from: u64, size: u64) {
    reads(from, size);
    writes(to, size);
}

#[inline(always)]
fn copies(function: &str, to: u64, from: u64, size: u64) {
    moves(to, from, size);
    // Compilers copy a struct onto itself with `memcpy`.
    if to != from {
        must_not_overlap(function, to, size, from, size);
    }
}

#[inline(always)]
fn copies_string(function: &str, to: u64, written: u64, from: u64, read: u64) {
    writes(to, written);
    must_not_overlap(function, to, written, from, read);
}

/// How many bytes of each string a comparison needs: up to the first that differs or is zero.
#[inline(always)]
fn compared(left: u64, right: u64, limit: u64) -> u64 {
    let mut at = 0;
    while at < limit {
        let (left, right) = (left + at, right + at);
        if (left % PAGE).max(right % PAGE) <= PAGE - 16 {
            let (left, right) = (load::<__m128i>(left), load::<__m128i>(right));
            // SAFETY: every x86-64 processor has SSE2.
            let ends = unsafe {
                _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(_mm_cmpeq_epi8(left, right), left), _mm_setzero_si128()))
            };
            if ends != 0 {
                return limit.min(at + u64::from(ends.trailing_zeros()) + 1);
            }
            at += 16;
        } else if load::<u8>(left) != load::<u8>(right) || load::<u8>(left) == 0 {
            return at + 1;
        } else {
            at += 1;
        }
    }
    limit
}

/// The same under another rule for two bytes that are alike.
fn compared_by(left: u64, right: u64, limit: u64, goes_on: impl Fn(u8, u8) -> bool) -> u64 {
    (0..limit).find(|at| !goes_on(load(left + at), load(right + at))).map_or(limit, |at| at + 1)
}

fn compared_without_case(left: u64, right: u64, limit: u64) -> u64 {
    compared_by(left, right, limit, |left, right| left != 0 && left.eq_ignore_ascii_case(&right))
}

#[inline(always)]
fn compares(left: u64, right: u64, size: u64, limit: u64) {
    if is_strict() {
        reads_string_within(left, limit);
        reads_string_within(right, limit);
    }
    reads(left, size);
    reads(right, size);
}

/// For a search that stopped after `size` bytes.
#[inline(always)]
fn reads_start(string: u64, size: u64) {
    reads(string, if is_strict() { string_length(string) + 1 } else { size });
}

#[inline(always)]
fn searched(string: u64, found: u64, size_found: u64) -> u64 {
    reads_start(string, if found == 0 { string_length(string) + 1 } else { found - string + size_found });
    found
}

/// Fuzzers learn from comparisons. The hooks' first argument is a place in the code, which they use only as a key.
#[inline(always)]
fn tell<const N: usize>(hook: u64, arguments: [u64; N]) -> u64 {
    call_optional(hook, arguments);
    arguments[N - 1]
}

/// Calls a function such as `strtol` with an end pointer of our own, which tells how far it read.
fn parses(text: u64, end: u64, parse: impl FnOnce(u64) -> u64) -> u64 {
    writes_optional(end, 8);
    let mut stopped = 0u64;
    let result = parse(&raw mut stopped as u64);
    // A base that makes no sense leaves the pointer alone.
    if stopped != 0 {
        reads_start(text, stopped - text + 1);
        store_optional(end, stopped);
    }
    result
}

macro_rules! parsers {
    ($($name:ident),+) => {
        export! {$(
            fn $name(text: u64, end: u64, base: u64) -> u64 {
                parses(text, end, |end| next!($name(text, end, base)))
            }
        )+}
    };
}

parsers!(strtol, strtoll, strtoul, strtoull, strtoimax, strtoumax);
parsers!(__isoc23_strtol, __isoc23_strtoll, __isoc23_strtoul, __isoc23_strtoull);

export! {
    fn __asan_memcpy(to: u64, from: u64, size: u64) -> u64 {
        copies("memcpy", to, from, size);
        next!(memcpy(to, from, size))
    }

    fn __asan_memmove(to: u64, from: u64, size: u64) -> u64 {
        moves(to, from, size);
        next!(memmove(to, from, size))
    }

    fn __asan_memset(to: u64, byte: u64, size: u64) -> u64 {
        writes(to, size);
        next!(memset(to, byte, size))
    }
}

intercept! {
    memcpy(to, from, size), __memcpy_chk(to, from, size, room) => |real| { copies("memcpy", to, from, size); real() };
    mempcpy(to, from, size), __mempcpy_chk(to, from, size, room) => |real| { copies("mempcpy", to, from, size); real() };
    memmove(to, from, size), __memmove_chk(to, from, size, room), bcopy(from, to, size) => |real| {
        moves(to, from, size);
        real()
    };
    memset(to, byte, size), __memset_chk(to, byte, size, room), bzero(to, size), explicit_bzero(to, size),
    __explicit_bzero_chk(to, size, room) => |real| { writes(to, size); real() };
    memccpy(to, from, byte, limit) => |real| {
        let found = next!(memchr(from, byte, limit));
        copies("memccpy", to, from, if found == 0 { limit } else { found - from + 1 });
        real()
    };
    memcmp(left, right, size), bcmp(left, right, size), __memcmpeq(left, right, size) => |real| {
        let needed = if flags().strict_memcmp { size } else { compared_by(left, right, size, |a, b| a == b) };
        reads(left, needed);
        reads(right, needed);
        tell(LINKED.on_memcmp, [0, left, right, size, real()])
    };
    memchr(start, byte, size) => |real| {
        let found = real();
        reads(start, if found == 0 { size } else { found - start + 1 });
        found
    };
    rawmemchr(start, byte) => |real| { let found = real(); reads(start, found - start + 1); found };
    memrchr(start, byte, size) => |real| { reads(start, size); real() };
    memmem(text, text_size, word, word_size) => |real| {
        reads(text, text_size);
        reads(word, word_size);
        tell(LINKED.on_memmem, [0, text, text_size, word, word_size, real()])
    };

    strlen(string) => |real| { let length = real(); reads(string, length + 1); length };
    strnlen(string, limit) => |real| { let length = real(); reads(string, limit.min(length + 1)); length };
    strdup(string), __strdup(string), strrchr(string, byte), rindex(string, byte) => |real| { reads_string(string); real() };
    strndup(string, limit), __strndup(string, limit) => |real| { reads_string_within(string, limit); real() };
    strcpy(to, from), __strcpy_chk(to, from, room) => |real| {
        let size = reads_string(from) + 1;
        copies_string("strcpy", to, size, from, size);
        real()
    };
    stpcpy(to, from), __stpcpy_chk(to, from, room) => |real| {
        let size = reads_string(from) + 1;
        copies_string("stpcpy", to, size, from, size);
        real()
    };
    strncpy(to, from, size), __strncpy_chk(to, from, size, room),
    stpncpy(to, from, size), __stpncpy_chk(to, from, size, room) => |real| {
        let read = size.min(reads_string_within(from, size) + 1);
        writes(to, size);
        must_not_overlap("strncpy", to, read, from, read);
        real()
    };
    strcat(to, from), __strcat_chk(to, from, room) => |real| {
        let (length, size) = (reads_string(to), reads_string(from) + 1);
        writes(to + length, size);
        must_not_overlap("strcat", to, length + size, from, if size > 1 { size } else { 0 });
        real()
    };
    strncat(to, from, limit), __strncat_chk(to, from, limit, room) => |real| {
        let (length, added) = (reads_string(to), reads_string_within(from, limit));
        writes(to + length, added + 1);
        must_not_overlap("strncat", to, length + added + 1, from, added);
        real()
    };
    strcmp(left, right) => |real| {
        compares(left, right, compared(left, right, u64::MAX), u64::MAX);
        tell(LINKED.on_strcmp, [0, left, right, real()])
    };
    strncmp(left, right, limit) => |real| {
        compares(left, right, compared(left, right, limit), limit);
        tell(LINKED.on_strncmp, [0, left, right, limit, real()])
    };
    strcasecmp(left, right) => |real| {
        compares(left, right, compared_without_case(left, right, u64::MAX), u64::MAX);
        tell(LINKED.on_strcasecmp, [0, left, right, real()])
    };
    strncasecmp(left, right, limit) => |real| {
        compares(left, right, compared_without_case(left, right, limit), limit);
        tell(LINKED.on_strncasecmp, [0, left, right, limit, real()])
    };
    strcoll(left, right), strverscmp(left, right) => |real| { reads_string(left); reads_string(right); real() };
    strxfrm(to, from, room) => |real| {
        reads_string(from);
        let length = real();
        writes(to, room.min(length.saturating_add(1)));
        length
    };
    strchr(string, byte), index(string, byte), strchrnul(string, byte) => |real| searched(string, real(), 1);
    strpbrk(string, set) => |real| { reads_string(set); searched(string, real(), 1) };
    strstr(text, word) => |real| tell(LINKED.on_strstr, [0, text, word, searched(text, real(), reads_string(word))]);
    strcasestr(text, word) => |real| {
        tell(LINKED.on_strcasestr, [0, text, word, searched(text, real(), reads_string(word))])
    };
    strspn(string, set), strcspn(string, set) => |real| {
        reads_string(set);
        let length = real();
        reads_start(string, length + 1);
        length
    };
    strtok(string, separators), strtok_r(string, separators, state) => |real| {
        reads_string(separators);
        super::after_pointer(real(), |token| _ = reads_string(token))
    };
    strsep(place, separators) => |real| {
        reads_string(separators);
        writes(place, 8);
        super::after_pointer(real(), |token| _ = reads_string(token))
    };
    atoi(text), atol(text), atoll(text) => |real| {
        crate::sys::keeping_errno(|| parses(text, 0, |end| next!(strtol(text, end, 10))));
        real()
    };
}
