//! What the signal handler leaves for its own thread.

use super::{FAULTS, Info, Trap, bit};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// Empty while the signal's number is 0.
#[derive(Default)]
pub struct Slot([AtomicU64; 16]);

impl Slot {
    pub fn put(&self, info: &Info) {
        self.0.iter().zip(info.0).rev().for_each(|(slot, word)| slot.store(word, SeqCst));
    }

    pub fn signal(&self) -> Option<i32> {
        Some(self.0[0].load(SeqCst) as i32).filter(|&signal| signal != 0)
    }

    pub fn take(&self) -> Option<Info> {
        self.signal()?;
        let info = Info(self.0.each_ref().map(|word| word.load(SeqCst)));
        self.0[0].store(0, SeqCst);
        Some(info)
    }
}

#[derive(Default)]
pub struct Mailbox {
    /// While it is full, every signal that can be blocked is.
    pub(super) ordinary: Slot,
    /// Signals of faults that were sent, not raised. Each waits here while the program blocks it.
    pub(super) sent: [Slot; FAULTS.len()],
    pub(super) fault: Slot,
    pub(super) trap: [AtomicU64; 3],
    /// The instruction that the program is running with the trap flag set, or 0.
    pub(super) stepping: AtomicU64,
    /// That instruction cleared the flag.
    pub(super) stepping_ends: AtomicBool,
    /// Where the engine's own last single step began.
    pub(super) last_step: AtomicU64,
    /// A signal that the program is not to see may have cut a system call short.
    pub(super) disturbed: AtomicBool,
    /// Twice the address of the block in which the thread was stopped, plus 1 if that was past a boundary; or 0.
    pub(super) stopped_in: AtomicU64,
}

impl Mailbox {
    pub(super) fn post(&self, info: &Info) {
        FAULTS.iter().position(|&fault| fault == info.signal()).map_or(&self.ordinary, |at| &self.sent[at]).put(info);
    }

    pub(super) fn take_fault(&self) -> Option<(Info, Trap)> {
        Some((self.fault.take()?, self.trap.each_ref().map(|word| word.load(SeqCst))))
    }

    /// The signals that wait here.
    pub fn pending(&self) -> u64 {
        self.sent.iter().chain([&self.ordinary]).filter_map(Slot::signal).fold(0, |set, signal| set | bit(signal))
    }

    #[inline]
    pub fn is_stepping(&self) -> bool {
        self.stepping.load(SeqCst) != 0
    }

    /// The block that was cut short, and whether within an instruction.
    pub fn take_stop(&self) -> Option<(u64, bool)> {
        Some(self.stopped_in.swap(0, SeqCst)).filter(|&word| word != 0).map(|word| (word >> 1, word & 1 != 0))
    }

    pub fn was_disturbed(&self) -> bool {
        self.disturbed.swap(false, SeqCst)
    }

    pub fn clear(&self) {
        self.sent.iter().chain([&self.ordinary]).for_each(|slot| slot.0[0].store(0, SeqCst));
    }
}
