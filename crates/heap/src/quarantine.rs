//! The queue in which freed blocks wait, so that a late use finds them still forbidden.

use crate::class::MIN_ALIGN;
use crate::memory::{Host, Zeroable, table};

/// A slot (32 bits of span or large slot, 16 of index in the span) and its size in units of 16 bytes.
#[derive(Clone, Copy)]
pub(crate) struct Entry(u64);

// SAFETY: it is an integer.
unsafe impl Zeroable for Entry {}

pub(crate) enum Slot {
    Small { span: usize, slot: usize },
    Large(usize),
}

impl Entry {
    pub const NONE: Self = Self(0);
    const LARGE: u64 = 1 << 31;

    #[inline(always)]
    pub fn small(span: usize, slot: usize, size: u64) -> Self {
        Self((span as u64) << 32 | (slot as u64) << 16 | size.div_ceil(MIN_ALIGN).max(1))
    }

    /// A large slot has no index, and uses those bits for its size.
    pub fn large(id: usize, size: u64) -> Self {
        Self((id as u64) << 32 | Self::LARGE | size.div_ceil(MIN_ALIGN).clamp(1, Self::LARGE - 1))
    }

    #[inline(always)]
    pub fn slot(self) -> Slot {
        let high = (self.0 >> 32) as usize;
        if self.0 & Self::LARGE != 0 {
            Slot::Large(high)
        } else {
            Slot::Small { span: high, slot: usize::from((self.0 >> 16) as u16) }
        }
    }

    #[inline(always)]
    pub fn bytes(self) -> u64 {
        let mask = if self.0 & Self::LARGE != 0 { Self::LARGE - 1 } else { 0xffff };
        (self.0 & mask) * MIN_ALIGN
    }
}

/// A ring that grows within its reservation, so that it touches only as many pages as it needs.
pub(crate) struct Quarantine {
    ring: &'static mut [Entry],
    capacity: usize,
    head: usize,
    len: usize,
    bytes: u64,
    pub limit: u64,
    /// Entries that are to go round once more, each in the place that its hash gives.
    held: [Entry; Self::MOST_HELD],
}

impl Quarantine {
    const FIRST_CAPACITY: usize = 512;
    const MOST_HELD: usize = 128;
    /// Room for batches that are in before the oldest entries are out.
    const SLACK: u64 = 1 << 24;

    pub fn new<H: Host>(limit: u64) -> Option<Self> {
        let most = usize::try_from(2 * (limit / MIN_ALIGN) + Self::SLACK).ok()?;
        let (ring, held) = (table::<H, _>(most)?, [Entry::NONE; Self::MOST_HELD]);
        Some(Self { ring, capacity: Self::FIRST_CAPACITY, head: 0, len: 0, bytes: 0, limit, held })
    }

    #[inline(always)]
    fn place_among_held(&mut self, entry: Entry) -> &mut Entry {
        &mut self.held[(entry.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - Self::MOST_HELD.ilog2())) as usize]
    }

    /// For a position that is less than one round past the end.
    #[inline(always)]
    fn wrapped(&self, position: usize) -> usize {
        position.checked_sub(self.capacity).unwrap_or(position)
    }

    /// Sends the entry to the back when its turn comes, unless another has taken its place among the held.
    pub fn hold(&mut self, entry: Entry) {
        *self.place_among_held(entry) = entry;
    }

    pub fn push(&mut self, entries: &[Entry], bytes: u64) {
        if self.len + entries.len() > self.capacity {
            // All of its room is touched in time, so it takes little more than it needs.
            let more = (self.capacity / 8).max(entries.len());
            if self.head + self.len > self.capacity {
                self.ring.copy_within(self.head..self.capacity, self.head + more);
                self.head += more;
            }
            self.capacity += more;
        }
        let tail = self.wrapped(self.head + self.len);
        let (before_wrap, after_wrap) = entries.split_at(entries.len().min(self.capacity - tail));
        self.ring[tail..][..before_wrap.len()].copy_from_slice(before_wrap);
        self.ring[..after_wrap.len()].copy_from_slice(after_wrap);
        self.len += entries.len();
        self.bytes += bytes;
    }

    /// Moves out the oldest entries, as long as those that stay fill the limit. Returns how many.
    pub fn evict(&mut self, out: &mut [Entry]) -> usize {
        let (mut count, mut head, mut bytes) = (0, self.head, self.bytes);
        while count < out.len().min(self.len) {
            let entry = self.ring[head];
            if bytes - entry.bytes() < self.limit {
                break;
            }
            if self.place_among_held(entry).0 == entry.0 {
                *self.place_among_held(entry) = Entry::NONE;
                self.ring[self.wrapped(head + self.len - count)] = entry;
            } else {
                bytes -= entry.bytes();
                out[count] = entry;
                count += 1;
            }
            head = self.wrapped(head + 1);
        }
        (self.head, self.bytes) = (head, bytes);
        self.len -= count;
        count
    }
}
