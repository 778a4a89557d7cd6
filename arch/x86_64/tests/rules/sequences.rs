//! The code for the usual sequences, as text to be reviewed. `dev/conformance` shows that such code is right.

use iced_x86::{Decoder, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind, Register};
use std::mem::offset_of;
use vakt_ir::{BinaryOp, Code, HelperId, Place, Pointer, Test, Value, Version};
use vakt_x86_64::block::{DecodedBlock, Limits, Source};
use vakt_x86_64::context::{CONTEXT_OFFSET, Context};
use vakt_x86_64::emit::{Exit, Placement, Translation};
use vakt_x86_64::registers::MACHINE;

const PC: u64 = 0x40_0000;
const CACHE: u64 = 0x1000_0000;
const HOT: u64 = CACHE + (1 << 20);
const COLD: u64 = CACHE + (2 << 20);

enum Line {
    Instruction(Instruction),
    Exit(Exit),
}

/// Leaves out padding, which depends on the processor, and takes an exit's stub and record as one line.
fn lines(bytes: &[u8], start: u64) -> Vec<(u64, Line)> {
    let (mut lines, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let address = start + at as u64;
        let instruction = Decoder::with_ip(64, &bytes[at..], address, 0).decode();
        if field(&instruction) == Some(offset_of!(Context, exit)) {
            let record = &bytes[at + Exit::STUB_SIZE as usize..][..size_of::<Exit>()];
            // SAFETY: the emitter puts a record after each stub.
            lines.push((address, Line::Exit(unsafe { record.as_ptr().cast::<Exit>().read() })));
            at += Exit::STUB_SIZE as usize + record.len();
        } else {
            lines
                .extend((instruction.mnemonic() != Mnemonic::Nop).then_some((address, Line::Instruction(instruction))));
            at += instruction.len();
        }
    }
    lines
}

/// The offset in the context that the instruction uses.
fn field(instruction: &Instruction) -> Option<usize> {
    (instruction.segment_prefix() == Register::FS)
        .then(|| instruction.memory_displacement64() as usize - CONTEXT_OFFSET)
}

/// Jumps name lines, and operands name parts of the context, so that no change of layout changes the text.
fn text(instruction: &Instruction, all: &[(u64, Line)]) -> String {
    let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
    formatter.options_mut().set_space_after_operand_separator(true);
    if instruction.op0_kind() == OpKind::NearBranch64 {
        let line = all.iter().position(|line| line.0 >= instruction.near_branch_target()).unwrap();
        return format!("{:?} {line}", instruction.mnemonic()).to_lowercase();
    }
    formatter.format(instruction, &mut text);
    let Some(offset) = field(instruction) else { return text };
    let name = match offset.checked_sub(offset_of!(Context, slots)) {
        Some(slot) => format!("slot {slot}"),
        None if offset < 16 * 8 => format!("saved {:?}", Register::RAX + offset as u32 / 8).to_lowercase(),
        None => "context".to_owned(),
    };
    format!("{}[{name}{}", &text[..text.find("fs:").unwrap()], &text[text.find(']').unwrap()..])
}

/// Translates the bytes as a block, with what `add` puts before its first instruction.
fn listing(bytes: &[u8], add: impl FnOnce(&mut Code)) -> String {
    let (mut block, mut code, mut translation) = (DecodedBlock::default(), Code::default(), Translation::default());
    let limits = Limits { branches: 1, flags: true, calls_keep_flags: false };
    block.decode(Source { start: PC, bytes, settled: true, stubs: &[] }, PC, limits).unwrap();
    code.begin(0);
    add(&mut code);
    code.execute();
    for index in 1..block.instructions.len() {
        code.begin(index);
        code.execute();
    }
    let (cache, literals, counting) = (CACHE..2 * CACHE, COLD + (1 << 20), None);
    let placement = Placement {
        cache,
        hot: HOT,
        cold: COLD,
        literals,
        entrance: false,
        verify: false,
        exact_flags: false,
        counting,
    };
    translation.emit(&block, Version::default(), &code, &placement);
    let all = Vec::from_iter(lines(translation.hot().0, HOT).into_iter().chain(lines(translation.cold().0, COLD)));
    let show = |(number, (address, line)): (usize, &(u64, Line))| {
        let text = match line {
            Line::Instruction(instruction) => text(instruction, &all),
            &Line::Exit(Exit { kind, pc, version, .. }) => {
                format!("exit {kind:?} at +{} in version {version}", pc - PC)
            }
        };
        format!("{number:>2} {} {text}\n", if *address < COLD { "hot " } else { "cold" })
    };
    all.iter().enumerate().map(show).collect()
}

#[test]
fn the_usual_sequences() {
    let shadow = Place::Shadow(Pointer::Access(0), 0);
    let check = |code: &mut Code| code.exit_when(Test::Differs { place: shadow, size: 8, byte: 0 }, Version(1));
    let count = |code: &mut Code| code.update(Place::Slot(0), 8, BinaryOp::Add, 1);
    let release = |code: &mut Code| code.fill(Place::Shadow(Pointer::Register(MACHINE.stack_pointer), 0), 8, 0xff);
    let call = |code: &mut Code| {
        let bits = code.load(shadow, 8);
        let is_set = Test::Compare(vakt_ir::Comparison::NotEqual, bits.into(), Value::ZERO);
        code.when(is_set, |code| _ = code.call(HelperId(7), [bits.into(), Value::ZERO, Value::ZERO]));
    };
    let sequences = [
        ("mov rax, [rdi]; ret, with the load checked", listing(b"\x48\x8b\x07\xc3", check)),
        ("mov rax, [rdi]; je, with the load checked while the flags are live", listing(b"\x48\x8b\x07\x74\x10", check)),
        ("mov rax, [rdi]; syscall, with a rare call", listing(b"\x48\x8b\x07\x0f\x05", call)),
        ("je, counted", listing(b"\x74\x10", count)),
        ("pop rbx; jmp rax, with the word released", listing(b"\x5b\xff\xe0", release)),
        ("mov rax, fs:[28h]; call", listing(b"\x64\x48\x8b\x04\x25\x28\0\0\0\xe8\x10\0\0\0", |_| {})),
        ("call [rip+10h]", listing(b"\xff\x15\x10\0\0\0", |_| {})),
    ];
    let text = sequences.map(|(title, listing)| format!("{title}\n{listing}")).join("\n");
    insta::assert_snapshot!(text);
}
