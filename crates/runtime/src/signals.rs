//! Crashes. The handlers are ordinary ones, which the program may replace.

use crate::settings::flags;
use crate::{report, sys};
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};
use vakt_report::FatalSignal;
use vakt_symbols::Registers;

pub fn start() {
    let flags = flags();
    let wanted = [
        (libc::SIGSEGV, flags.handle_segv),
        (libc::SIGBUS, flags.handle_sigbus),
        (libc::SIGFPE, flags.handle_sigfpe),
        (libc::SIGILL, flags.handle_sigill),
        (libc::SIGTRAP, flags.handle_sigtrap),
        (libc::SIGABRT, flags.handle_abort),
    ];
    for (signal, _) in wanted.into_iter().filter(|&(_, is_wanted)| is_wanted) {
        // SAFETY: zeros are an action with an empty mask, and `crashed` has the form that `SA_SIGINFO` asks for.
        unsafe {
            let sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
            let action =
                libc::sigaction { sa_sigaction: crashed as *const () as usize, sa_flags, ..std::mem::zeroed() };
            libc::sigaction(signal, &action, null_mut());
        }
    }
}

/// Whether a segmentation fault would be reported.
pub fn catches_faults() -> bool {
    // SAFETY: zeros are an action, and it is only filled in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGSEGV, null(), &mut action);
        action.sa_sigaction == crashed as *const () as usize
    }
}

/// The thread's stack for signal handlers, if it has one.
pub fn stack_in_use() -> Option<Range<u64>> {
    let mut stack = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: it only fills in the local.
    unsafe { libc::sigaltstack(null(), &mut stack) };
    (stack.ss_flags & libc::SS_DISABLE == 0).then(|| stack.ss_sp as u64..stack.ss_sp as u64 + stack.ss_size as u64)
}

pub fn use_stack(stack: Option<&Range<u64>>) {
    if flags().use_sigaltstack && stack.is_some() != stack_in_use().is_some() {
        let (range, ss_flags) = stack.map_or((0..0, libc::SS_DISABLE), |range| (range.clone(), 0));
        let stack = libc::stack_t { ss_sp: range.start as _, ss_flags, ss_size: (range.end - range.start) as usize };
        // SAFETY: the range is set aside for this, until `stop_using_stack`.
        sys::keeping_errno(|| unsafe { libc::sigaltstack(&stack, null_mut()) });
    }
}

pub fn stop_using_stack(stack: &Range<u64>) {
    if stack_in_use().as_ref() == Some(stack) {
        use_stack(None);
    }
}

pub fn abort() -> ! {
    // SAFETY: neither has conditions.
    unsafe {
        libc::signal(libc::SIGABRT, libc::SIG_DFL);
        libc::abort()
    }
}

extern "C" fn crashed(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    use libc::*;
    const WAS_WRITE: u64 = 2;
    // SAFETY: the kernel passes both, and every `siginfo_t` has room for an address.
    let (code, address, saved) =
        unsafe { ((*info).si_code, (*info).si_addr() as u64, (*context.cast::<ucontext_t>()).uc_mcontext.gregs) };
    let register = |index: c_int| saved[index as usize] as u64;
    let low = [REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP];
    let all = std::array::from_fn(|index| register(low.get(index).copied().unwrap_or(REG_R8 + index as c_int - 8)));
    let origin = report::Origin { pc: register(REG_RIP), registers: Registers::from_dwarf_order(all), entry: None };
    report::crash(origin, FatalSignal { number, code, address }, register(REG_ERR) & WAS_WRITE != 0);
}
