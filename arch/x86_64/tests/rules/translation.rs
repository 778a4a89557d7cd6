//! Translation needs no processor that has the instruction, so here AVX-512 and its like are covered everywhere.

use crate::forms::{FORMS, decode, form_of, vary};
use crate::plain_shadow::PlainShadow;
use crate::random::Random;
use iced_x86::{Code as Opcode, Decoder, FlowControl, Instruction, Mnemonic};
use object::{Object, ObjectSection};
use std::collections::BTreeMap;
use vakt_ir::flow::{Effect, Flow, Operation};
use vakt_ir::{AccessKind, Cells, Code, Control, Describe, Shape, Version};
use vakt_x86_64::block::{DecodedBlock, Limits, Source};
use vakt_x86_64::emit::{Placement, Translation};
use vakt_x86_64::registers::MACHINE;

const LIBRARIES: [&str; 3] = ["libc.so.6", "libm.so.6", "libstdc++.so.6"];
const PC: u64 = 0x40_0000;
const CACHE: u64 = 0x1000_0000;

#[derive(Default)]
struct Translator {
    block: DecodedBlock,
    flow: Flow,
    code: Code,
    translation: Translation,
}

impl Translator {
    /// Decodes, describes, adds the rules and emits, checking what each step promises to the next.
    fn translate(&mut self, bytes: &[u8]) -> Result<Control, String> {
        let Self { block, flow, code, translation } = self;
        let source = Source { start: PC, bytes, settled: true, stubs: &[] };
        block
            .decode(source, PC, Limits { branches: 1, flags: true, calls_keep_flags: true })
            .map_err(|_| "it does not decode")?;
        block.describe(0, flow);
        let summary = &block.instructions[0];
        check_flow(summary, flow)?;
        code.clear();
        code.begin(0);
        vakt_definedness::propagate(code, &MACHINE, summary, flow, &mut PlainShadow);
        code.execute();
        let [hot, cold, literals] = [1, 2, 3].map(|part| CACHE + (part << 20));
        let cache = CACHE..2 * CACHE;
        let placement =
            Placement { cache, hot, cold, literals, entrance: false, verify: false, exact_flags: true, counting: None };
        translation.emit(block, Version::default(), code, &placement);

        let (original, emitted) = (&block.decoded[0].instruction, translation.hot().0);
        let emitted: Vec<_> = Decoder::new(64, emitted, 0).into_iter().collect();
        let is_copy = |copy: &Instruction| {
            let traits = |it: &Instruction| (it.mnemonic(), it.op_mask(), it.zeroing_masking(), it.is_broadcast());
            traits(copy) == traits(original)
        };
        let is_copied = original.flow_control() == FlowControl::Next && summary.control == Control::Next;
        let is_rewritten = original.cpuid_features() == [iced_x86::CpuidFeature::FSGSBASE]
            || matches!(original.mnemonic(), Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Endbr64);
        if is_copied && !is_rewritten && !emitted.iter().any(is_copy) {
            return Err("the translation does not hold it".into());
        }
        Ok(summary.control)
    }
}

fn check_flow(summary: &vakt_ir::Instruction, flow: &Flow) -> Result<(), String> {
    let words: usize = flow.nodes().iter().map(|node| usize::from(node.size).div_ceil(8)).sum();
    if flow.nodes().len() > Flow::MAX_NODES || words > Flow::MAX_WORDS {
        return Err(format!("its flow has {} nodes and {words} words", flow.nodes().len()));
    }
    // The quick version of a block looks only at the cells in the summary.
    let is_within = |cells: Cells, offset: u16, size: u8| {
        let cells = cells | MACHINE.cell_of(MACHINE.stack_pointer);
        [offset, offset + u16::from(size) - 1].iter().all(|&at| !(MACHINE.cell_of(at) & cells).is_empty())
    };
    for node in flow.nodes() {
        if let Operation::Get(offset) | Operation::Condition(offset) = node.operation
            && !is_within(summary.reads | summary.writes, offset, node.size)
        {
            return Err(format!("its summary leaves out the input at {offset}"));
        }
    }
    let mut stored = 0;
    for effect in flow.effects() {
        match *effect {
            Effect::Put { offset, value } if !is_within(summary.writes, offset, flow.size(value)) => {
                return Err(format!("its summary leaves out the output at {offset}"));
            }
            Effect::Store { value, .. } => stored += u16::from(flow.size(value)),
            _ => {}
        }
    }
    let written = summary.accesses().iter().find(|it| it.kind != AccessKind::Read && it.shape == Shape::Plain);
    match written {
        Some(access) if access.size != stored => Err(format!("its flow stores {stored} bytes of {}", access.size)),
        _ => Ok(()),
    }
}

fn assert_all_translate(instructions: impl Iterator<Item = Vec<u8>>, may_be_left_to_engine: fn(&Instruction) -> bool) {
    let mut translator = Translator::default();
    let mut complaints = BTreeMap::new();
    for bytes in instructions {
        let instruction = decode(&bytes);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| translator.translate(&bytes)));
        let complaint = match outcome.unwrap_or_else(|_| Err("it panics".into())) {
            Ok(Control::Engine) if !may_be_left_to_engine(&instruction) => "it is refused".into(),
            Ok(_) => continue,
            Err(complaint) => complaint,
        };
        complaints
            .entry(instruction.mnemonic())
            .or_insert(format!("{:?} {bytes:02x?}: {complaint}", instruction.code()));
    }
    assert!(complaints.is_empty(), "{}", complaints.into_values().collect::<Vec<_>>().join("\n"));
}

#[test]
fn every_form_translates() {
    let is_vector =
        |code: &Opcode| format!("{code:?}").starts_with("EVEX_") || format!("{code:?}").starts_with("VEX_V");
    let found = |code| FORMS.contains_key(&(code, false)) || FORMS.contains_key(&(code, true));
    let missed: Vec<_> = Opcode::values().filter(is_vector).filter(|&code| !found(code)).collect();
    let is_for_knights_corner = |code: &&Opcode| format!("{code:?}").contains("KNC");
    assert_eq!(missed.iter().find(|code| !is_for_knights_corner(code)), None, "the search misses forms");

    let mut random = Random(1);
    let instances = FORMS.values().flat_map(|example| [example.clone(), vary(example, &mut random, |_| true)]);
    assert_all_translate(instances, |instruction| instruction.encoding() == iced_x86::EncodingKind::Legacy);
}

#[test]
fn every_form_in_the_system_libraries_translates() {
    let mut examples = BTreeMap::new();
    for name in LIBRARIES {
        let file = std::fs::read(format!("/usr/lib/x86_64-linux-gnu/{name}")).expect("the library is installed");
        let elf = object::read::elf::ElfFile64::<object::Endianness>::parse(&*file).expect("it is ELF");
        let text = elf.section_by_name(".text").and_then(|section| section.data().ok()).expect("it has code");
        for it in Decoder::new(64, text, 0).into_iter().filter(|it| !it.is_invalid()) {
            let prefixes = (it.segment_prefix(), it.has_lock_prefix(), it.has_rep_prefix(), it.has_repne_prefix());
            let operands = (it.is_ip_rel_memory_operand(), it.memory_index().size(), it.has_op_mask());
            let key = (form_of(&it), prefixes, operands, it.zeroing_masking(), it.is_broadcast());
            examples.entry(key).or_insert_with(|| text[it.ip() as usize..][..it.len()].to_vec());
        }
    }
    println!("{} forms", examples.len());
    assert!(examples.len() > 1000);
    assert_all_translate(examples.into_values(), |it| {
        matches!(it.mnemonic(), Mnemonic::Cpuid | Mnemonic::Ud2 | Mnemonic::Int3)
    });
}
