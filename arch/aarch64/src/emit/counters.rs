//! The code that keeps the [counts](super::counting) of a first translation.

use super::{Emitter, ExitKind};
use crate::assembler::{Memory, Transfer};
use crate::registers::{SPARE, TARGET};
use crate::word::Word;

impl Emitter<'_> {
    /// Counting takes no flags, so one place is as good as another.
    pub(super) fn counts_cheaply_at(&self, _index: usize) -> bool {
        true
    }

    pub(super) fn count_down(&mut self, countdown: u64) {
        self.add_to(countdown, -1);
        self.exit_by(Word::if_zero(SPARE), ExitKind::Hot, self.summary().pc, self.version);
    }

    fn locate(&mut self, register: u8, address: u64) -> Memory {
        self.borrow(register);
        self.code().constant(register, address & !0xfff);
        Memory::at(register, (address & 0xfff) as i64)
    }

    /// Leaves the sum in [`SPARE`].
    pub(super) fn add_to(&mut self, counter: u64, step: i64) {
        let memory = self.locate(TARGET, counter);
        self.borrow(SPARE);
        self.code().transfer(Transfer::Load, 4, SPARE, memory);
        self.code().add_constant(SPARE, SPARE, step);
        self.code().transfer(Transfer::Store, 4, SPARE, memory);
    }

    /// The target of an indirect branch is in [`TARGET`].
    pub(super) fn note_target(&mut self) {
        if let Some(countdown) = self.out.countdown {
            let memory = self.locate(SPARE, countdown - 8);
            self.code().store(TARGET, memory);
        }
    }
}
