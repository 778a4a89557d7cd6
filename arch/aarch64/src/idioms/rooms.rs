//! The steps of `alloca`, and of making a variable-length array.

use crate::registers::SP;
use crate::word::Word;
use vakt_ir::idiom::{RoomSize, RoomStep};

/// A size is rounded up by adding this much first.
const PADDING: u64 = 15;
/// `-fstack-clash-protection` puts a loop of probes between the steps, of fewer instructions than this.
const LONGEST_PROBE: usize = 20;

/// `add xd, sp, OFFSET`
fn copies_stack_pointer(word: Word) -> bool {
    word.matches(0xffc0_03e0, 0x9100_03e0) && word.rd() != SP
}

/// `lsr` or `lsl`.
fn is_shift(word: Word) -> bool {
    word.matches(0xffc0_0000, 0xd340_0000)
}

/// GCC rounds the size up by two shifts, lowers the stack pointer, and then aligns the copy that is made at `at`.
fn by_gcc(words: &[Word], at: usize) -> Option<Vec<(usize, RoomStep)>> {
    let [copy, add, steps @ ..] = &words[at..] else { return None };
    let works_on_copy = |word: &Word| word.rd() == copy.rd() && word.rn() == copy.rd();
    (add.matches(0xffc0_0000, 0x9100_0000) && works_on_copy(add)).then_some(())?;
    let shifts = steps.iter().take(2).take_while(|&it| is_shift(*it) && works_on_copy(it)).count();
    let (cell, ready) = (copy.rd().into(), Some(at + 2 + shifts).filter(|&it| it < words.len())?);
    let lowering = words[at.checked_sub(1)?];
    if lowering.matches(0xffc0_03ff, 0xd100_03ff) && shifts == 2 {
        return Some(vec![(ready, RoomStep::Start { cell, size: RoomSize::Bytes(lowering.bits(21, 10).into()) })]);
    }
    let mut before = (0..at).rev().take(LONGEST_PROBE).take_while(|&it| !words[it].matches(0xfc00_0000, 0x9400_0000));
    // `sub sp, sp, xm`, and `lsr xd, xn, 4` before it.
    before.find(|&it| words[it].matches(0xffe0_ffff, 0xcb20_63ff))?;
    let rounding = before.find(|&it| words[it].matches(0xffff_fc00, 0xd344_fc00))?;
    let size = RoomStep::Size { cell: words[rounding].rn().into(), padding: PADDING };
    Some(vec![(rounding, size), (ready, RoomStep::Start { cell, size: RoomSize::Noted })])
}

/// Clang rounds the size up by a mask, takes it from the copy that is made at `at`, and makes that the stack pointer.
fn by_clang(words: &[Word], at: usize) -> Option<Vec<(usize, RoomStep)>> {
    let [copy, lower, _, ..] = words[at..] else { return None };
    (lower.matches(0xdfe0_fc00, 0xcb00_0000) && lower.rn() == copy.rd()).then_some(())?;
    let rounding = (0..at).rev().take(4).find(|&it| words[it].rd() == lower.rm())?;
    // `and xd, xn, -16`, perhaps without high bits that are known to be 0.
    words[rounding].matches(0xffff_0000, 0x927c_0000).then(|| {
        let size = RoomStep::Size { cell: words[rounding].rn().into(), padding: PADDING };
        vec![(rounding, size), (at + 2, RoomStep::Start { cell: lower.rd().into(), size: RoomSize::Noted })]
    })
}

/// Each step, with the index of the instruction that it comes just before.
pub fn find(words: &[Word]) -> Vec<(usize, RoomStep)> {
    let copies = (0..words.len()).filter(|&at| copies_stack_pointer(words[at]));
    copies.filter_map(|at| by_gcc(words, at).or_else(|| by_clang(words, at))).flatten().collect()
}
