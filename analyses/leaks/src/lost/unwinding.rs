//! Frames that an exception or a `longjmp` leaves.
//!
//! By the time that the stack pointer jumps, the registers are the target's and the stack cannot be unwound. So the
//! frames are listed at the throw, and those below the new stack pointer are ended at the jump.

use super::deaths::{Site, Visit};
use super::notes::Cause;
use vakt_engine::MACHINE;
use vakt_ir::{Cells, Control};
use vakt_symbols::{ABOVE_FRAME_BASE, CallFrame, Registers};

const MOST_FRAMES: usize = 1000;

#[derive(Default)]
pub(super) struct Unwinding {
    /// From the throw until the jump.
    under_way: Option<(Cause, Vec<CallFrame>)>,
    /// The frame pointer of the frame that the latest jump has reached, and the call in it that threw.
    reached: Option<(u64, u64)>,
}

impl Unwinding {
    /// The call that threw, while this frame runs its destructors.
    pub fn thrown_at(&self, frame_pointer: u64) -> Option<u64> {
        self.reached.filter(|reached| reached.0 == frame_pointer).map(|reached| reached.1)
    }
}

impl Visit<'_> {
    /// At the entry of the function that unwinds. If it `resumes`, its caller's destructors have just run.
    pub fn begin_unwinding(&mut self, cause: Cause, resumes: bool) {
        let (process, frame_pointer) = (self.losses.process, self.thread.register(MACHINE.frame_pointer));
        let general = std::array::from_fn(|cell| self.thread.register(MACHINE.cells[cell].start));
        let registers = Registers::from_machine_order(general);
        let read = |address| process.memory().word(address);
        let mut frames = process.modules.call_frames(self.thread.pc(), registers, read, MOST_FRAMES);
        frames.remove(0);
        if resumes && let Some(caller) = frames.first_mut() {
            // With no call to name, the frame counts as one whose variables are not known.
            (caller.pc, caller.is_return_address) = (self.unwinding().thrown_at(frame_pointer).unwrap_or(0), false);
        }
        self.unwinding().under_way = Some((cause, frames));
    }

    pub fn end_unwinding(&mut self, new_sp: u64) {
        // The unwinder may leave the return address of the call that threw still to be taken from the stack.
        let new_sp = new_sp.saturating_add(MACHINE.pushed_by_call().into());
        let is_left = |frame: &CallFrame| frame.cfa.is_some_and(|cfa| cfa <= new_sp);
        let is_reached = |frame: &CallFrame| frame.registers.sp().is_some_and(|sp| sp <= new_sp);
        let is_its_jump = |(_, frames): &mut (Cause, Vec<CallFrame>)| frames.first().is_some_and(is_reached);
        let Some((cause, frames)) = self.unwinding().under_way.take_if(is_its_jump) else { return };
        let left = frames.iter().take_while(|frame| is_left(frame)).count();
        for (depth, frame) in frames[..left].iter().enumerate() {
            let pc = frame.code_address();
            match self.function_at(pc).zip(frame.cfa.map(|cfa| cfa - ABOVE_FRAME_BASE)) {
                Some((function, frame_pointer)) => {
                    let callers = frames[depth + 1..].iter().map(|caller| caller.pc);
                    let stack = [pc].into_iter().chain(callers).take(self.losses.process.session.stack_depth());
                    self.stack = Some(self.heap.stacks.intern(&Vec::from_iter(stack)));
                    self.leave_frame(
                        &function,
                        (pc, frame_pointer),
                        Site { registers: Cells::NONE, ..Site::new(cause) },
                    );
                }
                // The library's frames hold only copies of what the program gave it, or had in its registers.
                None if self.losses.process.modules.find(pc).is_some_and(|module| module.is_system_library()) => {}
                None => self.for_each_pointer(frame.extent().unwrap_or_default(), |visit, _, it| visit.erase(it)),
            }
        }
        let reached = frames.get(left).filter(|_| cause == Cause::Thrown);
        self.unwinding().reached = reached.and_then(|frame| Some((frame.registers.fp()?, frame.code_address())));
        self.losses.ages.released(self.thread, new_sp);
    }

    /// The first instruction from `pc` on that has another line than `earlier`, or else the first that jumps. The call
    /// that begins a `catch` may itself be counted as part of the `try` block.
    fn next_line(&mut self, earlier: u64, mut pc: u64) -> u64 {
        let Some(module) = self.losses.process.modules.find(pc) else { return pc };
        let line = |pc| module.source_lines(&[pc]).remove(0).map(|(_, line)| line).filter(|&line| line != 0);
        while line(pc).is_none_or(|it| Some(it) == line(earlier))
            && let Some(described) = self.thread.instruction_at(pc)
            && matches!(described.instruction.control, Control::Next | Control::Call(_))
        {
            pc = described.instruction.next_pc();
        }
        pc
    }

    /// At the entry of the function that begins a `catch`: the variables of the `try` block have ended.
    pub fn caught(&mut self) {
        let frame_pointer = self.thread.register(MACHINE.frame_pointer);
        let reached = self.unwinding().reached.take().filter(|reached| reached.0 == frame_pointer);
        let Some(((_, thrown_at), handler)) = reached.zip(self.thread.return_address()) else { return };
        let Some(function) = self.function_at(thrown_at) else { return };
        let handler = self.next_line(handler - 1, handler);
        let mut stack = self.thread.stack_trace();
        stack.splice(..stack.len().min(2), [thrown_at]);
        self.stack = Some(self.heap.stacks.intern(&stack));
        for (number, local) in function.locals.iter().enumerate() {
            if local.is_in_scope(thrown_at) && !function.has_variable_at(handler, local.offsets.clone()) {
                let site = Site { registers: Cells::NONE, ..Site::new(Cause::Thrown) };
                self.spend(&function, (number, function.frame_pointer(self.thread)), site);
            }
        }
    }
}
