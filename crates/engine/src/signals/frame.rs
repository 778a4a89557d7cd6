//! Where a handler's frame goes, and what it keeps of the thread's signal state. The back end lays it out.

use super::actions::{Action, HAS_RESTORER};
use super::info::{Info, UNBLOCKABLE};
use super::state::AlternateStack;
use crate::loader::vdso;
use crate::threads::Thread;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use vakt_abi::SignalState;
use vakt_host::faults::Trap;
use vakt_host::registers::MACHINE;
use vakt_host::signal_frame;

/// Sends the thread into the handler, and returns the frame's bytes; `None` if there is no room for it.
pub fn push(thread: &mut Thread, action: &Action, info: &Info, trap: Trap) -> Option<Range<u64>> {
    let (memory, mailbox, alternate) = (thread.memory(), &thread.block.mailbox, thread.signals.alternate);
    let mut top = thread.sp().wrapping_sub(MACHINE.red_zone.into());
    let switches = action.has(libc::SA_ONSTACK) && alternate.size != 0 && !alternate.is_in_use(top);
    if switches {
        top = alternate.start.wrapping_add(alternate.size);
    }
    let start = signal_frame::start(top)?;
    if (switches || alternate.is_in_use(thread.sp())) && !alternate.holds(start) {
        return None;
    }
    let is_stepping = mailbox.stepping.swap(0, SeqCst) != 0 && !mailbox.stepping_ends.swap(false, SeqCst);
    let state = SignalState { mask: thread.signals.mask, alternate_stack: alternate.describe(0), is_stepping };
    let handler =
        (action.handler, (action.flags & HAS_RESTORER != 0).then_some(action.restorer).or_else(vdso::signal_return));
    signal_frame::push(&mut thread.context_mut().registers, &memory, top, handler, (&info.0, trap), state)?;
    if alternate.disarms {
        thread.signals.alternate = AlternateStack::default();
    }
    Some(start..top)
}

/// Takes the thread's state from the frame that its handler has returned from, and gives that frame's start.
pub fn pop(thread: &mut Thread) -> Option<u64> {
    let memory = thread.memory();
    let (start, state) = signal_frame::pop(&mut thread.context_mut().registers, &memory)?;
    if state.is_stepping {
        thread.block.mailbox.stepping.store(thread.pc(), SeqCst);
    }
    let sp = thread.sp();
    thread.signals.mask = state.mask & !UNBLOCKABLE;
    thread.signals.host_mask_is_stale = true;
    thread.signals.alternate.change(state.alternate_stack, sp).ok();
    Some(start)
}
