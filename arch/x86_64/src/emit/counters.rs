//! What a block's first translation counts, so that the second can follow its usual way.
//!
//! Its record is a row of 32-bit words: a countdown, which sends the thread to the engine when it runs out, and then a
//! count for each run of instructions that follows a conditional branch. If the block ends at a target that is worked
//! out at run time, the latest one stands in the eight bytes before the row. Threads share the record, and a lost
//! update does no harm.

use super::{Emitter, ExitKind};
use crate::assembler::{Condition, Memory};
use crate::registers::{RAX, RCX};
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

    /// Whether the flags may be changed before this instruction with no one the wiser.
    fn are_flags_spare(&self, index: usize) -> bool {
        self.block.decoded[index].flags_live_before() == 0
            && (!self.placement.exact_flags || self.block.instructions[index].accesses().is_empty())
    }

    /// Adds what is due before the current instruction.
    pub(super) fn count(&mut self) {
        let Some(countdown) = self.out.countdown else { return };
        let (index, instructions) = (self.index, &self.block.instructions);
        if index == 0 {
            return self.count_down(Memory::absolute(countdown));
        }
        if instructions[index - 1].control != Control::Next {
            let length = instructions[index..].iter().take_while(|it| it.control == Control::Next).count();
            let mut run = index..instructions.len().min(index + length + 1);
            self.counted_runs += 1;
            self.counts_at = run.find(|&index| self.are_flags_spare(index)).unwrap_or(index);
        }
        if index == self.counts_at {
            self.add_to(Memory::absolute(countdown + 4 * self.counted_runs), 1);
        }
    }

    /// Adds 1 or -1. Unless the flags were spare and now tell whether the sum is 0, it is left in `rcx`.
    fn add_to(&mut self, counter: Memory, step: i64) {
        if self.are_flags_spare(self.index) {
            return self.code().with_memory(4, &[0xff], u8::from(step < 0), counter, 0);
        }
        self.borrow(RCX);
        self.code().load(4, RCX, counter);
        self.code().with_memory(4, &[0x8d], RCX, Memory::at(RCX, step), 0);
        self.code().store(4, counter, RCX);
    }

    fn count_down(&mut self, countdown: Memory) {
        self.add_to(countdown, -1);
        if self.are_flags_spare(0) {
            let site = self.code().jump(Some(Condition::EQUAL), 0);
            return self.exit_from(site, ExitKind::Hot, self.summary().pc, self.version);
        }
        // `jrcxz` reaches only a jump nearby, which the usual way steps over.
        self.code().raw(&[0xe3, 2, 0xeb, 5]);
        let site = self.code().jump(None, 0);
        self.out.sites.clear();
        self.out.sites.push(site);
        self.leave_rarely(|emitter| emitter.leave_in(ExitKind::Hot, emitter.version));
    }

    /// The target of an indirect branch is in `rax`.
    pub(super) fn note_target(&mut self) {
        if let Some(countdown) = self.out.countdown {
            self.code().store(8, Memory::absolute(countdown - 8), RAX);
        }
    }
}
