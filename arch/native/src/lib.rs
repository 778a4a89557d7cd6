//! What the runtimes that `vakt-cc` links must know about the processor.
//!
//! A compiled program calls its runtime directly, with no translator between them. Rust cannot take a call of unknown
//! shape, say where its caller's frame is, or change stacks, so these few things are assembly, and live here.
//!
//! | to | use |
//! |---|---|
//! | take any call, variadic too, and pass it on | [`saving_entry!`], [`SavedCall`], [`ArgumentList`] |
//! | know where a function was entered, at next to no cost | [`framed_entry!`], [`return_address`] |
//! | unwind from here, or from a signal | [`here`], [`Interrupted`] |
//! | run on another stack | [`call_on_stack`] |
#![no_std]

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod processor;
mod saved_call;

pub use processor::*;
pub use vakt_abi::Class;
pub use vakt_abi::arguments::{ArgumentList, INTEGER_REGISTERS};

/// A place in the code, and the general registers there in DWARF's order.
#[derive(Clone, Copy)]
pub struct Context {
    pub pc: u64,
    pub registers: [u64; vakt_abi::frames::REGISTERS],
}

/// The context that the kernel passes to a signal's handler.
#[derive(Clone, Copy)]
pub struct Interrupted<'a>(pub &'a libc::ucontext_t);

/// Defines a thread-local word under this symbol, which stable Rust cannot.
#[macro_export]
macro_rules! thread_local_word {
    ($symbol:expr) => {
        core::arch::global_asm!(
            concat!(".pushsection .tbss.", $symbol, ", \"awT\", %nobits"),
            ".balign 8",
            concat!(".globl ", $symbol),
            concat!(".type ", $symbol, ", %tls_object"),
            concat!($symbol, ": .zero 8"),
            ".popsection",
        );
    };
}

/// A function in assembly, with the unwinding rule that holds at any function's entry. Label 2 is its own address.
#[doc(hidden)]
#[macro_export]
macro_rules! assembly_function {
    ($symbol:expr, [$($line:expr),+ $(,)?] $($operands:tt)*) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            extern "C" fn entry() {
                core::arch::naked_asm!("2: .cfi_startproc", $($line,)+ ".cfi_endproc" $($operands)*)
            }
        };
    };
}

/// # Safety
/// `top` is the end of a stack that nothing else uses, and a multiple of 16.
#[inline(always)]
pub unsafe fn call_on_stack(top: u64, mut work: &mut dyn FnMut()) {
    // SAFETY: the caller's promise.
    unsafe { switch_stack(&mut work, top) }
}

extern "C" fn run_work(work: &mut &mut dyn FnMut()) {
    work();
}
