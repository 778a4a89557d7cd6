//! From a tool's places, and the program's operands, to what a load or a store can name.

use super::Emitter;
use crate::assembler::{Alu, Assembler, Memory};
use crate::context::{CONTEXT_OFFSET, TOOL_TABLE_OFFSET};
use crate::decode::{Index, Operand};
use crate::registers::{CONTEXT, SP};
use vakt_ir::{Place, Pointer, Value, parts};

impl Emitter<'_> {
    /// `base + index`, which may take the place of either if that is a scratch register.
    fn sum(&mut self, base: u8, Index { register, extension, shift }: Index) -> u8 {
        let to = self.scratch_after(base);
        self.code().add_extended(to, base, register, extension, shift);
        to
    }

    fn whole(register: u8, shift: u8) -> Index {
        Index { register, extension: Assembler::WHOLE, shift }
    }

    /// It has no index.
    pub(super) fn address(&mut self, Operand { base, index, displacement, ignored_bits }: Operand) -> Memory {
        let Some(base) = base else {
            let page = self.scratch();
            self.code().constant(page, displacement as u64 & !0xfff);
            return Memory::at(page, displacement & 0xfff);
        };
        let wanted = 1 << base | index.map_or(0, |index| 1 << index.register);
        self.registers.pin(wanted & !self.registers.state.clobbered);
        let mut base = self.program_register(base);
        if let Some(index) = index {
            let register = self.program_register(index.register);
            base = self.sum(base, Index { register, ..index });
        }
        if ignored_bits != 0 {
            let rounded = self.scratch_after(base);
            self.code().alu_constant(Alu::And, rounded, base, u64::MAX << ignored_bits);
            base = rounded;
        }
        Memory::at(base, displacement)
    }

    pub(super) fn pointer(&mut self, pointer: Pointer, offset: i32) -> Memory {
        let mut operand = match pointer {
            Pointer::Access(index) => self.decoded().operands[usize::from(index)],
            Pointer::Register(register) => Operand::at((register / 8) as u8, 0),
            Pointer::Value(Value::Const(address)) => Operand::fixed(address),
            Pointer::Value(Value::Temp(temp)) => return Memory::at(self.host(temp), offset.into()),
        };
        operand.displacement = operand.displacement.wrapping_add(offset.into());
        self.address(operand)
    }

    /// The same address with its offset added into the base, and an offset that is left.
    pub(super) fn rebased(&mut self, Memory { base, offset, .. }: Memory, left: i64) -> Memory {
        if offset == left {
            return Memory::at(base, left);
        }
        if !Assembler::can_add(offset - left) {
            let far = self.in_register(Value::Const((offset - left) as u64));
            self.code().add_extended(far, base, far, Assembler::WHOLE, 0);
            return Memory::at(far, left);
        }
        let moved = self.scratch_after(base);
        self.code().add_constant(moved, base, offset - left);
        Memory::at(moved, left)
    }

    /// Where the `size` bytes at a place are, such that each of their [`parts`] can be named.
    pub(super) fn place(&mut self, place: Place, size: u16) -> Memory {
        let in_table = |offset: u32| (TOOL_TABLE_OFFSET - CONTEXT_OFFSET + offset as usize % Place::TABLE_SIZE) as i64;
        let memory = match place {
            Place::Slot(offset) => Memory::context(offset.into()),
            Place::Table(offset) => Memory::at(CONTEXT, in_table(offset)),
            Place::Entry { offset, index, scale } => {
                Memory::at(self.sum(CONTEXT, Self::whole(self.host(index), scale.ilog2() as u8)), in_table(offset))
            }
            Place::Memory(pointer, offset) => self.pointer(pointer, offset),
            Place::Shadow(pointer, offset) => {
                let (shadow, Memory { base, offset, .. }) = (self.shadow_offset(), self.pointer(pointer, offset));
                // An access through the stack pointer itself would fault while that is not aligned.
                if offset == 0 && size <= 8 && size.is_power_of_two() && base != SP {
                    return Memory { base, index: Some(shadow), offset };
                }
                Memory::at(self.sum(base, Self::whole(shadow, 0)), offset)
            }
        };
        let fits = |memory: Memory| parts(0, size).all(|(at, size)| memory.plus(at).is_encodable(size));
        if fits(memory) {
            return memory;
        }
        let low_bits = Some(memory.offset & 0xfff).filter(|&left| fits(Memory::at(memory.base, left)));
        self.rebased(memory, low_bits.filter(|_| memory.offset > 0).unwrap_or(0))
    }
}
