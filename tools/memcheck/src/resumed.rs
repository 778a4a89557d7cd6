//! Instructions that run a second time, after a fault or a signal has stopped them half-way.
//!
//! The shadow is changed before an instruction runs. Where that change overwrites its own input, as it does for a `pop`
//! or an exchange, a second run would start from the first one's result. What was overwritten cannot be had back, so it
//! counts as defined.

use crate::access::Touch;
use crate::{Memcheck, registers};
use std::ops::Range;
use vakt_engine::{Described, MACHINE, Thread};
use vakt_ir::{AccessKind, Shape, StackChange};
use vakt_report::finding::Op;

fn ranges(described: &Described, access: usize, thread: &Thread) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    described.for_each_piece(access, thread, &mut |it| ranges.push(it.address..it.address.saturating_add(it.size)));
    ranges
}

impl Memcheck {
    /// The instruction at the thread's `pc` has faulted.
    pub fn before_second_run(&self, thread: &mut Thread) {
        let Some(described) = thread.instruction_at(thread.pc()) else { return };
        let (instruction, sp) = (&described.instruction, thread.sp());
        registers::define(thread, instruction.reads & instruction.writes);
        for (index, _) in instruction.accesses().iter().enumerate().filter(|it| it.1.kind == AccessKind::Modify) {
            ranges(&described, index, thread).into_iter().for_each(|range| self.state.define_if_allowed(range));
        }
        let released_up_to = match instruction.stack {
            StackChange::By(bytes) => sp.saturating_add_signed(bytes.into()),
            StackChange::ToFrame(offset) => thread.register(MACHINE.frame_pointer).saturating_add_signed(offset.into()),
            _ => sp,
        };
        if (1..=thread.process.options.max_stackframe).contains(&released_up_to.wrapping_sub(sp)) {
            self.state.define_if_allowed(sp..released_up_to);
        }
    }

    /// The thread has been stopped, perhaps within a block copy whose shadow has been moved already.
    pub fn before_rest_of_copy(&self, thread: &mut Thread) {
        let Some(described) = thread.instruction_at(thread.pc()) else { return };
        if !matches!(described.instruction.accesses(), [from, _] if from.shape == Shape::Repeated) {
            return;
        }
        let [Some(from), Some(to)] = [0, 1].map(|access| ranges(&described, access, thread).pop()) else { return };
        let start = from.start.max(to.start);
        let overlap = Touch::new(Op::Read, start, from.end.min(to.end).saturating_sub(start));
        self.state.define_if_allowed(self.range_of(overlap));
    }
}
