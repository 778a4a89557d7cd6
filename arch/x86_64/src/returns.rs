//! Whether a function that a trace has followed from its call can return anywhere but to its caller.

use vakt_ir::{AccessKind, Anchor, Instruction, StackChange};

/// `path` is all that runs after the call and before the return. It must leave the stack pointer as it found it, and
/// store nothing that could be the return address.
pub fn is_certain<'a>(path: impl Iterator<Item = &'a Instruction>) -> bool {
    let mut sp = 0_i64;
    for instruction in path {
        let is_safe = |access: &vakt_ir::Access| match access.anchor {
            _ if access.kind == AccessKind::Read => true,
            Anchor::Stack(offset) => sp + i64::from(offset) + i64::from(access.size) <= 0,
            Anchor::Fixed(_) | Anchor::ThreadLocal(_) => true,
            _ => false,
        };
        if !instruction.accesses().iter().all(is_safe) {
            return false;
        }
        match instruction.stack {
            StackChange::None => {}
            StackChange::By(bytes) => sp += i64::from(bytes),
            _ => return false,
        }
    }
    sp == 0
}
