//! One byte beside each of the program's, for a tool to use as it likes. It starts as 0.

use super::layout::shadow_offset;
use crate::descriptors::Hidden;
use crate::sys::{self, READ_WRITE, page_ceil, page_floor};
use std::fs::File;
use std::ops::Range;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard};
use vakt_abi::bytes::{Sixteen, prefetch};

/// From these sizes, mapping pages is cheaper than writing them.
const MAP_ZEROS_FROM: u64 = 128 << 10;
const MAP_PATTERN_FROM: u64 = 4 << 20;
const PATTERN_SIZES: Range<u64> = 256 << 10..32 << 20;

/// A file full of one byte. Mapped privately, it fills a range at no cost until a page is written.
pub(crate) struct Pattern {
    byte: u8,
    file: Hidden,
    size: u64,
    mappings: u64,
}

static PATTERNS: Mutex<Vec<Pattern>> = Mutex::new(Vec::new());

pub(crate) fn lock_patterns() -> MutexGuard<'static, Vec<Pattern>> {
    crate::lock(&PATTERNS)
}

/// Addresses outside the program's half have no shadow: they read as 0, and writes to them are dropped.
///
/// Threads race for these bytes as they do for the program's own, and translated code changes them too. No reference to
/// them is ever made, so a race gives a stale byte and nothing worse.
#[derive(Clone, Copy)]
pub struct Shadow {
    end: u64,
}

impl Shadow {
    pub(crate) fn below(end: u64) -> Self {
        Self { end }
    }

    /// The shadow of as much of the range as has one.
    #[inline]
    fn span(self, address: u64, length: u64) -> (*mut u8, usize) {
        let start = address.min(self.end);
        ((start + shadow_offset()) as *mut u8, length.min(self.end - start) as usize)
    }

    #[inline]
    pub fn get(self, address: u64) -> u8 {
        let (bytes, length) = self.span(address, 1);
        // SAFETY: the span is mapped for the life of the process.
        if length == 0 { 0 } else { unsafe { bytes.read_volatile() } }
    }

    /// Eight shadow bytes, from the low end.
    #[inline]
    pub fn word(self, address: u64) -> u64 {
        let (bytes, length) = self.span(address, 8);
        // SAFETY: as in `get`.
        if length < 8 { 0 } else { unsafe { bytes.cast::<u64>().read_unaligned() } }
    }

    pub fn read(self, address: u64, into: &mut [u8]) {
        let (bytes, length) = self.span(address, into.len() as u64);
        // SAFETY: as in `get`, and `length` is no more than `into` holds.
        unsafe { std::ptr::copy_nonoverlapping(bytes, into.as_mut_ptr(), length) };
        into[length..].fill(0);
    }

    pub fn write(self, address: u64, from: &[u8]) {
        let (bytes, length) = self.span(address, from.len() as u64);
        // SAFETY: as in `read`.
        unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), bytes, length) };
    }

    /// Like [`write`](Self::write), with no call. It writes all of the bytes or none.
    #[inline(always)]
    pub fn store<const N: usize>(self, address: u64, from: [u8; N]) {
        let (bytes, length) = self.span(address, N as u64);
        if length == N {
            // SAFETY: as in `get`.
            unsafe { bytes.cast::<[u8; N]>().write(from) };
        }
    }

    /// The ranges may overlap.
    #[inline]
    pub fn copy(self, to: u64, from: u64, length: u64) {
        let ((to, room), (from, available)) = (self.span(to, length), self.span(from, length));
        // SAFETY: as in `get`, for both spans.
        unsafe { std::ptr::copy(from, to, room.min(available)) };
    }

    /// The address of the first shadow byte of the range that is not `byte`.
    #[inline]
    pub fn first_unlike(self, address: u64, length: u64, byte: u8) -> Option<u64> {
        self.find(address, length, |bytes| !bytes.equal(Sixteen::splat(byte)))
    }

    /// The address of the first shadow byte of the range that is `one` or `other`.
    #[inline]
    pub fn find_either(self, address: u64, length: u64, one: u8, other: u8) -> Option<u64> {
        self.find(address, length, |bytes| bytes.equal(Sixteen::splat(one)) | bytes.equal(Sixteen::splat(other)))
    }

    /// `matches` has a bit for each of sixteen bytes. Most ranges are short, and take one round with no branch on size.
    #[inline(always)]
    fn find(self, address: u64, length: u64, matches: impl Fn(Sixteen) -> u16) -> Option<u64> {
        let (bytes, length) = self.span(address, length);
        // SAFETY: as in `get`; the mapping goes on for half a page after the last span.
        let at = |offset: usize| u32::from(matches(unsafe { Sixteen::load(bytes.add(offset)) }));
        let mut offset = 0;
        loop {
            let found = at(offset) | at(offset + 16) << 16;
            if found != 0 || offset + 32 >= length {
                let found = offset + found.trailing_zeros() as usize;
                return (found < length).then(|| address + found as u64);
            }
            offset += 32;
        }
    }

    #[inline]
    pub fn fill(self, address: u64, length: u64, byte: u8) {
        if length >= MAP_PATTERN_FROM {
            return self.fill_lazily(address, length, byte);
        }
        let (bytes, length) = self.span(address, length);
        // SAFETY: as in `get`; each store lies within the span.
        unsafe {
            // Most heap blocks are this short, and four stores that overlap cost less than a call.
            if (16..=64).contains(&length) {
                let last = length - 16;
                [0, last.min(16), last.min(32), last].into_iter().for_each(|at| bytes.add(at).write_bytes(byte, 16));
            } else {
                bytes.write_bytes(byte, length);
            }
        }
    }

    /// Like [`fill`](Self::fill), for a range of which little may ever be touched.
    pub fn fill_lazily(self, address: u64, length: u64, byte: u8) {
        let (start, length) = self.span(address, length);
        let (start, end) = (start as u64, start as u64 + length as u64);
        let mut pages = page_ceil(start)..page_floor(end);
        let mapped = length as u64 >= MAP_ZEROS_FROM
            && if byte == 0 { map_over(pages.clone(), -1) } else { map_pattern(pages.clone(), byte).is_some() };
        match (mapped, byte) {
            // With the same advice as their neighbours, zeros merge with them again.
            (true, 0) => sys::hint_sparse(pages.clone()),
            (true, _) => sys::hint(pages.clone(), libc::MADV_DONTDUMP),
            (false, _) => pages = end..end,
        }
        for edge in [start..pages.start, pages.end..end] {
            let (start, length) = (edge.start - shadow_offset(), edge.end - edge.start);
            // Reading costs no memory, so a page that is right already stays untouched. A pattern's edge seldom is.
            let first = if mapped && byte != 0 { Some(start) } else { self.first_unlike(start, length, byte) };
            if let Some(first) = first {
                let (bytes, length) = self.span(first, edge.end - shadow_offset() - first);
                // SAFETY: as in `get`.
                unsafe { bytes.write_bytes(byte, length) };
            }
        }
    }

    fn advise(range: Range<u64>, advice: i32) {
        sys::hint(page_floor(range.start + shadow_offset())..page_floor(range.end + shadow_offset()), advice);
    }

    /// Asks for huge pages under a range that will be used densely.
    pub fn expect_dense(self, range: Range<u64>) {
        Self::advise(range, libc::MADV_HUGEPAGE);
    }

    /// Spares each page of a range its first fault. Zeros still take no memory.
    pub(crate) fn expect_reads(self, range: Range<u64>) {
        Self::advise(range, libc::MADV_POPULATE_READ);
    }

    /// Moves the shadow around this address onto a huge page now, if the kernel can.
    pub fn use_huge_page(self, address: u64) {
        const HUGE_PAGE: u64 = 2 << 20;
        let start = (address.min(self.end) + shadow_offset()) & !(HUGE_PAGE - 1);
        for advice in [libc::MADV_HUGEPAGE, libc::MADV_COLLAPSE] {
            sys::hint(start..start + HUGE_PAGE, advice);
        }
    }

    #[inline]
    pub fn prefetch(self, address: u64) {
        prefetch(address.wrapping_add(shadow_offset()));
    }
}

fn map_over(pages: Range<u64>, fd: i32) -> bool {
    let flags = libc::MAP_FIXED | if fd < 0 { sys::ANONYMOUS } else { libc::MAP_PRIVATE | libc::MAP_NORESERVE };
    // SAFETY: these are shadow pages, and they stay readable and writable.
    !sys::is_failure(unsafe { sys::map(pages.start, pages.end - pages.start, READ_WRITE, flags, fd, 0) })
}

fn map_pattern(pages: Range<u64>, byte: u8) -> Option<()> {
    let mut patterns = lock_patterns();
    if !patterns.iter().any(|pattern| pattern.byte == byte) {
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"vakt-shadow".as_ptr(), libc::MFD_CLOEXEC) };
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })?;
        patterns.push(Pattern { byte, file: Hidden::new(&file).ok()?, size: 0, mappings: 0 });
    }
    let pattern = patterns.iter_mut().find(|pattern| pattern.byte == byte)?;
    // The file grows with its use, so that start-up is quick and the kernel's limit on mappings stays far off.
    let length = pages.end - pages.start;
    let wanted = (length / 64).max((pattern.mappings / 64) << 17).min(length).next_power_of_two();
    let wanted = wanted.clamp(PATTERN_SIZES.start, PATTERN_SIZES.end);
    if pattern.size < wanted && wanted <= sys::limit(libc::RLIMIT_FSIZE)[0] {
        let (file, chunk) = (pattern.file.borrow(), [byte; 16 << 10]);
        while pattern.size < wanted && file.write_all_at(&chunk, pattern.size).is_ok() {
            pattern.size += chunk.len() as u64;
        }
    }
    let size = (pattern.size > 0).then_some(pattern.size)?;
    pages.clone().step_by(size as usize).try_for_each(|start| {
        pattern.mappings += 1;
        map_over(start..pages.end.min(start + size), pattern.file.number()).then_some(())
    })
}
