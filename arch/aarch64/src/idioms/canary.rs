//! Finds the stack protector's word. It is a copy of a global, which the function makes first and compares last.

use crate::word::Word;
use vakt_ir::flow::Flow;
use vakt_ir::{AccessKind, Anchor, Control, Instruction};

/// The global's address is formed, and the two words are compared, within this many instructions of a load.
const NEARBY: usize = 4;

/// The offset of the word of the frame that a restated instruction touches, and nothing else.
fn frame_word(instruction: &Instruction, kind: AccessKind) -> Option<i32> {
    let [access] = instruction.accesses() else { return None };
    let Anchor::Frame(offset) = access.anchor else { return None };
    (access.size == 8 && access.kind == kind).then_some(offset)
}

/// The word's offset, and the instructions that store it and check it. `code` has been restated.
pub fn find(code: &[(Instruction, Flow)], words: &[Word]) -> Option<(i64, Vec<u64>)> {
    let global_in = |range: std::ops::Range<usize>| {
        let accesses = code[range.start..range.end.min(code.len())].iter().flat_map(|it| it.0.accesses());
        accesses.map(|access| access.anchor).rfind(|anchor| matches!(anchor, Anchor::Fixed(_)))
    };
    let mut start = (1..code.len()).take_while(|&at| code[at].0.control == Control::Next);
    let (store, offset, global) = start.find_map(|at| {
        let offset = frame_word(&code[at].0, AccessKind::Write)?;
        Some((at, offset, global_in(at.saturating_sub(NEARBY)..at)?))
    })?;
    let is_check = |&at: &usize| {
        // `subs` or `eor`
        let compares = |it: &Word| {
            (it.matches(0xffe0_fc00, 0xeb00_0000) || it.matches(0xffe0_fc00, 0xca00_0000))
                && [it.rn(), it.rm()].contains(&words[at].rd())
        };
        frame_word(&code[at].0, AccessKind::Read) == Some(offset)
            && words[at + 1..].iter().take(NEARBY).any(compares)
            && global_in(at.saturating_sub(NEARBY)..at + NEARBY) == Some(global)
    };
    let checks = Vec::from_iter((store..code.len()).filter(is_check));
    (!checks.is_empty()).then(|| (offset.into(), checks.iter().chain([&store]).map(|&at| code[at].0.pc).collect()))
}
