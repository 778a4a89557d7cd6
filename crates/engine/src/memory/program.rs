//! Reads and writes the program's memory, which may not be there.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering};
use vakt_abi::arguments::ArgumentList;
use vakt_abi::bytes::{Sixteen, load_word};
pub use vakt_host::switch::Fault;
use vakt_host::switch::{abandon, guarded};
use vakt_pages::{SMALLEST_PAGE, page_floor, page_size};

/// The program's memory. Only the engine's threads have one, and there a fault is caught.
///
/// Other threads of the program may change the bytes at any time; that spoils the answer, as it would the program's.
#[derive(Clone, Copy)]
pub struct Memory {
    end: u64,
}

/// Direct access within [`Memory::attempt`]. A fault abandons the whole attempt.
#[derive(Clone, Copy)]
pub struct View {
    end: u64,
}

impl Memory {
    pub(crate) fn below(end: u64) -> Self {
        Self { end }
    }

    /// Runs `work`, which must take no lock and own nothing that needs dropping, until it ends or faults.
    #[inline]
    pub fn attempt<T>(self, work: impl FnOnce(View) -> T + Copy) -> Result<T, Fault> {
        // SAFETY: a `Memory` exists only once the engine's thread pointer and signal handler are in place.
        unsafe { guarded(move || work(View { end: self.end })) }
    }

    pub fn read(self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let (to, length) = (into.as_mut_ptr(), into.len());
        self.attempt(move |view| {
            // SAFETY: `to` is valid for `length` bytes, and the source is the program's or faults. Unlike Rust's own
            // copy, this one may be given a null pointer.
            unsafe { libc::memmove(to.cast(), view.pointer(address, length as u64).cast(), length) };
        })
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.attempt(move |view| view.write(address, bytes))
    }

    #[inline]
    pub fn word(self, address: u64) -> Option<u64> {
        self.attempt(move |view| view.word(address)).ok()
    }

    pub fn words<const N: usize>(self, address: u64) -> Result<[u64; N], Fault> {
        self.attempt(move |view| std::array::from_fn(|index| view.word(address.wrapping_add(8 * index as u64))))
    }

    /// The `va_list` at this address. If that cannot be read, neither can its arguments.
    pub fn argument_list(self, address: u64) -> ArgumentList {
        ArgumentList::from_words(self.words(address).unwrap_or_default())
    }

    pub fn write_words(self, address: u64, words: &[u64]) -> Result<(), Fault> {
        self.attempt(move |view| {
            (address..).step_by(8).zip(words).for_each(|(address, word)| view.write(address, &word.to_le_bytes()));
        })
    }

    /// The bytes before a terminator, or the first `limit`.
    pub fn string(self, address: u64, limit: u64) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; self.attempt(move |view| view.find(address, 0, limit).unwrap_or(limit))? as usize];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// An argument of a system call that may be null.
    pub(crate) fn read_optional<const N: usize>(self, address: u64) -> Result<Option<[u64; N]>, i32> {
        (address != 0).then(|| self.words(address).map_err(|_| libc::EFAULT)).transpose()
    }

    /// Writes a result for which the program may have no use, and gives the system call's answer.
    pub(crate) fn write_optional(self, address: u64, words: &[u64]) -> Result<i64, i32> {
        if address == 0 || self.write_words(address, words).is_ok() { Ok(0) } else { Err(libc::EFAULT) }
    }
}

impl vakt_ir::ProgramMemory for Memory {
    fn load(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.read(address, into).ok()
    }

    fn store(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.write(address, bytes).ok()
    }
}

impl vakt_syscalls::Memory for Memory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        Memory::read(*self, address, buffer).is_ok()
    }
}

impl View {
    /// Faults for a range that is not wholly below the engine's memory.
    #[inline]
    fn pointer(self, address: u64, length: u64) -> *mut u8 {
        let address = vakt_abi::without_tag(address);
        if length != 0 && address.saturating_add(length) > self.end {
            // SAFETY: a view exists only within an attempt.
            unsafe { abandon(Fault { address: address.max(self.end), write: false }) };
        }
        address as *mut u8
    }

    #[inline]
    pub fn byte(self, address: u64) -> u8 {
        // SAFETY: the address is the program's, or the read faults and is caught.
        unsafe { self.pointer(address, 1).read_volatile() }
    }

    #[inline]
    pub fn word(self, address: u64) -> u64 {
        // SAFETY: as in `byte`.
        unsafe { load_word(self.pointer(address, 8)) }
    }

    /// One character of one or four bytes.
    #[inline]
    pub fn unit(self, address: u64, width: u64) -> u32 {
        let byte = |offset: u64| self.byte(address.wrapping_add(offset));
        if width == 1 { byte(0).into() } else { u32::from_le_bytes([0, 1, 2, 3].map(byte)) }
    }

    pub fn write(self, address: u64, bytes: &[u8]) {
        // SAFETY: as in `byte`; the engine keeps nothing of its own in the program's memory.
        unsafe { libc::memmove(self.pointer(address, bytes.len() as u64).cast(), bytes.as_ptr().cast(), bytes.len()) };
    }

    /// The ranges may overlap.
    #[inline]
    pub fn copy(self, to: u64, from: u64, length: u64) {
        // SAFETY: as in `write`.
        unsafe { libc::memmove(self.pointer(to, length).cast(), self.pointer(from, length).cast(), length as usize) };
    }

    #[inline]
    pub fn fill(self, address: u64, byte: u8, length: u64) {
        // SAFETY: as in `write`.
        unsafe { libc::memset(self.pointer(address, length).cast(), byte.into(), length as usize) };
    }

    /// Faults unless every page of the range can be written, and changes nothing.
    pub fn probe_write(self, range: Range<u64>) {
        for page in (page_floor(range.start)..range.end).step_by(page_size() as usize) {
            // SAFETY: as in `write`; the operation is atomic and keeps the value.
            unsafe { AtomicU8::from_ptr(self.pointer(page.max(range.start), 1)) }
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, Some)
                .ok();
        }
    }

    /// The offset of the first `byte` among the first `limit`. Reads no page beyond it.
    #[inline]
    pub fn find(self, address: u64, byte: u8, limit: u64) -> Option<u64> {
        let start = self.pointer(address, limit.min(1));
        // SAFETY: as in `byte`; the search stops at the unreadable page that ends the program's half.
        let found = unsafe { libc::memchr(start.cast(), byte.into(), limit.min(isize::MAX as u64) as usize) };
        (!found.is_null()).then(|| found as u64 - address)
    }

    /// The offset of the last `byte` among `length`.
    #[inline]
    pub fn find_last(self, address: u64, byte: u8, length: u64) -> Option<u64> {
        // SAFETY: as in `byte`.
        let found = unsafe { libc::memrchr(self.pointer(address, length).cast(), byte.into(), length as usize) };
        (!found.is_null()).then(|| found as u64 - address)
    }

    /// The offset of the first byte that is `byte` or 0.
    #[inline]
    pub fn find_or_end(self, address: u64, byte: u8) -> u64 {
        // SAFETY: as in `find`.
        unsafe { libc::strchrnul(self.pointer(address, 1).cast(), byte.into()) as u64 - address }
    }

    /// The offset of the first place at which one string holds another.
    pub fn find_text(self, address: u64, text: u64) -> Option<u64> {
        // SAFETY: as in `find`.
        let found = unsafe { libc::strstr(self.pointer(address, 1).cast(), self.pointer(text, 1).cast()) };
        (!found.is_null()).then(|| found as u64 - address)
    }

    /// How many of a string's first bytes are in the string `set`, or are not if `inverted`.
    pub fn span(self, address: u64, set: u64, inverted: bool) -> u64 {
        let (text, set) = (self.pointer(address, 1).cast(), self.pointer(set, 1).cast());
        // SAFETY: as in `find`.
        unsafe { if inverted { libc::strcspn(text, set) as u64 } else { libc::strspn(text, set) as u64 } }
    }

    /// The offset of the first byte that differs, or that is 0 if `ends_at_zero`; else `limit`. Reads no later page.
    #[inline]
    pub fn mismatch(self, a: u64, b: u64, limit: u64, ends_at_zero: bool) -> u64 {
        let mut offset = 0;
        while offset < limit {
            let (a, b) = (a.wrapping_add(offset), b.wrapping_add(offset));
            if (a % SMALLEST_PAGE).max(b % SMALLEST_PAGE) > SMALLEST_PAGE - 16 {
                if self.byte(a) != self.byte(b) || ends_at_zero && self.byte(a) == 0 {
                    return offset;
                }
                offset += 1;
                continue;
            }
            // SAFETY: as in `byte`.
            let [a, b] = [a, b].map(|address| unsafe { Sixteen::load(self.pointer(address, 16)) });
            let stops = !a.equal(b) | if ends_at_zero { a.equal(Sixteen::splat(0)) } else { 0 };
            if stops != 0 {
                return limit.min(offset + u64::from(stops.trailing_zeros()));
            }
            offset += 16;
        }
        limit
    }
}
