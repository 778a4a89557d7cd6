//! Lets translated code see that an access is in the history already.
//!
//! A thread puts its tag in the shadow of the bytes that it has recorded, with the low bit set if it wrote them, and wipes
//! its tags when its time moves on. A byte has room for one tag, so reads of what another thread has tagged go into a
//! table of the reader's own instead.

use crate::{ThreadChecker, slots};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::{Shadow, Thread, lock};
use vakt_races::pieces;

const NO_TAG: u8 = 0;
const WRITTEN: u8 = 1;
pub const EACH_BYTE: u64 = u64::MAX / 0xff;
const HIGH_BITS: u64 = 0x80 * EACH_BYTE;
/// What a thread that has no tag compares with. It is never in the shadow.
const ABSENT: u8 = 0xfe;
/// With fewer free tags than this, a thread gives its own back before it waits.
const SCARCE: usize = 32;
const LINE: u64 = 64;
const MOST_LINES: usize = 1 << 21;
/// A thread that tags this many lines at one time works on more memory than small pages serve well.
const LINES_BETWEEN_SAMPLES: usize = 4096;

/// In words of the thread's table.
pub const SHARED_READS: usize = 1 << 16;
/// An entry there is an address, with the logarithm of the size above it, and above that a count of wipes.
pub const SIZE_SHIFT: u32 = 47;
const SALT_STEP: u64 = 1 << 50;

pub struct Tags(Vec<u8>);

impl Default for Tags {
    fn default() -> Self {
        Self((2..ABSENT).step_by(2).collect())
    }
}

pub struct Filter {
    checker: &'static ThreadChecker,
    tag: u8,
    /// The lines of the shadow that may hold the tag.
    lines: Vec<u64>,
    has_shared_reads: bool,
    /// Looking for a free tag takes a lock, so a thread that found none waits this many accesses.
    patience: u32,
}

impl Filter {
    pub fn new(checker: &'static ThreadChecker, thread: &mut Thread) -> Self {
        let mut filter = Self { checker, tag: ABSENT, lines: Vec::new(), has_shared_reads: false, patience: 0 };
        filter.set_tag(thread, ABSENT);
        thread.set_slot(slots::SALT, SALT_STEP);
        filter
    }

    fn set_tag(&mut self, thread: &mut Thread, tag: u8) {
        self.tag = tag;
        for size in [1, 2, 4, 8] {
            thread.set_slot(slots::tag(size), (u64::from(tag | WRITTEN) * EACH_BYTE) >> (64 - 8 * size));
        }
    }

    #[cold]
    fn take_tag(&mut self, thread: &mut Thread) -> bool {
        self.patience = self.patience.checked_sub(1).unwrap_or_else(|| {
            let free = lock(&self.checker.tags).0.pop();
            self.set_tag(thread, free.unwrap_or(ABSENT));
            if free.is_some() { 0 } else { 256 }
        });
        self.tag != ABSENT
    }

    /// Whether the thread has tagged all of the range, and as written if it `writes`.
    #[inline]
    pub fn has(&self, thread: &Thread, range: Range<u64>, writes: bool) -> bool {
        let (shadow, own) = (thread.process.shadow(), u64::from(self.tag | WRITTEN) * EACH_BYTE);
        let either_tag = if writes { 0 } else { EACH_BYTE };
        let mut start = range.start;
        loop {
            let (differences, left) = ((shadow.word(start) | either_tag) ^ own, range.end - start);
            if left <= 8 || differences != 0 {
                return u64::from(differences.trailing_zeros() / 8) >= left;
            }
            start += 8;
        }
    }

    #[inline(never)]
    fn add_line(&mut self, thread: &mut Thread, line: u64) {
        if self.lines.len() == MOST_LINES {
            self.wipe(thread);
        }
        self.lines.push(line);
        if self.lines.len().is_multiple_of(LINES_BETWEEN_SAMPLES) && self.checker.detector.is_dense(line) {
            thread.process.shadow().use_huge_page(line);
        }
    }

    /// Tags `size` bytes, all in one granule. Fails for a read of bytes that another thread has tagged.
    #[inline(always)]
    pub fn mark(&mut self, thread: &mut Thread, address: u64, size: u64, writes: bool) -> bool {
        if self.tag == ABSENT && !self.take_tag(thread) {
            return false;
        }
        let (shadow, skipped_bits) = (thread.process.shadow(), 8 * (address % 8));
        let (old, own) = (shadow.word(address & !7), u64::from(self.tag) * EACH_BYTE);
        let not_own = nonzero_bytes((old ^ own) & !EACH_BYTE);
        if !writes && old != 0 && (not_own & nonzero_bytes(old)) >> skipped_bits << (64 - 8 * size) != 0 {
            return false;
        }
        let line = address & !(LINE - 1);
        if not_own == HIGH_BITS && self.lines.last() != Some(&line) {
            self.add_line(thread, line);
        }
        // Other threads' bytes are left alone: to write one back would undo its owner's wipe.
        let new = own | if writes { EACH_BYTE } else { (old & EACH_BYTE) >> skipped_bits };
        match size {
            8 => shadow.store(address, new.to_le_bytes()),
            4 => shadow.store(address, (new as u32).to_le_bytes()),
            _ => (0..size).for_each(|at| shadow.store(address + at, [(new >> (8 * at)) as u8])),
        }
        true
    }

    /// Says whether all of it is tagged now.
    #[inline(never)]
    pub fn mark_range(&mut self, thread: &mut Thread, range: Range<u64>, writes: bool) -> bool {
        let mut lines = range.start.saturating_add(LINE - 1) & !(LINE - 1)..range.end & !(LINE - 1);
        if !writes || self.tag == ABSENT || lines.is_empty() {
            lines = range.end..range.end;
        }
        for line in lines.clone().step_by(LINE as usize) {
            self.add_line(thread, line);
            thread.process.shadow().store(line, [self.tag | WRITTEN; LINE as usize]);
        }
        let mut is_all_tagged = true;
        for edge in [range.start..lines.start, lines.end..range.end] {
            for (start, size) in pieces(edge) {
                is_all_tagged &= self.mark(thread, start, size, writes);
            }
        }
        is_all_tagged
    }

    #[inline]
    pub fn note_shared_read(&mut self, thread: &mut Thread, address: u64, size: u64) {
        let logarithm = size.trailing_zeros();
        let entry = address ^ u64::from(logarithm) << SIZE_SHIFT ^ thread.slot(slots::SALT);
        thread.table()[(address >> logarithm) as usize % SHARED_READS].store(entry, Relaxed);
        self.has_shared_reads = true;
    }

    /// From now on, no access of the thread's counts as recorded.
    pub fn wipe(&mut self, thread: &mut Thread) {
        let shadow = thread.process.shadow();
        self.lines.drain(..).for_each(|line| shadow.store(line, [NO_TAG; LINE as usize]));
        if std::mem::take(&mut self.has_shared_reads) {
            let salt = thread.slot(slots::SALT).checked_add(SALT_STEP).unwrap_or_else(|| {
                thread.table()[..SHARED_READS].iter().for_each(|entry| entry.store(0, Relaxed));
                SALT_STEP
            });
            thread.set_slot(slots::SALT, salt);
        }
    }

    pub fn give_back_tag(&mut self, thread: &mut Thread, only_if_scarce: bool) {
        if self.tag != ABSENT && !(only_if_scarce && lock(&self.checker.tags).0.len() >= SCARCE) {
            self.wipe(thread);
            lock(&self.checker.tags).0.push(self.tag);
            self.set_tag(thread, ABSENT);
        }
    }
}

/// Takes every thread's tags off the range.
#[inline]
pub fn clear(shadow: Shadow, range: Range<u64>) {
    const SHORT: u64 = 1024;
    match range.end - range.start {
        length @ ..SHORT => shadow.fill(range.start, length, NO_TAG),
        length => shadow.fill_lazily(range.start, length, NO_TAG),
    }
}

/// The high bit of each byte that is not 0.
#[inline(always)]
fn nonzero_bytes(word: u64) -> u64 {
    (((word & !HIGH_BITS) + !HIGH_BITS) | word) & HIGH_BITS
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_byte_is_tested_by_itself() {
        assert_eq!(super::nonzero_bytes(0xff00_8000_017f_0000), 0x8000_8000_8080_0000);
    }
}
