//! Gives the program the signals that the handler noted.

use super::frame;
use super::info::{ALL_BUT_FAULTS, Info, UNBLOCKABLE, bit};
use crate::runner::Runner;
use crate::threads::{Thread, attention};
use crate::{lock, sys};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use vakt_host::faults::Trap;
use vakt_host::switch::{self, RESTART};
use vakt_report::Problem;

/// Fails if a signal has been noted, because the mask is then what keeps a second one away.
pub fn set_host_mask(mask: u64) -> bool {
    let arguments = [libc::SIG_SETMASK as u64, &raw const mask as u64, 0, 8, 0, 0];
    // SAFETY: the kernel reads eight bytes, and the callers keep the mask as the engine needs it.
    unsafe { switch::syscall(libc::SYS_rt_sigprocmask as u64, &arguments) != RESTART }
}

/// Keeps signals away until the thread next runs the program. Fails if one has come already.
pub fn hold_off(thread: &mut Thread) -> bool {
    thread.signals.host_mask_is_stale = true;
    sys::set_signal_mask(ALL_BUT_FAULTS);
    thread.block.attention().load(SeqCst) & attention::SIGNAL == 0
}

impl Runner {
    /// Deals with whatever the thread was wanted for, and says whether that sent it somewhere else.
    #[inline]
    pub(crate) fn attend(&mut self) -> bool {
        let block = self.thread.block;
        let is_wanted = block.attention().load(Relaxed) != 0 || block.mailbox.is_stepping();
        (is_wanted || self.thread.signals.host_mask_is_stale) && self.attend_now()
    }

    fn attend_now(&mut self) -> bool {
        self.only_translates = false;
        let (block, before) = (self.thread.block, (self.thread.pc(), self.thread.sp()));
        let mailbox = &block.mailbox;
        loop {
            block.attention().store(0, SeqCst);
            self.thread.debug_attend();
            if let Some((info, trap)) = mailbox.take_fault() {
                self.fault(info, trap);
            }
            if ![0, self.thread.pc()].contains(&mailbox.stepping.load(SeqCst)) {
                self.force(Info::fault(libc::SIGTRAP, libc::TRAP_TRACE, self.thread.pc()), Trap::STEP);
            }
            for slot in mailbox.held() {
                if slot.signal().is_some_and(|signal| !self.thread.signals.blocks(signal))
                    && let Some(info) = slot.take()
                {
                    self.deliver(info, Trap::default());
                }
            }
            if mailbox.share_held() {
                self.thread.process.threads.wake_others(self.thread.number());
            }
            if let Some(info) = mailbox.ordinary.take() {
                self.thread.signals.host_mask_is_stale = true;
                if self.thread.signals.blocks(info.signal()) {
                    sys::queue_signal(sys::process_id(), sys::thread_id(), &info.0);
                } else {
                    self.deliver(info, Trap::default());
                }
            }
            self.thread.signals.waiting_mask = None;
            if !self.thread.signals.host_mask_is_stale || set_host_mask(self.thread.signals.mask & ALL_BUT_FAULTS) {
                let would_starve = self.thread.signals.ticks.would_starve(mailbox.ordinary.peek());
                self.thread.signals.host_mask_is_stale = would_starve;
                if !would_starve {
                    return before != (self.thread.pc(), self.thread.sp());
                }
                mailbox.ordinary.take();
            }
        }
    }

    /// A signal that can be neither blocked nor ignored, since the instruction cannot go on.
    pub(crate) fn force(&mut self, info: Info, trap: Trap) {
        if self.thread.signals.handles(info.signal()) {
            self.deliver(info, trap)
        } else {
            self.die(info, Problem::Signal)
        }
    }

    pub(super) fn deliver(&mut self, info: Info, trap: Trap) {
        let signal = info.signal();
        if !self.thread.debug_signal(&info) {
            return;
        }
        let mut actions = lock(&self.thread.signals.actions);
        let action = actions.get(signal);
        if action.has_handler() && action.has(libc::SA_RESETHAND) {
            actions.set(signal, action.without_handler());
        }
        drop(actions);
        if action.is_fatal(signal) {
            self.die(info, Problem::Signal);
        }
        if !action.has_handler() {
            return;
        }
        self.thread.traced.forget_signal();
        let Some(frame) = frame::push(&mut self.thread, &action, &info, trap) else {
            if signal == libc::SIGSEGV {
                self.die(info, Problem::Signal);
            }
            return self.force(Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0), trap);
        };
        let signals = &mut self.thread.signals;
        let itself = if action.has(libc::SA_NODEFER) { 0 } else { bit(signal) };
        signals.mask = (signals.waiting_mask.take().unwrap_or(signals.mask) | action.mask | itself) & !UNBLOCKABLE;
        signals.host_mask_is_stale = true;
        self.tool.signal_entered(&mut self.thread, frame);
    }

    pub(crate) fn return_from_handler(&mut self) {
        self.thread.signals.ticks.handler_returned = true;
        match frame::pop(&mut self.thread) {
            Some(frame) => self.tool.signal_returned(&mut self.thread, frame),
            None => self.force(Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0), Trap::default()),
        }
    }
}
