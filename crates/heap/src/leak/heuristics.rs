//! Layouts in which a correct program keeps only a pointer into the middle of a block.

use super::{Inspect, WORD};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heuristic {
    /// The characters of a reference-counted `std::string`, after its length, capacity and count.
    StdString,
    /// Data after a 64-bit word that holds its length.
    Length64,
    /// The elements of `new T[n]`, after the word that holds `n`.
    NewArray,
    /// A base class other than the first.
    MultipleInheritance,
    /// Data after a short header that records its length, as in many libraries of strings and vectors.
    Header,
    /// A pointer with flags in its low bits. It leads into the middle of another pointer, as no cursor would.
    Tag,
}

/// The block that a pointer leads into, `offset` bytes from its start.
pub(super) struct Target<'a> {
    pub start: u64,
    pub size: u64,
    pub offset: u64,
    /// Whether a value points into some block.
    pub is_pointer: &'a dyn Fn(u64) -> bool,
}

const LONGEST_HEADER: u64 = 32;

impl Heuristic {
    pub const ALL: [Self; 6] =
        [Self::StdString, Self::Length64, Self::NewArray, Self::MultipleInheritance, Self::Header, Self::Tag];

    /// Its name in `--leak-check-heuristics`.
    pub fn name(self) -> &'static str {
        ["stdstring", "length64", "newarray", "multipleinheritance", "header", "tag"][self as usize]
    }

    fn explains(self, memory: &impl Inspect, target: &Target) -> Option<bool> {
        let &Target { start, size, offset, is_pointer } = target;
        let word = |offset| read(memory, start + offset);
        Some(match self {
            Self::StdString => offset == 3 * WORD && word(WORD)? == size - offset - 1 && word(0)? <= word(WORD)?,
            Self::Length64 => offset == WORD && word(0)? == size - WORD,
            Self::NewArray => offset == WORD && (size - WORD).checked_rem(word(0)?)? == 0,
            Self::MultipleInheritance => is_vtable(memory, word(offset)?) && is_vtable(memory, word(0)?),
            Self::Header => offset <= LONGEST_HEADER && header_has_length(memory, start, size, offset)?,
            Self::Tag => offset < WORD && size >= WORD && is_pointer(word(0)?),
        })
    }
}

/// A set of heuristics: `collect` one from an iterator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heuristics(u8);

impl Heuristics {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self((1 << Heuristic::ALL.len()) - 1);

    pub(super) fn explain(self, memory: &impl Inspect, target: &Target) -> Option<Heuristic> {
        let mut chosen = Heuristic::ALL.into_iter().filter(|&heuristic| self.0 & 1 << heuristic as u8 != 0);
        chosen.find(|heuristic| heuristic.explains(memory, target) == Some(true))
    }
}

impl FromIterator<Heuristic> for Heuristics {
    fn from_iter<I: IntoIterator<Item = Heuristic>>(heuristics: I) -> Self {
        Self(heuristics.into_iter().fold(0, |set, heuristic| set | 1 << heuristic as u8))
    }
}

fn read(memory: &impl Inspect, address: u64) -> Option<u64> {
    let range = address..address.checked_add(WORD)?;
    (address.is_multiple_of(WORD) && super::readable(memory, range.clone()) == range).then(|| memory.word(address))
}

/// Whether some number before `offset` is the length of what follows, with or without a terminator, or of the block.
fn header_has_length(memory: &impl Inspect, start: u64, size: u64, offset: u64) -> Option<bool> {
    let mut header = [0; (LONGEST_HEADER + WORD) as usize];
    for (at, word) in (0..offset).step_by(WORD as usize).zip(header.as_chunks_mut().0) {
        *word = read(memory, start + at)?.to_le_bytes();
    }
    let is_length = |number: u64| [size - offset, size - offset - 1, size].contains(&number);
    let fields = [1, 2, 4, 8].into_iter().flat_map(|width| header[..offset as usize].windows(width));
    let mut numbers = fields.map(|field| field.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)));
    // A header of one byte has room for flags only beside the length.
    Some(numbers.any(|number| number != 0 && is_length(number)) || offset == 1 && is_length(u64::from(header[0] >> 3)))
}

/// Whether the first entry that is not null points to code. Null stands for the destructors of an abstract class.
fn is_vtable(memory: &impl Inspect, address: u64) -> bool {
    let mut entries = (0..4).map_while(|entry| read(memory, address.checked_add(entry * WORD)?));
    entries.find(|&entry| entry != 0).is_some_and(|entry| memory.is_code(entry))
}
