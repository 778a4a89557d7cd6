//! `--stacks`: translated code adds up the moves of the stack pointer, and calls only at a new peak or after many.

use crate::history::History;
use vakt_engine::{MACHINE, Thread};
use vakt_ir::{BinaryOp, Block, Code, Comparison, HelperId, Place, StackChange, Test, Value};
use vakt_profiling::heap::FREE_SLOTS;

pub const MOVED_MUCH: HelperId = HelperId(8);

vakt_ir::slots! {
    from FREE_SLOTS;
    LATEST_SP: 8;
    /// The bytes that it has moved, up or down, since the last call.
    MOVED: 8;
    MOST_MOVED: 8;
    /// Below this, the stack makes a new peak.
    PEAK_SP: 8;
}

/// Once snapshots have grown sparse.
const BYTES_BETWEEN_CALLS: u64 = 16 << 10;

pub fn instrument(block: &Block, code: &mut Code, index: usize) {
    if index > 0 && block.instructions[index - 1].stack == StackChange::None {
        return;
    }
    let sp = code.register(MACHINE.stack_pointer, 8);
    let latest = code.load(Place::Slot(LATEST_SP), 8);
    code.store(Place::Slot(LATEST_SP), 8, sp);
    let change = code.binary(BinaryOp::Sub, latest, sp);
    let sign = code.binary(BinaryOp::ShiftRightSigned, change, 63);
    let flipped = code.binary(BinaryOp::Xor, change, sign);
    let distance = code.binary(BinaryOp::Sub, flipped, sign);
    let before = code.load(Place::Slot(MOVED), 8);
    let moved = code.binary(BinaryOp::Add, before, distance);
    code.store(Place::Slot(MOVED), 8, moved);
    let call = |code: &mut Code| _ = code.call(MOVED_MUCH, [Value::ZERO; 3]);
    code.when(Test::CompareWith(Comparison::NotBelow, moved, Place::Slot(MOST_MOVED)), call);
    code.when(Test::CompareWith(Comparison::Below, sp, Place::Slot(PEAK_SP)), call);
}

/// A thread's stack, which is taken to be empty at its start. Time on another stack leaves the size as it was.
pub struct Stack {
    top: u64,
    size: u64,
}

impl Stack {
    pub fn new(thread: &mut Thread) -> Self {
        thread.set_slot(LATEST_SP, thread.sp());
        thread.set_slot(MOST_MOVED, 1);
        Self { top: thread.sp(), size: 0 }
    }

    fn is_in_use(&self, thread: &Thread) -> bool {
        (thread.stack().start..=self.top).contains(&thread.sp())
    }

    /// Tells the history the size, and gives the bytes moved since the last time.
    pub fn tell(&mut self, thread: &mut Thread, history: &mut History) -> u64 {
        if self.is_in_use(thread) {
            self.resize(self.top - thread.sp(), history);
        }
        let moved = thread.slot(MOVED);
        thread.set_slot(MOVED, 0);
        // A leap is a switch of stacks.
        if moved > BYTES_BETWEEN_CALLS + thread.process.options.max_stackframe { 0 } else { moved }
    }

    pub fn resize(&mut self, size: u64, history: &mut History) {
        history.now.stacks = history.now.stacks + size - std::mem::replace(&mut self.size, size);
    }

    /// Says when the next call is due.
    pub fn arm(&self, thread: &mut Thread, history: &History) {
        let room = history.peak.total().saturating_sub(history.now.total());
        thread.set_slot(PEAK_SP, if self.is_in_use(thread) { thread.sp().saturating_sub(room) } else { 0 });
        thread.set_slot(MOST_MOVED, (history.gap / 8).clamp(1, BYTES_BETWEEN_CALLS));
    }
}
