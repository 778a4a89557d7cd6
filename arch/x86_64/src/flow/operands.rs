//! Reading and writing an instruction's operands.

use super::Describer;
use crate::registers::{MASKS, MMX, RSP, general, general_number, vector};
use iced_x86::{EncodingKind, Instruction, MemorySize, OpKind, Register};
use vakt_ir::flow::{Binary, Id};

const WHOLE_VECTOR: u8 = 64;

/// Where a register lies in the file, if it is one that holds the program's data.
pub fn offset_of(register: Register) -> Option<u16> {
    let high_byte = matches!(register, Register::AH | Register::CH | Register::DH | Register::BH);
    match general_number(register) {
        Some(number) => Some(general(number) + u16::from(high_byte)),
        None if register.is_vector_register() => Some(vector(register.number())),
        None if register.is_k() => Some(MASKS + 8 * register.number() as u16),
        None if register.is_mm() => Some(MMX + 8 * register.number() as u16),
        None => None,
    }
}

/// The type of the operand that may be in memory, whether or not it is, and as it is after any broadcast.
pub fn operand_type(instruction: &Instruction) -> MemorySize {
    let mut whole = *instruction;
    whole.set_is_broadcast(false);
    whole.memory_size()
}

impl Describer<'_> {
    pub(super) fn operand_size(&self) -> u8 {
        operand_type(self.instruction).size() as u8
    }

    pub(super) fn element_size(&self) -> u8 {
        operand_type(self.instruction).element_size() as u8
    }

    pub(super) fn is_register(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Register
    }

    pub(super) fn is_legacy(&self) -> bool {
        self.instruction.encoding() == EncodingKind::Legacy
    }

    /// The size of a register or memory operand.
    pub(super) fn size_of(&self, operand: u32) -> u8 {
        if self.is_register(operand) { self.instruction.op_register(operand).size() as u8 } else { self.operand_size() }
    }

    /// The last operand, if it is a number.
    pub(super) fn immediate(&self) -> Option<u8> {
        self.instruction.try_immediate(self.instruction.op_count().checked_sub(1)?).ok().map(|number| number as u8)
    }

    /// How many operands are registers or memory.
    pub(super) fn places(&self) -> u32 {
        self.instruction.op_count() - u32::from(self.immediate().is_some())
    }

    /// The last operands that are registers or memory. With an old encoding the first of them is also the destination.
    pub(super) fn sources<const N: usize>(&mut self) -> [Id; N] {
        std::array::from_fn(|index| self.read((self.places() + index as u32).saturating_sub(N as u32)))
    }

    /// A number takes the size of the first operand.
    pub(super) fn read(&mut self, operand: u32) -> Id {
        if let Ok(number) = self.instruction.try_immediate(operand) {
            return self.flow.constant(number, self.size_of(0));
        }
        if self.is_register(operand) {
            return self.register(self.instruction.op_register(operand));
        }
        let loaded = self.load(0);
        if self.instruction.is_broadcast() { self.flow.broadcast(loaded, self.operand_size()) } else { loaded }
    }

    /// The low bytes of an operand, extended with zeros if need be.
    pub(super) fn read_as(&mut self, operand: u32, size: u8) -> Id {
        let value = self.read(operand);
        self.flow.fit(value, size)
    }

    pub(super) fn load(&mut self, access: u8) -> Id {
        self.flow.load(access, 0, self.summary.accesses()[usize::from(access)].size as u8)
    }

    pub(super) fn register(&mut self, register: Register) -> Id {
        let size = register.size() as u8;
        match offset_of(register) {
            Some(offset) => self.flow.get(offset, size),
            None => self.flow.unknown(size),
        }
    }

    pub(super) fn general_register(&mut self, number: u8, size: u8) -> Id {
        self.flow.get(general(number), size)
    }

    /// The value is cut to the operand's size, or extended with zeros.
    pub(super) fn write(&mut self, operand: u32, value: Id) {
        if self.is_register(operand) {
            self.write_register(self.instruction.op_register(operand), value);
        } else {
            let value = self.flow.fit(value, self.operand_size());
            self.flow.store(0, 0, value);
        }
    }

    pub(super) fn write_register(&mut self, register: Register, value: Id) {
        let Some(offset) = offset_of(register) else { return };
        let size = register.size() as u8;
        if register.is_vector_register() {
            let given = self.flow.size(value).next_multiple_of(8).min(size);
            let value = self.flow.fit(value, given);
            self.flow.put(offset, value);
            self.define(offset + u16::from(given), if self.is_legacy() { size } else { WHOLE_VECTOR } - given);
        } else {
            let value = self.flow.fit(value, size);
            self.put_scalar(offset, value);
        }
    }

    pub(super) fn write_general(&mut self, number: u8, value: Id) {
        self.put_scalar(general(number), value);
    }

    fn put_scalar(&mut self, offset: u16, value: Id) {
        let value = if self.flow.size(value) == 4 { self.flow.fit(value, 8) } else { value };
        if offset == general(RSP) { self.flow.decide(value) } else { self.flow.put(offset, value) }
    }

    /// Gives bytes of the register file a value that does not depend on the program's data.
    pub(super) fn define(&mut self, offset: u16, size: u8) {
        if size > 0 {
            let zero = self.flow.constant(0, size);
            self.flow.put(offset, zero);
        }
    }

    /// The bits of the instruction's mask register that stand for so many lanes.
    pub(super) fn mask(&mut self, lanes: u8) -> Option<Id> {
        let mask = self.flow.get(offset_of(self.instruction.op_mask())?, lanes.div_ceil(8));
        Some(if lanes < 8 { self.flow.binary_with(Binary::And, mask, (1 << lanes) - 1) } else { mask })
    }

    /// What the lanes that the mask leaves out of a register will hold.
    pub(super) fn masked_off(&mut self, size: u8) -> Id {
        let merges = self.is_register(0) && !self.instruction.zeroing_masking();
        if merges { self.read_as(0, size) } else { self.flow.constant(0, size) }
    }

    pub(super) fn under_mask(&mut self, lane: u8, value: Id) -> Id {
        let size = self.flow.size(value);
        if !self.instruction.has_op_mask() {
            return value;
        }
        let mask = self.mask(size / lane).expect("the instruction has a mask");
        if !self.is_register(0) {
            self.flow.decide(mask);
            return value;
        }
        let rest = self.masked_off(size);
        self.flow.select_lanes(lane, mask, value, rest)
    }

    /// Writes lanes of this size to the first operand, under the instruction's mask.
    pub(super) fn write_lanes(&mut self, lane: u8, value: Id) {
        let value = self.under_mask(lane, value);
        self.write(0, value);
    }

    /// Writes one lane to the first operand, with the lanes above it from another.
    pub(super) fn write_low_lane(&mut self, value: Id, rest_from: u32) {
        let value = self.under_mask(self.flow.size(value), value);
        let rest = self.read(rest_from);
        let whole = self.flow.insert(rest, 0, value);
        self.write(0, whole);
    }

    /// Writes one bit for each of so many lanes to a mask register, or the opposite bits.
    pub(super) fn write_bits(&mut self, lanes: u8, bits: Id, opposite: bool) {
        let bits = self.flow.binary_with(Binary::Xor, bits, if opposite { u64::MAX >> (64 - lanes) } else { 0 });
        let bits = self.mask(lanes).map_or(bits, |mask| self.flow.binary(Binary::And, bits, mask));
        self.write(0, bits);
    }
}
