//! What can be done with a [`SavedCall`], however the processor lays it out.

use crate::{ArgumentList, INTEGER_REGISTERS, SavedCall, replay};

impl SavedCall {
    /// The integer or pointer with this index, counting only those. Of an `int`, only the low half means anything.
    /// If it is on the stack, no floating-point argument may have gone there before it.
    #[inline(always)]
    pub fn integer(&self, index: usize) -> u64 {
        match self.integers.get(index) {
            Some(&value) => value,
            // SAFETY: the caller's frame starts there.
            None => unsafe { *(self.callers_stack() as *const u64).add(index - INTEGER_REGISTERS) },
        }
    }

    /// The arguments that follow some fixed integers in registers, as the `va_list` that `va_start` would make.
    #[inline(always)]
    pub fn rest(&self, fixed: usize) -> ArgumentList {
        ArgumentList::new(fixed, core::ptr::from_ref(self) as u64, self.callers_stack())
    }

    /// Changes one that is in a register.
    #[inline(always)]
    pub fn set_integer(&mut self, index: usize, value: u64) {
        self.integers[index] = value;
    }

    /// Makes the call to `function`, and keeps whatever that returns for the caller, a `double` or a `long double` too.
    /// Gives the result as an integer. A variadic call is better passed to its `va_list` form.
    ///
    /// # Safety
    /// `function` takes these arguments, of which `stack_words` words are on the stack: one for each integer that has no
    /// register, and two for each such `long double`.
    #[inline(always)]
    pub unsafe fn forward(&mut self, function: u64, stack_words: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { replay(self, function, stack_words) }
    }

    /// For a call that was not forwarded, or whose result is to be another.
    #[inline(always)]
    pub fn set_result(&mut self, value: u64) {
        self.integer_results[0] = value;
    }
}
