//! The words of a frame in which Clang keeps a variable's address across a call.
//!
//! What is loaded from one names the variable, as the instruction that formed the address did.

use crate::linear::{self, Linear};
use crate::locals::Locals;
use vakt_ir::flow::{Effect, Flow};
use vakt_ir::{Anchor, Cells, Instruction};

/// The offsets of the words that belong to no variable, and are given nothing but an address that has just been formed.
pub fn of_addresses(code: &[(Instruction, Flow)], locals: &Locals) -> Vec<i32> {
    let is_address = |sum: &Linear| match sum.is_constant() {
        true => locals.module.range().contains(&(sum.constant as u64)),
        false => sum.is_in_frame() && !sum.is_indexed(),
    };
    let (mut formed, mut spills, mut others) = (Cells::NONE, Vec::new(), Vec::new());
    for (instruction, flow) in code {
        for effect in flow.effects() {
            let Effect::Store { access, value, .. } = *effect else { continue };
            let Anchor::Frame(offset) = instruction.accesses()[usize::from(access)].anchor else { continue };
            let is_formed = !(Linear::of(flow, value).cells & formed).is_empty();
            if is_formed { &mut spills } else { &mut others }.push(offset);
        }
        let addresses = linear::results(flow).filter(|(_, sum)| is_address(sum));
        formed = addresses.fold(formed & !instruction.writes, |formed, (cell, _)| formed | Cells::one(cell));
    }
    others.sort_unstable();
    spills.retain(|offset| {
        let start = i64::from(*offset);
        others.binary_search(offset).is_err()
            && !locals.is_named(&(start..start + 8))
            && !locals.may_be_temporary(start)
    });
    spills
}
