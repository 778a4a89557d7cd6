//! The few instructions that are recognised, or written, without a decoder.

/// Whether `code` begins with the `rt_sigreturn` system call, to which signal handlers return.
pub fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05") || code.starts_with(b"\xb8\x0f\0\0\0\x0f\x05")
}

pub const LONGEST_CALL: usize = 7;

/// Whether `code` could end with a call instruction.
pub fn ends_with_call(code: &[u8]) -> bool {
    (0..code.len()).any(|start| match code[start..] {
        [0xe8, _, _, _, _] => true,
        [0xff, modrm, ref rest @ ..] if modrm >> 3 & 7 == 2 => {
            let (mode, has_sib) = (modrm >> 6, modrm >> 6 != 3 && modrm & 7 == 4);
            let base = if has_sib { rest.first().map_or(0, |sib| sib & 7) } else { modrm & 7 };
            let displacement = match (mode, base) {
                (0, 5) | (2, _) => 4,
                (1, _) => 1,
                _ => 0,
            };
            rest.len() == usize::from(has_sib) + displacement
        }
        _ => false,
    })
}

/// Each place in `code`, which lies at `start`, that could be a direct call: its address and its target.
pub fn direct_calls(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    code.windows(5).zip(0..).filter_map(move |(bytes, offset)| {
        let [0xe8, a, b, c, d] = *bytes else { return None };
        let at = start.wrapping_add(offset);
        Some((at, at.wrapping_add(5).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())))
    })
}

/// The same for direct jumps, with or without a condition.
pub fn direct_jumps(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..code.len()).zip(start..).filter_map(|(offset, at)| {
        let (length, distance) = match code[offset..] {
            [0xeb | 0x70..=0x7f, distance, ..] => (2, i32::from(distance as i8)),
            [0xe9, a, b, c, d, ..] => (5, i32::from_le_bytes([a, b, c, d])),
            [0x0f, 0x80..=0x8f, a, b, c, d, ..] => (6, i32::from_le_bytes([a, b, c, d])),
            _ => return None,
        };
        Some((at, at.wrapping_add(length).wrapping_add_signed(distance.into())))
    })
}

/// Whether `code` begins with a call that is direct, or through a word at a fixed address.
pub fn starts_with_call(code: &[u8]) -> bool {
    matches!(code, [0xe8, ..] | [0xff, 0x15, ..])
}

/// Each place in `code` that could call or jump through a word at a fixed address: its own address and the word's.
pub fn slot_branches(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    code.windows(6).zip(start..).filter_map(|(bytes, at)| {
        let [0xff, 0x15 | 0x25, a, b, c, d] = *bytes else { return None };
        Some((at, at.wrapping_add(6).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())))
    })
}

/// Whether a function with this code begins by saving the frame pointer and setting its own.
pub fn sets_frame_pointer(code: &[u8]) -> bool {
    const BRANCH_TARGET: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    code.strip_prefix(BRANCH_TARGET).unwrap_or(code).starts_with(&[0x55, 0x48, 0x89, 0xe5])
}

/// The code of a function that makes this system call with its own arguments.
pub fn system_call_function(number: u32) -> [u8; 8] {
    let [a, b, c, d] = number.to_le_bytes();
    // `mov eax, NUMBER; syscall; ret`
    [0xb8, a, b, c, d, 0x0f, 0x05, 0xc3]
}

/// The code of a function that returns this error number, negated.
pub fn failing_function(error: u8) -> [u8; 8] {
    // `mov rax, -ERROR; ret`
    [0x48, 0xc7, 0xc0, error.wrapping_neg(), 0xff, 0xff, 0xff, 0xc3]
}

/// How far below its frame's base an unoptimised function keeps the stack pointer and the frame pointer, where that is known.
pub fn frame_depths(_code: &[u8]) -> [Option<u64>; 2] {
    [None, Some(0)]
}

/// The same for an optimised function.
pub fn optimised_frame_depths(code: &[u8]) -> [Option<u64>; 2] {
    frame_depths(code)
}
