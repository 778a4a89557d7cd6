//! What a block's first translation counts, so that the second can follow its usual way.
//!
//! Its record is a row of 32-bit words: a countdown, which sends the thread to the engine when it runs out, and then a
//! count for each run of instructions that follows a conditional branch. If the block ends at a target that is worked
//! out at run time, the latest one stands in the eight bytes before the row. Threads share the record, and a lost
//! update does no harm.

use super::Emitter;
use vakt_ir::Control;

/// Where a block's record will lie, and what its countdown starts from.
#[derive(Clone, Copy)]
pub struct Counting {
    pub address: u64,
    pub countdown: u32,
}

impl Emitter<'_> {
    /// Lays the record out.
    pub(super) fn plan_counters(&mut self, Counting { address, countdown }: Counting) {
        let (last, rest) = self.block.instructions.split_last().expect("no block is empty");
        let bytes = &mut self.out.counters;
        if matches!(last.control, Control::Jump(None) | Control::Call(None) | Control::Return) {
            bytes.resize((address.next_multiple_of(8) - address) as usize + 8, 0);
        }
        self.out.countdown = Some(address + bytes.len() as u64);
        bytes.extend(countdown.to_le_bytes());
        bytes.resize(bytes.len() + 4 * rest.iter().filter(|it| it.control != Control::Next).count(), 0);
    }

    /// Adds what is due before the current instruction.
    pub(super) fn count(&mut self) {
        let Some(countdown) = self.out.countdown else { return };
        let (index, instructions) = (self.index, &self.block.instructions);
        if index == 0 {
            return self.count_down(countdown);
        }
        if instructions[index - 1].control != Control::Next {
            let length = instructions[index..].iter().take_while(|it| it.control == Control::Next).count();
            let mut run = index..instructions.len().min(index + length + 1);
            self.counted_runs += 1;
            self.counts_at = run.find(|&index| self.counts_cheaply_at(index)).unwrap_or(index);
        }
        if index == self.counts_at {
            self.add_to(countdown + 4 * self.counted_runs, 1);
        }
    }
}
