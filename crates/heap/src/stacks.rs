//! Interned call stacks: a program allocates millions of times from a few thousand places.
//!
//! Stacks are appended to one array, and an id is a position in it. The hash table is never changed in place when it
//! grows: a larger one is built beside it, so readers need no lock.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::lock::Lock;
use crate::memory::{Host, table};

const WORDS: usize = 1 << 30;
const FIRST_BUCKETS: usize = 1 << 9;
const MOST_BUCKETS: usize = 1 << 28;

/// Names a stack. Ids are below 2^30, and are not consecutive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    /// The stack with no frames. New stacks get this too once 8 GiB of them are stored.
    pub const EMPTY: Self = Self(0);
}

struct Writer {
    words_used: usize,
    count: usize,
}

pub struct Stacks {
    /// Each stack's length, then its frames.
    words: &'static [AtomicU64],
    /// The table of `n` buckets lies at `n..2 * n`. A bucket holds a hash above an id, or zero.
    buckets: &'static [AtomicU64],
    bucket_count: AtomicUsize,
    /// The words below this are written and never change again.
    published: AtomicUsize,
    writer: Lock<Writer>,
}

/// The rotations are cheap to chain, and the multiplications run beside them.
#[inline(always)]
fn hash(frames: &[u64]) -> u32 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = frames.iter().fold(0u64, |hash, frame| hash.rotate_left(7).wrapping_add(frame.wrapping_mul(ODD)));
    ((mixed ^ mixed >> 32).wrapping_mul(ODD) >> 32) as u32
}

impl Stacks {
    /// `None` if there is no address space.
    pub fn new<H: Host>() -> Option<Self> {
        Some(Self {
            words: table::<H, _>(WORDS)?,
            buckets: table::<H, _>(2 * MOST_BUCKETS)?,
            bucket_count: AtomicUsize::new(FIRST_BUCKETS),
            published: AtomicUsize::new(1),
            writer: Lock::new(Writer { words_used: 1, count: 0 }, H::yield_now),
        })
    }

    /// Takes a lock only for a stack that is new.
    #[inline]
    pub fn intern(&self, frames: &[u64]) -> StackId {
        let hash = hash(frames);
        self.find(frames, hash).unwrap_or_else(|| self.insert(frames, hash))
    }

    /// The frames of a stack from `intern`.
    #[inline]
    pub fn frames(&self, id: StackId) -> &[u64] {
        let stored = self.words[..self.published.load(Acquire)].get(id.0 as usize..).unwrap_or_default();
        // SAFETY: an `AtomicU64` is laid out as a `u64`, and published words are never written again.
        let stored = unsafe { core::slice::from_raw_parts(stored.as_ptr().cast::<u64>(), stored.len()) };
        stored.split_first().and_then(|(&len, rest)| rest.get(..len as usize)).unwrap_or_default()
    }

    /// Holds the lock. Take it before `fork`, and drop it in both processes.
    pub fn lock_for_fork(&self) -> impl Sized {
        self.writer.lock()
    }

    #[inline(always)]
    fn probe(&self, count: usize, hash: u32) -> impl Iterator<Item = &AtomicU64> {
        (hash as usize..).map(move |index| &self.buckets[count + (index & (count - 1))])
    }

    #[inline(always)]
    fn find(&self, frames: &[u64], hash: u32) -> Option<StackId> {
        for bucket in self.probe(self.bucket_count.load(Acquire), hash) {
            let bucket = bucket.load(Acquire);
            if bucket == 0 {
                break;
            }
            let id = StackId(bucket as u32);
            if (bucket >> 32) as u32 == hash {
                // Not `==`, which would call the C library's `memcmp`: a checker may have replaced that.
                let stored = self.frames(id);
                if stored.len() == frames.len() && stored.iter().zip(frames).fold(0, |d, (a, b)| d | (a ^ b)) == 0 {
                    return Some(id);
                }
            }
        }
        None
    }

    #[cold]
    fn insert(&self, frames: &[u64], hash: u32) -> StackId {
        if frames.is_empty() {
            return StackId::EMPTY;
        }
        let mut writer = self.writer.lock();
        if let Some(id) = self.find(frames, hash) {
            return id;
        }
        let start = writer.words_used;
        let room = self.words.get(start..=start + frames.len()).filter(|_| writer.count < MOST_BUCKETS / 2);
        let Some(room) = room else { return StackId::EMPTY };
        for (word, &value) in room.iter().zip([frames.len() as u64].iter().chain(frames)) {
            word.store(value, Relaxed);
        }
        writer.words_used += room.len();
        writer.count += 1;
        self.published.store(writer.words_used, Release);

        let mut count = self.bucket_count.load(Relaxed);
        if writer.count > count / 2 {
            let old = self.buckets[count..2 * count].iter().map(|bucket| bucket.load(Relaxed));
            count *= 2;
            old.filter(|&bucket| bucket != 0).for_each(|bucket| self.place(count, bucket));
            self.bucket_count.store(count, Release);
        }
        self.place(count, u64::from(hash) << 32 | start as u64);
        StackId(start as u32)
    }

    fn place(&self, count: usize, value: u64) {
        if let Some(bucket) = self.probe(count, (value >> 32) as u32).find(|bucket| bucket.load(Relaxed) == 0) {
            bucket.store(value, Release);
        }
    }
}
