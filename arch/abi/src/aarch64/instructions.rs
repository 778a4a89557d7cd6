//! The few instructions that are recognised, or written, without a decoder.

use super::prologue::Prologue;

const SYSTEM_CALL: u32 = 0xd400_0001;
const RETURN: u32 = 0xd65f_03c0;
/// `mov x8, 0` and `mov x0, -1`. The constant goes in from bit 5.
const SET_NUMBER: u32 = 0xd280_0008;
const SET_NEGATIVE_RESULT: u32 = 0x9280_0000;

pub(super) fn words(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes))
}

fn is_direct_call(word: u32) -> bool {
    word >> 26 == 0b10_0101
}

pub fn is_signal_return(code: &[u8]) -> bool {
    words(code).take(2).eq([SET_NUMBER | super::linux::numbers::__NR_rt_sigreturn << 5, SYSTEM_CALL])
}

pub const LONGEST_CALL: usize = 4;

pub fn ends_with_call(code: &[u8]) -> bool {
    // `blr`, with or without pointer authentication.
    let is_indirect_call = |word: u32| word & 0xfeff_f000 == 0xd63f_0000;
    code.last_chunk().map(|&last| u32::from_le_bytes(last)).is_some_and(|it| is_direct_call(it) || is_indirect_call(it))
}

pub fn direct_calls(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    let calls = words(code).zip((start..).step_by(4)).filter(|&(word, _)| is_direct_call(word));
    calls.map(|(word, at)| (at, at.wrapping_add_signed(((word << 6) as i32 >> 4).into())))
}

pub fn direct_jumps(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    let jumps = words(code).zip((start..).step_by(4)).filter(|&(word, _)| word >> 26 == 0b00_0101);
    jumps.map(|(word, at)| (at, at.wrapping_add_signed(((word << 6) as i32 >> 4).into())))
}

pub fn starts_with_call(code: &[u8]) -> bool {
    words(code).next().is_some_and(is_direct_call)
}

pub fn slot_branches(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    // A linkage stub's `adrp x16, PAGE` and `ldr x17, [x16, OFFSET]`.
    let pairs = words(code).zip(words(code).skip(1)).zip((start..).step_by(4));
    pairs.filter(|&((first, second), _)| first & 0x9f00_001f == 0x9000_0010 && second & 0xffc0_03ff == 0xf940_0211).map(
        |((first, second), at)| {
            let pages = ((first << 8) as i32 >> 13 << 2) | (first >> 29 & 3) as i32;
            (at, (at & !0xfff).wrapping_add_signed(i64::from(pages) << 12) + u64::from(second >> 10 & 0xfff) * 8)
        },
    )
}

/// A leaf sets none, but its stack pointer serves as well.
pub fn sets_frame_pointer(code: &[u8]) -> bool {
    Prologue::of(code).is_some()
}

pub fn frame_depths(code: &[u8]) -> [Option<u64>; 2] {
    Prologue::of(code).map_or([None; 2], |prologue| [prologue.stack, prologue.frame])
}

pub fn system_call_function(number: u32) -> [u8; 12] {
    let words = [SET_NUMBER | number << 5, SYSTEM_CALL, RETURN];
    core::array::from_fn(|at| words[at / 4].to_le_bytes()[at % 4])
}

pub fn failing_function(error: u8) -> [u8; 8] {
    (u64::from(RETURN) << 32 | u64::from(SET_NEGATIVE_RESULT | u32::from(error - 1) << 5)).to_le_bytes()
}
