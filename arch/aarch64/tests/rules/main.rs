//! What is said of each instruction is compared with the processor. `WORDS=1000000` tries more than usual.
#![cfg(target_arch = "aarch64")]

mod native;
#[path = "../../../common/tests/plain_shadow.rs"]
mod plain_shadow;
mod translation;

use native::{FLAGS, MEMORY, Processor, SIZE, State, TOUCHED};
use std::collections::BTreeMap;
use std::ops::Range;
use vakt_aarch64::decode::{Decoded, Decoder, Kind};
use vakt_aarch64::registers::{CONDITIONS, LINK, MACHINE, SP};
use vakt_definedness::{Stopped, UNDEFINED_CELLS, evaluate};
use vakt_ir::flow::{Flow, Operation};
use vakt_ir::{AccessKind, Cells, Control, Instruction, RegisterFile, StackChange};

/// SplitMix64.
struct Random(u64);

impl Random {
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: usize) -> usize {
        self.word() as usize % limit
    }

    /// Often with small or extreme lanes.
    fn telling_word(&mut self) -> u64 {
        [self.word(), self.word() & 0x0707_0707_0707_0707, self.word() & 0x3f, 0, u64::MAX, self.word()][self.below(6)]
    }
}

fn decode(word: u32) -> (Decoded, Instruction) {
    Decoder::default().decode(&word.to_le_bytes(), 1 << 20).expect("the word is whole")
}

/// The instruction with its flow, if it can be run by itself.
fn runnable(word: u32) -> Option<(Decoded, Instruction, Flow)> {
    let ((decoded, summary), mut flow) = (decode(word), Flow::default());
    let [rd, rn, ra] = [0, 5, 10].map(|low| (word >> low & 31) as u8);
    let operand = decoded.operands[0];
    let index = operand.index.map(|index| index.register);
    // With one register in two roles, the outcome of an access may be left open.
    let is_plain = summary.accesses().is_empty() || ![SP, rd, ra].contains(&rn) && rd != ra && index != Some(rn);
    // A pointer's signature counts as defined.
    let is_system = word >> 26 == 0b11_0101 || word >> 16 == 0xdac1;
    let spares_link = ((summary.reads | summary.writes) & Cells::one(LINK.into())).is_empty();
    let is_copied = (decoded.kind, summary.control, summary.stack) == (Kind::Copied, Control::Next, StackChange::None);
    (is_plain && !is_system && spares_link && is_copied).then_some(())?;
    vakt_aarch64::flow::describe(&decoded, &summary, &mut flow);
    let reads_sp = flow.nodes().iter().any(|node| node.operation == Operation::Get(MACHINE.stack_pointer));
    (!reads_sp).then_some((decoded, summary, flow))
}

struct Scene {
    values: State,
    /// The shadow of the registers, and that of the state's memory.
    slots: Vec<u8>,
    memory: [u8; SIZE],
    touched: Vec<Range<usize>>,
    is_reported: bool,
}

impl Stopped for Scene {
    fn registers(&self) -> &dyn RegisterFile {
        &self.values
    }

    fn slots(&mut self) -> &mut [u8] {
        &mut self.slots
    }

    fn load(&mut self, access: u8, value: &mut [u8], shadow: &mut [u8]) {
        let bytes = &self.touched[usize::from(access)];
        value.copy_from_slice(&self.values.0[bytes.clone()]);
        shadow.copy_from_slice(&self.memory[bytes.clone()]);
    }

    fn store(&mut self, access: u8, shadow: &[u8]) {
        self.memory[self.touched[usize::from(access)].clone()].copy_from_slice(shadow);
    }

    fn decide(&mut self) {
        self.is_reported = true;
    }
}

fn bytes_of(cells: Cells) -> impl Iterator<Item = usize> {
    cells.indexes().flat_map(|cell| MACHINE.cells[cell].clone()).map(usize::from)
}

/// Flips one bit, which counts as undefined. All that changes must be marked. `None` if the instruction did not run.
fn try_word(
    processor: &mut Processor,
    index: usize,
    word: u32,
    values: &mut State,
    random: &mut Random,
) -> Option<Result<(), String>> {
    let (decoded, summary, flow) = runnable(word)?;
    let touched = summary.accesses().iter().map(|access| {
        let start = TOUCHED + (access.displacement - summary.accesses()[0].displacement) as usize;
        start..start + usize::from(access.size)
    });
    let touched = Vec::from_iter(touched);
    let mut inputs = Vec::from_iter(bytes_of(summary.reads | summary.writes).chain(touched.iter().cloned().flatten()));
    inputs.iter().filter(|&at| at % 8 == 0).for_each(|&at| values.set(at, random.telling_word()));
    values.set(FLAGS, random.word() & 0xf << 28);
    values.derive_conditions();
    let operand = decoded.operands[0];
    let placed = [
        operand.index.map(|index| (index.register, 0)),
        operand.base.map(|base| (base, processor.address_of(TOUCHED).wrapping_add_signed(-operand.displacement))),
    ];
    placed.iter().flatten().for_each(|&(register, value)| values.set(8 * usize::from(register), value));
    // Now and then it is one that the instruction is said not to read.
    inputs.extend([random.below(8 * usize::from(LINK)), FLAGS + 8 + random.below(MEMORY - FLAGS - 8)]);
    inputs.retain(|at| placed.iter().flatten().all(|it| usize::from(it.0) != at / 8));

    // SAFETY: the address has been pointed into the state, and no bit of its registers is flipped.
    let first = unsafe { processor.run(index, values) }?;
    let mut written = [false; SIZE];
    let stored = summary.accesses().iter().zip(&touched).filter(|it| it.0.kind != AccessKind::Read);
    bytes_of(summary.writes)
        .chain(stored.flat_map(|it| it.1.clone()))
        .chain([FLAGS + 3])
        .for_each(|at| written[at] = true);
    if let Some(at) = (0..SIZE).find(|&at| first.0[at] != values.0[at] && !written[at]) {
        return Some(Err(format!("it writes byte {at}")));
    }
    for _ in 0..4 {
        let (mut flipped, at) = (*values, inputs[random.below(inputs.len())]);
        match (usize::from(CONDITIONS)..FLAGS).contains(&at) {
            true => flipped.0[FLAGS + 3] ^= 16 << random.below(4),
            false => flipped.0[at] ^= 1 << random.below(8),
        }
        flipped.derive_conditions();
        let memory = std::array::from_fn(|at| values.0[at] ^ flipped.0[at]);
        let mut slots = memory[..MEMORY].to_vec();
        slots[FLAGS + 3] = 0;
        let cells =
            (0..64).filter(|&cell| bytes_of(Cells::one(cell)).any(|at| slots[at] != 0)).map(|cell| 1u64 << cell);
        let cells = cells.sum::<u64>();
        slots.resize(UNDEFINED_CELLS.into(), 0);
        slots.extend(cells.to_le_bytes());
        let mut scene = Scene { values: *values, slots, memory, touched: touched.clone(), is_reported: false };
        evaluate(&MACHINE, &summary, &flow, &mut scene);
        // SAFETY: as before.
        let second = unsafe { processor.run(index, &flipped) }?;
        let marked = |at: usize| if at < MEMORY { scene.slots[at] } else { scene.memory[at] };
        let is_missed = |&at: &usize| at != FLAGS + 3 && (first.0[at] ^ second.0[at]) & !marked(at) != 0;
        if let Some(changed) = (0..SIZE).find(is_missed).filter(|_| !scene.is_reported) {
            return Some(Err(format!("byte {at} changes byte {changed}, which is not marked")));
        }
    }
    Some(Ok(()))
}

#[test]
fn the_rules_agree_with_the_processor() {
    let count = std::env::var("WORDS").map_or(20_000, |count| count.parse().expect("WORDS is a number"));
    let mut random = Random(1);
    // Most forms are in the crowded corners of the vector and register groups, so those get more tries.
    let corners = [
        (0, 0),
        (0x9100_0000, 0x0e00_0000),
        (0x913e_0c00, 0x0e20_0800),
        (0x8000_0000, 0x0e00_0000),
        (0x1f1c_0000, 0x1a00_0000),
    ];
    let words =
        Vec::from_iter((0..count).map(|at| corners[at % 5]).map(|(mask, bits)| random.word() as u32 & !mask | bits));
    let (mut processor, mut values) = (Processor::new(&words), State([0; SIZE]));
    (0..SIZE).step_by(8).for_each(|at| values.set(at, random.word()));
    let (mut complaints, mut ran) = (BTreeMap::new(), 0);
    for (index, &word) in words.iter().enumerate() {
        match try_word(&mut processor, index, word, &mut values, &mut random) {
            Some(Err(complaint)) => _ = complaints.insert(word & 0x3f20_fc00, format!("{word:08x}: {complaint}")),
            outcome => ran += usize::from(outcome.is_some()),
        }
    }
    println!("{ran} instructions agree");
    assert!(complaints.is_empty(), "{}", Vec::from_iter(complaints.into_values()).join("\n"));
    assert!(ran > count / 8);
}
