//! A thread's tables, and the code that uses them.
//!
//! The first has the tags of pointers in memory: `[key, tag]`, under a key made of the pointer and its address. The second
//! caches the extent of objects: `[tag, start, end, unused]`. The end of an object that is gone is 0. Both are direct-mapped.
//! The third has a byte for each doubt, which is set once the doubt is settled for its likeliest variable.
//! The fourth has the tags that optimised functions were given.

use crate::tags::{MOST_OBJECTS, START, START_BITS};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::Thread;
use vakt_ir::BinaryOp::{Add, Mul, Or, ShiftRight, Xor};
use vakt_ir::{Code, Comparison, Op, Place, Pointer, Test, Value};

const EACH: u32 = 512 << 10;
const SETTLED: u32 = 2 * EACH;
const ARGUMENTS: u32 = SETTLED + MOST_OBJECTS as u32;
const RECORD_SIZE: u32 = 128;
pub const TABLE_SIZE: usize = (ARGUMENTS + EACH) as usize;
/// The bits of a tag that choose its entry, which lies at eight times as much.
const OBJECT_MASK: u32 = EACH / 8 - 4;
/// Higher bits are folded in first, because large blocks all start at round addresses.
const OBJECT_FOLD: u64 = 14;

fn pointer_entry(code: &mut Code, address: Value) -> Place {
    code.entry(0, address, EACH / 2 - 8, 2)
}

fn object_entry(code: &mut Code, start: Value) -> Place {
    let high = code.binary(ShiftRight, start, OBJECT_FOLD);
    let folded = code.binary(Xor, high, start);
    code.entry(EACH, folded, OBJECT_MASK, 8)
}

/// The entry for a pointer at an address, and the key that tells it from others there. The pointer is scrambled, or
/// two of each that lie equally far apart would have the same sum.
fn entry_and_key(code: &mut Code, pointer: Value, at: Pointer) -> (Place, Value) {
    let scrambled = code.binary(Mul, pointer, 0x61c8_8647);
    let address = code.address(at, 0);
    let key = code.binary(Add, scrambled, address);
    (pointer_entry(code, address), key)
}

/// Of the pointer that the access with this number reads.
pub fn load_tag(code: &mut Code, number: u8) -> Value {
    let pointer = code.load(Place::Memory(Pointer::Access(number), 0), 8);
    let (entry, key) = entry_and_key(code, pointer.into(), Pointer::Access(number));
    code.lookup(entry, key)
}

/// Takes the entry for a pointer that is to be stored, and gives the place for its tag.
pub fn claim(code: &mut Code, at: Pointer, pointer: Value) -> Place {
    let (entry, key) = entry_and_key(code, pointer, at);
    code.store(entry, 8, key);
    entry.plus(8)
}

/// Whichever pointer has the entry.
pub fn tag_place(code: &mut Code, at: Pointer) -> Place {
    let address = code.address(at, 0);
    pointer_entry(code, address).plus(8)
}

/// Caches an object's extent, and answers with its tag.
pub fn announce(code: &mut Code, number: u64, start: Value, size: Value) -> Value {
    let entry = object_entry(code, start);
    code.store(entry.plus(8), 8, start);
    let end = code.binary(Add, start, size);
    code.store(entry.plus(16), 8, end);
    let tag = code.binary(Or, start, number << START_BITS);
    code.store(entry, 8, tag);
    tag
}

/// Holds until this thread has seen that the doubt with this number means its likeliest variable.
pub fn is_open(doubt: u64) -> Test {
    Test::Differs { place: Place::Table(SETTLED + doubt as u32), size: 1, byte: u8::MAX }
}

/// The record for the optimised function that starts at this address. Others may share it.
pub fn arguments_record(function: u64) -> Place {
    Place::Table(ARGUMENTS + (function >> 4 ^ function >> 16) as u32 % (EACH / RECORD_SIZE) * RECORD_SIZE)
}

pub fn end_life(code: &mut Code, start: Value) {
    let entry = object_entry(code, start);
    code.store(entry.plus(16), 8, 0);
}

/// Leaves the outermost `If` if the cache shows that the access lies within the tag's object.
pub fn break_if_inside(code: &mut Code, tag: Value, number: u8, size: u16) {
    let entry = object_entry(code, tag);
    code.when(Test::CompareWith(Comparison::Equal, tag, entry), |code| {
        let first = code.address(Pointer::Access(number), 0);
        code.when(Test::CompareWith(Comparison::NotBelow, first, entry.plus(8)), |code| {
            let last = code.binary(Add, first, u64::from(size) - 1);
            code.when(Test::CompareWith(Comparison::Below, last, entry.plus(16)), |code| code.push(Op::Break));
        });
    });
}

pub struct Tables(&'static [AtomicU64]);

impl Tables {
    pub fn new(thread: &Thread) -> Self {
        Self(thread.table())
    }

    fn object(&self, tag: u64) -> &[AtomicU64] {
        &self.0[(EACH / 8 + ((tag >> OBJECT_FOLD ^ tag) as u32 & OBJECT_MASK)) as usize..][..3]
    }

    /// Empty if the object is gone.
    #[inline]
    pub fn extent(&self, tag: u64) -> Option<Range<u64>> {
        let entry = self.object(tag);
        (entry[0].load(Relaxed) == tag).then(|| entry[1].load(Relaxed)..entry[2].load(Relaxed))
    }

    /// The tag that has the entry in the stead of this one, if it has the same start.
    pub fn namesake(&self, tag: u64) -> Option<u64> {
        Some(self.object(tag)[0].load(Relaxed)).filter(|&other| other != tag && (other ^ tag) & START == 0)
    }

    pub fn cache(&self, tag: u64, extent: Range<u64>) {
        self.object(tag)
            .iter()
            .zip([tag, extent.start, extent.end])
            .for_each(|(word, value)| word.store(value, Relaxed));
    }

    pub fn note_settled(&self, doubt: u64) {
        let byte = u64::from(SETTLED) + doubt;
        self.0[byte as usize / 8].fetch_or(0xff << (byte % 8 * 8), Relaxed);
    }

    /// Gives the pointers in memory that have one tag another. It takes some microseconds.
    pub fn replace(&self, old: u64, new: u64) {
        let tags = self.0[..EACH as usize / 8].iter().skip(1).step_by(2);
        tags.filter(|tag| tag.load(Relaxed) == old).for_each(|tag| tag.store(new, Relaxed));
    }
}
