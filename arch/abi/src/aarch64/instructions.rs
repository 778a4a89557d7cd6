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

/// An optimiser puts other work among the steps of the prologue, and may put a way out before it.
pub fn optimised_frame_depths(code: &[u8]) -> [Option<u64>; 2] {
    let mut depth = 0u64;
    let frame = words(code).find_map(|word| {
        let immediate = u64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
        let signed = |low: u32, width: u32| i64::from((word << (32 - low - width)) as i32 >> (32 - width));
        let lowering = match word {
            // `add x29, sp, OFFSET`
            _ if word & 0xff80_03ff == 0x9100_03fd => return Some(depth.checked_sub(immediate)),
            // `sub sp, sp, SIZE`, and an `stp` or an `str` of eight-byte registers that moves the stack pointer.
            _ if word & 0xff80_03ff == 0xd100_03ff => immediate as i64,
            _ if [0xa980_03e0, 0x6d80_03e0].contains(&(word & 0xffc0_03e0)) => -8 * signed(15, 7),
            _ if word & 0xfbe0_0fe0 == 0xf800_0fe0 => -signed(12, 9),
            _ => 0,
        };
        depth = depth.wrapping_add_signed(lowering);
        None
    });
    [None, frame.flatten()]
}

pub fn system_call_function(number: u32) -> [u8; 12] {
    let words = [SET_NUMBER | number << 5, SYSTEM_CALL, RETURN];
    core::array::from_fn(|at| words[at / 4].to_le_bytes()[at % 4])
}

pub fn failing_function(error: u8) -> [u8; 8] {
    (u64::from(RETURN) << 32 | u64::from(SET_NEGATIVE_RESULT | u32::from(error - 1) << 5)).to_le_bytes()
}
