//! Rust's side of the passages that every back end's `switch.s` has.

use crate::context::Context;
use std::sync::atomic::AtomicU32;

/// Translated code was not entered, or was stopped at the context's `pc`.
pub const EXIT_INTERRUPTED: u32 = 0;
/// An indirect branch to the context's `pc` found no translation.
pub const EXIT_MISSED: u32 = 1;
/// What [`syscall`] returns, in place of an error number, when the thread was wanted before the call took effect.
pub const RESTART: i64 = -512;
/// What a shortcut answers if it has done nothing.
pub const DECLINED: u64 = u64::MAX;

unsafe extern "C" {
    fn vakt_enter(code: u64, only_translated: bool);
    fn vakt_syscall(number: u64, arguments: &[u64; 6]) -> i64;
    fn vakt_supervised_syscall(number: u64, arguments: &[u64; 6]) -> i64;
    fn vakt_guarded(work: extern "C" fn(*mut ()), data: *mut (), fault: &mut [u64; 2]) -> bool;
    fn vakt_clone(number: u64, arguments: &[u64; 6], start: &ThreadStart) -> i64;
    fn vakt_exit_thread(status: u64, finished: &AtomicU32) -> !;
    fn vakt_abandon(unused: u64, address: u64, write: u64) -> !;
    safe static vakt_steppable: u8;
    safe static vakt_steppable_end: u8;
    safe static vakt_lookup: u8;
    safe static vakt_missed: u8;
    safe static vakt_leave: u8;
    safe static vakt_call_keeping: u8;
    safe static vakt_call_clobbering: u8;
    safe static vakt_syscall_instruction: u8;
    safe static vakt_supervised_instruction: u8;
    safe static vakt_supervised_return: u8;
    safe static vakt_syscall_restart: u8;
    safe static vakt_recover: u8;
    safe static vakt_signal_return: u8;
}

pub(crate) fn address(label: &'static u8) -> u64 {
    std::ptr::from_ref(label) as u64
}

/// Where translated code goes to leave, to call and keep everything, and to call as a function.
pub(crate) fn gates() -> [u64; 3] {
    [&vakt_leave, &vakt_call_keeping, &vakt_call_clobbering].map(address)
}

impl Context {
    /// Where a fault inside [`guarded`] goes on, as `(pc, sp)`. It takes the fault's address and kind as its
    /// second and third arguments.
    pub fn recovery(&self) -> Option<(u64, u64)> {
        (self.recovery_sp != 0).then(|| (address(&vakt_recover), self.recovery_sp))
    }
}

/// Runs translated code until it comes back; with no address, the code for the context's `pc`. `only_translated` says
/// that it came back just now, and that the engine has changed no register since but that one.
///
/// # Safety
/// The thread pointer is set up, `code` is a live translation, and no reference to the context is in use.
pub unsafe fn enter(code: Option<u64>, only_translated: bool) {
    // SAFETY: the caller's promise; the passage keeps the C calling convention.
    unsafe { vakt_enter(code.unwrap_or(address(&vakt_lookup)), only_translated) }
}

/// Where to send a thread that was stopped in translated code, once it has the program's registers back.
pub fn leave_address() -> u64 {
    address(&vakt_leave)
}

/// Where an indirect branch goes when no translation claims it.
pub fn missed_address() -> u64 {
    address(&vakt_missed)
}

/// The `sa_restorer` of the engine's own signal handler.
pub fn signal_return_address() -> u64 {
    address(&vakt_signal_return)
}

/// Whether `pc` is in a routine, or a passage past its test of `attention`, on the way to translated code.
pub fn is_steppable(pc: u64) -> bool {
    (address(&vakt_steppable)..address(&vakt_steppable_end)).contains(&pc) || crate::routines::holds(pc)
}

/// Makes one of the program's system calls, unless the thread is wanted first.
///
/// # Safety
/// The thread pointer is set up, and the call does nothing to the engine's own memory, descriptors or signal handling.
pub unsafe fn syscall(number: u64, arguments: &[u64; 6]) -> i64 {
    // SAFETY: the caller's promise.
    unsafe { vakt_syscall(number, arguments) }
}

/// Like [`syscall`], from an address by which a seccomp filter can tell it from every other call of Vakt's.
///
/// # Safety
/// As for [`syscall`].
pub unsafe fn supervised_syscall(number: u64, arguments: &[u64; 6]) -> i64 {
    // SAFETY: the caller's promise.
    unsafe { vakt_supervised_syscall(number, arguments) }
}

/// That address.
pub fn supervised_address() -> u64 {
    address(&vakt_supervised_return)
}

/// Where to send a thread that a signal found at `pc`, if that is in [`syscall`] before the call, or about to repeat it.
pub fn syscall_restart(pc: u64) -> Option<u64> {
    let window = vakt_syscall as *const () as u64..=address(&vakt_syscall_instruction);
    let supervised = vakt_supervised_syscall as *const () as u64..=address(&vakt_supervised_instruction);
    (window.contains(&pc) || supervised.contains(&pc)).then(|| address(&vakt_syscall_restart))
}

/// A fault in the program's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub address: u64,
    pub write: bool,
}

/// Runs `work`, and abandons it if it faults. Being `Copy`, it can own nothing that would have to be dropped.
///
/// # Safety
/// The thread pointer is set up, the signal handler follows [`Context::recovery`], and `work` holds no lock or destructor.
#[inline]
pub unsafe fn guarded<T, F: FnOnce() -> T + Copy>(work: F) -> Result<T, Fault> {
    extern "C" fn run<T, F: FnOnce() -> T + Copy>(data: *mut ()) {
        // SAFETY: `guarded` passes a pointer to its own pair of this type.
        let (work, result) = unsafe { &mut *data.cast::<(F, Option<T>)>() };
        *result = Some(work());
    }
    let (mut data, mut fault) = ((work, None), [0; 2]);
    // SAFETY: the caller's promise; `data` outlives the call.
    let finished = unsafe { vakt_guarded(run::<T, F>, (&raw mut data).cast(), &mut fault) };
    data.1.filter(|_| finished).ok_or(Fault { address: fault[0], write: fault[1] != 0 })
}

/// Ends the work of [`guarded`] as a fault would.
///
/// # Safety
/// The thread is within that work.
#[cold]
pub unsafe fn abandon(fault: Fault) -> ! {
    // SAFETY: the caller's promise.
    unsafe { vakt_abandon(0, fault.address, fault.write.into()) }
}

/// How a new thread, or a child that shares our memory, begins.
#[repr(C)]
pub struct ThreadStart {
    pub stack_top: u64,
    pub entry: extern "C" fn() -> !,
}

/// Makes a `clone` or `clone3` call whose child goes on at `start`.
///
/// # Safety
/// The call gives the child an engine thread pointer of its own, and `start` names a stack that nothing else uses.
pub unsafe fn clone(number: u64, arguments: &[u64; 6], start: &ThreadStart) -> i64 {
    // SAFETY: the caller's promise.
    unsafe { vakt_clone(number, arguments, start) }
}

/// Ends this thread. It sets `finished` to 1 once it no longer needs its stack.
///
/// # Safety
/// All signals are blocked.
pub unsafe fn exit_thread(status: u64, finished: &AtomicU32) -> ! {
    // SAFETY: the caller's promise.
    unsafe { vakt_exit_thread(status, finished) }
}
