//! The program's registers, seen as one flat file of bytes.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not, Range};

/// A set of cells. A cell is a register, part of one, or a group of rare ones: whatever is worth a bit of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cells(pub u64);

impl Cells {
    pub const NONE: Self = Self(0);

    pub const fn one(index: usize) -> Self {
        Self(1 << index)
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn indexes(self) -> impl Iterator<Item = usize> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let index = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(index)
        })
    }
}

impl BitOr for Cells {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Cells {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Cells {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for Cells {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// The facts about a processor and its calling convention that tools need. Registers are offsets into the file.
#[derive(Debug)]
pub struct Machine {
    pub file_size: u16,
    /// The bytes of each cell: a multiple of eight, aligned to eight, and empty for a cell that is not in use.
    pub cells: [Range<u16>; 64],
    /// The cells of the general registers.
    pub general: Cells,
    /// Those and the conditions: the cells that nearly every block touches.
    pub scalar: Cells,
    /// The cells that a function must leave as it found them.
    pub preserved: Cells,
    pub stack_pointer: u16,
    pub frame_pointer: u16,
    pub arguments: [u16; 6],
    pub result: u16,
    pub syscall_number: u16,
    pub syscall_arguments: [u16; 6],
    /// How many bytes below the stack pointer a function may use.
    pub red_zone: u16,
}

impl Machine {
    /// The cell that holds this byte of the file.
    pub fn cell_of(&self, offset: u16) -> Cells {
        self.cells.iter().position(|cell| cell.contains(&offset)).map_or(Cells::NONE, Cells::one)
    }
}

/// The values in a stopped thread's registers.
pub trait RegisterFile {
    /// Copies bytes of one register. A condition reads as 0 or 1.
    fn read(&self, offset: u16, into: &mut [u8]);

    fn word(&self, offset: u16) -> u64 {
        let mut bytes = [0; 8];
        self.read(offset, &mut bytes);
        u64::from_le_bytes(bytes)
    }
}
