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
}

impl Heuristic {
    pub const ALL: [Self; 4] = [Self::StdString, Self::Length64, Self::NewArray, Self::MultipleInheritance];

    /// Its name in `--leak-check-heuristics`.
    pub fn name(self) -> &'static str {
        ["stdstring", "length64", "newarray", "multipleinheritance"][self as usize]
    }

    fn explains(self, memory: &impl Inspect, start: u64, size: u64, offset: u64) -> Option<bool> {
        let word = |offset| read(memory, start + offset);
        Some(match self {
            Self::StdString => offset == 3 * WORD && word(WORD)? == size - offset - 1 && word(0)? <= word(WORD)?,
            Self::Length64 => offset == WORD && word(0)? == size - WORD,
            Self::NewArray => offset == WORD && (size - WORD).checked_rem(word(0)?)? == 0,
            Self::MultipleInheritance => is_vtable(memory, word(offset)?) && is_vtable(memory, word(0)?),
        })
    }
}

/// A set of heuristics: `collect` one from an iterator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heuristics(u8);

impl Heuristics {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self((1 << Heuristic::ALL.len()) - 1);

    pub(super) fn explain(self, memory: &impl Inspect, start: u64, size: u64, offset: u64) -> Option<Heuristic> {
        let mut chosen = Heuristic::ALL.into_iter().filter(|&heuristic| self.0 & 1 << heuristic as u8 != 0);
        chosen.find(|heuristic| heuristic.explains(memory, start, size, offset) == Some(true))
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

/// Whether the first entry that is not null points to code. Null stands for the destructors of an abstract class.
fn is_vtable(memory: &impl Inspect, address: u64) -> bool {
    let mut entries = (0..4).map_while(|entry| read(memory, address.checked_add(entry * WORD)?));
    entries.find(|&entry| entry != 0).is_some_and(|entry| memory.is_code(entry))
}
