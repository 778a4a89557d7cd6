//! The arguments of a call whose shape is known only at run time.

use vakt_abi::arguments::INTEGER_REGISTERS;

/// A call as [`saving_entry!`](crate::saving_entry) found it. It begins with what a `va_list` points to.
#[repr(C, align(16))]
pub struct SavedCall {
    pub(crate) integers: [u64; INTEGER_REGISTERS],
    floats: [[u64; 2]; 8],
    /// Where a large result is to go.
    result_address: u64,
    /// At the entry, where it points to the arguments that are on the stack.
    stack_pointer: u64,
    pub(crate) integer_results: [u64; 2],
    float_results: [[u64; 2]; 4],
    frame_pointer: u64,
    link: u64,
}

const _: () = assert!(size_of::<SavedCall>() == 304);

impl SavedCall {
    /// The stack pointer that the caller will have when the call returns.
    #[inline(always)]
    pub fn callers_stack(&self) -> u64 {
        self.stack_pointer
    }

    #[inline(always)]
    pub fn return_address(&self) -> u64 {
        self.link
    }
}

#[unsafe(naked)]
pub(crate) unsafe extern "C" fn replay(call: &mut SavedCall, function: u64, stack_words: usize) -> u64 {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-32]!",
        ".cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "str x0, [sp, #16]; mov x9, x0; mov x16, x1",
        "sub x10, x29, x2, lsl #3; and sp, x10, #-16",
        "ldp x8, x10, [x9, #192]",
        "3: cbz x2, 4f; sub x2, x2, #1; ldr x11, [x10, x2, lsl #3]; str x11, [sp, x2, lsl #3]; b 3b",
        "4: ldp x0, x1, [x9]; ldp x2, x3, [x9, #16]; ldp x4, x5, [x9, #32]; ldp x6, x7, [x9, #48]",
        "ldp q0, q1, [x9, #64]; ldp q2, q3, [x9, #96]; ldp q4, q5, [x9, #128]; ldp q6, q7, [x9, #160]",
        "blr x16",
        "ldr x9, [x29, #16]",
        "stp x0, x1, [x9, #208]; stp q0, q1, [x9, #224]; stp q2, q3, [x9, #256]",
        "mov sp, x29",
        "ldp x29, x30, [sp], #32",
        ".cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}
