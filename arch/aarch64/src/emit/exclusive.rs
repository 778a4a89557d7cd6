//! Exclusive pairs, carried out as a compare-and-swap.
//!
//! Any store between an exclusive load and its store may make that fail every time, and added code stores. So the load
//! notes its address and what it read, and the store makes a pair of its own, which goes through if the place still has
//! that. It cannot tell that the place has been changed and changed back; nothing that a compiler emits relies on that.

use super::Emitter;
use crate::assembler::{Alu, Memory, fields};
use crate::context::EXCLUSIVE;
use crate::registers::ZERO;
use crate::word::Word;

/// The bits of an exclusive load or store that name no register.
const OPCODE: u32 = 0xffe0_8000;
const LOADS: u32 = 1 << 22;
const IS_ORDERED: u32 = 1 << 15;

fn noted(index: usize) -> Memory {
    Memory::context(EXCLUSIVE + 8 * index)
}

/// An unused field is all ones, as the zero register's number is.
fn encode(opcode: u32, status: u8, [first, second]: [u8; 2], address: u8) -> u32 {
    opcode | u32::from(second) << 10 | fields(first, address, status)
}

impl Emitter<'_> {
    /// The second is the zero register, unless the instruction moves a pair.
    fn room_for_values(&mut self) -> [u8; 2] {
        [self.scratch(), if self.decoded().word.bit(21) { self.scratch() } else { ZERO }]
    }

    fn exclusive_address(&mut self) -> u8 {
        let (base, address) = (self.program_register(self.decoded().word.rn()), self.scratch());
        self.code().copy(address, base);
        address
    }

    pub(super) fn load_exclusive(&mut self) {
        let word = self.decoded().word;
        let (address, values) = (self.exclusive_address(), self.room_for_values());
        self.mark(false);
        self.code().word(encode(word.0 & OPCODE, ZERO, values, address));
        for (index, register) in [address, values[0], values[1]].into_iter().enumerate() {
            self.code().store(register, noted(index));
        }
        self.registers.unpin_all();
        self.registers.pin(self.decoded().general_written);
        for (index, register) in [(1, word.rd()), (2, if word.bit(21) { word.ra() } else { ZERO })] {
            self.set_register(register, |code, to| code.load(to, noted(index)));
        }
    }

    pub(super) fn store_exclusive(&mut self) {
        let word = self.decoded().word;
        self.registers.pin(self.decoded().general_read & !self.registers.state.clobbered);
        let stored = [word.rd(), if word.bit(21) { word.ra() } else { ZERO }].map(|it| self.program_register(it));
        let (address, found) = (self.exclusive_address(), self.room_for_values());
        let (expected, status) = ([self.scratch(), if word.bit(21) { self.scratch() } else { ZERO }], self.scratch());
        self.mark(false);
        let code = self.code();
        code.load(expected[0], noted(0));
        code.store(ZERO, noted(0));
        code.alu(Alu::Xor, expected[0], expected[0], address);
        code.constant(status, 1);
        let elsewhere = code.branch(Word::if_not_zero(expected[0]));
        code.load(expected[0], noted(1));
        code.load(expected[1], noted(2));
        code.word(encode(word.0 & OPCODE & !IS_ORDERED | LOADS, ZERO, found, address));
        code.alu(Alu::Xor, found[0], found[0], expected[0]);
        code.alu(Alu::Xor, found[1], found[1], expected[1]);
        code.alu(Alu::Or, found[0], found[0], found[1]);
        code.skip(Word::if_not_zero(found[0]), 1);
        code.word(encode(word.0 & OPCODE, status, stored, address));
        code.aim(elsewhere, code.here());
        self.set_register(word.rm(), |code, to| code.copy(to, status));
    }
}
