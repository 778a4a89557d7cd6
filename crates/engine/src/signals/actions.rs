//! What the program wants done with each signal, and what the kernel is told in its place.

use super::info::{FAULT_MASK, FAULTS, UNBLOCKABLE, bit};
use crate::sys;

const DEFAULT: u64 = libc::SIG_DFL as u64;
const IGNORE: u64 = libc::SIG_IGN as u64;
pub const HAS_RESTORER: u64 = 0x0400_0000;
/// The kernel clears the others, so that a program can tell what it supports.
const KNOWN_FLAGS: u64 = 0xdc00_0807;
const KERNELS_OWN_FLAGS: u64 = (libc::SA_RESTART | libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT) as u64;
/// By default these do nothing, or stop the process.
const HARMLESS: u64 = bit(libc::SIGCHLD)
    | bit(libc::SIGCONT)
    | bit(libc::SIGURG)
    | bit(libc::SIGWINCH)
    | bit(libc::SIGTSTP)
    | bit(libc::SIGTTIN)
    | bit(libc::SIGTTOU);

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

impl Action {
    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }

    pub fn has_handler(&self) -> bool {
        self.handler > IGNORE
    }

    pub fn is_ignored(&self) -> bool {
        self.handler == IGNORE
    }

    pub fn is_fatal(&self, signal: i32) -> bool {
        self.handler == DEFAULT && bit(signal) & HARMLESS == 0
    }

    pub fn without_handler(self) -> Self {
        Self { handler: DEFAULT, ..self }
    }

    /// Tells the kernel exactly this, if anything, and returns what it had.
    fn exchange(signal: i32, new: Option<&Self>) -> Self {
        let (new, mut old) = (new.map_or(0, |new| std::ptr::from_ref(new) as u64), Self::default());
        // SAFETY: both are the kernel's structure, and the only handler ever named is the engine's own.
        unsafe { sys::syscall(libc::SYS_rt_sigaction, [signal as u64, new, &raw mut old as u64, 8]) };
        old
    }

    fn install(&self, signal: i32) {
        Self::exchange(signal, Some(self));
    }

    fn for_kernel(&self, signal: i32, engines_handler: u64) -> Self {
        let mut flags = self.flags & KERNELS_OWN_FLAGS;
        if !self.has_handler() && !self.is_fatal(signal) && bit(signal) & FAULT_MASK == 0 {
            return Self { handler: self.handler, flags, ..Self::default() };
        }
        if !self.has_handler() || signal == libc::SIGTRAP {
            flags |= libc::SA_RESTART as u64;
        }
        Self {
            handler: engines_handler,
            flags: flags | (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64 | HAS_RESTORER,
            restorer: vakt_host::switch::signal_return_address(),
            mask: u64::MAX,
        }
    }
}

#[derive(Clone)]
pub struct Actions {
    by_signal: [Action; 64],
    engines_handler: u64,
}

impl Actions {
    /// Puts the engine's handler in place, and keeps the dispositions that the process was started with.
    pub fn take_over(engines_handler: u64) -> Self {
        let mut actions = Self { by_signal: [Action::default(); 64], engines_handler };
        for signal in (1..=64).filter(|&signal| bit(signal) & UNBLOCKABLE == 0) {
            // To set the default of a harmless signal would discard one that has stayed pending across `exec`.
            let new = (bit(signal) & HARMLESS == 0).then(|| Action::default().for_kernel(signal, engines_handler));
            if Action::exchange(signal, new.as_ref()).is_ignored() {
                actions.set(signal, Action { handler: IGNORE, ..Action::default() });
            }
        }
        actions
    }

    pub fn get(&self, signal: i32) -> Action {
        self.by_signal[signal as usize - 1]
    }

    pub fn set(&mut self, signal: i32, action: Action) {
        self.by_signal[signal as usize - 1] =
            Action { flags: action.flags & KNOWN_FLAGS, mask: action.mask & !UNBLOCKABLE, ..action };
        action.for_kernel(signal, self.engines_handler).install(signal);
    }

    pub fn clear_handlers(&mut self) {
        for signal in 1..=64 {
            if self.get(signal).has_handler() {
                self.set(signal, Action::default());
            }
        }
    }

    /// An ignored signal stays so across `exec`, so the kernel must know of those that the engine catches anyway.
    pub fn around_exec<T>(&self, exec: impl FnOnce() -> T) -> T {
        let ignored = || FAULTS.into_iter().filter(|&signal| self.get(signal).handler == IGNORE);
        ignored().for_each(|signal| self.get(signal).install(signal));
        let result = exec();
        ignored().for_each(|signal| self.get(signal).for_kernel(signal, self.engines_handler).install(signal));
        result
    }
}

/// Ends the process by a signal. A core file would hold the engine's state and not the program's, so none is written.
pub fn die_by(signal: i32) -> ! {
    Action::default().install(signal);
    // SAFETY: neither call touches memory.
    unsafe {
        sys::syscall(libc::SYS_prctl, [libc::PR_SET_DUMPABLE as u64, 0]);
        sys::syscall(libc::SYS_tgkill, [sys::process_id().into(), sys::thread_id().into(), signal as u64]);
    }
    sys::set_signal_mask(!bit(signal));
    // The first process of a container survives its own signals.
    sys::exit_process(128 + signal)
}

/// For work that may never end, or may fault.
pub fn die_after_seconds(seconds: u32) {
    Action::default().install(libc::SIGALRM);
    sys::set_signal_mask(!(bit(libc::SIGALRM) | FAULT_MASK));
    // SAFETY: it touches no memory.
    unsafe { libc::alarm(seconds) };
}
