//! The calling convention, for the times when the engine calls the program's functions.

use crate::context::Registers;
use crate::registers::MACHINE;
use std::ops::Range;
use vakt_ir::ProgramMemory;

impl Registers {
    /// Does what a call instruction would. Gives the bytes of the stack that this wrote.
    pub fn call(&mut self, memory: &impl ProgramMemory, function: u64, return_to: u64) -> Option<Range<u64>> {
        self.call_from(self.sp(), memory, function, return_to)
    }

    /// Like [`call`](Self::call), from any instruction: it keeps clear of the red zone, and aligns the stack.
    pub fn inject_call(&mut self, memory: &impl ProgramMemory, function: u64, return_to: u64) -> Option<Range<u64>> {
        self.call_from(self.sp().wrapping_sub(2 * u64::from(MACHINE.red_zone)) & !15, memory, function, return_to)
    }

    fn call_from(
        &mut self,
        top: u64,
        memory: &impl ProgramMemory,
        function: u64,
        return_to: u64,
    ) -> Option<Range<u64>> {
        let sp = top.wrapping_sub(8);
        memory.store_words(sp, [return_to])?;
        self.set(MACHINE.stack_pointer, sp);
        self.pc = function;
        Some(sp..top)
    }
}

/// At a return, with the stack pointer at `sp`: has it enter `function`, which will return to `resume` with the first
/// return still to be made. Gives the bytes of the stack that this wrote.
pub fn detour(
    memory: &impl ProgramMemory,
    sp: u64,
    [function, resume]: [u64; 2],
    mut set_register: impl FnMut(u16, u64),
) -> Option<Range<u64>> {
    let lower = sp.wrapping_sub(16);
    memory.store_words(lower, [function, resume])?;
    set_register(MACHINE.stack_pointer, lower);
    Some(lower..sp)
}
