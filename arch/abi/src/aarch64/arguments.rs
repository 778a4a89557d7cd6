//! Where the arguments of a variadic call lie.

use crate::{Class, take_from_stack};

/// How many integer arguments are passed in registers.
pub const INTEGER_REGISTERS: usize = 8;
const INTEGER_BYTES: u64 = 8 * INTEGER_REGISTERS as u64;
const FLOAT_BYTES: u64 = 8 * 16;

/// A `va_list`. A function that takes one gets the address of a copy.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ArgumentList {
    on_stack: u64,
    integers_end: u64,
    floats_end: u64,
    /// From those ends, and negative while any are left.
    next_integer: i32,
    next_float: i32,
}

impl ArgumentList {
    /// What `va_start` makes after so many fixed integers, if the integer registers are saved at `registers` and the
    /// vector ones after them.
    #[inline(always)]
    pub fn new(fixed: usize, registers: u64, on_stack: u64) -> Self {
        Self {
            on_stack,
            integers_end: registers + INTEGER_BYTES,
            floats_end: registers + INTEGER_BYTES + FLOAT_BYTES,
            next_integer: 8 * fixed as i32 - INTEGER_BYTES as i32,
            next_float: -(FLOAT_BYTES as i32),
        }
    }

    /// From a list's words in memory.
    pub fn from_words([on_stack, integers_end, floats_end, offsets]: [u64; 4]) -> Self {
        Self { on_stack, integers_end, floats_end, next_integer: offsets as i32, next_float: (offsets >> 32) as i32 }
    }

    /// Steps over the next argument, and gives the address at which it lies.
    #[inline]
    pub fn take(&mut self, class: Class) -> u64 {
        let (end, next, step) = match class {
            Class::Integer => (self.integers_end, &mut self.next_integer, 8),
            Class::Double | Class::LongDouble => (self.floats_end, &mut self.next_float, 16),
        };
        match *next {
            ..0 => end.wrapping_add_signed(core::mem::replace(next, *next + step).into()),
            _ => take_from_stack(&mut self.on_stack, class),
        }
    }
}
