//! A thread's registers and stack: as they are now, and as a signal found them.

use crate::{Context, Interrupted};
use core::arch::{asm, naked_asm};
use core::ops::Range;
use libc::{REG_EFL, REG_ERR, REG_R8, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};

#[inline(always)]
pub fn stack_pointer() -> u64 {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// The registers that a call preserves; the others are 0. It is good for as long as the calling function runs.
#[inline(always)]
pub fn here() -> Context {
    let (mut registers, pc) = ([0; _], core::cell::Cell::new(0));
    // SAFETY: it writes only to the two locals.
    unsafe {
        asm!(
            "mov [rax + 24], rbx; mov [rax + 48], rbp; mov [rax + 56], rsp",
            "mov [rax + 96], r12; mov [rax + 104], r13; mov [rax + 112], r14; mov [rax + 120], r15",
            "2: lea rax, [rip + 2b]",
            "mov [rcx], rax",
            inout("rax") &raw mut registers => _, in("rcx") pc.as_ptr(), options(nostack, preserves_flags)
        );
    }
    Context { pc: pc.get(), registers }
}

/// # Safety
/// The pointers are those that [`framed_entry!`](crate::framed_entry) passed, and that call has not returned.
#[inline(always)]
pub unsafe fn return_address(stack_pointer: u64, _frame_pointer: u64) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { *(stack_pointer as *const u64) }
}

#[unsafe(naked)]
pub(crate) unsafe extern "C" fn switch_stack(work: &mut &mut dyn FnMut(), top: u64) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rsi",
        "call {run}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        run = sym crate::run_work,
    )
}

/// The restorer of a signal's action that is given to the kernel directly. It is never called.
#[unsafe(naked)]
pub extern "C" fn return_from_signal() {
    naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
}

impl Interrupted<'_> {
    fn register(self, index: i32) -> u64 {
        self.0.uc_mcontext.gregs[index as usize] as u64
    }

    pub fn context(self) -> Context {
        const LOW: [i32; 8] = [REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP];
        let index = |number: usize| LOW.get(number).copied().unwrap_or(REG_R8 + number as i32 - 8);
        Context { pc: self.register(REG_RIP), registers: core::array::from_fn(|number| self.register(index(number))) }
    }

    /// For a fault of memory.
    pub fn was_write(self) -> bool {
        self.register(REG_ERR) & 2 != 0
    }

    /// Where the kernel has put the general registers, and the vector registers.
    pub fn saved_registers(self) -> [Range<u64>; 2] {
        /// Where the legacy area says that more follows, and then how long the whole is.
        const EXTENSION: u64 = 464;
        const HAS_EXTENSION: u32 = 0x4650_5853;
        let (general, vectors) = (self.0.uc_mcontext.gregs.as_ptr() as u64, self.0.uc_mcontext.fpregs as u64);
        // SAFETY: the kernel has stored the legacy area there, if anywhere.
        let length = match (vectors != 0).then(|| unsafe { *((vectors + EXTENSION) as *const [u32; 2]) }) {
            Some([HAS_EXTENSION, length]) => length.into(),
            Some(_) => EXTENSION,
            None => 0,
        };
        [general..general + 8 * REG_RIP as u64, vectors..vectors + length]
    }

    /// Whether the signal has cut a system call short, which is about to fail with `EINTR`.
    pub fn has_failed_call(self) -> bool {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        // SAFETY: the code just before the instruction is the thread's own, which it has most likely just run.
        self.register(REG_RAX) as i64 == -i64::from(libc::EINTR)
            && unsafe { *((self.register(REG_RIP) - 2) as *const [u8; 2]) } == SYSCALL
    }

    /// Whether the thread stands at a branch to itself that is taken, as clang's `-fsanitize-trap-loop` makes.
    pub fn is_stuck(self) -> bool {
        const JUMP: u8 = 0xeb;
        const TO_ITSELF: u8 = 0xfe;
        let code = self.register(REG_RIP) as *const u8;
        let flag = |bit: u32| self.register(REG_EFL) >> bit & 1 != 0;
        let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(flag);
        let conditions =
            [overflow, carry, zero, carry | zero, sign, parity, sign != overflow, zero | (sign != overflow)];
        // SAFETY: these are bytes of the instruction that the thread is about to run.
        unsafe {
            let is_taken = match *code {
                opcode @ 0x70..=0x7f => conditions[usize::from(opcode >> 1 & 7)] != (opcode & 1 != 0),
                opcode => opcode == JUMP,
            };
            is_taken && *code.add(1) == TO_ITSELF
        }
    }
}
