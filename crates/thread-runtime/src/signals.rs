//! The program's handlers of signals. Each follows whoever sent its signal, and none runs in the middle of the detector.
//!
//! A signal that comes while the runtime is busy is blocked and sent again. It is let through when the work is done, so
//! its handler runs a moment late, with a true context.

use crate::export::Caller;
use crate::{fiber, threads};
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use vakt_races::{Message, SystemCall};
use vakt_runtime::thread::Busy;
use vakt_runtime::{program, sys};

const SIGNALS: usize = 65;
/// A handler's address has this bit set if it is to run only once.
const ONCE: u64 = 1 << 63;
/// And this one if the program asked for the signal's information.
const WANTS_INFORMATION: u64 = 1 << 62;
const FAULTS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

static HANDLERS: [AtomicU64; SIGNALS] = [const { AtomicU64::new(0) }; SIGNALS];

thread_local! {
    /// A bit for each signal that has been blocked here.
    static HELD: Cell<u64> = const { Cell::new(0) };
    /// The signal that the thread is in the middle of sending, or 0.
    static SENDING: Cell<c_int> = const { Cell::new(0) };
}

/// Makes a call that sends a signal, perhaps to this very thread.
pub fn sending<T>(signal: u64, send: impl FnOnce() -> T) -> T {
    let outer = SENDING.replace(signal as c_int);
    let result = send();
    SENDING.set(outer);
    result
}

/// Whether the handler has sent its signal again, for the default action, as those that tidy up do.
fn is_ending(signal: c_int) -> bool {
    let mut pending = 0_u64;
    // SAFETY: it writes only to the local.
    unsafe { sys::call(libc::SYS_rt_sigpending, [&raw mut pending as u64, 8]) };
    pending & sys::signal_bit(signal) != 0
        && set_action(Caller::NOBODY, signal as u64, None).is_ok_and(|action| action.sa_sigaction == libc::SIG_DFL)
}

pub fn let_held_signals_through() {
    sys::change_signal_mask(libc::SIG_UNBLOCK, HELD.take());
}

fn hold(signal: c_int, information: u64, context: &mut libc::ucontext_t) {
    sys::change_signal_mask(libc::SIG_BLOCK, sys::signal_bit(signal));
    HELD.set(HELD.get() | sys::signal_bit(signal));
    Busy::pause_afterwards();
    // SAFETY: the mask is the one that the thread returns to, and the kernel only reads the information.
    unsafe {
        libc::sigaddset(&mut context.uc_sigmask, signal);
        let target = [std::process::id().into(), sys::thread_id(), signal as u64, information];
        sys::call(libc::SYS_rt_tgsigqueueinfo, target);
    }
}

fn took(signal: c_int) {
    fiber::with(Caller::NOBODY, |active| active.state.took_signal(signal as u64));
}

extern "C" fn handle(signal: c_int, information: u64, context: &mut libc::ucontext_t) {
    let is_fault = FAULTS.contains(&signal) || signal == libc::SIGABRT;
    if (Busy::is_now() || threads::may_be_starting()) && !is_fault {
        return hold(signal, information, context);
    }
    let handler = HANDLERS[signal as usize].load(SeqCst);
    if handler & ONCE != 0 {
        next!(signal(signal as u64, libc::SIG_DFL as u64));
    }
    // A wait that the signal has interrupted is not one that was cancelled.
    let interrupted = fiber::current().map(|fiber| (fiber, fiber.unfinished.take()));
    let ignoring = fiber::with(Caller::NOBODY, |active| active.replace_ignoring([0; 3]));
    took(signal);
    let arguments = [signal as u64, information, std::ptr::from_mut(context) as u64];
    let entry = handler & !(ONCE | WANTS_INFORMATION);
    let run = || _ = program::call(entry, arguments);
    // Taken, since a handler that leaves by a jump ends the call that was sending.
    let is_own_doing = SENDING.take() == signal || is_fault || signal == libc::SIGPIPE;
    match fiber::current() {
        Some(fiber) => fiber.run_handler(signal, entry, !is_own_doing, run, || is_ending(signal)),
        None => run(),
    }
    ignoring.and_then(|depths| fiber::with(Caller::NOBODY, |active| active.replace_ignoring(depths)));
    interrupted.into_iter().for_each(|(fiber, unfinished)| fiber.unfinished.set(unfinished));
}

fn set_action(caller: Caller, signal: u64, new: Option<libc::sigaction>) -> Result<libc::sigaction, ()> {
    let (slot, ours) = (HANDLERS.get(signal as u32 as usize), handle as *const () as usize);
    let (mut given, mut previous) = (new, slot.map_or(0, |slot| slot.load(SeqCst)));
    if let Some((action, slot)) = given.as_mut().filter(|action| action.sa_sigaction > libc::SIG_IGN).zip(slot) {
        let call =
            SystemCall { message: Message::SetHandler, arguments: [signal, 1, 0, 0, 0, 0], read: &program::read };
        fiber::with(caller, |active| active.state.before_system_call(&call, None));
        let bit = |flag: c_int, bit: u64| if action.sa_flags & flag != 0 { bit } else { 0 };
        let flags = bit(libc::SA_RESETHAND, ONCE) | bit(libc::SA_SIGINFO, WANTS_INFORMATION);
        previous = slot.swap(action.sa_sigaction as u64 | flags, SeqCst);
        (action.sa_sigaction, action.sa_flags) = (ours, action.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO);
    }
    // SAFETY: zeros are an action.
    let mut old: libc::sigaction = unsafe { std::mem::zeroed() };
    let given = given.as_ref().map_or(0, |action| std::ptr::from_ref(action) as u64);
    if next!(sigaction(signal, given, &raw mut old as u64)) as i32 != 0 {
        return Err(());
    }
    if old.sa_sigaction == ours {
        let flag = |bit: u64, flag: c_int| if previous & bit != 0 { flag } else { 0 };
        old.sa_sigaction = (previous & !(ONCE | WANTS_INFORMATION)) as usize;
        old.sa_flags = old.sa_flags & !libc::SA_SIGINFO
            | flag(ONCE, libc::SA_RESETHAND)
            | flag(WANTS_INFORMATION, libc::SA_SIGINFO);
    }
    Ok(old)
}

fn set_handler(caller: Caller, signal: u64, handler: u64, sa_flags: c_int) -> u64 {
    // SAFETY: zeros are an action with an empty mask.
    let action = libc::sigaction { sa_sigaction: handler as usize, sa_flags, ..unsafe { std::mem::zeroed() } };
    set_action(caller, signal, Some(action)).map_or(libc::SIG_ERR, |old| old.sa_sigaction) as u64
}

short! {
    sigaction => |caller, signal, new, old| {
        let outcome = set_action(caller, signal, (new != 0).then(|| program::load(new)));
        outcome.map(|action| program::store_optional(old, action)).map_or(-1, |()| 0)
    };
    signal => |caller, signal, handler, _| set_handler(caller, signal, handler, libc::SA_RESTART);
    // What `signal` is under a strict C standard.
    __sysv_signal => |caller, signal, handler, _| set_handler(caller, signal, handler, libc::SA_RESETHAND | libc::SA_NODEFER);
    raise => |caller, signal, _, _| {
        let call = SystemCall { message: Message::Signal(0), arguments: [signal, 0, 0, 0, 0, 0], read: &program::read };
        fiber::with(caller, |active| active.state.before_system_call(&call, None));
        sending(signal, || next!(raise(signal)))
    };
    sigwait => |_, set, signal, _| {
        let error = next!(sigwait(set, signal)) as i32;
        if error == 0 {
            took(program::load(signal));
        }
        error
    };
}
