//! The calling convention, for the times when the engine calls the program's functions.

use crate::context::Registers;
use crate::registers::{DETOUR, FP, LINK, SP, general};
use std::ops::Range;
use vakt_ir::ProgramMemory;

impl Registers {
    /// Does what a call instruction would. Gives the bytes of the stack that this wrote, which are none.
    pub fn call(&mut self, _memory: &impl ProgramMemory, function: u64, return_to: u64) -> Option<Range<u64>> {
        self.set(general(LINK), return_to);
        self.pc = function;
        Some(self.sp()..self.sp())
    }

    /// Like [`call`](Self::call), from any instruction: it aligns the stack, and puts a frame record there.
    pub fn inject_call(&mut self, memory: &impl ProgramMemory, function: u64, return_to: u64) -> Option<Range<u64>> {
        let sp = self.sp().wrapping_sub(16) & !15;
        memory.store_words(sp, [self.get(general(FP)), self.pc])?;
        self.set(general(SP), sp);
        self.call(memory, function, return_to).map(|_| sp..sp + 16)
    }
}

/// At a stand-in's return: has it enter `function`, which will return to `resume` with the first return still to be
/// made. The context keeps both return addresses, so no byte of the stack is written.
pub fn detour(
    _memory: &impl ProgramMemory,
    sp: u64,
    [function, resume]: [u64; 2],
    mut set_register: impl FnMut(u16, u64),
) -> Option<Range<u64>> {
    set_register(DETOUR, resume);
    set_register(general(LINK), function);
    Some(sp..sp)
}
