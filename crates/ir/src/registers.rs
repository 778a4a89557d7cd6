//! The program's registers, seen as one flat file of bytes.

use crate::{Code, Place, Pointer, Value};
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

    #[inline]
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
    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Cells {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Cells {
    type Output = Self;
    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for Cells {
    type Output = Self;
    #[inline]
    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// Where a call leaves its return address, and where a return takes it from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnAddress {
    /// In the word at the stack pointer, which the call pushes and the return pops.
    OnStack,
    /// In this register, which a function saves if it calls another.
    InRegister(u16),
}

/// The facts about a processor and its calling convention that tools need. Registers are offsets into the file.
///
/// A back end's has an array for `Arguments`, of whatever length; a reference to that passes for a `&Machine`.
#[derive(Debug)]
pub struct Machine<Arguments: ?Sized = [u16]> {
    pub file_size: u16,
    /// The bytes of each cell: a multiple of eight, aligned to eight, and empty for a cell that is not in use.
    pub cells: [Range<u16>; 64],
    /// The cells of the general registers.
    pub general: Cells,
    /// Those and the conditions: the cells that nearly every block touches.
    pub scalar: Cells,
    /// The bytes of the file that [`Op::Register`](crate::Op::Register) can read, besides those.
    pub readable: fn(u16) -> bool,
    /// The cells that a function must leave as it found them.
    pub preserved: Cells,
    pub stack_pointer: u16,
    pub frame_pointer: u16,
    pub return_address: ReturnAddress,
    pub result: u16,
    /// The second word of a result of two.
    pub second_result: u16,
    pub syscall_number: u16,
    pub syscall_arguments: [u16; 6],
    /// How many bytes below the stack pointer a function may use.
    pub red_zone: u16,
    /// The registers of a function's first integer arguments. The others lie on the stack, above what the call pushed.
    pub arguments: Arguments,
}

impl<Arguments: ?Sized> Machine<Arguments> {
    /// How far a call lowers the stack pointer, and a return raises it.
    pub const fn pushed_by_call(&self) -> u8 {
        if matches!(self.return_address, ReturnAddress::OnStack) { 8 } else { 0 }
    }

    /// Adds code that reads the return address, at a function's entry or at its return.
    pub fn load_return_address(&self, code: &mut Code) -> Value {
        match self.return_address {
            ReturnAddress::OnStack => code.load(Place::Memory(Pointer::Register(self.stack_pointer), 0), 8).into(),
            ReturnAddress::InRegister(link) => code.register(link, 8),
        }
    }

    /// The cell that holds this byte of the file.
    #[inline]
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

/// The program's memory, for a back end that lays out a frame. Each answers `None` if the bytes are not there.
pub trait ProgramMemory {
    fn load(&self, address: u64, into: &mut [u8]) -> Option<()>;

    fn store(&self, address: u64, bytes: &[u8]) -> Option<()>;

    fn load_words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.load(address, words.as_flattened_mut()).map(|()| words.map(u64::from_le_bytes))
    }

    fn store_words<const N: usize>(&self, address: u64, words: [u64; N]) -> Option<()> {
        self.store(address, words.map(u64::to_le_bytes).as_flattened())
    }
}
