//! Recognises a stack that has been seen before, exactly without frame pointers and at a fraction of the cost of a walk.
//!
//! A walk is slow because each step waits for the one before. But its outcome depends only on a few words of the stack,
//! and from one call site and stack pointer these are nearly always at the same places. So a thread remembers those
//! places, hashes the words that are there now, and looks the hash up. Only a stack that is new is walked.

use super::Basis;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_abi::frames::LINK_REGISTER;

const MOST_WORDS: usize = 60;
const SHAPES: usize = 256;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
/// A hash's top 16 bits choose its entry, which holds the next 33 above a stack's id.
const INDEX_BITS: u32 = 16;
const ID_BITS: u32 = 30;

/// Where a walk starts. The stack pointer lies in the thread's own stack, which can be read from there up.
#[derive(Clone, Copy)]
pub struct WalkStart {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, or 0 on a processor that has none.
    pub link: u64,
    /// Changes when modules come or go, after which the same words may unwind differently.
    pub generation: u64,
}

/// The ids, below 2^30, of the stacks that any thread has seen lately.
pub struct KnownStacks([AtomicU64; 1 << INDEX_BITS]);

impl Default for KnownStacks {
    fn default() -> Self {
        Self::new()
    }
}

impl KnownStacks {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    #[inline(always)]
    fn entry_and_tag(&self, hash: u64) -> (&AtomicU64, u64) {
        (&self.0[(hash >> (64 - INDEX_BITS)) as usize], (hash << INDEX_BITS >> ID_BITS | 1) << ID_BITS)
    }
}

/// Where the words lie that decided one walk.
#[derive(Clone, Copy)]
pub struct StackShape {
    /// 0 if the walk cannot be remembered.
    sp: u64,
    seed: u64,
    /// All ones if the frame pointer's own value counts.
    fp_mask: u64,
    len: usize,
    /// In words from `sp`. The rest are 0.
    offsets: [u16; MOST_WORDS],
}

impl StackShape {
    /// It knows nothing until it has been told each [`Basis`] of the walk.
    pub fn new(sp: u64, stack: &Range<u64>) -> Self {
        let sp = if stack.contains(&sp) { sp } else { 0 };
        Self { sp, seed: sp.wrapping_mul(ODD), fp_mask: 0, len: 0, offsets: [0; _] }
    }

    #[inline]
    pub fn note(&mut self, basis: Basis, stack: &Range<u64>) {
        match basis {
            Basis::Word(address) if (self.sp..stack.end.saturating_sub(7)).contains(&address) => {
                let distance = address - self.sp;
                match (self.offsets.get_mut(self.len), u16::try_from(distance / 8)) {
                    (Some(offset), Ok(words)) if distance.is_multiple_of(8) => *offset = words,
                    _ => return self.sp = 0,
                }
                self.len += 1;
                self.seed = (self.seed.rotate_left(29) ^ distance).wrapping_mul(ODD);
            }
            Basis::FramePointer => self.fp_mask = u64::MAX,
            // A walk that leaves the stack has followed a register that is no frame pointer, and finds nothing there.
            Basis::Word(_) | Basis::Undescribed(_) => {}
            Basis::Other => self.sp = 0,
        }
    }

    #[inline(always)]
    fn hash(&self, start: WalkStart, load: impl Fn(u64) -> u64) -> u64 {
        let mix = |hash: u64, word: u64| hash.rotate_left(11).wrapping_add(word.wrapping_mul(ODD));
        let mut hash =
            mix(mix(self.seed ^ start.pc ^ start.link.rotate_left(32), start.generation), start.fp & self.fp_mask);
        for offsets in self.offsets.as_chunks::<4>().0.iter().take(self.len.div_ceil(4)) {
            hash = offsets.iter().fold(hash, |hash, &offset| mix(hash, load(start.sp + 8 * u64::from(offset))));
        }
        (hash ^ hash >> 32).wrapping_mul(ODD)
    }
}

/// One thread's latest shape for each site. It is all zero bytes when new.
pub struct StackShapes {
    by_site: [StackShape; SHAPES],
    /// Its walks start anywhere in a function, and not at the entry.
    is_within_functions: bool,
}

impl Default for StackShapes {
    fn default() -> Self {
        Self { by_site: [StackShape::new(0, &(0..0)); _], is_within_functions: false }
    }
}

impl StackShapes {
    pub fn within_functions() -> Self {
        Self { is_within_functions: true, ..Self::default() }
    }

    /// At the entry of a function, the return address tells its callers apart. Further in, its place may hold
    /// anything, and nearby instructions have the same shape.
    #[inline(always)]
    fn site(&self, WalkStart { pc, sp, link, .. }: WalkStart, load: impl Fn(u64) -> u64) -> usize {
        let place = if self.is_within_functions {
            pc >> 8
        } else if LINK_REGISTER.is_some() {
            link
        } else {
            load(sp)
        };
        ((place ^ sp << 8).wrapping_mul(ODD) >> 56) as usize % SHAPES
    }

    /// `load` is asked for the word at the stack pointer, and for words of the stack that a shape was made for.
    #[inline(always)]
    pub fn recall(&self, known: &KnownStacks, start: WalkStart, load: impl Fn(u64) -> u64 + Copy) -> Option<u32> {
        let shape = Some(&self.by_site[self.site(start, load)]).filter(|shape| shape.sp == start.sp)?;
        let (entry, tag) = known.entry_and_tag(shape.hash(start, load));
        let id = entry.load(Relaxed) ^ tag;
        (id >> ID_BITS == 0).then_some(id as u32)
    }

    pub fn remember(
        &mut self,
        known: &KnownStacks,
        (start, shape): (WalkStart, &StackShape),
        id: u32,
        load: impl Fn(u64) -> u64 + Copy,
    ) {
        if shape.sp == start.sp && id >> ID_BITS == 0 {
            let (entry, tag) = known.entry_and_tag(shape.hash(start, load));
            entry.store(tag | u64::from(id), Relaxed);
            self.by_site[self.site(start, load)] = *shape;
        }
    }

    /// For when another thread, with another stack, takes these over.
    pub fn clear(&mut self) {
        self.by_site.iter_mut().filter(|shape| shape.sp != 0).for_each(|shape| shape.sp = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_recalled_only_while_all_that_decided_it_is_the_same() {
        static KNOWN: KnownStacks = KnownStacks::new();
        let (stack, start) = (0x1000..0x2000, WalkStart { pc: 5, sp: 0x1800, fp: 7, link: 0, generation: 0 });
        let (mut shapes, mut shape) = (StackShapes::default(), StackShape::new(start.sp, &stack));
        [0x1800, 0x1840].into_iter().for_each(|address| shape.note(Basis::Word(address), &stack));
        let changed_at = |changed: u64| move |address: u64| address + u64::from(address == changed);
        shapes.remember(&KNOWN, (start, &shape), 42, changed_at(0));
        assert_eq!(shapes.recall(&KNOWN, WalkStart { fp: 8, ..start }, changed_at(0x1808)), Some(42));
        assert_eq!(shapes.recall(&KNOWN, start, changed_at(0x1840)), None);
        assert_eq!(shapes.recall(&KNOWN, WalkStart { pc: 6, ..start }, changed_at(0)), None);
        assert_eq!(shapes.recall(&KNOWN, WalkStart { generation: 1, ..start }, changed_at(0)), None);
    }
}
