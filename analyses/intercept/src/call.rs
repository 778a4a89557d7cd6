//! One call of an allocation function, with its arguments by meaning.

use vakt_engine::Thread;
use vakt_heap::Family;
use vakt_libc::allocators::{Action, Parameter, ROWS, Row};

/// A row of the table of allocators, or a place at which a stand-in resumes. It fits the argument of a helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocatorFunction(pub u8);

/// The function is the program's own, and so must still run.
const OWN: u8 = 0x80;
const _: () = assert!(ROWS.len() <= AllocatorFunction::WITNESS.0 as usize);

#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub row: &'static Row,
    pub family: Family,
    pub block: u64,
    pub size: Option<u64>,
    pub count: Option<u64>,
    pub old_size: Option<u64>,
    pub alignment: Option<u64>,
    pub destination: Option<u64>,
    pub clears: bool,
}

/// The commonest kinds of function. None has more than two arguments.
#[derive(Clone, Copy)]
pub(crate) enum Usual {
    Allocate,
    AllocateArray,
    Reallocate,
    Release { is_sized: bool },
}

impl Usual {
    #[inline(always)]
    pub fn of(row: &Row) -> Option<Self> {
        match (row.action, row.parameters) {
            (Action::Allocate, [Parameter::Size]) => Some(Self::Allocate),
            (Action::Allocate, [Parameter::Count, Parameter::Size]) => Some(Self::AllocateArray),
            (Action::Reallocate, [Parameter::Block, Parameter::Size]) => Some(Self::Reallocate),
            (Action::Release, [Parameter::Block]) => Some(Self::Release { is_sized: false }),
            (Action::Release, [Parameter::Block, Parameter::Size]) => Some(Self::Release { is_sized: true }),
            _ => None,
        }
    }
}

impl AllocatorFunction {
    /// The entry of a function that must allocate, and may do so from a pool.
    pub(crate) const WITNESS: Self = Self(OWN - 3);
    /// The rest of a call that failed, once the address of `errno` is known.
    pub(crate) const SET_ERROR: Self = Self(OWN - 2);
    /// The rest of a call of the program's own allocator, once that has returned.
    pub(crate) const RETURNED: Self = Self(OWN - 1);

    pub(crate) fn replaced(row: usize) -> Self {
        Self(row as u8)
    }

    pub(crate) fn own(row: usize) -> Self {
        Self(row as u8 | OWN)
    }

    pub(crate) fn is_own(self) -> bool {
        self.0 & OWN != 0
    }

    #[inline]
    pub(crate) fn row(self) -> Option<&'static Row> {
        ROWS.get(usize::from(self.0 & !OWN))
    }

    pub fn argument_count(self) -> usize {
        self.row().map_or(0, |row| row.parameters.len())
    }

    /// Whether its result is a new block, or a null pointer.
    #[inline]
    pub fn gives_block(self) -> bool {
        let Some(row) = self.row() else { return self == Self::RETURNED };
        matches!(row.action, Action::Allocate | Action::AllocatePages(_) | Action::Reallocate)
            && !matches!(row.parameters[0], Parameter::Destination | Parameter::Place)
    }
}

impl Call {
    /// With no argument.
    #[inline(always)]
    pub fn bare(row: &'static Row) -> Self {
        let [size, count, old_size, alignment, destination] = [None; 5];
        let Row { family, clears, .. } = *row;
        Self { row, family, block: 0, size, count, old_size, alignment, destination, clears }
    }

    /// At the function's entry.
    #[inline(always)]
    pub fn new(row: &'static Row, thread: &Thread) -> Self {
        const CLEAR_FLAG: u64 = 0x40;
        let mut call = Self::bare(row);
        for (index, parameter) in row.parameters.iter().enumerate() {
            let value = thread.argument(index);
            match parameter {
                Parameter::Block => call.block = value,
                Parameter::Size => call.size = Some(value),
                Parameter::Count => call.count = Some(value),
                Parameter::OldSize => call.old_size = Some(value),
                Parameter::Alignment => call.alignment = Some(value),
                Parameter::Destination => call.destination = Some(value),
                Parameter::Place => {
                    (call.destination, call.block) = (Some(value), thread.memory().word(value).unwrap_or(0));
                }
                Parameter::Flags => (call.alignment, call.clears) = (Some(1 << (value & 63)), value & CLEAR_FLAG != 0),
                Parameter::Arena => {}
            }
        }
        call
    }

    /// The size of the block that is asked for.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.size.unwrap_or(0).saturating_mul(self.count.unwrap_or(1))
    }

    /// Spells out the alignment and size that `valloc` and `pvalloc` imply.
    pub fn in_whole_pages(self) -> Self {
        let Action::AllocatePages(whole) = self.row.action else { return self };
        let page = vakt_pages::page_size();
        let size = self.size.map(|size| size.checked_next_multiple_of(if whole { page } else { 1 }).unwrap_or(size));
        Self { alignment: Some(page), size, ..self }
    }

    /// What a release says of its block, or a reallocation of its old one.
    pub fn as_release(self) -> Self {
        match self.row.action {
            Action::Reallocate => Self { size: self.old_size, alignment: self.old_size.and(self.alignment), ..self },
            _ => self,
        }
    }

    /// As `--trace-malloc` shows it, up to the result.
    pub fn spelled(row: &Row, thread: &Thread) -> String {
        let spell = |(index, parameter)| match (parameter, thread.argument(index)) {
            (&Parameter::Block | &Parameter::Destination | &Parameter::Place | &Parameter::Arena, address) => {
                format!("0x{address:X}")
            }
            (_, number) => number.to_string(),
        };
        format!("{}({})", row.name(), Vec::from_iter(row.parameters.iter().enumerate().map(spell)).join(","))
    }
}
