//! The string functions. Finding out how far a search or a comparison reads gives its answer too, so the library's own
//! function is called only to copy, to fill, and where the locale matters.

use super::{report_overlap, rows};
use crate::checks::{is_strict, reads, writes};
use crate::linked::LINKED;
use crate::program::{call_optional, load, string_length};
use crate::settings::flags;
use vakt_abi::SMALLEST_PAGE;
use vakt_abi::bytes::Sixteen;
use vakt_libc::text::{self, BOUNDED, IN_LOCALE, Job, Memory, Operation, Request, WIDE};
use vakt_libc::{Effect, OPERATIONS};

/// The program's memory, searched with the library's own functions.
#[derive(Clone, Copy)]
pub struct Native;

#[inline(always)]
fn offset_in(start: u64, found: u64) -> Option<u64> {
    (found != 0).then(|| found - start)
}

impl Memory for Native {
    #[inline(always)]
    fn unit(self, address: u64, width: u64) -> u32 {
        if width == 1 { load::<u8>(address).into() } else { load(address) }
    }

    #[inline(always)]
    fn find(self, address: u64, byte: u8, limit: u64) -> Option<u64> {
        match (byte, limit) {
            (0, u64::MAX) => Some(string_length(address)),
            (_, u64::MAX) => Some(next!(rawmemchr(address, byte.into())) - address),
            _ => offset_in(address, next!(memchr(address, byte.into(), limit))),
        }
    }

    #[inline(always)]
    fn find_last(self, address: u64, byte: u8, length: u64) -> Option<u64> {
        offset_in(address, next!(memrchr(address, byte.into(), length)))
    }

    #[inline(always)]
    fn find_or_end(self, address: u64, byte: u8) -> u64 {
        next!(strchrnul(address, byte.into())) - address
    }

    #[inline(always)]
    fn find_text(self, address: u64, text: u64) -> Option<u64> {
        offset_in(address, next!(strstr(address, text)))
    }

    #[inline(always)]
    fn span(self, address: u64, set: u64, inverted: bool) -> u64 {
        if inverted { next!(strcspn(address, set)) } else { next!(strspn(address, set)) }
    }

    #[inline(always)]
    fn mismatch(self, a: u64, b: u64, limit: u64, ends_at_zero: bool) -> u64 {
        let mut offset = 0;
        while offset < limit {
            let (a, b) = (a + offset, b + offset);
            if (a % SMALLEST_PAGE).max(b % SMALLEST_PAGE) <= SMALLEST_PAGE - 16 {
                // SAFETY: each lies in the page of a byte that the program's call reads.
                let (a, b) = unsafe { (Sixteen::load(a as *const u8), Sixteen::load(b as *const u8)) };
                let stops = !a.equal(b) | if ends_at_zero { a.equal(Sixteen::splat(0)) } else { 0 };
                if stops != 0 {
                    return limit.min(offset + u64::from(stops.trailing_zeros()));
                }
                offset += 16;
            } else if load::<u8>(a) != load::<u8>(b) || ends_at_zero && load::<u8>(a) == 0 {
                return offset;
            } else {
                offset += 1;
            }
        }
        limit
    }

    #[inline(always)]
    fn find_wide(self, address: u64, sought: [u32; 2], limit: u64) -> Option<u64> {
        match (sought, limit) {
            ([0, 0], u64::MAX) => Some(4 * next!(wcslen(address))),
            ([one, other], _) if one == other && limit != u64::MAX => {
                offset_in(address, next!(wmemchr(address, one.into(), limit)))
            }
            _ => text::find_wide(self, address, sought, limit),
        }
    }
}

/// Holds a function that stops early to all of its strings.
#[cold]
fn reads_whole_strings(Request { job, first, second, limit, width, .. }: Request) {
    let strings = match job {
        Job::CompareText | Job::CompareIgnoringCase => &[first, second][..],
        Job::FindInText | Job::FindText | Job::SpanInside | Job::SpanOutside | Job::FindAny => &[first],
        _ => &[],
    };
    for &string in strings {
        let found = if width == 1 { Native.find(string, 0, limit) } else { Native.find_wide(string, [0; 2], limit) };
        reads(string, found.map_or(limit.saturating_mul(width), |length| length + width));
    }
}

/// Fuzzers learn from comparisons. The hooks' first argument is a place in the code, which they use only as a key.
#[inline(always)]
fn tell_fuzzer(operation: Operation, [left, right, limit]: [u64; 3], result: u64) {
    let hook = match (operation.job, operation.has(BOUNDED)) {
        _ if operation.has(WIDE | IN_LOCALE) => return,
        (Job::CompareBytes, _) => LINKED.on_memcmp,
        (Job::CompareText, false) => LINKED.on_strcmp,
        (Job::CompareText, true) => LINKED.on_strncmp,
        (Job::CompareIgnoringCase, false) => LINKED.on_strcasecmp,
        (Job::CompareIgnoringCase, true) => LINKED.on_strncasecmp,
        (Job::FindText, _) => LINKED.on_strstr,
        _ => return,
    };
    match operation.has(BOUNDED) {
        true => call_optional(hook, [0, left, right, limit, result]),
        false => call_optional(hook, [0, left, right, result]),
    };
}

/// `real` makes the call to the library.
#[inline(always)]
pub fn call(name: &str, operation: Operation, arguments: [u64; 3], real: impl FnOnce() -> u64) -> u64 {
    let request @ Request { job, first, second, limit, width, .. } = operation.request(arguments);
    let result = if job == Job::CompareBytes && flags().strict_memcmp {
        reads(first, limit.saturating_mul(width));
        reads(second, limit.saturating_mul(width));
        real()
    } else {
        let (answer, changes_memory) =
            (request.answer(Native), matches!(job, Job::Copy | Job::Fill | Job::CopyText | Job::Append));
        if !changes_memory && is_strict() {
            reads_whole_strings(request);
        }
        let [one, other, written]: [Effect; 3] = request.effects(&answer);
        reads(one.start, one.size);
        reads(other.start, other.size);
        writes(written.start, written.size);
        if let Some(overlap) = request.overlap(&answer) {
            report_overlap(name, overlap);
        }
        if changes_memory || job == Job::CompareIgnoringCase { real() } else { answer.result }
    };
    tell_fuzzer(operation, arguments, result);
    result
}

/// The operation of the function with this name, found while compiling.
const fn operation_of(name: &str) -> Operation {
    let mut index = 0;
    while !OPERATIONS[index].names.eq_ignore_ascii_case(name) {
        index += 1;
    }
    OPERATIONS[index].operation().unwrap()
}

export! {
    fn __asan_memcpy(to: u64, from: u64, size: u64) -> u64 {
        call("memcpy", const { operation_of("memcpy") }, [to, from, size], || next!(memcpy(to, from, size)))
    }

    fn __asan_memmove(to: u64, from: u64, size: u64) -> u64 {
        call("memmove", const { operation_of("memmove") }, [to, from, size], || next!(memmove(to, from, size)))
    }

    fn __asan_memset(to: u64, byte: u64, size: u64) -> u64 {
        call("memset", const { operation_of("memset") }, [to, byte, size], || next!(memset(to, byte, size)))
    }
}

intercept! {
    memmem(text, text_size, word, word_size) => |real| {
        let found = rows::memmem.around(&[text, text_size, word, word_size], real);
        call_optional(LINKED.on_memmem, [0, text, text_size, word, word_size, found]);
        found
    };
    strcasestr(text, word) => |real| {
        if crate::checks::is_strict() {
            crate::checks::reads(text, crate::program::string_length(text) + 1);
        }
        let found = rows::strcasestr.around(&[text, word], real);
        call_optional(LINKED.on_strcasestr, [0, text, word, found]);
        found
    };
}
