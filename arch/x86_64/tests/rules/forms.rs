//! Finds every form of instruction by trying the opcodes, and makes random instances of each.

use crate::random::Random;
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, Instruction, OpKind};
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// An instruction's code, and whether it has an operand in memory.
pub type Form = (Code, bool);

/// One encoding of each form.
pub static FORMS: LazyLock<BTreeMap<Form, Vec<u8>>> = LazyLock::new(find_forms);

const LEGACY_PREFIXES: [&[u8]; 7] = [&[], &[0x66], &[0xf2], &[0xf3], &[0x66, 0xf2], &[0x66, 0xf3], &[0x67]];
const ESCAPES: [&[u8]; 4] = [&[], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]];
/// Vector opcodes whose register field picks the operation.
const GROUPS: [u8; 10] = [0x01, 0x02, 0x12, 0x71, 0x72, 0x73, 0xae, 0xc6, 0xc7, 0xf3];
/// `[rbx + rbp]`.
const SIB: u8 = 0x2b;

pub fn decode(bytes: &[u8]) -> Instruction {
    Decoder::new(64, bytes, 0).decode()
}

pub fn form_of(instruction: &Instruction) -> Form {
    (instruction.code(), instruction.op_kinds().any(|kind| kind == OpKind::Memory))
}

/// All that may stand before an opcode, and whether it is of the old kind.
fn heads() -> Vec<(Vec<u8>, bool)> {
    let mut heads = Vec::new();
    for (prefix, rex) in LEGACY_PREFIXES.iter().flat_map(|prefix| [0x40, 0x41, 0x48].map(|rex| (prefix, rex))) {
        heads.extend(ESCAPES.map(|escape| ([prefix, &[rex][..], escape].concat(), true)));
    }
    for wide_and_prefix in [0, 1, 2, 3, 0x80, 0x81, 0x82, 0x83] {
        for (start, map) in [(0xc4, 1), (0xc4, 2), (0xc4, 3), (0x8f, 8), (0x8f, 9), (0x8f, 10)] {
            heads.extend([0x78, 0x7c].map(|length| (vec![start, 0xe0 | map, wide_and_prefix | length], false)));
        }
        for map in [1, 2, 3, 5, 6] {
            let lengths_and_masks = [0x08, 0x28, 0x48, 0x09, 0x29, 0x49];
            heads.extend(lengths_and_masks.map(|last| (vec![0x62, 0xf0 | map, wide_and_prefix | 0x7c, last], false)));
        }
    }
    heads
}

fn find_forms() -> BTreeMap<Form, Vec<u8>> {
    let mut forms = BTreeMap::new();
    for (head, is_legacy) in heads() {
        let mut bytes = [&head[..], &[0, 0, SIB], &[1; 10]].concat();
        for opcode in 0..=u8::MAX {
            let is_prefix = matches!(opcode, 0x0f | 0x26 | 0x2e | 0x36 | 0x3e | 0x40..0x50 | 0x64..0x68 | 0xf0..0xf4);
            if is_legacy && is_prefix && head.last().is_some_and(|last| last >> 4 == 4) {
                continue;
            }
            let fields = if is_legacy && head.last() < Some(&0x38) || GROUPS.contains(&opcode) { 0..8 } else { 1..2 };
            let fields = if is_legacy && head.last() >= Some(&0x40) { 0..8 } else { fields };
            let others =
                if is_legacy && matches!(opcode, 0x01 | 0x1e | 0xae | 0xc6 | 0xc7 | 0xd8..0xe0) { 0..8 } else { 2..3 };
            for field in fields {
                for modrm in others.clone().map(|other| 0xc0 | other).chain([0x04]) {
                    (bytes[head.len()], bytes[head.len() + 1]) = (opcode, modrm | field << 3);
                    let instruction = decode(&bytes);
                    if !instruction.is_invalid() {
                        forms.entry(form_of(&instruction)).or_insert_with(|| bytes[..instruction.len()].to_vec());
                    }
                }
            }
        }
    }
    forms
}

/// The same form with other registers, mask and immediate, within what `allowed` accepts.
pub fn vary(example: &[u8], random: &mut Random, allowed: fn(&Instruction) -> bool) -> Vec<u8> {
    let form = form_of(&decode(example));
    let mut bytes = example.to_vec();
    let keep_if_good = |bytes: &mut Vec<u8>, new: Vec<u8>| {
        let instruction = decode(&new);
        // An operand-size prefix on a branch means nothing to Intel, but makes AMD cut the target to 16 bits.
        let is_portable = Decoder::new(64, &new, DecoderOptions::AMD).decode().code() == instruction.code();
        if form_of(&instruction) == form && instruction.len() == new.len() && is_portable && allowed(&instruction) {
            *bytes = new;
        }
    };
    for _ in 0..4 * bytes.len() {
        let mut new = bytes.clone();
        new[random.below(bytes.len())] ^= 1 << random.below(8);
        keep_if_good(&mut bytes, new);
    }
    // Without this prefix, some of the same numbers name `ah` and its like.
    if bytes[0] >> 4 == 4 && random.one_in(3) {
        let new = bytes[1..].to_vec();
        keep_if_good(&mut bytes, new);
    }
    if let Some(new) = with_a_register_twice(&bytes).filter(|_| random.one_in(6)) {
        keep_if_good(&mut bytes, new);
    }
    let mut decoder = Decoder::new(64, &bytes, 0);
    let instruction = decoder.decode();
    let size = decoder.get_constant_offsets(&instruction).immediate_size();
    let immediate = if random.one_in(3) { random.below(18) as u64 } else { random.telling_word() };
    let new = [&bytes[..bytes.len() - size], &immediate.to_le_bytes()[..size]].concat();
    keep_if_good(&mut bytes, new);
    bytes
}

fn with_a_register_twice(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut instruction = decode(bytes);
    let last = (1..instruction.op_count()).rfind(|&operand| instruction.op_kind(operand) == OpKind::Register)?;
    let (first, second) = (instruction.op_register(last - 1), instruction.op_register(last));
    if first.base() != second.base() {
        return None;
    }
    instruction.set_op_register(last, first);
    let mut encoder = Encoder::new(64);
    encoder.encode(&instruction, 0).ok()?;
    Some(encoder.take_buffer())
}
