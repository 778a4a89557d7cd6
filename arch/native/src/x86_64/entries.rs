//! The stubs that stand first in a function which the program calls.

/// Defines `symbol` as a function of any signature, variadic too, and hands each call to Rust.
///
/// `handler` is an `extern "C" fn(&mut SavedCall) -> u64`. If it returns 0, the caller gets the call's result: see
/// [`SavedCall::forward`](crate::SavedCall::forward). If it returns an address, the call goes on there as if the
/// program had made it so, with the same return address and with no frame of ours left.
#[macro_export]
macro_rules! saving_entry {
    ($symbol:expr, $handler:path) => {
        const _: extern "C" fn(&mut $crate::SavedCall) -> u64 = $handler;
        // The offsets are those of `SavedCall`.
        $crate::assembly_function!($symbol, [
            "sub rsp, 248",
            ".cfi_adjust_cfa_offset 248",
            "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
            "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
            "movaps [rsp + 48], xmm0; movaps [rsp + 64], xmm1; movaps [rsp + 80], xmm2; movaps [rsp + 96], xmm3",
            "movaps [rsp + 112], xmm4; movaps [rsp + 128], xmm5; movaps [rsp + 144], xmm6; movaps [rsp + 160], xmm7",
            "mov [rsp + 176], rax",
            "lea rax, [rsp + 248]; mov [rsp + 184], rax",
            "mov rdi, rsp",
            "call {handler}",
            "test rax, rax",
            "jnz 3f",
            "mov rax, [rsp + 192]; mov rdx, [rsp + 200]; movaps xmm0, [rsp + 208]; movaps xmm1, [rsp + 224]",
            "add rsp, 248",
            ".cfi_adjust_cfa_offset -248",
            "ret",
            "3: .cfi_adjust_cfa_offset 248",
            "mov r11, rax",
            "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
            "mov rcx, [rsp + 24]; mov r8, [rsp + 32]; mov r9, [rsp + 40]",
            "movaps xmm0, [rsp + 48]; movaps xmm1, [rsp + 64]; movaps xmm2, [rsp + 80]; movaps xmm3, [rsp + 96]",
            "movaps xmm4, [rsp + 112]; movaps xmm5, [rsp + 128]; movaps xmm6, [rsp + 144]; movaps xmm7, [rsp + 160]",
            "mov rax, [rsp + 176]",
            "add rsp, 248",
            ".cfi_adjust_cfa_offset -248",
            "jmp r11",
        ], handler = sym $handler);
    };
}

/// Defines `symbol` as a function of up to three integers, which jumps to `handler` with three more: its own address,
/// and the stack and frame pointers as they were at its entry. A walk of the stack can start from those.
#[macro_export]
macro_rules! framed_entry {
    ($symbol:expr, $handler:path) => {
        const _: extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64 = $handler;
        $crate::assembly_function!($symbol, [
            "lea rcx, [rip + 2b]",
            "mov r8, rsp",
            "mov r9, rbp",
            "jmp {handler}",
        ], handler = sym $handler);
    };
}

/// Defines `symbol` as `vfork`. In the parent, `after` turns the kernel's raw result into the function's.
#[macro_export]
macro_rules! vfork_entry {
    ($symbol:expr, $after:path) => {
        const _: extern "C" fn(i32) -> i32 = $after;
        // The child overwrites the return address on the shared stack, so the parent keeps it in a register.
        $crate::assembly_function!($symbol, [
            "pop rdi",
            "mov eax, {number}",
            "syscall",
            "push rdi",
            "mov edi, eax",
            "test eax, eax",
            "jnz {after}",
            "ret",
        ], number = const libc::SYS_vfork, after = sym $after);
    };
}
