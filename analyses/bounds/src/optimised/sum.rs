//! Which of a function's roots have been added up in a register.

use std::num::NonZeroU32;

/// An instruction that loads a pointer, calls a function that returns one, or makes room on the stack.
///
/// A register never holds an earlier result of an instruction that is about to run again. The first way to that instruction
/// brings none, and only what holds on all ways counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source(NonZeroU32);

impl Source {
    /// Stands for more than one.
    const SEVERAL: Self = Self(NonZeroU32::MAX);

    pub fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum {
    /// A bit for each argument that is a term, and for each that has gone into the sum in some other way.
    pub whole: u8,
    pub mixed: u8,
    /// The same for sources, as far as there is room.
    pub sources: [Option<Source>; 2],
    pub scaled: Option<Source>,
    /// A term that was spilled, and so may be the distance from another term to something else.
    pub suspect: Option<Source>,
    /// Otherwise any term may be a pointer.
    pub is_number: bool,
    /// The constant that has been added to a root, if nothing else has.
    pub added: Option<i32>,
}

impl Sum {
    pub const NUMBER: Self =
        Self { whole: 0, mixed: 0, sources: [None; 2], scaled: None, suspect: None, is_number: true, added: None };
    const ROOT: Self = Self { is_number: false, added: Some(0), ..Self::NUMBER };

    pub fn argument(index: usize) -> Self {
        Self { whole: 1 << index, ..Self::ROOT }
    }

    pub fn of(source: Source) -> Self {
        Self { sources: [Some(source), None], ..Self::ROOT }
    }

    pub fn spilled(source: Source) -> Self {
        Self { suspect: Some(source), ..Self::of(source) }
    }

    /// The arguments of which one, if any is a pointer, is the pointer that this comes from.
    pub fn arguments(self) -> u8 {
        if self.suspect.is_none() { self.whole & !self.mixed } else { 0 }
    }

    /// The same for sources.
    pub fn sources(self) -> impl Iterator<Item = Source> {
        self.sources.into_iter().flatten().filter(move |&it| self.suspect.is_none_or(|suspect| suspect == it))
    }

    pub fn has_root(self) -> bool {
        self.arguments() != 0 || self.sources().next().is_some()
    }

    pub fn plus_constant(self, constant: i32) -> Self {
        Self { added: self.added.and_then(|added| added.checked_add(constant)), ..self }
    }

    fn has(self, source: Source) -> bool {
        self.sources.contains(&Some(source))
    }

    pub fn plus(self, other: Self) -> Self {
        let only_in = |one: Self, rest: Self| {
            one.sources.into_iter().flatten().filter(move |&it| !rest.has(it) && rest.scaled != Some(it))
        };
        let mut sources = only_in(self, other).chain(only_in(other, self));
        Self {
            whole: self.whole | other.whole,
            mixed: self.mixed | other.mixed | self.whole & other.whole,
            sources: [sources.next(), sources.next()],
            scaled: self.scaled.max(other.scaled),
            suspect: self.suspect.and(other.suspect).map(|_| Source::SEVERAL).or(self.suspect).or(other.suspect),
            is_number: self.is_number && other.is_number,
            added: None,
        }
    }

    pub fn reworked(self, becomes_number: bool) -> Self {
        Self {
            mixed: self.whole | self.mixed,
            scaled: self.sources[0].or(self.sources[1]).or(self.scaled),
            suspect: self.suspect.filter(|_| !becomes_number),
            is_number: self.is_number || becomes_number,
            ..Self::NUMBER
        }
    }

    /// What holds of both. It only ever loses precision, so that the search for origins ends.
    pub fn or(self, other: Self) -> Self {
        let either =
            |one: Option<Source>, other| if one == other { one } else { one.xor(other).or(Some(Source::SEVERAL)) };
        Self {
            whole: self.whole & other.whole,
            mixed: self.mixed | other.mixed | self.whole ^ other.whole,
            sources: self.sources.map(|source| source.filter(|&it| other.has(it))),
            scaled: self.scaled.filter(|_| self.scaled == other.scaled),
            suspect: either(self.suspect, other.suspect),
            is_number: self.is_number && other.is_number,
            added: self.added.filter(|_| self.added == other.added),
        }
    }
}
