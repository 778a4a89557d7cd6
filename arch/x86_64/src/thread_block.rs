//! The engine's own thread pointer. The program's `clone` is made raw, so no C library sets that up.
//!
//! The thread-local variables lie just below the pointer, and the C library's control block starts at it.

use crate::kernel::SET_FS;
use std::arch::asm;
use vakt_abi::linux::syscall;

#[inline]
pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the first word of a control block points at the block.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// Lays out a control block and `size` bytes of variables, of which the first are `image`, for a new thread.
///
/// # Safety
/// Nothing else uses the memory from `size` below the pointer up to the context.
pub unsafe fn prepare(pointer: u64, image: &[u8], size: u64) {
    // SAFETY: the caller's promise, and this thread's own control block is there to be read.
    unsafe {
        let variables = (pointer - size) as *mut u8;
        variables.write_bytes(0, size as usize);
        variables.copy_from_nonoverlapping(image.as_ptr(), image.len());
        // The ABI's head of the control block: itself, the vector, itself, "threaded", unused, and two guards.
        let [_, vector, _, _, _, stack_guard, pointer_guard] = (thread_pointer() as *const [u64; 7]).read();
        (pointer as *mut [u64; 7]).write([pointer, vector, pointer, 1, 0, stack_guard, pointer_guard]);
    }
}

/// Moves this thread to another pointer and stack, and calls `then` with `data` and the old stack pointer.
///
/// # Safety
/// The pointer has been [prepared](prepare), and nothing else uses the stack.
pub unsafe fn move_to<T>(pointer: u64, stack_top: u64, then: extern "C" fn(*mut T, u64) -> !, data: *mut T) -> ! {
    // SAFETY: the caller's promise; nothing returns here.
    unsafe {
        syscall(libc::SYS_arch_prctl, [SET_FS as u64, pointer]);
        asm!("mov rsi, rsp", "mov rsp, rdx", "call rax", in("rdx") stack_top, in("rax") then, in("rdi") data,
            options(noreturn));
    }
}
