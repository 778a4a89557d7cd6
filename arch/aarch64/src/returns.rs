//! Whether a function that a trace has followed from its call can return anywhere but to its caller.

use crate::registers::LINK;
use vakt_ir::{Cells, Instruction};

/// `path` is all that runs after the call and before the return. It must leave the link register alone.
pub fn is_certain<'a>(mut path: impl Iterator<Item = &'a Instruction>) -> bool {
    path.all(|instruction| (instruction.writes & Cells::one(LINK.into())).is_empty())
}
