//! What a compiler's own instruction sequences mean, in a function that has a frame pointer and was not optimised.
//!
//! Such a function touches its frame for the program and for the compiler, and makes room on the stack in several steps.
//! The sequences differ between processors, so the back end recognises them and says only what they come to.

use std::ops::Range;

/// Offsets are from the frame pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FrameIdioms {
    /// The saved registers and the return address.
    pub linkage: Range<i64>,
    /// The stack protector's word.
    pub canary: Option<i64>,
    /// The instructions that may touch those two on purpose.
    pub bookkeeping: Vec<u64>,
    /// What holds just before the instruction at each address.
    pub rooms: Vec<(u64, RoomStep)>,
    /// The instructions were restated in terms of a frame pointer that is really this register plus this much.
    pub base: Option<(u16, i32)>,
    /// The instructions that end a frame without restoring the frame pointer.
    pub ends: Vec<u64>,
    /// How many instructions set a restated frame up.
    pub prologue: usize,
}

/// A step in making room for `alloca` or for a variable-length array. Registers are given by their cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoomStep {
    /// The register holds the size, and this much more.
    Size { cell: usize, padding: u64 },
    /// The stack pointer is where the room will end.
    End,
    /// The register holds the room's start.
    Start { cell: usize, size: RoomSize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoomSize {
    /// As the last [`RoomStep::Size`] had it.
    Noted,
    /// Up to the last [`RoomStep::End`].
    UpToEnd,
    Bytes(u64),
}
