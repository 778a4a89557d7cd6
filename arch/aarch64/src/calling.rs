//! The calling convention, for the times when the engine calls the program's functions or reads their arguments.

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

/// A `va_list`.
#[derive(Clone, Copy)]
pub struct VariableArguments {
    on_stack: u64,
    /// Where the saved registers of each kind end, and how far the next lies from there: negative while any is left.
    integers: (u64, i64),
    vectors: (u64, i64),
}

impl VariableArguments {
    pub const FLOAT_REGISTERS: usize = 8;

    pub fn read(memory: &impl ProgramMemory, list: u64) -> Self {
        let [on_stack, integers_end, vectors_end, offsets] = memory.load_words(list).unwrap_or_default();
        let [integer, vector] = [offsets, offsets >> 32].map(|half| i64::from(half as i32));
        Self { on_stack, integers: (integers_end, integer), vectors: (vectors_end, vector) }
    }

    /// The address of the next argument, which is an integer, a pointer or a `double`.
    pub fn next_address(&mut self, is_float: bool) -> u64 {
        let ((end, offset), step) = if is_float { (&mut self.vectors, 16) } else { (&mut self.integers, 8) };
        if *offset < 0 {
            return end.wrapping_add_signed(std::mem::replace(offset, *offset + step));
        }
        self.on_stack = self.on_stack.wrapping_add(8);
        self.on_stack.wrapping_sub(8)
    }

    pub fn skip_long_double(&mut self) {
        match self.vectors.1 {
            ..0 => self.vectors.1 += 16,
            _ => self.on_stack = self.on_stack.wrapping_add(31) & !15,
        }
    }
}
