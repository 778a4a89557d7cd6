//! What is known of each byte of the program's memory.
//!
//! A shadow byte holds its byte's undefined bits as they are. Four rare patterns stand for something else: a byte that may
//! not be touched, one whose bits and origin are in a side table, and two kinds of defined byte that are watched.

use crate::origin::Origin;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Mutex;
use vakt_engine::{Shadow, lock};

pub const DEFINED: u8 = 0;
pub const UNDEFINED: u8 = 0xff;
/// These four differ in the lowest two bits only, so that one test finds any. The first two are defined, and watched.
pub const GUARD: u8 = 0x54;
pub const DESTROYED: u8 = 0x55;
pub const FORBIDDEN: u8 = 0x56;
pub const ESCAPED: u8 = 0x57;

const CHUNK: usize = 256;
const BYTES_PER_ORIGIN: usize = 4;
const SHARDS: usize = 16;

struct Chunk {
    bits: [u8; CHUNK],
    origins: [Origin; CHUNK / BYTES_PER_ORIGIN],
}

type Shard = FxHashMap<u64, Box<Chunk>>;

pub struct State {
    pub shadow: Shadow,
    /// An entry means something only while its shadow byte is `ESCAPED`, so none is ever removed.
    escaped: [Mutex<Shard>; SHARDS],
}

fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

impl State {
    pub fn new(shadow: Shadow) -> Self {
        Self { shadow, escaped: Default::default() }
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        self.escaped.each_ref().map(lock)
    }

    fn with_chunk<T>(&self, address: u64, work: impl FnOnce(&mut Chunk, usize) -> T) -> T {
        let number = address / CHUNK as u64;
        let mut shard = lock(&self.escaped[(number >> 12) as usize % SHARDS]);
        let fresh = || Box::new(Chunk { bits: [0; CHUNK], origins: [Origin::UNKNOWN; CHUNK / BYTES_PER_ORIGIN] });
        work(shard.entry(number).or_insert_with(fresh), address as usize % CHUNK)
    }

    /// The undefined bits of an `ESCAPED` byte, and their origin.
    pub fn escaped(&self, address: u64) -> (u8, Origin) {
        self.with_chunk(address, |chunk, at| (chunk.bits[at], chunk.origins[at / BYTES_PER_ORIGIN]))
    }

    /// The undefined bits of a byte; `None` if it is forbidden.
    pub fn bits(&self, address: u64) -> Option<u8> {
        match self.shadow.get(address) {
            FORBIDDEN => None,
            GUARD | DESTROYED => Some(DEFINED),
            ESCAPED => Some(self.escaped(address).0),
            bits => Some(bits),
        }
    }

    /// Turns undefined bits into the shadow bytes that stand for them at `address`.
    pub fn encode(&self, address: u64, bytes: &mut [u8], origin: Origin) {
        let escapes = |bits: u8| bits & !3 == GUARD || bits != DEFINED && origin != Origin::UNKNOWN;
        let (first, rest) = bytes.split_at_mut(bytes.len().min(CHUNK - address as usize % CHUNK));
        if first.iter().any(|&bits| escapes(bits)) {
            self.with_chunk(address, |chunk, start| {
                for (at, byte) in (start..).zip(first.iter_mut()).filter(|entry| escapes(*entry.1)) {
                    chunk.bits[at] = std::mem::replace(byte, ESCAPED);
                    chunk.origins[at / BYTES_PER_ORIGIN] = origin;
                }
            });
        }
        if !rest.is_empty() {
            self.encode(address + first.len() as u64, rest, origin);
        }
    }

    /// Sets the undefined bits of a byte, unless it is forbidden.
    pub fn set_bits(&self, address: u64, bits: u8, origin: Origin) {
        if self.shadow.get(address) != FORBIDDEN {
            let mut byte = [bits];
            self.encode(address, &mut byte, origin);
            self.shadow.write(address, &byte);
        }
    }

    #[inline]
    pub fn first_not_defined(&self, range: Range<u64>) -> Option<u64> {
        self.shadow.first_unlike(range.start, length(&range), DEFINED)
    }

    #[inline]
    pub fn first_forbidden(&self, range: Range<u64>) -> Option<u64> {
        self.shadow.find_either(range.start, length(&range), FORBIDDEN, FORBIDDEN)
    }

    /// Skips forbidden bytes.
    pub fn first_undefined(&self, range: Range<u64>) -> Option<u64> {
        self.allowed_runs(range).find_map(|run| self.first_not_defined_or_watched(run))
    }

    #[inline]
    pub fn first_not_defined_or_watched(&self, range: Range<u64>) -> Option<u64> {
        let next = |start: u64| self.first_not_defined(start..range.end);
        let is_watched = |address: u64| matches!(self.shadow.get(address), GUARD | DESTROYED);
        std::iter::successors(next(range.start), |&at| is_watched(at).then(|| next(at + 1))?)
            .find(|&at| !is_watched(at))
    }

    #[inline]
    pub fn first_watched(&self, range: Range<u64>) -> Option<u64> {
        self.shadow.find_either(range.start, length(&range), GUARD, DESTROYED)
    }

    /// Gives the bytes that have one pattern another.
    pub fn replace(&self, mut range: Range<u64>, old: u8, new: u8) {
        while let Some(start) = self.shadow.find_either(range.start, length(&range), old, old) {
            range.start = self.shadow.first_unlike(start, range.end - start, old).unwrap_or(range.end);
            self.fill(start..range.start, new);
        }
    }

    /// The runs of bytes that are not forbidden.
    pub fn allowed_runs(&self, mut rest: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let start = self.shadow.first_unlike(rest.start, length(&rest), FORBIDDEN)?;
            rest.start = self.first_forbidden(start..rest.end).unwrap_or(rest.end);
            Some(start..rest.start)
        })
    }

    #[inline]
    pub fn fill(&self, range: Range<u64>, byte: u8) {
        self.shadow.fill(range.start, length(&range), byte);
    }

    pub fn fill_if_allowed(&self, range: Range<u64>, byte: u8) {
        self.allowed_runs(range).for_each(|run| self.fill(run, byte));
    }

    #[inline]
    pub fn define_if_allowed(&self, range: Range<u64>) {
        if let Some(first) = self.first_not_defined(range.clone()) {
            self.fill_if_allowed(first..range.end, DEFINED);
        }
    }

    /// Copies the state of bytes, forbidden ones too. The ranges may overlap.
    pub fn copy(&self, to: u64, from: u64, length: u64) {
        let next = |start: u64| self.shadow.find_either(start, from + length - start, ESCAPED, ESCAPED);
        let escaped: Vec<_> =
            std::iter::successors(next(from), |&at| next(at + 1)).map(|at| (at - from, self.escaped(at))).collect();
        self.shadow.copy(to, from, length);
        for (offset, (bits, origin)) in escaped {
            self.set_bits(to + offset, bits, origin);
        }
    }
}
