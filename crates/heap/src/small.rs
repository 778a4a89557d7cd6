//! Small blocks: spans of equal slots.
//!
//! A bitmap of free slots hands them out in address order however they were freed, which the processor's prefetcher
//! rewards. A span that empties can serve any class, so a program's phases share memory.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::Block;
use crate::cache::{BIN_SLOTS, Bin};
use crate::class::{CLASS_COUNT, Class, Classes, MAX_SLOTS, SPAN};
use crate::list::{Links, List, Node};
use crate::lock::{Guard, Lock};
use crate::memory::{Memory, PAGE, Zeroable, table};
use crate::record::Record;

/// A thread takes about this much at a time.
const BATCH_BYTES: u32 = 32 << 10;
/// Empty spans that keep their pages even when large blocks want memory.
const KEPT_EMPTY_SPANS: usize = 16;
/// A span is reused once one slot in this many is free: sooner would scatter consecutive blocks.
const REUSE_FRACTION: u32 = 8;

/// The bytes at the heap's start that can be set aside for the first span of each class. Most classes never fill theirs,
/// so huge pages would be wasted there.
pub const THIN_AREA: u64 = CLASS_COUNT.next_multiple_of(8) as u64 * SPAN;

/// The part of a span's state that the lock protects.
struct Span {
    links: Links,
    free_slots: u32,
    /// Slots that were ever handed out under the present class.
    used_slots: u32,
    /// Bytes announced through `Memory::carved`.
    carved: u32,
    /// The bitmap word at which the search goes on.
    cursor: u16,
    class: u8,
    listed: bool,
}

// SAFETY: it holds only integers and a `bool`.
unsafe impl Zeroable for Span {}

impl Node for Span {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

const BITMAP_WORDS: usize = MAX_SLOTS / 64;

pub(crate) struct Pool {
    spans: &'static mut [Span],
    free_bits: &'static mut [u64],
    reusable: [List; CLASS_COUNT],
    /// The span of each class that still has slots which were never used.
    growing: [Option<u32>; CLASS_COUNT],
    /// The classes that have a span in the thin area.
    thin_classes: u128,
    empty: List,
    empty_count: usize,
    discarded: List,
}

/// Where an address lies.
pub(crate) struct Place<'a> {
    pub span: usize,
    pub slot: usize,
    pub start: u64,
    pub record: &'a Record,
}

pub(crate) struct Small {
    base: u64,
    pub classes: Classes,
    /// For each span, its class and above that its used slots: all that a lookup needs, without the lock.
    shapes: &'static [AtomicU32],
    records: &'static [Record],
    span_count: AtomicUsize,
    pool: Lock<Pool>,
}

impl Small {
    pub fn new<H: Memory>(range: Range<u64>, min_guard: u64) -> Option<Self> {
        let spans = usize::try_from((range.end - range.start) / SPAN).ok()?;
        let pool = Pool {
            spans: table::<H, _>(spans)?,
            free_bits: table::<H, _>(spans * BITMAP_WORDS)?,
            reusable: [List::default(); CLASS_COUNT],
            growing: [None; CLASS_COUNT],
            thin_classes: 0,
            empty: List::default(),
            empty_count: 0,
            discarded: List::default(),
        };
        Some(Self {
            base: range.start,
            classes: Classes::new(min_guard),
            shapes: table::<H, _>(spans)?,
            records: table::<H, _>(spans * MAX_SLOTS)?,
            span_count: AtomicUsize::new(if H::HAS_THIN_AREA { (THIN_AREA / SPAN) as usize } else { 0 }),
            pool: Lock::new(pool, H::yield_now),
        })
    }

    pub fn lock(&self) -> Guard<'_, Pool> {
        self.pool.lock()
    }

    #[inline(always)]
    fn span_start(&self, span: usize) -> u64 {
        self.base + span as u64 * SPAN
    }

    #[inline(always)]
    pub fn place(&self, class: &Class, span: usize, slot: usize) -> Place<'_> {
        let start = self.span_start(span) + class.offset_of(slot);
        Place { span, slot, start, record: &self.records[span * MAX_SLOTS + slot] }
    }

    #[inline(always)]
    fn shape(&self, span: usize) -> Option<(&Class, usize)> {
        let shape = self.shapes.get(span)?.load(Acquire) as usize;
        Some((self.classes.all.get(shape & 0xff)?, shape >> 8))
    }

    /// The used slot that holds this address.
    #[inline(always)]
    pub fn locate(&self, address: u64) -> Option<Place<'_>> {
        let offset = address.wrapping_sub(self.base);
        let span = usize::try_from(offset / SPAN).ok()?;
        let (class, used) = self.shape(span)?;
        let slot = class.slot_at(offset % SPAN).filter(|&slot| slot < used)?;
        Some(self.place(class, span, slot))
    }

    /// The closest blocks of this span that start at or below the address, and above it.
    pub fn neighbours(&self, address: u64) -> [Option<Block>; 2] {
        /// How far to look past slots that hold nothing.
        const REACH: usize = 2 * BIN_SLOTS;
        let offset = address.wrapping_sub(self.base);
        let span = (offset / SPAN) as usize;
        let Some((class, used)) = self.shape(span) else { return [None; 2] };
        let above = class.slot_at(offset % SPAN).map_or(0, |slot| slot + 1).min(used);
        let block = |slot| self.block(class, span, slot);
        [(0..above).rev().take(REACH).find_map(block), (above..used).take(REACH).find_map(block)]
    }

    #[inline]
    fn block(&self, class: &Class, span: usize, slot: usize) -> Option<Block> {
        let place = self.place(class, span, slot);
        place.record.block(place.start)
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        let shapes = (0..self.span_count.load(Relaxed)).filter_map(|span| Some((span, self.shape(span)?)));
        shapes.flat_map(move |(span, (class, used))| (0..used).filter_map(move |slot| self.block(class, span, slot)))
    }

    /// Fills an empty bin with at least one slot.
    pub fn refill(&self, memory: &impl Memory, class: usize, bin: &mut Bin) -> Option<()> {
        let most = (BATCH_BYTES / self.classes.all[class].stride) as usize;
        let wanted = (2usize << bin.fills.min(5)).min(most).min(BIN_SLOTS);
        bin.fills = bin.fills.saturating_add(1);
        let slots = &mut bin.slots[..wanted];
        let pool = &mut *self.lock();
        let (span, len) = match pool.reusable[class].front() {
            Some(span) => (span, pool.take_freed(span, slots)),
            None => self.take_unused(pool, memory, class, slots)?,
        };
        (bin.span, bin.next, bin.len) = (span as u32, 0, len as u8);
        Some(())
    }

    fn take_unused<M: Memory>(
        &self,
        pool: &mut Pool,
        memory: &M,
        class_index: usize,
        out: &mut [u16],
    ) -> Option<(usize, usize)> {
        let class = &self.classes.all[class_index];
        let index = match pool.growing[class_index] {
            Some(index) => index as usize,
            None if M::HAS_THIN_AREA && pool.thin_classes & 1 << class_index == 0 => {
                pool.thin_classes |= 1 << class_index;
                pool.thin_classes.count_ones() as usize - 1
            }
            None => self.open_span(pool)?,
        };
        let span = &mut pool.spans[index];
        let slots = span.used_slots as usize..(span.used_slots as usize + out.len()).min(class.slots as usize);
        for (out, slot) in out.iter_mut().zip(slots.clone()) {
            *out = slot as u16;
            self.records[index * MAX_SLOTS + slot].clear();
        }
        span.class = class_index as u8;
        span.used_slots = slots.end as u32;
        pool.growing[class_index] = (span.used_slots < class.slots).then_some(index as u32);

        // Carve ahead, so that an overflow which jumps over the last guard zone is caught too.
        let carved = (class.offset_of(slots.end + 1) + PAGE).next_multiple_of(PAGE).min(SPAN);
        if carved > span.carved.into() {
            let start = self.span_start(index);
            memory.carved(start + u64::from(span.carved)..start + carved);
            span.carved = carved as u32;
        }
        self.shapes[index].store(span.used_slots << 8 | class_index as u32, Release);
        Some((index, slots.len()))
    }

    fn open_span(&self, pool: &mut Pool) -> Option<usize> {
        if let Some(index) = pool.empty.pop_back(pool.spans) {
            pool.empty_count -= 1;
            return Some(index);
        }
        pool.discarded.pop_back(pool.spans).or_else(|| {
            let index = self.span_count.load(Relaxed);
            (index < pool.spans.len()).then(|| self.span_count.fetch_add(1, Relaxed))
        })
    }

    /// Makes a slot available again. Its record stays until the slot is reused.
    #[inline]
    pub fn recycle(&self, pool: &mut Pool, index: usize, slot: usize) {
        pool.free_bits[index * BITMAP_WORDS + slot / 64] |= 1 << (slot % 64);
        let span = &mut pool.spans[index];
        span.free_slots += 1;
        let class = usize::from(span.class);
        if span.free_slots == self.classes.all[class].slots {
            pool.retire(index);
        } else if !span.listed && span.free_slots * REUSE_FRACTION >= span.used_slots {
            span.listed = true;
            pool.reusable[class].push_back(pool.spans, index);
        }
    }

    /// Gives back up to `bytes` of empty spans. Done only when memory is wanted elsewhere, since it lowers no peak
    /// otherwise and each page costs a fault to get back.
    pub fn trim(&self, memory: &impl Memory, bytes: u64) {
        let pool = &mut *self.lock();
        for _ in 0..pool.empty_count.saturating_sub(KEPT_EMPTY_SPANS).min(bytes.div_ceil(SPAN) as usize) {
            let Some(index) = pool.empty.pop_front(pool.spans) else { break };
            pool.empty_count -= 1;
            self.shapes[index].store(0, Release);
            let pages = self.span_start(index)..self.span_start(index + 1);
            memory.discard(pages.clone());
            memory.given_back(pages);
            pool.spans[index].carved = 0;
            pool.discarded.push_back(pool.spans, index);
        }
    }
}

impl Pool {
    fn take_freed(&mut self, index: usize, out: &mut [u16]) -> usize {
        let span = &mut self.spans[index];
        let bits = &mut self.free_bits[index * BITMAP_WORDS..][..span.used_slots.div_ceil(64) as usize];
        let count = out.len().min(span.free_slots as usize);
        let mut word = usize::from(span.cursor);
        for out in &mut out[..count] {
            while bits[word] == 0 {
                word = if word + 1 == bits.len() { 0 } else { word + 1 };
            }
            *out = (word * 64) as u16 + bits[word].trailing_zeros() as u16;
            bits[word] &= bits[word] - 1;
        }
        span.cursor = word as u16;
        span.free_slots -= count as u32;
        if span.free_slots == 0 {
            (span.listed, span.cursor) = (false, 0);
            self.reusable[usize::from(span.class)].remove(self.spans, index);
        }
        count
    }

    #[cold]
    fn retire(&mut self, index: usize) {
        let span = &mut self.spans[index];
        self.free_bits[index * BITMAP_WORDS..][..span.used_slots.div_ceil(64) as usize].fill(0);
        (span.free_slots, span.used_slots, span.cursor) = (0, 0, 0);
        if core::mem::take(&mut span.listed) {
            self.reusable[usize::from(span.class)].remove(self.spans, index);
        }
        self.empty.push_back(self.spans, index);
        self.empty_count += 1;
    }
}
