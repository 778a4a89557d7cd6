//! The stack of every allocation and release, exact without frame pointers and at a fraction of the cost of unwinding.
//!
//! Unwinding is slow because each step waits for the one before. But its outcome depends only on a few words of the
//! stack, and from one call site and stack pointer these are nearly always at the same places. So a thread remembers
//! those places, hashes the words that are there now, and looks the hash up. Only a stack that is new is unwound.

use crate::modules::{self, MODULES};
use crate::program::{self, load};
use crate::settings::flags;
use crate::sys::{self, PAGE};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_heap::{StackId, Stacks};
use vakt_symbols::{Basis, Unwinder};

const MOST_FRAMES: usize = 128;
const MOST_WORDS: usize = 60;
const SHAPES: usize = 256;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
/// A hash's top 16 bits choose its entry, which holds the next 34 above a stack's id.
const INDEX_BITS: u32 = 16;
const ID_MASK: u64 = (1 << 30) - 1;

static KNOWN: [AtomicU64; 1 << INDEX_BITS] = [const { AtomicU64::new(0) }; _];
static HAS_KNOWN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
static STACKS: OnceLock<Stacks> = OnceLock::new();

pub fn start() -> Option<()> {
    STACKS.set(Stacks::new::<crate::heap::Pages>()?).ok()
}

pub fn stacks() -> &'static Stacks {
    STACKS.get().unwrap_or_else(|| sys::give_up("the runtime was called before it had started"))
}

/// For when modules have come or gone, after which the same words may unwind differently.
pub fn forget() {
    if HAS_KNOWN.swap(false, Relaxed) {
        KNOWN.iter().filter(|entry| entry.load(Relaxed) != 0).for_each(|entry| entry.store(0, Relaxed));
    }
}

/// A function of the allocator, at its first instruction.
#[derive(Clone, Copy)]
pub struct Call {
    pub entry: u64,
    pub sp: u64,
    pub fp: u64,
}

impl Call {
    /// All that can be had without unwinding.
    pub fn short_stack(self) -> StackId {
        stacks().intern(&[self.entry, load(self.sp)])
    }
}

/// Where the words lie that decided the latest stack from one site.
struct Shape {
    sp: u64,
    seed: u64,
    /// All ones if the frame pointer's own value counts.
    fp_mask: u64,
    len: usize,
    /// In words from `sp`. The rest are 0.
    offsets: [u16; MOST_WORDS],
}

impl Shape {
    #[inline(always)]
    fn hash(&self, call: Call) -> u64 {
        let mix = |hash: u64, word: u64| hash.rotate_left(11).wrapping_add(word.wrapping_mul(ODD));
        let mut hash = mix(self.seed ^ call.entry, call.fp & self.fp_mask);
        for offsets in self.offsets.as_chunks::<4>().0.iter().take(self.len.div_ceil(4)) {
            hash = offsets.iter().fold(hash, |hash, &offset| mix(hash, load(call.sp + 8 * u64::from(offset))));
        }
        (hash ^ hash >> 32).wrapping_mul(ODD)
    }

    /// Returns `None` if this cannot be remembered.
    fn note(&mut self, basis: Basis, call: Call, stack: &Range<u64>) -> Option<()> {
        match basis {
            // The walk ends there, whatever it holds.
            Basis::Word(address) if address < call.sp || address > stack.end - 8 => {}
            Basis::Word(address) => {
                let distance = Some(address - call.sp).filter(|distance| distance % 8 == 0)?;
                *self.offsets.get_mut(self.len)? = u16::try_from(distance / 8).ok()?;
                self.len += 1;
                self.seed = (self.seed.rotate_left(29) ^ distance).wrapping_mul(ODD);
            }
            Basis::FramePointer => self.fp_mask = u64::MAX,
            Basis::Undescribed(_) => {}
            Basis::Other => return None,
        }
        Some(())
    }
}

#[inline(always)]
fn entry_and_tag(hash: u64) -> (&'static AtomicU64, u64) {
    (&KNOWN[(hash >> (64 - INDEX_BITS)) as usize], (hash << INDEX_BITS | 1 << 30) & !ID_MASK)
}

/// One thread's part. It is all zero bytes when new.
pub struct Capturer {
    shapes: [Shape; SHAPES],
    unwinder: Option<Box<Unwinder>>,
}

impl Capturer {
    #[inline(always)]
    pub fn capture(&mut self, call: Call, stack: Range<u64>) -> StackId {
        let site = ((load::<u64>(call.sp) ^ call.sp << 8).wrapping_mul(ODD) >> 56) as usize % SHAPES;
        let shape = &self.shapes[site];
        if shape.sp == call.sp {
            let (entry, tag) = entry_and_tag(shape.hash(call));
            let id = entry.load(Relaxed) ^ tag;
            if id <= ID_MASK {
                return StackId(id as u32);
            }
        }
        self.unwind(call, stack, site)
    }

    /// For a thread that has ended: the next has another stack.
    pub fn reset(&mut self) {
        self.shapes.iter_mut().filter(|shape| shape.sp != 0).for_each(|shape| shape.sp = 0);
    }

    #[inline(never)]
    fn unwind(&mut self, call: Call, stack: Range<u64>, site: usize) -> StackId {
        let is_own_stack = stack.contains(&call.sp);
        // A fiber's stack ends somewhere above, so each page of it is tried first.
        let mut readable = call.sp..if is_own_stack { stack.end } else { (call.sp + 1).next_multiple_of(PAGE) };
        let read = |address: u64| {
            if address >= readable.start && address <= readable.end - 8 {
                return Some(load(address));
            }
            let word = if is_own_stack { None } else { program::word(address) }?;
            readable = address / PAGE * PAGE..(address + 8).next_multiple_of(PAGE);
            Some(word)
        };

        let mut shape = Shape { sp: call.sp, seed: call.sp.wrapping_mul(ODD), fp_mask: 0, len: 0, offsets: [0; _] };
        let (mut can_be_remembered, mut undescribed) = (is_own_stack, None);
        let note = |basis| {
            can_be_remembered = can_be_remembered && shape.note(basis, call, &stack).is_some();
            if let Basis::Undescribed(address) = basis {
                undescribed = Some(address)
                    .filter(|&address| MODULES.find(address).is_none_or(|it| !it.is_loaded()))
                    .or(undescribed);
            }
        };
        let mut frames = [0; MOST_FRAMES];
        let frames = &mut frames[..(flags().malloc_context_size as usize).clamp(2, MOST_FRAMES)];
        let unwinder = self.unwinder.get_or_insert_default();
        let depth = unwinder.unwind_noting(&MODULES, (call.entry, call.sp, call.fp), read, frames, note);
        if undescribed.is_some() && modules::refresh() {
            return self.unwind(call, stack, site);
        }

        let id = stacks().intern(&frames[..depth]);
        if can_be_remembered {
            let (entry, tag) = entry_and_tag(shape.hash(call));
            entry.store(tag | u64::from(id.0), Relaxed);
            if !HAS_KNOWN.load(Relaxed) {
                HAS_KNOWN.store(true, Relaxed);
            }
            self.shapes[site] = shape;
        }
        id
    }
}
