//! Whether a function can return anywhere but to its caller.

use vakt_ir::Instruction;

pub fn is_certain<'a>(path: impl Iterator<Item = &'a Instruction>) -> bool {
    unimplemented!()
}
