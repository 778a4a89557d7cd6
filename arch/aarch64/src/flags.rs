//! Which conditions may still be read.

use crate::block::Source;
use crate::word::{Branch, Word};

pub const NZCV: u64 = 0xf << 28;

/// A set of conditions: a bit for each pair, in the order of their encoding.
pub type Conditions = u8;
pub const ALL_CONDITIONS: Conditions = 0x7f;
/// The flags go on to another function. By the calling convention they mean nothing there, but they are kept.
pub const PASSED_ON: Conditions = 0x80;
const CARRY: Conditions = 2;

/// How many instructions are looked at past the end of a block, or at the target of a branch.
const REACH: u32 = 24;

/// Whether the condition with this code holds.
pub fn holds(code: u32, flags: u64) -> bool {
    let [negative, zero, carry, overflow] = [31, 30, 29, 28].map(|bit| flags >> bit & 1 != 0);
    let signed = negative == overflow;
    let first = [zero, carry, negative, overflow, carry && !zero, signed, signed && !zero];
    first.get(code as usize / 2).is_none_or(|&holds| holds != (code % 2 == 1))
}

/// The conditions that an instruction reads, and whether it then sets all the flags anew.
fn flag_use(word: Word) -> (Conditions, bool) {
    let tested = |code: u32| 1 << (code / 2) & ALL_CONDITIONS;
    match word.bits(28, 24) {
        0b1_0001 if !word.bit(23) => (0, word.bit(29)),
        0b0_1011 => (0, word.bit(29)),
        0b1_0010 if !word.bit(23) => (0, word.bits(30, 29) == 3),
        0b0_1010 => (0, word.bits(30, 29) == 3),
        0b1_1010 => match word.bits(23, 21) {
            0 if word.bits(15, 10) == 0 => (CARRY, word.bit(29)),
            0 => (ALL_CONDITIONS, false),
            2 => (tested(word.bits(15, 12)), true),
            4 => (tested(word.bits(15, 12)), false),
            _ => (0, false),
        },
        0b1_1110 if word.matches(0xe020_0000, 0x0020_0000) => match word.bits(11, 10) {
            1 => (tested(word.bits(15, 12)), true),
            3 => (tested(word.bits(15, 12)), false),
            other => (0, other == 0 && word.bits(13, 12) == 2),
        },
        _ if word.branch() == Some(Branch::OnFlags) => (tested(word.bits(3, 0)), false),
        // The system's instructions are rare, and some read the flags or show them to the kernel.
        0b1_0100 | 0b1_0101 if word.bits(31, 29) == 0b110 && !is_hint(word) => (ALL_CONDITIONS, false),
        _ => (0, false),
    }
}

fn is_hint(word: Word) -> bool {
    word.matches(0xffff_f01f, 0xd503_201f)
}

/// What may be read from this instruction on, given what may be after it.
pub fn live_before(word: Word, after: Conditions) -> Conditions {
    let (read, sets_all) = flag_use(word);
    read | if sets_all { 0 } else { after }
}

/// What may be read from `pc` on.
pub fn live_at(source: Source, pc: u64) -> Conditions {
    search(source, pc, &mut if source.settled { REACH } else { 0 })
}

fn search(source: Source, mut pc: u64, budget: &mut u32) -> Conditions {
    let mut live = 0;
    loop {
        let Some(word) = source.from(pc).and_then(Word::at_start_of).filter(|_| *budget > 0) else {
            return ALL_CONDITIONS;
        };
        *budget -= 1;
        let (read, sets_all) = flag_use(word);
        live |= read;
        pc = match word.branch() {
            _ if sets_all => return live,
            Some(Branch::Call) => return live | PASSED_ON,
            Some(Branch::Always) => word.target(Branch::Always, pc),
            Some(branch) => {
                live |= search(source, word.target(branch, pc), budget);
                pc + 4
            }
            None if word.bits(31, 25) == 0b110_1011 => {
                return live | if word.bits(22, 21) == 0 { ALL_CONDITIONS } else { PASSED_ON };
            }
            None => pc + 4,
        };
    }
}
