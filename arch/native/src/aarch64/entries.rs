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
            "mov x9, sp",
            "sub sp, sp, #304",
            ".cfi_def_cfa_offset 304",
            "stp x29, x30, [sp, #288]",
            ".cfi_offset x29, -16; .cfi_offset x30, -8",
            "add x29, sp, #288",
            "stp x0, x1, [sp]; stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]; stp x6, x7, [sp, #48]",
            "stp q0, q1, [sp, #64]; stp q2, q3, [sp, #96]; stp q4, q5, [sp, #128]; stp q6, q7, [sp, #160]",
            "stp x8, x9, [sp, #192]",
            "mov x0, sp",
            "bl {handler}",
            "ldp x29, x30, [sp, #288]",
            ".cfi_restore x29; .cfi_restore x30",
            "cbnz x0, 3f",
            "ldp x0, x1, [sp, #208]; ldp q0, q1, [sp, #224]; ldp q2, q3, [sp, #256]",
            "add sp, sp, #304",
            ".cfi_def_cfa_offset 0",
            "ret",
            "3: .cfi_def_cfa_offset 304",
            "mov x16, x0",
            "ldp x0, x1, [sp]; ldp x2, x3, [sp, #16]; ldp x4, x5, [sp, #32]; ldp x6, x7, [sp, #48]",
            "ldp q0, q1, [sp, #64]; ldp q2, q3, [sp, #96]; ldp q4, q5, [sp, #128]; ldp q6, q7, [sp, #160]",
            "ldr x8, [sp, #192]",
            "add sp, sp, #304",
            ".cfi_def_cfa_offset 0",
            "br x16",
        ], handler = sym $handler);
    };
}

/// Defines `symbol` as a function of up to three integers, which calls `handler` with three more: its own address,
/// and the stack and frame pointers as they were at its entry. A walk of the stack can start from those.
#[macro_export]
macro_rules! framed_entry {
    ($symbol:expr, $handler:path) => {
        const _: extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64 = $handler;
        $crate::assembly_function!($symbol, [
            "adr x3, 2b; mov x4, sp; mov x5, x29",
            "stp x29, x30, [sp, #-16]!",
            ".cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
            "mov x29, sp",
            "bl {handler}",
            "ldp x29, x30, [sp], #16",
            ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
            "ret",
        ], handler = sym $handler);
    };
}

/// Defines `symbol` as `vfork`. In the parent, `after` turns the kernel's raw result into the function's.
#[macro_export]
macro_rules! vfork_entry {
    ($symbol:expr, $after:path) => {
        const _: extern "C" fn(i32) -> i32 = $after;
        $crate::assembly_function!($symbol, [
            "mov x0, #{flags}; mov x1, sp; mov x8, #{number}",
            "svc #0",
            "cbz x0, 3f",
            "b {after}",
            "3: ret",
        ],
            flags = const libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD,
            number = const libc::SYS_clone,
            after = sym $after
        );
    };
}
