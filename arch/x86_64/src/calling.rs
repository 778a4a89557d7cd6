//! The calling convention, for the times when the engine calls the program's functions or reads their arguments.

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

/// A `va_list`.
#[derive(Clone, Copy)]
pub struct VariableArguments {
    integer_offset: u64,
    vector_offset: u64,
    on_stack: u64,
    saved: u64,
}

impl VariableArguments {
    /// So many `double` arguments are passed in registers.
    pub const FLOAT_REGISTERS: usize = 8;
    /// The parts of the save area that hold integer and vector registers end here.
    const INTEGERS_END: u64 = 48;
    const VECTORS_END: u64 = 176;

    pub fn read(memory: &impl ProgramMemory, list: u64) -> Self {
        let [offsets, on_stack, saved] = memory.load_words(list).unwrap_or_default();
        Self { integer_offset: offsets & u64::from(u32::MAX), vector_offset: offsets >> 32, on_stack, saved }
    }

    /// The address of the next argument, which is an integer, a pointer or a `double`.
    pub fn next_address(&mut self, is_float: bool) -> u64 {
        let (offset, end, step) = match is_float {
            true => (&mut self.vector_offset, Self::VECTORS_END, 16),
            false => (&mut self.integer_offset, Self::INTEGERS_END, 8),
        };
        if *offset < end {
            return self.saved.wrapping_add(std::mem::replace(offset, *offset + step));
        }
        self.on_stack = self.on_stack.wrapping_add(8);
        self.on_stack.wrapping_sub(8)
    }

    pub fn skip_long_double(&mut self) {
        self.on_stack = self.on_stack.wrapping_add(31) & !15;
    }
}
