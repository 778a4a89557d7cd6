//! The stack at run time.
//!
//! Bytes become undefined when they are released, so all that lies below the stack pointer is undefined. A new frame then
//! costs nothing, and a pointer into a frame that has returned leads to the slow path.

use crate::Memcheck;
use crate::registers::STACK_LOW;
use crate::state::{DEFINED, UNDEFINED};
use rustc_hash::FxHashMap;
use std::ops::Range;
use vakt_engine::{MACHINE, Thread};
use vakt_ir::ReturnAddress;

/// How far above the stack pointer a function that switches stacks has its return address.
const SWITCHER_FRAME: u64 = 256;

/// Whether this byte of the thread's own stack lies below the stack pointer, and has not been written since.
pub fn is_released(checker: &Memcheck, thread: &Thread, address: u64) -> bool {
    (thread.slot(STACK_LOW)..thread.sp()).contains(&address)
        && thread.stack().contains(&thread.sp())
        && checker.state.shadow.get(address) != DEFINED
}

/// Whether a jump from `old` has put back the frame pointer and the link register of a call further out, as `longjmp` has
/// by now. Where calls push nothing, the bytes below its target are locals, and may look as unused as a new fiber's.
fn resumes_caller(thread: &Thread, old: u64) -> bool {
    let ReturnAddress::InRegister(link) = MACHINE.return_address else { return false };
    let link = thread.register(link);
    // A function that switches stacks still has its own.
    let is_own = (old..old + SWITCHER_FRAME).step_by(8).any(|at| thread.memory().word(at) == Some(link));
    (thread.sp()..thread.stack().end).contains(&thread.register(MACHINE.frame_pointer))
        && thread.process.is_return_address(link)
        && !is_own
}

pub struct Stack {
    checker: &'static Memcheck,
    /// For an instruction and a return address: whether they are in one function.
    in_one_function: FxHashMap<(u64, u64), bool>,
}

impl Stack {
    pub fn new(checker: &'static Memcheck, thread: &mut Thread) -> Self {
        let unused = thread.stack().start..thread.sp();
        if thread.stack().contains(&unused.end.wrapping_sub(1)) {
            checker.state.shadow.fill_lazily(unused.start, unused.end - unused.start, UNDEFINED);
        }
        thread.set_slot(STACK_LOW, unused.start);
        Self { checker, in_one_function: FxHashMap::default() }
    }

    /// From now on, what lies below the stack pointer may be in use: a part of this stack serves as another.
    pub fn note_inner_stack(thread: &mut Thread) {
        thread.set_slot(STACK_LOW, u64::MAX);
    }

    /// Whether an instruction that reaches this address through a pointer is using a frame that has returned.
    pub fn is_dangling(&mut self, thread: &Thread, address: u64) -> bool {
        if !is_released(self.checker, thread, address) {
            return false;
        }
        let (pc, sp, modules) = (thread.pc(), thread.sp(), &thread.process.modules);
        if sp - address > MACHINE.red_zone.into() {
            // Generated code probes the stack in ways of its own.
            return modules.find(pc).is_some();
        }
        // Only a function that makes no calls may use the red zone, and a call leaves its return address there.
        let returned_to = thread.memory().word(sp - 8).unwrap_or(0);
        let function = |address| Some(modules.find(address)?.function_at(address)?.address);
        let are_together = || function(pc).is_some_and(|own| function(returned_to.wrapping_sub(1)) == Some(own));
        let left_by_call = self.checker.state.shadow.get(sp - 8) == UNDEFINED;
        left_by_call && *self.in_one_function.entry((pc, returned_to)).or_insert_with(are_together)
    }

    /// The stack pointer has been given a higher value, by a jump out of frames or to another stack.
    pub fn jumped(&self, thread: &mut Thread, Range { start: old, end: new }: Range<u64>) {
        let own = thread.stack();
        if thread.process.stacks.is_switch(old, new) {
            return if own.contains(&old) && own.contains(&new) {
                Self::note_inner_stack(thread)
            };
        }
        let is_own = own.contains(&old) && new <= own.end && thread.slot(STACK_LOW) != u64::MAX;
        // The dynamic linker saves the processor's state, whose unwritten parts may hold anything.
        let leaves_function = || !self.checker.functions.is_in_linker(thread.pc()) && self.has_call(old, new);
        let is_short = new - old <= SWITCHER_FRAME;
        if is_own && !is_short && self.is_unused_below(new) && leaves_function() && !resumes_caller(thread, old) {
            Self::note_inner_stack(thread);
        } else if is_own || is_short && !leaves_function() && self.is_undefined_below(old) {
            self.checker.state.fill(old..new, UNDEFINED);
        }
    }

    /// Whether the lowest words of the range hold a return address.
    fn has_call(&self, start: u64, end: u64) -> bool {
        let process = self.checker.process;
        let is_code = |word| process.is_return_address(word);
        let mut words = (start..end.min(start + SWITCHER_FRAME)).step_by(8);
        let is_written =
            |at| !self.checker.tracks_values || self.checker.state.first_not_defined_or_watched(at..at + 8).is_none();
        words.any(|at| is_written(at) && process.memory().word(at).is_some_and(is_code))
    }

    fn is_undefined_below(&self, sp: u64) -> bool {
        self.checker.state.shadow.first_unlike(sp.saturating_sub(64), 64, UNDEFINED).is_none()
    }

    /// Frames that are left by a jump reach right up to its target. Below a new fiber's stack pointer lies nothing.
    fn is_unused_below(&self, sp: u64) -> bool {
        let words = self.checker.process.memory().words::<8>(sp - 64);
        self.is_undefined_below(sp) || words.is_ok_and(|words| words.iter().all(|&word| word == words[0]))
    }
}
