//! Encodes the few forms of instruction that added code has. All work on 64 bits, and only `compare` sets the flags.

use crate::registers::{CONTEXT, SP, ZERO};
use crate::word::Word;

/// `base + offset`, or `base + index`.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub base: u8,
    pub index: Option<u8>,
    pub offset: i64,
}

impl Memory {
    pub fn at(base: u8, offset: i64) -> Self {
        Self { base, index: None, offset }
    }

    pub fn context(offset: usize) -> Self {
        Self::at(CONTEXT, offset as i64)
    }

    pub fn plus(self, bytes: u16) -> Self {
        Self { offset: self.offset + i64::from(bytes), ..self }
    }

    /// Whether a load or store of this size can name it.
    pub fn is_encodable(self, size: u8) -> bool {
        match self.index {
            Some(_) => self.offset == 0,
            None => (-256..256).contains(&self.offset) || self.scaled_offset(size).is_some(),
        }
    }

    pub fn is_encodable_as_pair(self) -> bool {
        self.index.is_none() && self.offset % 8 == 0 && (-512..512).contains(&self.offset)
    }

    fn scaled_offset(self, size: u8) -> Option<u32> {
        let (offset, size) = (u32::try_from(self.offset).ok()?, u32::from(size));
        (offset % size == 0 && offset / size < 4096).then_some(offset / size)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    Store = 0,
    Load = 1,
    /// Of fewer than eight bytes.
    LoadSigned = 2,
}

/// Operations on two registers.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Alu {
    Add = 0x8b00_0000,
    Sub = 0xcb00_0000,
    And = 0x8a00_0000,
    Or = 0xaa00_0000,
    OrNot = 0xaa20_0000,
    Xor = 0xca00_0000,
    Mul = 0x9b00_7c00,
    ShiftLeft = 0x9ac0_2000,
    ShiftRight = 0x9ac0_2400,
    ShiftRightSigned = 0x9ac0_2800,
    RotateRight = 0x9ac0_2c00,
}

/// Branches that are still to be aimed.
impl Word {
    pub const JUMP: Self = Self(0x1400_0000);
    pub const CALL: Self = Self(0x9400_0000);

    pub fn if_zero(register: u8) -> Self {
        Self(0xb400_0000 | u32::from(register))
    }

    pub fn if_not_zero(register: u8) -> Self {
        Self::if_zero(register).inverted()
    }

    /// It reaches only 32 KiB.
    pub fn if_not_negative(register: u8) -> Self {
        Self(0xb6f8_0000 | u32::from(register))
    }

    pub fn if_condition(code: u32) -> Self {
        Self(0x5400_0000 | code)
    }
}

/// The fields that stand for this value in a logical instruction, if it is a run of ones that is rotated and repeated.
fn bit_pattern(value: u64) -> Option<u32> {
    (value != 0 && value != u64::MAX).then_some(())?;
    let rotation = (value & value.wrapping_add(1)).trailing_zeros() % 64;
    let upright = value.rotate_right(rotation);
    let (ones, period) = (upright.trailing_ones(), upright.trailing_ones() + upright.leading_zeros());
    let length = ((2 * period).wrapping_neg() | (ones - 1)) & 0x3f;
    (value.rotate_right(period) == value)
        .then(|| (period / 64) << 22 | (rotation.wrapping_neg() & (period - 1)) << 16 | length << 10)
}

pub fn fields(to: u8, a: u8, b: u8) -> u32 {
    u32::from(to) | u32::from(a) << 5 | u32::from(b) << 16
}

#[derive(Default)]
pub struct Assembler {
    /// Where the bytes will lie.
    pub base: u64,
    pub bytes: Vec<u8>,
}

impl Assembler {
    /// The extension that takes a register as it is.
    pub const WHOLE: u8 = 3;

    pub fn restart(&mut self, base: u64) {
        self.base = base;
        self.bytes.clear();
    }

    #[inline]
    pub fn here(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    #[inline]
    pub fn word(&mut self, word: u32) {
        self.bytes.extend_from_slice(&word.to_le_bytes());
    }

    pub fn word_at(&self, address: u64) -> Word {
        Word::at_start_of(&self.bytes[(address - self.base) as usize..]).expect("it has been added")
    }

    pub fn replace(&mut self, address: u64, word: u32) {
        self.bytes[(address - self.base) as usize..][..4].copy_from_slice(&word.to_le_bytes());
    }

    /// Adds a branch that is still to be [aimed](Self::aim), and gives its address.
    pub fn branch(&mut self, branch: Word) -> u64 {
        self.word(branch.0);
        self.here() - 4
    }

    pub fn branch_to(&mut self, branch: Word, target: u64) -> u64 {
        self.branch(branch.aimed(self.here(), target))
    }

    pub fn jump_always(&mut self, target: u64) -> u64 {
        self.branch_to(Word::JUMP, target)
    }

    pub fn aim(&mut self, site: u64, target: u64) {
        self.replace(site, self.word_at(site).aimed(site, target).0);
    }

    /// Adds a branch over the next instructions.
    pub fn skip(&mut self, branch: Word, instructions: u64) {
        self.branch_to(branch, self.here() + 4 + 4 * instructions);
    }

    pub fn jump_through(&mut self, register: u8) {
        self.word(0xd61f_0000 | fields(0, register, 0));
    }

    pub fn call_through(&mut self, register: u8) {
        self.word(0xd63f_0000 | fields(0, register, 0));
    }

    /// `from` may be the stack pointer.
    pub fn copy(&mut self, to: u8, from: u8) {
        if from == SP {
            self.word(0x9100_0000 | fields(to, from, 0));
        } else if to != from {
            self.alu(Alu::Or, to, ZERO, from);
        }
    }

    pub fn constant(&mut self, to: u8, value: u64) {
        let quarters = |filler: u64| (0..4).filter(move |quarter| (value ^ filler) >> (16 * quarter) & 0xffff != 0);
        let filler = if quarters(u64::MAX).count() < quarters(0).count() { u64::MAX } else { 0 };
        let length = quarters(filler).count();
        if length > 1 && self.alu_constant(Alu::Or, to, ZERO, value) {
            return;
        }
        if length > 1 + usize::from(value & 0xfff != 0) && self.page_of(to, value) {
            return self.add_constant(to, to, (value & 0xfff) as i64);
        }
        let first = quarters(filler).next().unwrap_or(0);
        let part = |value: u64, quarter: u32| quarter << 21 | u32::from((value >> (16 * quarter)) as u16) << 5;
        let opcode = if filler == 0 { 0xd280_0000 } else { 0x9280_0000 };
        self.word(opcode | part(value ^ filler, first) | u32::from(to));
        quarters(filler).skip(1).for_each(|quarter| self.word(0xf280_0000 | part(value, quarter) | u32::from(to)));
    }

    /// Gives a register the address without its low twelve bits, if that is near enough.
    fn page_of(&mut self, to: u8, address: u64) -> bool {
        let pages = (address & !0xfff).wrapping_sub(self.here() & !0xfff) as i64 >> 12;
        let reaches = (-1 << 20..1 << 20).contains(&pages);
        if reaches {
            self.relative(0x9000_0000, to, pages);
        }
        reaches
    }

    /// For an address within a megabyte.
    pub fn nearby(&mut self, to: u8, address: u64) {
        self.relative(0x1000_0000, to, address.wrapping_sub(self.here()) as i64);
    }

    fn relative(&mut self, opcode: u32, to: u8, distance: i64) {
        self.word(opcode | (distance as u32 & 3) << 29 | (distance as u32 >> 2 & 0x7_ffff) << 5 | u32::from(to));
    }

    pub fn can_add(addend: i64) -> bool {
        addend.unsigned_abs() < 1 << 24
    }

    /// For an addend that it [can add](Self::can_add). `from` may be the stack pointer.
    pub fn add_constant(&mut self, to: u8, mut from: u8, addend: i64) {
        let (opcode, size) = (if addend < 0 { 0xd100_0000 } else { 0x9100_0000 }, addend.unsigned_abs() as u32);
        for (is_high, part) in [(1, size >> 12), (0, size & 0xfff)] {
            if part != 0 {
                self.word(opcode | is_high << 22 | part << 10 | fields(to, from, 0));
                from = to;
            }
        }
        self.copy(to, from);
    }

    /// `base` may be the stack pointer, and the shift is at most 4.
    pub fn add_extended(&mut self, to: u8, base: u8, index: u8, extension: u8, shift: u8) {
        self.word(0x8b20_0000 | u32::from(extension) << 13 | u32::from(shift) << 10 | fields(to, base, index));
    }

    pub fn alu(&mut self, op: Alu, to: u8, a: u8, b: u8) {
        self.word(op as u32 | fields(to, a, b));
    }

    /// Says whether the constant fits in an instruction.
    pub fn alu_constant(&mut self, op: Alu, to: u8, a: u8, b: u64) -> bool {
        let count = b as u32 % 64;
        match op {
            // There the number of the zero register names the stack pointer.
            Alu::Add | Alu::Sub if a != ZERO && Self::can_add(b as i64) => {
                self.add_constant(to, a, if op == Alu::Add { b as i64 } else { -(b as i64) });
            }
            Alu::And | Alu::Or | Alu::Xor => {
                let Some(pattern) = bit_pattern(b) else { return false };
                self.word(op as u32 & 0xe000_0000 | 0x1200_0000 | pattern | fields(to, a, 0));
            }
            Alu::ShiftLeft => {
                self.word(0xd340_0000 | ((64 - count) % 64) << 16 | (63 - count) << 10 | fields(to, a, 0))
            }
            Alu::ShiftRight | Alu::ShiftRightSigned => self.field(to, a, count, 64 - count, op != Alu::ShiftRight),
            Alu::RotateRight => self.word(0x93c0_0000 | count << 10 | fields(to, a, a)),
            _ => return false,
        }
        true
    }

    /// Takes `width` bits from bit `lowest` on.
    pub fn field(&mut self, to: u8, from: u8, lowest: u32, width: u32, is_signed: bool) {
        let opcode = if is_signed { 0x9340_0000 } else { 0xd340_0000 };
        self.word(opcode | lowest << 16 | (lowest + width - 1) << 10 | fields(to, from, 0));
    }

    pub fn swap_bytes(&mut self, to: u8, from: u8) {
        self.word(0xdac0_0c00 | fields(to, from, 0));
    }

    /// 1 or 0, without the flags: only zero has 64 leading zeros.
    pub fn is_zero(&mut self, to: u8, from: u8) {
        self.word(0xdac0_1000 | fields(to, from, 0));
        self.field(to, to, 6, 1, false);
    }

    pub fn compare(&mut self, a: u8, b: u8) {
        self.word(0xeb00_0000 | fields(ZERO, a, b));
    }

    /// 1 if the condition with this code holds, else 0.
    pub fn set_if(&mut self, to: u8, code: u32) {
        self.word(0x9a80_0400 | (code ^ 1) << 12 | fields(to, ZERO, ZERO));
    }

    pub fn select(&mut self, to: u8, code: u32, a: u8, b: u8) {
        self.word(0x9a80_0000 | code << 12 | fields(to, a, b));
    }

    pub fn read_flags(&mut self, to: u8) {
        self.word(0xd53b_4200 | u32::from(to));
    }

    pub fn set_flags(&mut self, from: u8) {
        self.word(0xd51b_4200 | u32::from(from));
    }

    /// Reads the `size` bytes at this offset of a vector register.
    pub fn read_lane(&mut self, to: u8, vector: u8, offset: u8, size: u8) {
        self.word(0x0e00_3c00 | u32::from(size == 8) << 30 | fields(to, vector, 2 * offset + size));
    }

    /// The memory [is encodable](Memory::is_encodable).
    pub fn transfer(&mut self, kind: Transfer, size: u8, register: u8, memory: Memory) {
        assert!(memory.is_encodable(size), "an offset does not fit in its instruction");
        let opcode = 0x3800_0000 | size.ilog2() << 30 | (kind as u32) << 22 | fields(register, memory.base, 0);
        self.word(match (memory.index, memory.scaled_offset(size)) {
            (Some(index), _) => opcode | 0x0020_6800 | fields(0, 0, index),
            (None, Some(offset)) => opcode | 1 << 24 | offset << 10,
            (None, None) => opcode | (memory.offset as u32 & 0x1ff) << 12,
        });
    }

    pub fn load(&mut self, register: u8, memory: Memory) {
        self.transfer(Transfer::Load, 8, register, memory);
    }

    pub fn store(&mut self, register: u8, memory: Memory) {
        self.transfer(Transfer::Store, 8, register, memory);
    }

    /// The memory [is encodable](Memory::is_encodable_as_pair).
    pub fn transfer_pair(&mut self, kind: Transfer, [first, second]: [u8; 2], memory: Memory) {
        let offset = (memory.offset / 8) as u32 & 0x7f;
        let registers = u32::from(second) << 10 | fields(first, memory.base, 0);
        self.word(0xa900_0000 | (kind as u32) << 22 | offset << 15 | registers);
    }
}
