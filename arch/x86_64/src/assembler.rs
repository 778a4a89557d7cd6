//! Encodes the few instruction forms that the back end writes itself.

use crate::buffer::Buffer;
use crate::cpu;
use crate::registers::{RBP, RSP};

/// Of one to six bytes, lowest first.
const NOPS: [u64; 6] = [0x90, 0x9066, 0x1f0f, 0x40_1f0f, 0x44_1f0f, 0x441f_0f66];

pub const FS: u8 = 0x64;
pub const GS: u8 = 0x65;

/// The `reg` field that picks an operation of the arithmetic group, and an eighth of its opcode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alu {
    Add = 0,
    Or = 1,
    Sbb = 3,
    And = 4,
    Sub = 5,
    Xor = 6,
    Cmp = 7,
}

/// A condition code, as it is encoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Condition(pub u8);

impl Condition {
    pub const OVERFLOW: Self = Self(0);
    pub const BELOW: Self = Self(2);
    pub const NOT_BELOW: Self = Self(3);
    pub const EQUAL: Self = Self(4);
    pub const NOT_EQUAL: Self = Self(5);
    pub const LESS: Self = Self(12);

    pub fn inverse(self) -> Self {
        Self(self.0 ^ 1)
    }

    /// The same question, of a comparison whose sides have changed places.
    pub fn mirrored(self) -> Self {
        match self {
            Self::BELOW => Self(7),
            Self::NOT_BELOW => Self(6),
            Self::LESS => Self(15),
            _ => self,
        }
    }
}

/// A memory operand. With no base or index, a displacement that does not fit 32 bits is reached from `rip`.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    /// A segment prefix, or 0.
    pub segment: u8,
    pub base: Option<u8>,
    pub index: Option<u8>,
    pub scale: u8,
    pub displacement: i64,
    pub narrow: bool,
}

impl Memory {
    pub fn at(base: u8, displacement: i64) -> Self {
        Self { base: Some(base), displacement, ..Self::default() }
    }

    pub fn sum(base: u8, index: u8) -> Self {
        Self { index: Some(index), scale: 1, ..Self::at(base, 0) }
    }

    pub fn absolute(address: u64) -> Self {
        Self { displacement: address as i64, ..Self::default() }
    }

    pub fn thread(offset: usize) -> Self {
        Self { segment: FS, ..Self::absolute(offset as u64) }
    }

    pub fn plus(self, bytes: u16) -> Self {
        Self { displacement: self.displacement + i64::from(bytes), ..self }
    }
}

pub fn fits_i32(value: i64) -> bool {
    i32::try_from(value).is_ok()
}

/// An instruction on one byte needs no prefix if it names no register.
fn without_register(size: u8) -> u8 {
    if size == 1 { 4 } else { size }
}

/// Up to three bytes, lowest first, and above them how many there are.
#[derive(Clone, Copy)]
struct Opcode(u32);

impl Opcode {
    #[inline(always)]
    fn of(bytes: &[u8]) -> Self {
        Self(bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)) | (bytes.len() as u32) << 24)
    }
}

/// A few instructions in the making, for which there is room.
struct Piece<'a> {
    bytes: &'a mut [u8; 40],
    length: usize,
    /// Where it will lie.
    start: u64,
}

impl Piece<'_> {
    #[inline(always)]
    fn here(&self) -> u64 {
        self.start + self.length as u64
    }

    /// The low `length` bytes of a word. Which there are is hard to predict, so no branch chooses them.
    #[inline(always)]
    fn packed(&mut self, word: u64, length: usize) {
        self.bytes[self.length % 32..][..8].copy_from_slice(&word.to_le_bytes());
        self.length += length;
    }

    #[inline(always)]
    fn byte_if(&mut self, is_wanted: bool, byte: u8) {
        self.packed(byte.into(), is_wanted.into());
    }

    #[inline(always)]
    fn opcode(&mut self, size: u8, opcode: Opcode, reg: u8, index: u8, base: u8) {
        self.byte_if(size == 2, 0x66);
        let rex = u8::from(size == 8) << 3 | (reg >> 3) << 2 | (index >> 3) << 1 | base >> 3;
        // Without a prefix, byte registers 4 to 7 would be `ah` to `bh`.
        self.byte_if((rex != 0) | (size == 1), 0x40 | rex);
        self.packed(opcode.0.into(), opcode.0 as usize >> 24);
    }

    #[inline(always)]
    fn address_prefixes(&mut self, memory: Memory) {
        self.byte_if(memory.segment != 0, memory.segment);
        if memory.narrow {
            self.packed(0x67, 1);
        }
    }

    /// What follows the opcode. `trailing` is the size of the immediate that follows in turn.
    #[inline(always)]
    fn operand(&mut self, reg: u8, memory: Memory, trailing: u8) {
        let (reg, displacement) = (u64::from(reg & 7) << 3, memory.displacement);
        let index =
            memory.index.map_or(RSP << 3, |index| (memory.scale.trailing_zeros() as u8) << 6 | (index & 7) << 3);
        let Some(base) = memory.base.map(|base| base & 7) else {
            if fits_i32(displacement) {
                return self
                    .packed((displacement as u64) << 16 | u64::from(index | RBP) << 8 | reg | u64::from(RSP), 6);
            }
            let distance = (displacement as u64).wrapping_sub(self.here() + 5 + u64::from(trailing));
            return self.packed(distance << 8 | reg | u64::from(RBP), 5);
        };
        let is_long = i8::try_from(displacement).is_err();
        let mode = u64::from((displacement != 0) | (base == RBP)) << u8::from(is_long);
        let has_index_byte = memory.index.is_some() | (base == RSP);
        let form = if has_index_byte { u64::from(index | base) << 8 | u64::from(RSP) } else { base.into() };
        let length = 1 + usize::from(has_index_byte);
        self.packed((displacement as u64) << (8 * length) | form | mode << 6 | reg, length + (mode * mode) as usize);
    }

    /// The immediate is its size and its value.
    #[inline(always)]
    fn with_memory(&mut self, size: u8, opcode: Opcode, reg: u8, memory: Memory, immediate: (u8, i32)) {
        self.address_prefixes(memory);
        self.opcode(size, opcode, reg, memory.index.unwrap_or(0), memory.base.unwrap_or(0));
        self.operand(reg, memory, immediate.0);
        self.packed(immediate.1 as u64, immediate.0.into());
    }

    #[inline(always)]
    fn jump(&mut self, condition: Option<Condition>, target: u64) -> u64 {
        let (opcode, length) = condition.map_or((0xe9, 1), |it| (0x800f | u64::from(it.0) << 8, 2));
        let site = self.here() + length as u64;
        self.packed(u64::from(displacement(site, target)) << (8 * length) | opcode, length + 4);
        site
    }

    #[inline(always)]
    fn patchable_jump(&mut self, condition: Option<Condition>, target: u64) -> u64 {
        let opcode = if condition.is_some() { 2 } else { 1 };
        let room = 32 - self.here() % 32;
        if cpu::features().slow_straddling_jumps && room <= opcode + 4 {
            self.packed(NOPS[room as usize - 1], room as usize);
        }
        // Segment prefixes, which a jump ignores, keep it next to its comparison.
        let to_next_line = (self.here() + opcode).wrapping_neg() % 64;
        self.packed(0x2e_2e2e, if to_next_line < 4 { to_next_line as usize } else { 0 });
        self.jump(condition, target)
    }
}

/// Machine code that will lie at `base`.
#[derive(Default)]
pub struct Assembler {
    pub base: u64,
    pub bytes: Buffer<u8>,
}

impl Assembler {
    pub fn restart(&mut self, base: u64) {
        self.base = base;
        self.bytes.clear();
    }

    #[inline]
    pub fn here(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    /// `write` adds fewer than 32 bytes.
    #[inline(always)]
    fn piece<T>(&mut self, write: impl FnOnce(&mut Piece) -> T) -> T {
        let mut piece = Piece { start: self.here(), bytes: self.bytes.spare(), length: 0 };
        let result = write(&mut piece);
        let length = piece.length;
        self.bytes.advance(length);
        result
    }

    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend::<0>(bytes, bytes.len());
    }

    #[inline]
    pub fn byte(&mut self, byte: u8) {
        self.raw(&[byte]);
    }

    #[inline]
    pub fn dword(&mut self, value: u32) {
        self.raw(&value.to_le_bytes());
    }

    /// Fewer than 32 bytes that never run.
    #[inline]
    pub fn pad(&mut self, count: usize) {
        self.bytes.extend::<32>(&[0xcc; 32], count);
    }

    #[inline]
    fn immediate(&mut self, size: u8, value: i32) {
        self.piece(|piece| piece.packed(value as u64, size.min(4).into()));
    }

    #[inline(always)]
    fn opcode(&mut self, size: u8, opcode: &[u8], reg: u8, index: u8, base: u8) {
        self.piece(|piece| piece.opcode(size, Opcode::of(opcode), reg, index, base));
    }

    #[inline]
    pub fn with_register(&mut self, size: u8, opcode: &[u8], reg: u8, rm: u8) {
        self.piece(|piece| {
            piece.opcode(size, Opcode::of(opcode), reg, 0, rm);
            piece.packed((0xc0 | (reg & 7) << 3 | rm & 7).into(), 1);
        });
    }

    #[inline(always)]
    pub fn with_memory(&mut self, size: u8, opcode: &[u8], reg: u8, memory: Memory) {
        self.with_memory_and(size, opcode, reg, memory, (0, 0));
    }

    /// The immediate is its size and its value.
    #[inline(always)]
    pub fn with_memory_and(&mut self, size: u8, opcode: &[u8], reg: u8, memory: Memory, immediate: (u8, i32)) {
        let (opcode, immediate) = (Opcode::of(opcode), i64::from(immediate.0) << 32 | i64::from(immediate.1 as u32));
        match memory {
            Memory { segment: FS, base: None, index: None, narrow: false, displacement, .. } => {
                self.encode_in_thread(size, opcode, reg, displacement as u32, immediate);
            }
            _ => self.encode(size, opcode, reg, &memory, immediate),
        }
    }

    /// The immediate has its size above its value, so that all arguments are passed in registers.
    #[inline(never)]
    fn encode(&mut self, size: u8, opcode: Opcode, reg: u8, memory: &Memory, immediate: i64) {
        self.piece(|piece| piece.with_memory(size, opcode, reg, *memory, ((immediate >> 32) as u8, immediate as i32)));
    }

    /// The same for the commonest operand, in a third of the instructions.
    #[inline(never)]
    fn encode_in_thread(&mut self, size: u8, opcode: Opcode, reg: u8, offset: u32, immediate: i64) {
        let memory = Memory { displacement: (offset as i32).into(), ..Memory::thread(0) };
        self.piece(|piece| piece.with_memory(size, opcode, reg, memory, ((immediate >> 32) as u8, immediate as i32)));
    }

    /// Compares a few bytes with one that they should all be, and adds a [`patchable_jump`](Self::patchable_jump) for
    /// when they are not.
    #[inline(always)]
    pub fn jump_unless_all(&mut self, size: u8, memory: Memory, byte: u8, target: u64) -> u64 {
        self.piece(|piece| {
            let opcode = Opcode::of(&[if size == 1 { 0x80 } else { 0x83 }]);
            piece.with_memory(without_register(size), opcode, Alu::Cmp as u8, memory, (1, byte.into()));
            piece.patchable_jump(Some(Condition::NOT_EQUAL), target)
        })
    }

    /// `vptest` of 16 or 32 bytes.
    pub fn test_vector(&mut self, size: u16, vector: u8, memory: Memory) {
        let high_bits =
            (vector >> 3) << 7 | (memory.index.unwrap_or(0) >> 3) << 6 | (memory.base.unwrap_or(0) >> 3) << 5;
        self.piece(|piece| piece.address_prefixes(memory));
        self.raw(&[0xc4, 0xe2 ^ high_bits, 0x79 | u8::from(size == 32) << 2, 0x17]);
        self.operand(vector, memory);
    }

    /// What follows the opcode of an instruction with no immediate.
    pub fn operand(&mut self, reg: u8, memory: Memory) {
        self.piece(|piece| piece.operand(reg, memory, 0));
    }

    pub fn copy(&mut self, to: u8, from: u8) {
        if to != from {
            self.with_register(8, &[0x8b], to, from);
        }
    }

    /// Leaves the flags alone.
    pub fn constant(&mut self, to: u8, value: u64) {
        if let Ok(value) = u32::try_from(value) {
            self.opcode(4, &[0xb8 | to & 7], 0, 0, to);
            self.dword(value);
        } else if fits_i32(value as i64) {
            self.with_register(8, &[0xc7], 0, to);
            self.dword(value as u32);
        } else {
            self.opcode(8, &[0xb8 | to & 7], 0, 0, to);
            self.raw(&value.to_le_bytes());
        }
    }

    #[inline(always)]
    pub fn load(&mut self, size: u8, to: u8, from: Memory) {
        match size {
            1 => self.with_memory(4, &[0x0f, 0xb6], to, from),
            2 => self.with_memory(4, &[0x0f, 0xb7], to, from),
            _ => self.with_memory(size, &[0x8b], to, from),
        }
    }

    pub fn zero_extend(&mut self, size: u8, to: u8, from: u8) {
        match size {
            1 => self.with_register(1, &[0x0f, 0xb6], to, from),
            2 => self.with_register(4, &[0x0f, 0xb7], to, from),
            4 => self.with_register(4, &[0x8b], to, from),
            _ => self.copy(to, from),
        }
    }

    #[inline(always)]
    pub fn store(&mut self, size: u8, to: Memory, from: u8) {
        self.with_memory(size, &[0x88 | u8::from(size > 1)], from, to);
    }

    pub fn store_immediate(&mut self, size: u8, to: Memory, value: i32) {
        self.with_memory_and(without_register(size), &[0xc6 | u8::from(size > 1)], 0, to, (size.min(4), value));
    }

    pub fn lea(&mut self, to: u8, address: Memory) {
        self.with_memory(8, &[0x8d], to, address);
    }

    pub fn alu(&mut self, op: Alu, to: u8, from: u8) {
        self.with_register(8, &[(op as u8) << 3 | 3], to, from);
    }

    pub fn alu_immediate(&mut self, op: Alu, to: u8, value: i32) {
        let short = i8::try_from(value).is_ok();
        self.with_register(8, &[if short { 0x83 } else { 0x81 }], op as u8, to);
        self.immediate(if short { 1 } else { 4 }, value);
    }

    pub fn alu_memory_immediate(&mut self, op: Alu, size: u8, to: Memory, value: i32) {
        let (opcode, length) = match size {
            1 => (0x80, 1),
            _ if i8::try_from(value).is_ok() => (0x83, 1),
            _ => (0x81, size.min(4)),
        };
        self.with_memory_and(without_register(size), &[opcode], op as u8, to, (length, value));
    }

    pub fn set_if(&mut self, condition: Condition, to: u8) {
        self.with_register(1, &[0x0f, 0x90 | condition.0], 0, to);
    }

    pub fn push(&mut self, register: u8) {
        self.opcode(4, &[0x50 | register & 7], 0, 0, register);
    }

    pub fn pop(&mut self, register: u8) {
        self.opcode(4, &[0x58 | register & 7], 0, 0, register);
    }

    /// A jump, always if there is no condition. Returns the address of its displacement.
    #[inline]
    pub fn jump(&mut self, condition: Option<Condition>, target: u64) -> u64 {
        self.piece(|piece| piece.jump(condition, target))
    }

    pub fn jump_always(&mut self, target: u64) -> u64 {
        self.jump(None, target)
    }

    /// A jump whose displacement lies within one cache line, so that it can be changed while other threads run it.
    #[inline]
    pub fn patchable_jump(&mut self, condition: Option<Condition>, target: u64) -> u64 {
        self.piece(|piece| piece.patchable_jump(condition, target))
    }

    /// Points a jump of this assembler's at `target`.
    pub fn aim(&mut self, site: u64, target: u64) {
        let at = (site - self.base) as usize;
        self.bytes[at..at + 4].copy_from_slice(&displacement(site, target).to_le_bytes());
    }
}

/// What the four bytes at `site`, which end a jump, must hold for it to reach `target`.
pub fn displacement(site: u64, target: u64) -> u32 {
    target.wrapping_sub(site + 4) as u32
}
