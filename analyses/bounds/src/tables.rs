//! A thread's tables, and the code that uses them.
//!
//! The first has the tags of pointers in memory: `[key, tag]`, under a key made of the pointer and its address. The second
//! caches the extent of objects: `[tag, start, end, loaded]`. The end of an object that is gone is 0. Both are direct-mapped.
//! The third has a byte for each doubt, which is set once the doubt is settled for its likeliest variable.
//! The fourth has the tags that optimised functions were given, and the fifth those of the pointers that they came by later.

use crate::tags::{MOST_OBJECTS, START, START_BITS};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::Thread;
use vakt_ir::BinaryOp::{Add, And, Compare, Mul, Or, ShiftRight, Sub, Xor};
use vakt_ir::{Code, Comparison, Op, Place, Pointer, Test, Value};

const EACH: u32 = 512 << 10;
const SETTLED: u32 = 2 * EACH;
const ARGUMENTS: u32 = SETTLED + MOST_OBJECTS as u32;
const RECORD_SIZE: u32 = 128;
const SOURCES: u32 = ARGUMENTS + EACH;
const SOURCE_SIZE: u32 = 32;
pub const MOST_SOURCES: u32 = 2 * EACH / SOURCE_SIZE;
pub const TABLE_SIZE: usize = (SOURCES + MOST_SOURCES * SOURCE_SIZE) as usize;
/// A source's record begins with the stack pointer at its function's entry, or 0 if it has no tag. These words follow.
pub const TAG: u16 = 8;
pub const PADDED_SIZE: u16 = 16;
pub const SIZE_KNOWN: u16 = 24;
/// The word of an object's entry that has its tag once optimised code has read that from memory.
const LOADED: u16 = 24;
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

/// Each kind of code sees only the tags that its own kind has stored, since it does not know when the other's go stale.
#[derive(Clone, Copy)]
pub enum Keys {
    Plain = 0x61c8_8647,
    Optimised = 0x2545_f491,
}

/// The entry for a pointer at an address, and the key that tells it from others there. The pointer is scrambled, or
/// two of each that lie equally far apart would have the same sum.
fn entry_and_key(code: &mut Code, keys: Keys, pointer: Value, at: Pointer) -> (Place, Value) {
    let scrambled = code.binary(Mul, pointer, keys as u64);
    let address = code.address(at, 0);
    let key = code.binary(Add, scrambled, address);
    (pointer_entry(code, address), key)
}

/// Of the pointer that the access with this number reads.
pub fn load_tag(code: &mut Code, keys: Keys, number: u8) -> Value {
    let pointer = code.load(Place::Memory(Pointer::Access(number), 0), 8);
    let (entry, key) = entry_and_key(code, keys, pointer.into(), Pointer::Access(number));
    code.lookup(entry, key)
}

/// Takes the entry for a pointer that is to be stored, and gives the place for its tag.
pub fn claim(code: &mut Code, keys: Keys, at: Pointer, pointer: Value) -> Place {
    let (entry, key) = entry_and_key(code, keys, pointer, at);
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

/// Where the record of the source with this number lies. Those of other functions may lie there too.
pub fn source_record(number: u32) -> u32 {
    SOURCES + number % MOST_SOURCES * SOURCE_SIZE
}

/// The tag that optimised code has found beside a pointer in memory, if the pointer is seen to lie in its object. Not every
/// store sets a tag, so the same address may since have been stored as the start of what follows.
pub fn if_inside(code: &mut Code, tag: Value, pointer: Value) -> Value {
    let entry = object_entry(code, tag);
    code.store(entry.plus(LOADED), 8, tag);
    let start = code.binary(And, tag, START);
    let past_start = code.binary(Add, start, 1);
    let end = code.variable(past_start);
    code.when(Test::CompareWith(Comparison::Equal, tag, entry), |code| {
        let cached = code.load(entry.plus(16), 8);
        code.assign(end, cached.into());
    });
    let is_before_end = code.binary(Compare(Comparison::Below), pointer, end);
    let tag = code.select(is_before_end, tag, Value::ZERO);
    let is_before_start = code.binary(Compare(Comparison::Below), pointer, start);
    code.select(is_before_start, Value::ZERO, tag)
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

/// The same for the bytes that one register points to, of which another has the number.
pub fn break_if_argument_fits(code: &mut Code, tag: Value, [pointer, length]: [u16; 2]) {
    let entry = object_entry(code, tag);
    code.when(Test::CompareWith(Comparison::Equal, tag, entry), |code| {
        let first = code.register(pointer, 8);
        code.when(Test::CompareWith(Comparison::NotBelow, first, entry.plus(8)), |code| {
            let end = code.load(entry.plus(16), 8);
            code.when(Test::Compare(Comparison::Below, first, end.into()), |code| {
                let (room, length) = (code.binary(Sub, end, first), code.register(length, 8));
                code.when(Test::Compare(Comparison::NotBelow, room, length), |code| code.push(Op::Break));
            });
        });
    });
}

pub struct Tables(&'static [AtomicU64]);

impl Tables {
    pub fn new(thread: &Thread) -> Self {
        Self(thread.table())
    }

    pub fn word(&self, offset: u64) -> u64 {
        self.0[offset as usize / 8].load(Relaxed)
    }

    pub fn set_word(&self, offset: u64, value: u64) {
        self.0[offset as usize / 8].store(value, Relaxed);
    }

    fn object(&self, tag: u64) -> &[AtomicU64] {
        &self.0[(EACH / 8 + ((tag >> OBJECT_FOLD ^ tag) as u32 & OBJECT_MASK)) as usize..][..4]
    }

    /// Empty if the object is gone.
    #[inline]
    pub fn extent(&self, tag: u64) -> Option<Range<u64>> {
        let entry = self.object(tag);
        (entry[0].load(Relaxed) == tag).then(|| entry[1].load(Relaxed)..entry[2].load(Relaxed))
    }

    /// Whether optimised code has read the tag from memory.
    pub fn was_loaded(&self, tag: u64) -> bool {
        self.object(tag)[usize::from(LOADED / 8)].load(Relaxed) == tag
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
