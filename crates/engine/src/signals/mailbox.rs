//! What the signal handler leaves for its own thread.
//!
//! The kernel cannot keep a fault's signal pending for the program, since the engine never blocks those for long. One
//! that was sent, and not raised, waits here while the program blocks it. It is lent back to the kernel for the length of
//! each system call, so that `signalfd`, `poll` and `exec` find it where it would natively be.

use super::info::{FAULTS, Info, bit};
use crate::sys;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use vakt_host::faults::Trap;
use vakt_host::interrupted::LastStep;

/// Signals of faults that were sent to the process as a whole. Any of its threads may take them.
static SENT_TO_PROCESS: [Slot; FAULTS.len()] = [const { Slot([const { AtomicU64::new(0) }; 16]) }; _];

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

    pub fn peek(&self) -> Option<Info> {
        self.signal().map(|_| Info(self.0.each_ref().map(|word| word.load(SeqCst))))
    }

    /// Of several threads that try, one gets it.
    pub fn take(&self) -> Option<Info> {
        self.peek().filter(|info| info.signal() != 0 && self.0[0].swap(0, SeqCst) != 0)
    }
}

#[derive(Default)]
pub struct Mailbox {
    /// While it is full, every signal that can be blocked is.
    pub(super) ordinary: Slot,
    /// Signals of faults that were sent, not raised. Each waits here while the program blocks it.
    sent: [Slot; FAULTS.len()],
    pub(super) fault: Slot,
    pub(super) trap: [AtomicU64; 3],
    /// The latest fault in the engine's own use of the program's memory.
    pub(super) caught: Slot,
    /// The thread shares this memory, but not this process's signals.
    is_child_process: AtomicBool,
    /// The instruction that the program is running with a trap after each step, or 0.
    pub(super) stepping: AtomicU64,
    /// That instruction turned the traps off.
    pub(super) stepping_ends: AtomicBool,
    pub(super) last_step: LastStep,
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
        Some((self.fault.take()?, Trap(self.trap.each_ref().map(|word| word.load(SeqCst)))))
    }

    pub fn set_child_process(&self, is_child_process: bool) {
        self.is_child_process.store(is_child_process, SeqCst);
    }

    fn sent_to_process(&self) -> &'static [Slot] {
        if self.is_child_process.load(SeqCst) { &[] } else { &SENT_TO_PROCESS }
    }

    /// The places of the signals of faults that this thread could take.
    pub(super) fn held(&self) -> impl Iterator<Item = &Slot> {
        self.sent.iter().chain(self.sent_to_process())
    }

    /// Offers the other threads what was not sent to this one in particular. Says whether there was any.
    pub(super) fn share_held(&self) -> bool {
        let is_for_any = |own: &Slot| own.peek().is_some_and(|info| info.code() != libc::SI_TKILL);
        let slots = self.sent.iter().zip(self.sent_to_process()).filter(|(own, _)| is_for_any(own));
        slots.filter_map(|(own, shared)| own.take().map(|info| shared.put(&info))).count() != 0
    }

    /// Makes a system call while the kernel has the held signals pending, and takes back those that it leaves.
    #[inline]
    pub fn lending_held(&self, call: impl FnOnce() -> i64) -> i64 {
        if self.held().all(|slot| slot.signal().is_none()) {
            return call();
        }
        let mut lent = [None; FAULTS.len()];
        for (index, own) in self.sent.iter().enumerate() {
            // Other threads must still find the process's, so the kernel gets a copy of that.
            let shared = self.sent_to_process().get(index);
            let found = own.take().map(|info| (info, None)).or_else(|| Some((shared?.peek()?, shared)));
            if let Some((info, source)) = found {
                sys::change_signal_mask(libc::SIG_BLOCK, bit(FAULTS[index]));
                sys::queue_signal(sys::process_id(), sys::thread_id(), &info.0);
                lent[index] = Some(source);
            }
        }
        let result = call();
        for (signal, source) in FAULTS.into_iter().zip(lent).filter_map(|(signal, lent)| Some((signal, lent?))) {
            match (sys::take_pending_signal(bit(signal)), source) {
                (Some(info), None) => self.post(&Info(info)),
                (None, Some(shared)) => _ = shared.take(),
                _ => {}
            }
            sys::change_signal_mask(libc::SIG_UNBLOCK, bit(signal));
        }
        result
    }

    /// The signals that wait here.
    pub fn pending(&self) -> u64 {
        self.held().chain([&self.ordinary]).filter_map(Slot::signal).fold(0, |set, signal| set | bit(signal))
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

    /// In the child of a `fork`.
    pub fn clear(&self) {
        self.set_child_process(false);
        self.held().chain([&self.ordinary]).for_each(|slot| _ = slot.take());
    }
}
