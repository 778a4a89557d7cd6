//! The summary of an instruction: the registers and memory that it touches, and where it goes next.

use crate::flow::Flow;
use crate::{Cells, Exclusive, Order, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AccessKind {
    #[default]
    Read,
    Write,
    /// A read, then a write of the same bytes.
    Modify,
}

/// Which bytes an access touches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    /// `size` bytes at the address.
    #[default]
    Plain,
    /// Some of the `size` bytes at the address, chosen at run time. See [`Piece`].
    Masked,
    /// Pieces at addresses that are worked out at run time; the access has no address of its own.
    Scattered,
    /// One piece of any length, in elements of `size` bytes: the source or destination of a block copy or fill.
    Repeated,
}

/// What is known about an address before the program runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Anchor {
    #[default]
    Unknown,
    /// This far from where the stack pointer stood before the instruction.
    Stack(i32),
    /// This far from the register that is the frame pointer, in functions that have one.
    Frame(i32),
    /// This far from the general register in this cell, which is neither of those.
    Register(u8, i32),
    /// An index is added to the stack pointer.
    StackIndexed,
    Fixed(u64),
    /// This far from the thread's own storage.
    ThreadLocal(i32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub kind: AccessKind,
    pub shape: Shape,
    pub size: u16,
    pub anchor: Anchor,
    /// The general registers that decide which bytes are touched, apart from the stack pointer.
    pub address_cells: Cells,
    /// Those of them that are multiplied.
    pub scaled_cells: Cells,
    /// The constant part of the address.
    pub displacement: i64,
    /// The rest of an address that has an index, unless there is more to it.
    pub sum: Option<Sum>,
}

/// `base + index * scale`, of the general registers in these cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum {
    pub base: Option<u8>,
    pub index: u8,
    pub scale: u8,
}

/// A run of bytes that an access really touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub address: u64,
    pub size: u64,
    /// Where these bytes lie in the value that is loaded or stored.
    pub offset: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StackChange {
    #[default]
    None,
    /// The stack pointer moves by this many bytes; a negative number grows the stack.
    By(i32),
    /// It becomes the frame pointer plus this many bytes.
    ToFrame(i32),
    /// It moves by an amount known at run time, on the same stack.
    Adjusted,
    /// It gets a new value, which may be on another stack.
    Replaced,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Control {
    #[default]
    Next,
    /// Goes to this address or to the next instruction.
    Branch(u64),
    /// The target is `None` when it is worked out at run time.
    Jump(Option<u64>),
    Call(Option<u64>),
    Return,
    Syscall,
    /// A request from the program to the engine or the tool.
    ClientRequest,
    /// The engine carries the instruction out, or it raises a signal.
    Engine,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Instruction {
    pub pc: u64,
    pub length: u8,
    /// Leaves out the stack pointer, as does `writes`.
    pub reads: Cells,
    pub writes: Cells,
    /// The back end knows that it does not read the stack pointer.
    pub ignores_stack_pointer: bool,
    pub stack: StackChange,
    pub control: Control,
    /// An atomic read-modify-write, or a fence if it has no access.
    pub atomic: bool,
    pub order: Order,
    pub exclusive: Exclusive,
    /// Whether it works on vector registers.
    pub vector: bool,
    accesses: [Access; 2],
    access_count: u8,
}

impl Instruction {
    #[inline]
    pub fn new(pc: u64, length: u8) -> Self {
        Self { pc, length, ..Self::default() }
    }

    /// Makes it as [`new`](Self::new) would, but leaves the room for accesses as it is.
    #[inline]
    pub fn reset(&mut self, pc: u64, length: u8) {
        *self = Self { accesses: self.accesses, ..Self::new(pc, length) };
    }

    #[inline]
    pub fn next_pc(&self) -> u64 {
        self.pc + u64::from(self.length)
    }

    #[inline]
    pub fn accesses(&self) -> &[Access] {
        &self.accesses[..usize::from(self.access_count)]
    }

    pub fn accesses_mut(&mut self) -> &mut [Access] {
        &mut self.accesses[..usize::from(self.access_count)]
    }

    #[inline]
    pub fn add_access(&mut self, access: Access) {
        self.accesses[usize::from(self.access_count)] = access;
        self.access_count += 1;
    }
}

/// Works out data flow on request, because few instructions need it.
pub trait Describe {
    /// Replaces `flow` with that of the instruction at `index`. Conditions that nothing can read may be left out.
    fn describe(&self, index: usize, flow: &mut Flow);
}

/// Instructions that follow one another in memory. Only a [`Control::Branch`] leaves it before its end.
pub struct Block<'a> {
    pub version: Version,
    pub instructions: &'a [Instruction],
    pub flow: &'a dyn Describe,
}
