//! Where the arguments of a variadic call lie.

use crate::{Class, take_from_stack};

/// How many integer arguments are passed in registers.
pub const INTEGER_REGISTERS: usize = 6;
const INTEGER_BYTES: u32 = 8 * INTEGER_REGISTERS as u32;
const REGISTER_BYTES: u32 = INTEGER_BYTES + 8 * 16;

/// A `va_list`. A function that takes one gets its address, and a copy is what `va_copy` would make.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ArgumentList {
    next_integer: u32,
    next_float: u32,
    on_stack: u64,
    registers: u64,
}

impl ArgumentList {
    /// What `va_start` makes after so many fixed integers, if the integer registers are saved at `registers` and the
    /// vector ones after them.
    #[inline(always)]
    pub fn new(fixed: usize, registers: u64, on_stack: u64) -> Self {
        Self { next_integer: 8 * fixed as u32, next_float: INTEGER_BYTES, on_stack, registers }
    }

    /// From a list's words in memory.
    pub fn from_words([offsets, on_stack, registers]: [u64; 3]) -> Self {
        Self { next_integer: offsets as u32, next_float: (offsets >> 32) as u32, on_stack, registers }
    }

    /// Steps over the next argument, and gives the address at which it lies.
    #[inline]
    pub fn take(&mut self, class: Class) -> u64 {
        let advance = |next: &mut u32, size| self.registers.wrapping_add(core::mem::replace(next, *next + size).into());
        match class {
            Class::Integer if self.next_integer < INTEGER_BYTES => advance(&mut self.next_integer, 8),
            Class::Double if self.next_float < REGISTER_BYTES => advance(&mut self.next_float, 16),
            _ => take_from_stack(&mut self.on_stack, class),
        }
    }
}
