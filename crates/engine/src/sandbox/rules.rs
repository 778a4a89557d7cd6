//! Classic BPF, as far as seccomp allows it. A rule is the eight bytes of a `struct sock_filter`.

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_DIV, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_LDX,
    BPF_LEN, BPF_LSH, BPF_MEM, BPF_MUL, BPF_OR, BPF_RET, BPF_RSH, BPF_ST, BPF_STX, BPF_SUB, BPF_X, BPF_XOR,
    SECCOMP_RET_ALLOW,
};
use std::ops::Range;
use vakt_abi::linux::AUDIT_ARCH;
use vakt_syscalls::Args;

/// In a return, that it gives the accumulator; in a move between the two registers, that it goes to the accumulator.
const RETURNS_ACCUMULATOR: u32 = 0x10;
const TO_ACCUMULATOR: u32 = 0x80;
// Offsets in the `struct seccomp_data`.
const ARCH: u32 = 4;
const ADDRESS_LOW: u32 = 8;
const ADDRESS_HIGH: u32 = 12;

/// What a filter reads: a `struct seccomp_data`.
pub struct Subject([u64; 8]);

impl Subject {
    pub fn new(number: i64, next_pc: u64, &[a, b, c, d, e, f]: &Args) -> Self {
        Self([u64::from(number as u32) | u64::from(AUDIT_ARCH) << 32, next_pc, a, b, c, d, e, f])
    }
}

/// The filter's answer. `None` if it divides by zero, or is one that the kernel would have refused.
pub fn run(rules: &[u64], subject: &Subject) -> Option<u32> {
    let (mut a, mut x, mut scratch, mut next) = (0_u32, 0_u32, [0; 16], 0);
    loop {
        let rule = *rules.get(next)?;
        let (code, [if_true, if_false], k) =
            (u32::from(rule as u16), [16, 24].map(|at| (rule >> at) as u8), (rule >> 32) as u32);
        let (operation, operand) = (code & 0xf0, if code & BPF_X == 0 { k } else { x });
        let load = |scratch: &[u32; 16]| match code & 0xe0 {
            BPF_ABS => Some((subject.0.get(k as usize / 8)? >> (k % 8 * 8)) as u32),
            BPF_MEM => scratch.get(k as usize).copied(),
            BPF_LEN => Some(size_of::<Subject>() as u32),
            _ => Some(k),
        };
        next += 1;
        match code & 7 {
            BPF_LD => a = load(&scratch)?,
            BPF_LDX => x = load(&scratch)?,
            BPF_ST => *scratch.get_mut(k as usize)? = a,
            BPF_STX => *scratch.get_mut(k as usize)? = x,
            BPF_ALU => a = calculate(operation, a, operand)?,
            BPF_JMP if operation == BPF_JA => next += k as usize,
            BPF_JMP => next += usize::from(if holds(operation, a, operand) { if_true } else { if_false }),
            BPF_RET => return Some(if code & RETURNS_ACCUMULATOR == 0 { k } else { a }),
            _ if code & TO_ACCUMULATOR != 0 => a = x,
            _ => x = a,
        }
    }
}

fn calculate(operation: u32, a: u32, b: u32) -> Option<u32> {
    Some(match operation {
        BPF_ADD => a.wrapping_add(b),
        BPF_SUB => a.wrapping_sub(b),
        BPF_MUL => a.wrapping_mul(b),
        BPF_DIV => a.checked_div(b)?,
        BPF_OR => a | b,
        BPF_AND => a & b,
        BPF_XOR => a ^ b,
        BPF_LSH => a.wrapping_shl(b),
        BPF_RSH => a.wrapping_shr(b),
        _ => a.wrapping_neg(),
    })
}

fn holds(comparison: u32, a: u32, b: u32) -> bool {
    match comparison {
        BPF_JEQ => a == b,
        BPF_JGT => a > b,
        BPF_JGE => a >= b,
        _ => a & b != 0,
    }
}

/// Whether one of the rules returns this action as a constant.
pub fn may_return(rules: &[u64], action: u32) -> bool {
    rules
        .iter()
        .any(|&rule| u32::from(rule as u16) == BPF_RET && (rule >> 32) as u32 & libc::SECCOMP_RET_ACTION_FULL == action)
}

const fn rule(code: u32, k: u32) -> u64 {
    code as u64 | (k as u64) << 32
}

const fn jump(comparison: u32, k: u32, if_true: u8, if_false: u8) -> u64 {
    rule(BPF_JMP | comparison, k) | (if_true as u64) << 16 | (if_false as u64) << 24
}

const fn load(offset: u32) -> u64 {
    rule(BPF_LD | BPF_ABS, offset)
}

const ALLOW: u64 = rule(BPF_RET, SECCOMP_RET_ALLOW);
/// A filter may count on the accumulator starting as 0.
const CLEAR: u64 = rule(BPF_LD | BPF_IMM, 0);

/// The filter, applied only to calls in another architecture's convention, which the engine does not see.
pub fn dormant(rules: &[u64]) -> Vec<u64> {
    [&[load(ARCH), jump(BPF_JEQ, AUDIT_ARCH, 0, 1), ALLOW, CLEAR], rules].concat()
}

/// The filter, applied to every call but those from the `exempt` addresses. Of those, `judged` is not exempt.
pub fn exempting(exempt: Range<u64>, judged: u64, rules: &[u64]) -> Vec<u64> {
    let mut all = Vec::new();
    // A rule compares 32 bits at a time.
    for part in [exempt.start..judged, judged + 1..exempt.end].into_iter().filter(|part| !part.is_empty()) {
        for high in part.start >> 32..=(part.end - 1) >> 32 {
            let (first, last) = (part.start.max(high << 32), (part.end - 1).min(high << 32 | u64::from(u32::MAX)));
            all.extend([load(ADDRESS_HIGH), jump(BPF_JEQ, high as u32, 0, 4), load(ADDRESS_LOW)]);
            all.extend([jump(BPF_JGE, first as u32, 0, 2), jump(BPF_JGT, last as u32, 1, 0), ALLOW]);
        }
    }
    [&all[..], &[CLEAR], rules].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_exempt_addresses_pass() {
        let (middle, gives_accumulator) = (0x7f01_0000_0000, rule(BPF_RET | RETURNS_ACCUMULATOR, 0));
        let (exempt, judged) = (middle - 20..middle + 20, middle + 5);
        let rules = exempting(exempt.clone(), judged, &[gives_accumulator]);
        for address in (middle - 30..middle + 30).chain([middle - (1 << 32), middle + (1 << 32)]) {
            let expected = if exempt.contains(&address) && address != judged { SECCOMP_RET_ALLOW } else { 0 };
            assert_eq!(run(&rules, &Subject::new(1, address, &[0; 6])), Some(expected), "{address:#x}");
        }
    }
}
