//! The arguments of a call whose shape is known only at run time.

use vakt_abi::arguments::INTEGER_REGISTERS;

/// A call as [`saving_entry!`](crate::saving_entry) found it. It begins with what a `va_list` points to.
#[repr(C, align(16))]
pub struct SavedCall {
    pub(crate) integers: [u64; INTEGER_REGISTERS],
    floats: [[u64; 2]; 8],
    /// A variadic function is told how many of those are in use.
    float_count: u64,
    /// At the entry, where it points to the return address.
    stack_pointer: u64,
    pub(crate) integer_results: [u64; 2],
    float_results: [[u64; 2]; 2],
}

const _: () = assert!(size_of::<SavedCall>() == 240);

impl SavedCall {
    /// The stack pointer that the caller will have when the call returns.
    #[inline(always)]
    pub fn callers_stack(&self) -> u64 {
        self.stack_pointer + 8
    }

    #[inline(always)]
    pub fn return_address(&self) -> u64 {
        // SAFETY: the call has not returned, so the word that it pushed is there.
        unsafe { *(self.stack_pointer as *const u64) }
    }
}

/// A `long double` result stays in its register, which Rust's code never touches.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn replay(call: &mut SavedCall, function: u64, stack_words: usize) -> u64 {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push rdi; push rdi",
        "mov r10, rdi; mov r11, rsi",
        "test dl, 1; jz 2f; push rdi",
        "2: mov rsi, [r10 + 184]",
        "3: test rdx, rdx; jz 4f; push qword ptr [rsi + 8 * rdx]; dec rdx; jmp 3b",
        "4: mov rdi, [r10]; mov rsi, [r10 + 8]; mov rdx, [r10 + 16]",
        "mov rcx, [r10 + 24]; mov r8, [r10 + 32]; mov r9, [r10 + 40]",
        "movaps xmm0, [r10 + 48]; movaps xmm1, [r10 + 64]; movaps xmm2, [r10 + 80]; movaps xmm3, [r10 + 96]",
        "movaps xmm4, [r10 + 112]; movaps xmm5, [r10 + 128]; movaps xmm6, [r10 + 144]; movaps xmm7, [r10 + 160]",
        "mov rax, [r10 + 176]",
        "call r11",
        "mov r10, [rbp - 8]",
        "mov [r10 + 192], rax; mov [r10 + 200], rdx; movaps [r10 + 208], xmm0; movaps [r10 + 224], xmm1",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
