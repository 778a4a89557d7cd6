//! The system calls that read or change the program's signal state.

use super::actions::Action;
use super::deliver::set_host_mask;
use super::info::{ALL_BUT_FAULTS, FAULT_MASK, Info, UNBLOCKABLE, bit};
use crate::lock;
use crate::syscalls::kernel::{Answer, forward};
use crate::threads::Thread;
use std::sync::atomic::Ordering::Relaxed;
use vakt_host::switch::RESTART;
use vakt_syscalls::Args;

const SET_SIZE: u64 = 8;

pub fn change_action(thread: &mut Thread, [signal, new, old, set_size, ..]: Args) -> Answer {
    let signal = signal as i32;
    let new = thread.memory().read_optional::<4>(new)?;
    if set_size != SET_SIZE || !(1..=64).contains(&signal) || new.is_some() && bit(signal) & UNBLOCKABLE != 0 {
        return Err(libc::EINVAL);
    }
    let mut actions = lock(&thread.signals.actions);
    let before = actions.get(signal);
    if let Some([handler, flags, restorer, mask]) = new {
        actions.set(signal, Action { handler, flags, restorer, mask });
        if actions.get(signal).is_ignored() {
            thread.block.mailbox.held().filter(|slot| slot.signal() == Some(signal)).for_each(|slot| _ = slot.take());
        }
    }
    drop(actions);
    thread.memory().write_optional(old, &[before.handler, before.flags, before.restorer, before.mask])
}

pub fn change_mask(thread: &mut Thread, [how, new, old, set_size, ..]: Args) -> Answer {
    let before = thread.signals.mask;
    if set_size != SET_SIZE {
        return Err(libc::EINVAL);
    }
    if let Some([set]) = thread.memory().read_optional(new)? {
        let mask = match how as i32 {
            libc::SIG_BLOCK => before | set,
            libc::SIG_UNBLOCK => before & !set,
            libc::SIG_SETMASK => set,
            _ => return Err(libc::EINVAL),
        } & !UNBLOCKABLE;
        if !set_host_mask(mask & ALL_BUT_FAULTS) {
            return Ok(RESTART);
        }
        thread.signals.mask = mask;
        thread.signals.host_mask_is_stale |= thread.block.mailbox.pending() & !mask != 0;
    }
    thread.memory().write_optional(old, &[before])
}

pub fn change_alternate_stack(thread: &mut Thread, [new, old, ..]: Args) -> Answer {
    let sp = thread.sp();
    let before = thread.signals.alternate.describe(sp);
    if let Some(new) = thread.memory().read_optional(new)? {
        thread.signals.alternate.change(new, sp)?;
    }
    thread.memory().write_optional(old, &before)
}

pub fn wait_for_signal(thread: &mut Thread, [set, to, time, set_size, ..]: Args) -> Answer {
    let wanted = thread.memory().word(set).unwrap_or(0);
    let mut held = thread.block.mailbox.held().filter(|slot| slot.signal().is_some_and(|one| wanted & bit(one) != 0));
    let mut info = held.find_map(|slot| slot.take()).unwrap_or(Info([0; 16]));
    if info.signal() == 0 {
        let result = forward(libc::SYS_rt_sigtimedwait, [set, &raw mut info as u64, time, set_size, 0, 0]);
        // The engine's own signals may be among those waited for.
        if thread.process.debugging.hears(&info) || info.is_poke() {
            thread.signals.host_mask_is_stale = true;
            return Ok(RESTART);
        }
        if result <= 0 {
            return Ok(result);
        }
    }
    thread.memory().write_optional(to, &info.0).and(Ok(info.signal().into()))
}

/// `read`, which from a `signalfd` could give the program the signal with which another thread has woken this one.
pub fn read(thread: &Thread, args: Args) -> Answer {
    const RECORD_SIZE: i64 = size_of::<libc::signalfd_siginfo>() as i64;
    let result = forward(libc::SYS_read, args);
    // A record starts as a `siginfo_t` does, but has no padding before the sender.
    let is_poke = || {
        let words = [0, 8, 12].map(|offset| thread.memory().word(args[1].wrapping_add(offset)).unwrap_or(0));
        [words[0], words[1] & u64::from(u32::MAX), words[2]] == Info::POKE.0[..3]
    };
    Ok(if result == RECORD_SIZE && thread.block.attention().load(Relaxed) != 0 && is_poke() { RESTART } else { result })
}

/// A call that waits under the mask at `mask`, if that is not null.
pub fn wait_under_mask(thread: &mut Thread, number: i64, args: Args, mask: u64) -> Answer {
    let mask = thread.memory().word(mask).filter(|_| mask != 0);
    let is_held = mask.is_some_and(|mask| thread.block.mailbox.pending() & FAULT_MASK & !mask != 0);
    let result = if is_held { crate::sys::failure(libc::EINTR) } else { forward(number, args) };
    if result == crate::sys::failure(libc::EINTR) || number == libc::SYS_io_uring_enter && result != RESTART {
        thread.signals.waiting_mask = mask;
        thread.signals.host_mask_is_stale = true;
    }
    Ok(result)
}

/// Whether a signal waits that the program is about to see.
pub fn has_signal_to_deliver(thread: &Thread) -> bool {
    let signals = &thread.signals;
    let due = thread.block.mailbox.pending() & !signals.waiting_mask.unwrap_or(signals.mask);
    (1..=64).any(|signal| due & bit(signal) != 0 && (bit(signal) & FAULT_MASK == 0 || signals.has_handler(signal)))
}
