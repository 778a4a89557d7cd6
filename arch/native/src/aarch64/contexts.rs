//! A thread's registers and stack: as they are now, and as a signal found them.

use crate::{Context, Interrupted};
use core::arch::{asm, naked_asm};
use core::ops::Range;

#[inline(always)]
pub fn stack_pointer() -> u64 {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// The registers that a call preserves; the others are 0. It is good for as long as the calling function runs.
#[inline(always)]
pub fn here() -> Context {
    let (mut registers, pc) = ([0; _], core::cell::Cell::new(0));
    // SAFETY: it writes only to the two locals. The link register is given up, so the function has saved it by then.
    unsafe {
        asm!(
            "stp x19, x20, [x0, #152]; stp x21, x22, [x0, #168]; stp x23, x24, [x0, #184]",
            "stp x25, x26, [x0, #200]; stp x27, x28, [x0, #216]; str x29, [x0, #232]",
            "mov x30, sp; str x30, [x0, #248]",
            "2: adr x30, 2b",
            "str x30, [x1]",
            in("x0") &raw mut registers, in("x1") pc.as_ptr(), out("x30") _, options(nostack, preserves_flags)
        );
    }
    Context { pc: pc.get(), registers }
}

/// # Safety
/// The pointers are those that [`framed_entry!`](crate::framed_entry) passed, and that call has not returned.
#[inline(always)]
pub unsafe fn return_address(stack_pointer: u64, _frame_pointer: u64) -> u64 {
    // SAFETY: the caller's promise. The stub has pushed it.
    unsafe { *(stack_pointer as *const u64).sub(1) }
}

#[unsafe(naked)]
pub(crate) unsafe extern "C" fn switch_stack(work: &mut &mut dyn FnMut(), top: u64) {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x1",
        "bl {run}",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30",
        "ret",
        ".cfi_endproc",
        run = sym crate::run_work,
    )
}

/// The restorer of a signal's action that is given to the kernel directly. It is never called.
#[unsafe(naked)]
pub extern "C" fn return_from_signal() {
    naked_asm!("mov x8, #{}", "svc #0", const libc::SYS_rt_sigreturn)
}

/// The tags of the records that follow the general registers in a signal's frame.
const VECTORS: u32 = 0x4650_8001;
const SYNDROME: u32 = 0x4553_5201;

impl Interrupted<'_> {
    /// What follows the head of the record with this tag.
    fn record(self, wanted: u32) -> Option<Range<u64>> {
        let mut at = (&raw const self.0.uc_mcontext.pstate as u64 + 8).next_multiple_of(16);
        loop {
            // SAFETY: the kernel ends its list of records with one whose size is 0.
            let [tag, size] = unsafe { *(at as *const [u32; 2]) };
            if size == 0 || tag == wanted {
                return (size != 0).then(|| at + 8..at + u64::from(size));
            }
            at += u64::from(size);
        }
    }

    pub fn context(self) -> Context {
        let saved = &self.0.uc_mcontext;
        let registers = core::array::from_fn(|number| saved.regs.get(number).copied().unwrap_or(saved.sp));
        Context { pc: saved.pc, registers }
    }

    /// For a fault of memory.
    pub fn was_write(self) -> bool {
        const WRITE: u64 = 1 << 6;
        // SAFETY: the record holds one word.
        self.record(SYNDROME).is_some_and(|record| unsafe { *(record.start as *const u64) } & WRITE != 0)
    }

    /// Where the kernel has put the general registers, and the vector registers.
    pub fn saved_registers(self) -> [Range<u64>; 2] {
        let general = self.0.uc_mcontext.regs.as_ptr_range();
        [general.start as u64..general.end as u64, self.record(VECTORS).unwrap_or(0..0)]
    }

    /// Whether the signal has cut a system call short, which is about to fail with `EINTR`.
    pub fn has_failed_call(self) -> bool {
        const SYSTEM_CALL: u32 = 0xd400_0001;
        let saved = &self.0.uc_mcontext;
        // SAFETY: the code just before the instruction is the thread's own, which it has most likely just run.
        saved.regs[0] as i64 == -i64::from(libc::EINTR) && unsafe { *((saved.pc - 4) as *const u32) } == SYSTEM_CALL
    }

    /// Whether the thread stands at a branch to itself, as clang's `-fsanitize-trap-loop` makes.
    pub fn is_stuck(self) -> bool {
        const TO_ITSELF: u32 = 0x1400_0000;
        // SAFETY: it is the instruction that the thread is about to run.
        unsafe { *(self.0.uc_mcontext.pc as *const u32) == TO_ITSELF }
    }
}
