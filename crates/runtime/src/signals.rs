//! Crashes. The handlers are ordinary ones, which the program may replace.

use crate::settings::flags;
use crate::{report, sys, thread};
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};
use vakt_native::Interrupted;
use vakt_report::FatalSignal;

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

fn handles_faults() -> bool {
    // SAFETY: zeros are an action, and it is only filled in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGSEGV, null(), &mut action);
        action.sa_sigaction == crashed as *const () as usize
    }
}

/// Whether a segmentation fault in this thread would be reported.
pub fn catches_faults() -> bool {
    handles_faults() && sys::change_signal_mask(libc::SIG_BLOCK, 0) & sys::signal_bit(libc::SIGSEGV) == 0
}

/// The C library blocks every signal in a timer's thread, where a crash would then end the program with no report.
pub fn let_faults_through() {
    if handles_faults() {
        let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE].map(sys::signal_bit);
        sys::change_signal_mask(libc::SIG_UNBLOCK, faults.iter().sum());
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
    // SAFETY: the kernel passes both, and every `siginfo_t` has room for an address.
    let (code, address, thread) = unsafe { ((*info).si_code, (*info).si_addr() as u64, Interrupted(&*context.cast())) };
    thread::with_room(|| {
        report::crash(thread.context().into(), FatalSignal { number, code, address }, thread.was_write())
    })
}

extern "C" fn look_for_trap_loop(_number: c_int, _info: u64, context: &libc::ucontext_t) {
    if Interrupted(context).is_stuck() {
        thread::with_room(|| crate::undefined::trapped(Interrupted(context).context().into()));
    }
}

export! {
    fn __ubsan_is_trap_loop(context: &libc::ucontext_t) -> i32 {
        Interrupted(context).is_stuck().into()
    }

    fn __ubsan_install_trap_loop_detection() {
        let (sa_sigaction, sa_flags) = (look_for_trap_loop as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        let period = libc::timeval { tv_sec: 0, tv_usec: 100_000 };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        // SAFETY: zeros are an action with an empty mask, and the kernel only reads the timer.
        unsafe {
            libc::sigaction(libc::SIGPROF, &libc::sigaction { sa_sigaction, sa_flags, ..std::mem::zeroed() }, null_mut());
            sys::call(libc::SYS_setitimer, [libc::ITIMER_PROF as u64, &raw const timer as u64]);
        }
    }
}
