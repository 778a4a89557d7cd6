//! The engine's own thread pointer. The program's `clone` is made raw, so no C library sets that up.
//!
//! Two words of the C library's lie at the pointer, the thread-local variables after those, and its record of the thread
//! just below. The program never sees the register: its own value is in the context.

use crate::context::{CONTEXT_OFFSET, Context};
use std::arch::asm;

const HEAD_SIZE: u64 = 16;

#[inline]
pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Of a thread that has moved to a prepared pointer.
pub(crate) fn own_context() -> *mut Context {
    (thread_pointer() + CONTEXT_OFFSET as u64) as *mut Context
}

fn alignment_of_variables() -> u64 {
    // SAFETY: the kernel says where the engine's own program headers are, and they stay mapped.
    let segments: &[libc::Elf64_Phdr] = unsafe {
        std::slice::from_raw_parts(libc::getauxval(libc::AT_PHDR) as *const _, libc::getauxval(libc::AT_PHNUM) as usize)
    };
    segments.iter().find(|segment| segment.p_type == libc::PT_TLS).map_or(1, |segment| segment.p_align.max(1))
}

/// Lays out the C library's words and `size` bytes of variables, of which the first are `image`, for a new thread.
///
/// # Safety
/// Nothing else uses the memory from a page below the pointer up to the context.
pub unsafe fn prepare(pointer: u64, image: &[u8], size: u64) {
    let offset = HEAD_SIZE.next_multiple_of(alignment_of_variables());
    assert!(offset + size <= CONTEXT_OFFSET as u64, "the engine's thread-local variables reach its context");
    // SAFETY: the caller's promise, and this thread's own words are there to be read.
    unsafe {
        let variables = (pointer + offset) as *mut u8;
        variables.write_bytes(0, size as usize);
        variables.copy_from_nonoverlapping(image.as_ptr(), image.len());
        (pointer as *mut [u64; 2]).write((thread_pointer() as *const [u64; 2]).read());
    }
}

/// Moves this thread to another pointer and stack, and calls `then` with `data` and the old stack pointer.
///
/// # Safety
/// The pointer has been [prepared](prepare), and nothing else uses the stack.
pub unsafe fn move_to<T>(pointer: u64, stack_top: u64, then: extern "C" fn(*mut T, u64) -> !, data: *mut T) -> ! {
    // SAFETY: the caller's promise; nothing returns here.
    unsafe {
        asm!("msr tpidr_el0, x2", "mov x1, sp", "mov sp, x3", "blr x4", in("x0") data, in("x2") pointer,
            in("x3") stack_top, in("x4") then, options(noreturn));
    }
}
