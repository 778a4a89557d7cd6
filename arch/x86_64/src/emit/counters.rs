//! The code that keeps the [counts](super::counting) of a first translation.

use super::{Emitter, ExitKind};
use crate::assembler::{Condition, Memory};
use crate::registers::{RAX, RCX};

impl Emitter<'_> {
    /// Whether the flags may be changed before this instruction with no one the wiser.
    pub(super) fn counts_cheaply_at(&self, index: usize) -> bool {
        self.block.decoded[index].flags_live_before() == 0
            && (!self.placement.exact_flags || self.block.instructions[index].accesses().is_empty())
    }

    /// Adds 1 or -1. Unless the flags were spare and now tell whether the sum is 0, it is left in `rcx`.
    pub(super) fn add_to(&mut self, counter: u64, step: i64) {
        let counter = Memory::absolute(counter);
        if self.counts_cheaply_at(self.index) {
            return self.code().with_memory(4, &[0xff], u8::from(step < 0), counter);
        }
        self.borrow(RCX);
        self.code().load(4, RCX, counter);
        self.code().with_memory(4, &[0x8d], RCX, Memory::at(RCX, step));
        self.code().store(4, counter, RCX);
    }

    pub(super) fn count_down(&mut self, countdown: u64) {
        self.add_to(countdown, -1);
        if self.counts_cheaply_at(0) {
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
