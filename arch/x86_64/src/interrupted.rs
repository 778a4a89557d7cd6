//! A thread that one of the engine's signal handlers has interrupted, and the ways to steer it.
//!
//! Translated code can be left only between two of the program's instructions. The trap flag gets a thread there: it
//! comes back to the handler after each instruction of the translation. The program may use that flag too.

use crate::context::{Borrowed, Context, TRAP_FLAG};
use crate::faults::Trap;
use crate::forbidden::with_counter_allowed;
use crate::{cpu, routines, switch};
use libc::{REG_CR2, REG_EFL, REG_ERR, REG_RAX, REG_RDX, REG_RIP, REG_RSI, REG_RSP, REG_TRAPNO};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Where a signal's context keeps each general register, in the processor's order.
pub(crate) const GENERAL: [usize; 16] = [13, 14, 12, 11, 15, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7];
const PUSH_FLAGS: u8 = 0x9c;
/// `rdtsc` and `rdtscp`.
const READ_COUNTER: [&[u8]; 2] = [&[0x0f, 0x31], &[0x0f, 0x01, 0xf9]];

/// The kernel's `struct ucontext`.
#[repr(C)]
pub struct Interrupted {
    head: [u64; 5],
    registers: [u64; 32],
    /// The signal mask that the thread goes on with.
    pub mask: u64,
}

/// Where the engine's own latest single step of a thread began.
#[derive(Default)]
pub struct LastStep(AtomicU64);

impl Interrupted {
    /// The kind of `SIGTRAP` with which a thread comes back from a step.
    pub const STEP_CODE: i32 = libc::TRAP_TRACE;

    fn get(&self, register: i32) -> u64 {
        self.registers[register as usize]
    }

    fn at(&mut self, register: i32) -> &mut u64 {
        &mut self.registers[register as usize]
    }

    /// The first thing that a handler does: it has inherited modes of the program's that Rust code cannot run under.
    #[inline(always)]
    pub fn enter_handler(&mut self) {
        cpu::allow_unaligned_accesses();
    }

    pub fn pc(&self) -> u64 {
        self.get(REG_RIP)
    }

    pub fn trap(&self) -> Trap {
        Trap([REG_ERR, REG_TRAPNO, REG_CR2].map(|register| self.get(register)))
    }

    /// Whether the thread will trap again after its next instruction.
    pub fn is_stepping(&self) -> bool {
        self.get(REG_EFL) & TRAP_FLAG != 0
    }

    /// Has the thread run one instruction, and come back with a `SIGTRAP` of the kind `TRAP_TRACE`.
    pub fn step(&mut self, last: &LastStep) {
        *self.at(REG_EFL) |= TRAP_FLAG;
        last.0.store(self.pc(), SeqCst);
    }

    /// After such a step through translated code: wipes out any trace of it that the program could find.
    pub fn hide_step(&self, last: &LastStep) {
        let before = self.pc() - 1;
        // SAFETY: that one-byte instruction has just run, and if it pushed the flags then they are on the stack.
        unsafe {
            if last.0.load(SeqCst) == before && (before as *const u8).read() == PUSH_FLAGS {
                *((self.get(REG_RSP) + 1) as *mut u8) &= !(TRAP_FLAG >> 8) as u8;
            }
        }
    }

    /// For a thread in the engine: it goes on freely, but does not begin one of the program's system calls.
    pub fn go_on_in_engine(&mut self) {
        *self.at(REG_EFL) &= !TRAP_FLAG;
        *self.at(REG_RIP) = switch::syscall_restart(self.pc()).unwrap_or(self.pc());
    }

    /// For a thread in translated code: gives the program its registers back, and sends the thread to the engine.
    pub fn leave(&mut self, context: &Context, borrowed: Borrowed) {
        for number in (0..16).filter(|number| borrowed.general & 1 << number != 0) {
            self.registers[GENERAL[number]] = context.registers.general[number];
        }
        *self.at(REG_EFL) = context.true_flags(self.get(REG_EFL), borrowed);
        *self.at(REG_RIP) = switch::leave_address();
    }

    /// For a fault outside the cache: if it is in a string routine, has that decline.
    pub fn abandon_routine(&mut self) -> bool {
        let is_in_routine = routines::holds(self.pc());
        if is_in_routine {
            *self.at(REG_RIP) = routines::declining();
        }
        is_in_routine
    }

    /// For a fault at `address` in the engine: ends the work of [`switch::guarded`], and says whether there was any.
    pub fn recover(&mut self, context: &Context, address: u64) -> bool {
        let Some((resume, sp)) = context.recovery() else { return false };
        let was_write = self.trap().was_write().into();
        for (register, value) in [(REG_RIP, resume), (REG_RSP, sp), (REG_RSI, address), (REG_RDX, was_write)] {
            *self.at(register) = value;
        }
        true
    }

    /// For a fault in the engine: carries the instruction out if it failed only because the program has forbidden it to
    /// this thread. That is so for the time-stamp counter, which the engine's clock reads in the kernel's vDSO.
    pub fn do_forbidden_instruction(&mut self) -> bool {
        // SAFETY: the engine's code was running there, so a whole instruction can be read.
        let byte = |offset: u64| unsafe { ((self.pc() + offset) as *const u8).read() };
        let is_next = |code: &&[u8]| (0..).zip(*code).all(|(offset, &wanted)| byte(offset) == wanted);
        let Some(code) = READ_COUNTER.into_iter().find(is_next) else { return false };
        let Some(count) = with_counter_allowed(cpu::time_stamp) else { return false };
        *self.at(REG_RAX) = count & u64::from(u32::MAX);
        *self.at(REG_RDX) = count >> 32;
        *self.at(REG_RIP) += code.len() as u64;
        true
    }
}
