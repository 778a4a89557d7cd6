//! What a block is formed from.

use crate::block::ONLY_RETURN;
use std::ops::Range;

/// Executable memory around the block.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    /// Whether it comes from a file and cannot change. Other code is not looked into.
    pub settled: bool,
    /// The linkage stubs of its module.
    pub stubs: &'a [Range<u64>],
}

impl<'a> Source<'a> {
    /// A function that does nothing.
    pub fn only_return(start: u64) -> Self {
        Self { start, bytes: &ONLY_RETURN, settled: true, stubs: &[] }
    }

    pub(crate) fn from(&self, pc: u64) -> Option<&'a [u8]> {
        self.bytes.get(usize::try_from(pc.checked_sub(self.start)?).ok()?..)
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The block ends at the conditional branch with this number.
    pub branches: usize,
    /// Whether anything will be added, and so needs to know about the flags.
    pub flags: bool,
    /// Whether flags may be wanted after a return, or by a function that is called through a pointer.
    pub calls_keep_flags: bool,
}
