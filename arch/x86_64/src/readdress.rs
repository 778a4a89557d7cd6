//! Gives one of the program's instructions another address for its operand in memory.

use crate::assembler::{Assembler, Memory};
use iced_x86::{EncodingKind, Instruction};

/// Operand size, `lock` and the two repeats. The other prefixes concern only the address.
const KEPT_PREFIXES: [u8; 4] = [0x66, 0xf0, 0xf2, 0xf3];
const ADDRESS_PREFIXES: [u8; 7] = [0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x67];

fn is_rex(byte: u8) -> bool {
    byte & 0xf0 == 0x40
}

/// How many bytes the operand takes that starts with these.
fn operand_length(bytes: &[u8]) -> usize {
    let (mode, has_index_byte) = (bytes[0] >> 6, bytes[0] & 7 == 4);
    let base = bytes[usize::from(has_index_byte)] & 7;
    let displacement = if mode == 2 || mode == 0 && base == 5 { 4 } else { usize::from(mode) };
    1 + usize::from(has_index_byte) + displacement
}

impl Assembler {
    /// Adds the instruction in `bytes` with `base + displacement` for its address, and its index if that is a vector.
    /// The base is a register that needs no prefix.
    pub(crate) fn readdressed(&mut self, instruction: &Instruction, bytes: &[u8], base: u8, displacement: i64) {
        let is_prefix = |byte: &u8| KEPT_PREFIXES.contains(byte) || ADDRESS_PREFIXES.contains(byte) || is_rex(*byte);
        let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(|byte| is_prefix(byte)).count());
        // Of a prefix that is repeated the last counts, and `rex` counts only just before the opcode.
        for (at, prefix) in prefixes.iter().enumerate() {
            if KEPT_PREFIXES.contains(prefix) && !prefixes[at + 1..].contains(prefix) {
                self.byte(*prefix);
            }
        }
        let rex = prefixes.last().copied().filter(|&last| is_rex(last));
        let (address, is_vsib) = (Memory::at(base, displacement), instruction.is_vsib());
        let names_register = !matches!(rest[0], 0xa0..=0xa3 | 0xd7);
        rex.into_iter().for_each(|rex| self.byte(rex & if names_register { !3 } else { !7 }));
        let head = match (instruction.encoding(), rest) {
            // The moves that take a whole address as an immediate have twins that take an operand.
            (EncodingKind::Legacy, [opcode @ 0xa0..=0xa3, ..]) => {
                self.byte(opcode ^ 0x2a);
                return self.operand(0, address);
            }
            // `xlat` has no operand to change, and is a load of `al` from an address that the caller has worked out.
            (EncodingKind::Legacy, [0xd7, ..]) => {
                self.byte(0x8a);
                return self.operand(0, address);
            }
            (EncodingKind::Legacy, [0x0f, 0x38 | 0x3a, ..]) | (EncodingKind::VEX, [0xc5, ..]) => 3,
            (EncodingKind::Legacy | EncodingKind::D3NOW, [0x0f, ..]) => 2,
            (EncodingKind::Legacy, _) => 1,
            (EncodingKind::EVEX, _) => 5,
            _ => 4,
        };
        let (head, operand) = rest.split_at(head);
        let start = self.bytes.len();
        self.raw(head);
        if head.len() > 3 {
            // The high bits of the base and the index, which these prefixes invert.
            self.bytes[start + 1] |= if is_vsib { 0x20 } else { 0x60 };
        }
        // A short displacement would be scaled under AVX-512.
        self.byte(0x80 | operand[0] & 0x38 | if is_vsib { 4 } else { base });
        if is_vsib {
            self.byte(operand[1] & !7 | base);
        }
        self.dword(displacement as u32);
        self.raw(&operand[operand_length(operand)..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iced_x86::{Decoder, Mnemonic, OpKind, Register};

    /// All that the instruction says, but for its address.
    fn essence(it: &Instruction) -> impl PartialEq + std::fmt::Debug + use<> {
        let operands = (0..it.op_count()).map(|at| (it.op_kind(at), it.op_register(at), it.try_immediate(at).ok()));
        let prefixes = (it.has_lock_prefix(), it.has_rep_prefix(), it.has_repne_prefix());
        let lanes =
            (it.op_mask(), it.zeroing_masking(), it.is_vsib().then(|| (it.memory_index(), it.memory_index_scale())));
        (it.mnemonic(), it.memory_size(), Vec::from_iter(operands), prefixes, lanes)
    }

    #[test]
    fn only_the_address_changes() {
        const STARTS: [&[u8]; 10] = [
            &[],
            &[0x64],
            &[0x65, 0x66],
            &[0x67, 0x0f],
            &[0xf3, 0x4f],
            &[0x66, 0x0f, 0x38],
            &[0xc4],
            &[0xc5],
            &[0x62],
            &[0x8f],
        ];
        let (mut state, mut mnemonics) = (1_u128, std::collections::HashSet::new());
        for round in 0..1_000_000 {
            state = state.wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645).wrapping_add(1);
            let bytes = [STARTS[round % STARTS.len()], &state.to_be_bytes()].concat();
            let old = Decoder::new(64, &bytes, 0).decode();
            let is_special = old.is_invalid() || old.mnemonic() == Mnemonic::Xlatb;
            if is_special || old.op_kinds().all(|kind| kind != OpKind::Memory) {
                continue;
            }
            let (mut code, base, displacement) =
                (Assembler::default(), [0, 1, 2, 3, 5, 6, 7][round % 7], round as i64 - 9);
            code.readdressed(&old, &bytes[..old.len()], base, displacement);
            let new = Decoder::new(64, &code.bytes, 0).decode();
            assert_eq!((new.len(), essence(&new)), (code.bytes.len(), essence(&old)), "{bytes:02x?}");
            let index = if new.is_vsib() { Register::None } else { new.memory_index() };
            assert_eq!(
                (new.segment_prefix(), new.memory_base(), index, new.memory_displacement64() as i64),
                (Register::None, Register::RAX + u32::from(base), Register::None, displacement),
                "{bytes:02x?}"
            );
            mnemonics.insert(old.mnemonic());
        }
        assert!(mnemonics.len() > 700, "{}", mnemonics.len());
    }
}
