//! A thread that one of the engine's signal handlers has interrupted, and the ways to steer it.
//!
//! Translated code can be left only between two of the program's instructions. [`stepping`](crate::stepping) gets a
//! thread there: it comes back to the handler after each instruction of the translation.

use crate::context::{Borrowed, Context};
use crate::faults::Trap;
use crate::forbidden::with_counter_allowed;
use crate::registers::{CONTEXT, GENERAL_REGISTERS, SP, TAKEN, ZERO};
use crate::signal_frame::{RECORD_WORDS, SYNDROME_RECORD, find_record};
use crate::stepping::Step;
use crate::thread_block::own_context;
use crate::word::Word;
use crate::{cpu, routines, switch};
use std::sync::atomic::Ordering::SeqCst;

/// `mrs` from CNTVCT_EL0, and from CNTVCTSS_EL0.
const READ_COUNTER: [u32; 2] = [0xd53b_e040, 0xd53b_e0c0];

/// The kernel's `struct ucontext`.
#[repr(C)]
pub struct Interrupted {
    head: [u64; 5],
    /// The signal mask that the thread goes on with.
    pub mask: u64,
    room_for_more_signals: [u64; 16],
    fault_address: u64,
    pub(crate) general: [u64; GENERAL_REGISTERS],
    pub(crate) pc: u64,
    pub(crate) flags: u64,
    padding: u64,
    records: [u64; RECORD_WORDS],
}

/// A step leaves nothing behind that the program could find.
#[derive(Default)]
pub struct LastStep {}

/// Only the handler touches this part of the context, and it does not interrupt itself.
fn own_step() -> *mut Step {
    // SAFETY: the handler runs only on threads that have a context.
    unsafe { &raw mut (*own_context()).step }
}

impl Interrupted {
    /// The kind of `SIGTRAP` with which a thread comes back from a step. The program's own breakpoints never run.
    pub const STEP_CODE: i32 = libc::TRAP_BRKPT;

    /// The first thing that a handler does: a thread that was in the midst of a step is put where it stands for.
    pub fn enter_handler(&mut self) {
        // SAFETY: see `own_step`.
        self.pc = unsafe { &*own_step() }.true_pc(self.pc);
    }

    pub fn pc(&self) -> u64 {
        self.pc
    }

    pub fn trap(&self) -> Trap {
        Trap([find_record(&self.records, SYNDROME_RECORD).map_or(0, |record| record[0]), self.fault_address, 0])
    }

    /// Whether the program has asked for a trap after its next instruction, which it cannot here.
    pub fn is_stepping(&self) -> bool {
        false
    }

    /// Has the thread run one instruction, and come back with a `SIGTRAP` of the kind [`STEP_CODE`](Self::STEP_CODE).
    pub fn step(&mut self, _last: &LastStep) {
        // SAFETY: see `own_step`. The thread is in translated code or in a passage.
        unsafe { (*own_step()).begin(self) };
    }

    pub fn hide_step(&self, _last: &LastStep) {}

    /// For a thread in the engine: it goes on freely, but does not begin one of the program's system calls.
    pub fn go_on_in_engine(&mut self) {
        self.pc = switch::syscall_restart(self.pc).unwrap_or(self.pc);
    }

    /// For a thread in translated code: puts the registers as they are between translations, and sends it to the engine.
    pub fn leave(&mut self, context: &mut Context, borrowed: Borrowed) {
        for (number, (live, home)) in self.general.iter_mut().zip(&mut context.registers.general).enumerate() {
            match (borrowed.has(number), Borrowed(TAKEN).has(number)) {
                (true, false) => *live = *home,
                (false, true) => *home = *live,
                _ => {}
            }
        }
        self.general[usize::from(CONTEXT)] = own_context() as u64;
        self.pc = switch::leave_address();
    }

    /// For a fault outside the cache: if it is in a string routine, has that decline.
    pub fn abandon_routine(&mut self) -> bool {
        if !routines::holds(self.pc) {
            return false;
        }
        self.pc = routines::declining();
        // SAFETY: the handler runs only on threads that have a context.
        if unsafe { &(*own_context()).attention }.load(SeqCst) != 0 {
            // The fault has cut a step short, and no flag asks for the next.
            self.step(&LastStep {});
        }
        true
    }

    /// For a fault at `address` in the engine: ends the work of [`switch::guarded`], and says whether there was any.
    pub fn recover(&mut self, context: &Context, address: u64) -> bool {
        let Some((resume, sp)) = context.recovery() else { return false };
        (self.general[1], self.general[2]) = (address, self.trap().was_write().into());
        (self.pc, self.general[usize::from(SP)]) = (resume, sp);
        true
    }

    /// For a fault in the engine: carries the instruction out if it failed only because the program has forbidden it to
    /// this thread. That is so for the counter of time, which the engine's clock reads in the kernel's vDSO.
    pub fn do_forbidden_instruction(&mut self) -> bool {
        // SAFETY: the engine's code was running there.
        let word = Word(unsafe { (self.pc as *const u32).read() });
        let is_reading = READ_COUNTER.iter().any(|&bits| word.matches(!31, bits)) && word.rd() != ZERO;
        let Some(count) = is_reading.then(|| with_counter_allowed(cpu::time_stamp)).flatten() else { return false };
        self.general[usize::from(word.rd())] = count;
        self.pc += 4;
        true
    }
}
