//! The system calls that read or change the program's signal state.

use super::actions::Action;
use super::{ALL_BUT_FAULTS, FAULT_MASK, UNBLOCKABLE, bit};
use crate::dispatch::Runner;
use crate::lock;
use crate::syscalls::{Answer, forward};
use vakt_host::switch::RESTART;
use vakt_syscalls::Args;

const SET_SIZE: u64 = 8;

impl Runner {
    pub(crate) fn change_action(&mut self, [signal, new, old, set_size, ..]: Args) -> Answer {
        let signal = signal as i32;
        let new = self.read_optional::<4>(new)?;
        if set_size != SET_SIZE || !(1..=64).contains(&signal) || new.is_some() && bit(signal) & UNBLOCKABLE != 0 {
            return Err(libc::EINVAL);
        }
        let mut actions = lock(&self.thread.signals.actions);
        let before = actions.get(signal);
        if let Some([handler, flags, restorer, mask]) = new {
            actions.set(signal, Action { handler, flags, restorer, mask });
        }
        drop(actions);
        self.write_optional(old, &[before.handler, before.flags, before.restorer, before.mask])
    }

    pub(crate) fn catches(&self, signal: i32) -> bool {
        lock(&self.thread.signals.actions).get(signal).has_handler()
    }

    pub(crate) fn change_mask(&mut self, [how, new, old, set_size, ..]: Args) -> Answer {
        let before = self.thread.signals.mask;
        if set_size != SET_SIZE {
            return Err(libc::EINVAL);
        }
        if let Some([set]) = self.read_optional(new)? {
            let mask = match how as i32 {
                libc::SIG_BLOCK => before | set,
                libc::SIG_UNBLOCK => before & !set,
                libc::SIG_SETMASK => set,
                _ => return Err(libc::EINVAL),
            } & !UNBLOCKABLE;
            if !self.set_host_mask(mask & ALL_BUT_FAULTS) {
                return Ok(RESTART);
            }
            self.thread.signals.mask = mask;
            self.thread.signals.host_mask_is_stale |= self.thread.block.mailbox.pending() & !mask != 0;
        }
        self.write_optional(old, &[before])
    }

    pub(crate) fn change_alternate_stack(&mut self, [new, old, ..]: Args) -> Answer {
        let sp = self.thread.sp();
        let before = self.thread.signals.alternate.describe(sp);
        if let Some(new) = self.read_optional(new)? {
            self.thread.signals.alternate.change(new, sp)?;
        }
        self.write_optional(old, &before)
    }

    pub(crate) fn list_pending(&mut self, args: Args) -> Answer {
        let result = forward(libc::SYS_rt_sigpending, args);
        let held = self.thread.block.mailbox.pending() & FAULT_MASK;
        match self.thread.memory().word(args[0]) {
            Some(set) if result == 0 && held != 0 => self.write_optional(args[0], &[set | held]),
            _ => Ok(result),
        }
    }

    pub(crate) fn wait_for_signal(&mut self, args: Args) -> Answer {
        let set = self.thread.memory().word(args[0]).unwrap_or(0);
        let held =
            self.thread.block.mailbox.sent.iter().find(|slot| slot.signal().is_some_and(|one| set & bit(one) != 0));
        match held.and_then(|slot| slot.take()) {
            Some(info) => self.write_optional(args[1], &info.0).and(Ok(info.signal().into())),
            None => {
                // A debugger's knock may be among the signals waited for, and is not the program's.
                let mut info = super::Info([0; 16]);
                let result =
                    forward(libc::SYS_rt_sigtimedwait, [args[0], &raw mut info as u64, args[2], args[3], 0, 0]);
                if self.thread.process.debugging.hears(&info) {
                    self.thread.signals.host_mask_is_stale = true;
                    return Ok(RESTART);
                }
                if result > 0 { self.write_optional(args[1], &info.0).and(Ok(result)) } else { Ok(result) }
            }
        }
    }

    /// A call that waits under the mask at `mask`, if that is not null.
    pub(crate) fn wait_under_mask(&mut self, number: i64, args: Args, mask: u64) -> Answer {
        let mask = self.thread.memory().word(mask).filter(|_| mask != 0);
        let is_held = mask.is_some_and(|mask| self.thread.block.mailbox.pending() & FAULT_MASK & !mask != 0);
        let result = if is_held { crate::sys::failure(libc::EINTR) } else { forward(number, args) };
        if result == crate::sys::failure(libc::EINTR) || number == libc::SYS_io_uring_enter && result != RESTART {
            self.thread.signals.waiting_mask = mask;
            self.thread.signals.host_mask_is_stale = true;
        }
        Ok(result)
    }

    /// Whether a signal waits that the program is about to see.
    pub(crate) fn has_signal_to_deliver(&self) -> bool {
        let signals = &self.thread.signals;
        let due = self.thread.block.mailbox.pending() & !signals.waiting_mask.unwrap_or(signals.mask);
        (1..=64).any(|signal| due & bit(signal) != 0 && (bit(signal) & FAULT_MASK == 0 || self.catches(signal)))
    }
}
