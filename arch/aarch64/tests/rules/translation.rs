//! Every instruction of the system's libraries is decoded, given its rule for undefined bits, and emitted.

use crate::plain_shadow::PlainShadow;
use object::{Object, ObjectSection};
use std::collections::BTreeSet;
use vakt_aarch64::block::{DecodedBlock, Limits, Source};
use vakt_aarch64::decode::Kind;
use vakt_aarch64::emit::{Placement, Translation};
use vakt_aarch64::registers::MACHINE;
use vakt_definedness::propagate;
use vakt_ir::flow::Flow;
use vakt_ir::{Code, Control, Describe, Version};

const LIBRARIES: [&str; 4] = ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libstdc++.so.6"];
const PC: u64 = 0x40_0000;
const CACHE: u64 = 0x1000_0000;

/// The libraries use SVE, memory tags and the instructions that copy memory only where the kernel offers them, and Vakt
/// offers none.
fn is_of_hidden_extension(word: u32) -> bool {
    let forms = [
        (0x1e00_0000, 0x0400_0000),
        (0xff20_0000, 0xd920_0000),
        (0xfe40_0000, 0x6800_0000),
        (0xffe0_f800, 0x9ac0_1000),
        (0xffff_ff00, 0xd50b_7400),
        (0xfb20_0c00, 0x1900_0400),
    ];
    forms.iter().any(|&(mask, bits)| word & mask == bits)
}

fn words_of(library: &str) -> Vec<u32> {
    let file = std::fs::read(format!("/usr/lib/aarch64-linux-gnu/{library}")).expect("the library is installed");
    let elf = object::read::elf::ElfFile64::<object::Endianness>::parse(&*file).expect("it is ELF");
    let text = elf.section_by_name(".text").and_then(|section| section.data().ok()).expect("it has code");
    text.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect()
}

#[test]
fn every_instruction_of_the_system_libraries_translates() {
    let words = BTreeSet::from_iter(LIBRARIES.into_iter().flat_map(words_of));
    let (mut block, mut flow) = (DecodedBlock::default(), Flow::default());
    let (mut code, mut translation) = (Code::default(), Translation::default());
    let [hot, cold, literals] = [1, 2, 3].map(|part| CACHE + (part << 20));
    let cache = CACHE..CACHE + (4 << 20);
    let placement =
        Placement { cache, hot, cold, literals, entrance: false, verify: false, exact_flags: true, counting: None };
    let mut translates = |word: u32| {
        let source = Source { start: PC, bytes: &word.to_le_bytes(), settled: true, stubs: &[] };
        block
            .decode(source, PC, Limits { branches: 1, flags: true, calls_keep_flags: true })
            .expect("the word is whole");
        block.describe(0, &mut flow);
        code.clear();
        code.begin(0);
        propagate(&mut code, &MACHINE, &block.instructions[0], &flow, &mut PlainShadow);
        code.execute();
        translation.emit(&block, Version::default(), &code, &placement);
        match (block.decoded[0].kind, block.instructions[0].control) {
            (Kind::Refused, _) => is_of_hidden_extension(word),
            (Kind::Copied, Control::Next) => translation.hot().0.as_chunks().0.contains(&word.to_le_bytes()),
            _ => !translation.hot().0.is_empty(),
        }
    };
    let failed = Vec::from_iter(words.iter().filter(|&&word| !translates(word)));
    println!("{} different instructions", words.len());
    assert!(words.len() > 100_000 && failed.is_empty(), "{failed:08x?}");
}
