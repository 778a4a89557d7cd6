//! What a block's first translation counts, so that the second can follow its usual way.
//!
//! Its record is a row of 32-bit words: a countdown, which sends the thread to the engine when it runs out, and then a
//! count for each run of instructions that follows a conditional branch. If the block ends at a target that is worked
//! out at run time, the latest one stands in the eight bytes before the row. Threads share the record, and a lost
//! update does no harm.

use super::{Emitter, ExitKind};
use crate::assembler::{Memory, Transfer};
use crate::registers::{SPARE, TARGET};
use crate::word::Word;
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
        if self.index == 0 {
            self.add_to(countdown, -1);
            self.exit_by(Word::if_zero(SPARE), ExitKind::Hot, self.summary().pc, self.version);
        } else if self.block.instructions[self.index - 1].control != Control::Next {
            self.counted_runs += 1;
            self.add_to(countdown + 4 * self.counted_runs, 1);
        }
    }

    fn locate(&mut self, register: u8, address: u64) -> Memory {
        self.borrow(register);
        self.code().constant(register, address & !0xfff);
        Memory::at(register, (address & 0xfff) as i64)
    }

    /// Leaves the sum in [`SPARE`].
    fn add_to(&mut self, counter: u64, step: i64) {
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
