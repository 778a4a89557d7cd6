//! One instruction with the values that it starts from, of which some bits count as undefined.

use crate::native::{self, FLAGS, MEMORY, SIZE, State, X87};
use crate::random::Random;
use iced_x86::{InstructionInfoFactory, Mnemonic, OpKind, Register};
use std::ops::Range;
use vakt_ir::flow::Flow;
use vakt_ir::{Instruction, Piece, RegisterFile, Shape};
use vakt_x86_64::decode::{Decoded, Decoder};
use vakt_x86_64::registers::{CONDITIONS, MASKS, MMX, RSP, general, general_number, vector};

pub const X87_STATUS_WORD: usize = X87 + 4;
pub const X87_TAGS: usize = X87 + 8;
pub const X87_ENTRIES: usize = X87 + 28;
/// C0, C2 and C3, in the upper byte of the status word.
pub const X87_CONDITIONS: u8 = 0x45;
/// Overflow, sign, zero, parity and carry.
const TRACKED_FLAGS: u16 = 0x8c5;
const OPERAND: usize = MEMORY + 256;

impl State {
    pub const ZERO: Self = Self([0; SIZE]);

    pub fn get(&self, at: usize, size: usize) -> u64 {
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(&self.0[at..at + size]);
        u64::from_le_bytes(bytes)
    }

    pub fn set(&mut self, at: usize, size: usize, value: u64) {
        self.0[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
}

impl RegisterFile for State {
    fn read(&self, offset: u16, into: &mut [u8]) {
        match offset.checked_sub(CONDITIONS).filter(|&index| index < 8) {
            Some(index) => into[0] = conditions(self.get(FLAGS, 2))[usize::from(index)],
            None => into.copy_from_slice(&self.0[offset.into()..][..into.len()]),
        }
    }
}

/// In the order of the register file.
pub fn conditions(flags: u64) -> [u8; 8] {
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|place| (flags >> place & 1) as u8);
    [overflow, carry, zero, carry | zero, sign, parity, sign ^ overflow, sign ^ overflow | zero]
}

pub struct Scene {
    pub bytes: Vec<u8>,
    pub decoded: Decoded,
    pub summary: Instruction,
    pub flow: Flow,
    pub values: State,
    /// Bits that must keep their values, because they form addresses or keep the x87 unit sane.
    fixed: State,
    /// The bytes that the instruction has anything to do with.
    pub places: Vec<Range<usize>>,
    /// Bytes of the state, each with some undefined bits.
    pub undefined: Vec<(usize, u8)>,
}

fn place_of(register: Register) -> Option<Range<usize>> {
    let is_high = matches!(register, Register::AH | Register::CH | Register::DH | Register::BH);
    let (start, size) = match general_number(register) {
        Some(RSP) => return None,
        Some(number) => (general(number) + u16::from(is_high), register.size()),
        None if register.is_vector_register() => {
            (vector(register.number()), register.size().min(native::vector_size()))
        }
        None if register.is_k() => (MASKS + 8 * register.number() as u16, 8),
        None if register.is_mm() => (MMX + 8 * register.number() as u16, 8),
        None if register.is_st() => ((X87_ENTRIES + 10 * register.number()) as u16, 10),
        None => return None,
    };
    Some(start.into()..usize::from(start) + size)
}

impl Scene {
    pub fn new(bytes: Vec<u8>, random: &mut Random) -> Self {
        let (decoded, summary) = Decoder::default().decode(&bytes, 0).expect("the instruction is whole");
        let mut flow = Flow::default();
        vakt_x86_64::flow::describe(&decoded, &summary, &mut flow);
        let mut factory = InstructionInfoFactory::new();
        let used = factory.info(&decoded.instruction).used_registers().iter().map(|used| used.register());
        let named = (0..decoded.instruction.op_count()).map(|operand| decoded.instruction.op_register(operand));
        let places = used.chain(named).filter_map(place_of).collect();
        let (values, fixed) = (State::ZERO, State::ZERO);
        let mut scene = Self { bytes, decoded, summary, flow, values, fixed, places, undefined: Vec::new() };
        scene.choose_values(random);
        scene
    }

    /// Operands are often alike, so that comparisons hang on a few bits.
    fn choose_values(&mut self, random: &mut Random) {
        let (common, likeness): ([u64; 8], _) = (std::array::from_fn(|_| random.telling_word()), random.below(4));
        let mut fill = |values: &mut State, bytes: Range<usize>| {
            for (index, at) in (bytes.start & !7..bytes.end).step_by(8).enumerate() {
                let word = if random.below(3) < likeness { common[index % 8] } else { random.telling_word() };
                values.set(at, 8, word ^ u64::from(random.one_in(4)) << random.below(64));
            }
        };
        self.places.iter().for_each(|place| fill(&mut self.values, place.clone()));
        (0..2).for_each(|access| fill(&mut self.values, OPERAND + 128 * access..OPERAND + 128 * access + 64));
        self.values.set(FLAGS, 8, random.word() & u64::from(TRACKED_FLAGS) | 0x202);
        self.fixed.set(FLAGS, 2, (!TRACKED_FLAGS).into());
        self.set_up_x87(random);
        self.set_up_addresses(random);

        let instruction = &self.decoded.instruction;
        if instruction.rflags_read() | instruction.rflags_modified() != 0 {
            self.places.push(FLAGS..FLAGS + 2);
        }
        if matches!(instruction.mnemonic(), Mnemonic::Fnstsw | Mnemonic::Fstsw) {
            self.places.push(X87_STATUS_WORD + 1..X87_STATUS_WORD + 2);
        }
        for access in 0..self.summary.accesses().len() {
            self.places.extend(self.pieces(access).into_iter().map(|(bytes, _)| bytes));
        }
    }

    /// Seven entries that are ordinary numbers, and room for one more.
    fn set_up_x87(&mut self, random: &mut Random) {
        self.values.set(X87, 4, 0x37f);
        self.values.set(X87_STATUS_WORD, 4, (random.word() & u64::from(X87_CONDITIONS)) << 8);
        self.fixed.0[X87_STATUS_WORD + 1] = !X87_CONDITIONS;
        self.values.set(X87_TAGS, 4, 0xc000);
        let common = random.word();
        for at in (X87_ENTRIES..).step_by(10).take(8) {
            self.values.set(at, 8, if random.one_in(2) { common } else { random.word() } | 1 << 63);
            self.values.set(at + 8, 2, 0x3ffd + random.below(2) as u64 * 8);
            self.fixed.set(at + 7, 3, 0x7f_ff80);
        }
    }

    fn fix(&mut self, at: usize, size: usize, value: u64) {
        self.values.set(at, size, value);
        self.fixed.set(at, size, u64::MAX);
    }

    fn set_up_addresses(&mut self, random: &mut Random) {
        let instruction = self.decoded.instruction;
        self.fix(general(RSP).into(), 8, native::address_of(MEMORY + 128));
        for (index, operand) in (0..self.summary.accesses().len()).zip(self.decoded.operands) {
            operand.index.inspect(|&number| self.fix(general(number).into(), 8, 0));
            let address = native::address_of(OPERAND + 128 * index).wrapping_sub(operand.displacement as u64);
            operand.base.inspect(|&number| self.fix(general(number).into(), 8, address));
        }
        if instruction.is_vsib() {
            let size = if instruction.is_vsib64() { 8 } else { 4 };
            for at in place_of(instruction.memory_index()).expect("an index").step_by(size) {
                self.fix(at, size, (random.below(24) as u64).wrapping_sub(8));
            }
        } else if self.summary.accesses().first().is_some_and(|access| access.shape == Shape::Scattered) {
            // The number of a bit, or of an entry in a table.
            let register =
                if instruction.op1_kind() == OpKind::Register { instruction.op1_register() } else { Register::AL };
            let at = usize::from(general(general_number(register).unwrap_or(0)));
            self.values.set(at, 8, (random.below(512) as u64).wrapping_sub(256));
            self.fixed.set(at, 8, !0xff);
        }
    }

    /// Whether every access stays in the state's memory. It may not if one register has two jobs.
    pub fn is_contained(&self) -> bool {
        let operands = &self.decoded.operands[..self.summary.accesses().len()];
        let named = general_number(self.decoded.instruction.op1_register());
        let is_scattered = self.summary.accesses().first().is_some_and(|access| access.shape == Shape::Scattered);
        let is_shared = |number| operands.iter().any(|operand| number == operand.base || number == operand.index);
        !(is_scattered && named.is_some() && is_shared(named))
    }

    /// The bytes of the state that an access touches, each run with its offset in the value.
    pub fn pieces(&self, access: usize) -> Vec<(Range<usize>, usize)> {
        let mut pieces = Vec::new();
        let mut add = |Piece { address, size, offset }| {
            let start = address.wrapping_sub(native::address_of(0)) as usize;
            if (MEMORY..SIZE).contains(&start) {
                pieces.push((start..start + size as usize, offset.into()));
            }
        };
        vakt_x86_64::pieces::for_each_piece(&self.decoded, &self.summary, access, &self.values, &mut add);
        pieces
    }

    fn undefine(&mut self, at: usize, bits: u8) {
        let bits = bits & !self.fixed.0[at];
        if bits != 0 && !self.undefined.iter().any(|&(other, others)| other == at && others & bits != 0) {
            self.undefined.push((at, bits));
        }
    }

    /// Up to five bits, mostly in the same lane of several operands, where they meet.
    pub fn undefine_few(&mut self, random: &mut Random) {
        let (lane, bit) = (random.below(64) >> random.below(7), random.pick(&[0, 1, 2, 3, 4, 5, 6, 7, 7, 7, 0]));
        for _ in 0..random.below(21).div_ceil(4).min(5 * self.places.len()) {
            let place = random.pick(&self.places);
            let byte = if random.one_in(4) { random.below(64) } else { lane + random.below(3) / 2 };
            self.undefine(place.start + byte % place.len(), 1 << if random.one_in(2) { bit } else { random.below(8) });
        }
    }

    /// Runs of whole bytes, as padding and unwritten elements leave them. Memory that a mask spares is among them.
    pub fn undefine_many(&mut self, random: &mut Random) {
        let mut places = self.places.clone();
        places.push(OPERAND..OPERAND + 64);
        for _ in 0..1 + random.below(3) {
            let place = random.pick(&places);
            let start = place.start + random.below(place.len());
            let end = if random.one_in(2) { place.end } else { place.end.min(start + 1 + random.below(8)) };
            (start..end).for_each(|at| self.undefine(at, u8::MAX));
        }
    }
}
