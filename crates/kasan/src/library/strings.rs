//! Checked `mem*` and `str*` functions. `build-library` drops the prefix `checked_` and makes each name weak,
//! so that a kernel's own function takes precedence.
//!
//! Each call makes at most one report, and a copy or fill that is found bad is not carried out: a negative size
//! would destroy the kernel before anyone read about it.
//! Searches first find out how far they read, and check that afterwards.

use core::ffi::c_int;
use core::{iter, ptr};

use super::{Chosen, RUNTIME};
use crate::runtime::Mode;

/// Checks a range before it is used. The processor checks hardware tags by itself, so there a look at the last
/// byte is enough to stop an overflow and to learn its size.
fn usable(start: *const u8, size: usize, write: bool) -> bool {
    let last = start.addr().wrapping_add(size).wrapping_sub(1);
    Chosen::HARDWARE && size <= isize::MAX as usize && RUNTIME.plainly_fine(last, 1)
        || RUNTIME.check(start.addr(), size, write)
}

fn readable(start: *const u8, size: usize) -> bool {
    usable(start, size, false)
}

fn writable(start: *mut u8, size: usize) -> bool {
    usable(start, size, true)
}

/// Checks a range that `bytes` has read.
#[inline(always)]
fn was_readable(start: *const u8, size: usize) -> bool {
    Chosen::HARDWARE || RUNTIME.plainly_fine(start.addr(), size) || RUNTIME.check_at(start.addr(), size, false, None)
}

/// Up to `limit` bytes, read on demand.
///
/// # Safety
/// As many bytes as are taken from the result are mapped.
unsafe fn bytes(start: *const u8, limit: usize) -> impl Iterator<Item = u8> {
    // SAFETY: the caller's promise. Volatile, or the loop would be turned back into a call of `strlen`.
    (0..limit).map(move |i| unsafe { start.wrapping_add(i).read_volatile() })
}

/// Where `stop` first holds, or `limit`; and whether the bytes up to there might be read.
///
/// # Safety
/// As for `bytes`.
unsafe fn search(start: *const u8, limit: usize, stop: impl Fn(u8) -> bool) -> (usize, bool) {
    // SAFETY: the caller's promise.
    let found = unsafe { bytes(start, limit) }.position(stop);
    (found.unwrap_or(limit), was_readable(start, found.map_or(limit, |at| at + 1)))
}

/// # Safety
/// As for `ptr::copy`.
unsafe fn copy(from: *const u8, to: *mut u8, size: usize) {
    // Different tags would hide which way the ranges overlap.
    let overlap = Chosen::address(from.addr()).abs_diff(Chosen::address(to.addr())) < size;
    let from = if overlap { from.map_addr(|from| Chosen::with_tag(from, Chosen::tag(to.addr()))) } else { from };
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(from, to, size) }
}

macro_rules! exported_as {
    ($($name:ident)* = $function:ident $arguments:tt) => {$(exported_as!(one $name $function $arguments);)*};
    (one $name:ident $function:ident ($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> *mut u8 {
            // SAFETY: the same contract.
            unsafe { $function($($argument),*) }
        }
    };
}

// Newer compilers call these in place of the plain names.
#[cfg(not(feature = "hw-tags"))]
exported_as!(__asan_memcpy __asan_memmove __hwasan_memcpy __hwasan_memmove
    = checked_memmove(to: *mut u8, from: *const u8, size: usize));
#[cfg(not(feature = "hw-tags"))]
exported_as!(__asan_memset __hwasan_memset = checked_memset(to: *mut u8, value: c_int, size: usize));
exported_as!(checked_memcpy = checked_memmove(to: *mut u8, from: *const u8, size: usize));

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn checked_memmove(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
    if readable(from, size) && writable(to, size) {
        // SAFETY: C's contract.
        unsafe { copy(from, to, size) }
    }
    to
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn checked_memset(to: *mut u8, value: c_int, size: usize) -> *mut u8 {
    if writable(to, size) {
        // SAFETY: C's contract.
        unsafe { to.write_bytes(value as u8, size) }
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn checked_memcmp(left: *const u8, right: *const u8, size: usize) -> c_int {
    let _ = readable(left, size) && readable(right, size);
    // SAFETY: C's contract. Without tags, the processor does not report the same fault again.
    let [left, right] = [left, right].map(|start| unsafe { bytes(start.map_addr(Chosen::address), size) });
    let mut pairs = iter::zip(left, right);
    pairs.find(|(a, b)| a != b).map_or(0, |(a, b)| c_int::from(a) - c_int::from(b))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn checked_memchr(start: *const u8, value: c_int, size: usize) -> *const u8 {
    // SAFETY: C's contract.
    let (at, _) = unsafe { search(start, size, |byte| byte == value as u8) };
    if at < size { start.wrapping_add(at) } else { ptr::null() }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn checked_strnlen(text: *const u8, limit: usize) -> usize {
    // SAFETY: C's contract.
    unsafe { search(text, limit, |byte| byte == 0).0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn checked_strlen(text: *const u8) -> usize {
    // SAFETY: C's contract.
    unsafe { checked_strnlen(text, usize::MAX) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn checked_strchr(text: *const u8, value: c_int) -> *const u8 {
    // SAFETY: C's contract; the search has read the byte where it stopped.
    unsafe {
        let end = text.wrapping_add(search(text, usize::MAX, |byte| byte == 0 || byte == value as u8).0);
        if bytes(end, 1).eq([value as u8]) { end } else { ptr::null() }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn checked_strrchr(text: *const u8, value: c_int) -> *const u8 {
    // SAFETY: C's contract; `strlen` has read these bytes.
    let all = unsafe { bytes(text, checked_strlen(text) + 1) };
    all.enumerate().filter(|&(_, byte)| byte == value as u8).last().map_or(ptr::null(), |(at, _)| text.wrapping_add(at))
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn checked_strncmp(left: *const u8, right: *const u8, limit: usize) -> c_int {
    // SAFETY: C's contract.
    let pairs = unsafe { iter::zip(bytes(left, limit), bytes(right, limit)) };
    let end = pairs.enumerate().find(|&(_, (a, b))| a != b || a == 0);
    let read = end.map_or(limit, |(at, _)| at + 1);
    let _ = was_readable(left, read) && was_readable(right, read);
    end.map_or(0, |(_, (a, b))| c_int::from(a) - c_int::from(b))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn checked_strcmp(left: *const u8, right: *const u8) -> c_int {
    // SAFETY: C's contract.
    unsafe { checked_strncmp(left, right, usize::MAX) }
}

/// Copies a string of at most `limit` bytes, and fills with zeros up to the size that `total` makes of its length.
///
/// # Safety
/// C's contract for the function that this is part of.
unsafe fn copy_string(to: *mut u8, from: *const u8, limit: usize, total: impl Fn(usize) -> usize) {
    // SAFETY: the caller's promise; `total` is at least `length`.
    unsafe {
        let (length, fine) = search(from, limit, |byte| byte == 0);
        if fine && writable(to, total(length)) {
            copy(from, to, length);
            to.add(length).write_bytes(0, total(length) - length);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn checked_strcpy(to: *mut u8, from: *const u8) -> *mut u8 {
    // SAFETY: C's contract.
    unsafe { copy_string(to, from, usize::MAX, |length| length + 1) };
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn checked_strncpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
    // SAFETY: C's contract.
    unsafe { copy_string(to, from, size, |_| size) };
    to
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn checked_strncat(to: *mut u8, from: *const u8, limit: usize) -> *mut u8 {
    // SAFETY: C's contract.
    unsafe {
        if let (end, true) = search(to, usize::MAX, |byte| byte == 0) {
            copy_string(to.add(end), from, limit, |length| length + 1);
        }
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn checked_strcat(to: *mut u8, from: *const u8) -> *mut u8 {
    // SAFETY: C's contract.
    unsafe { checked_strncat(to, from, usize::MAX) }
}
