//! The program's signals.
//!
//! The engine's handler only notes a signal and brings the thread to an instruction boundary (`host`). The thread then
//! builds the frame that the kernel would have built (`frame`). Other signals stay blocked, and so queued in the kernel,
//! until that is done. The five signals of faults are never blocked in the kernel, because the engine needs them.

mod actions;
mod calls;
mod deliver;
mod faults;
mod frame;
mod host;
mod mailbox;

pub use actions::{Actions, SharedActions, die_after_seconds, die_by};
pub use host::use_stack;
pub use mailbox::Mailbox;

const FAULTS: [i32; 5] = [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV];
const FAULT_MASK: u64 = bit(FAULTS[0]) | bit(FAULTS[1]) | bit(FAULTS[2]) | bit(FAULTS[3]) | bit(FAULTS[4]);
pub const ALL_BUT_FAULTS: u64 = !FAULT_MASK;
const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// A `siginfo_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Info(pub [u64; 16]);

impl Info {
    /// The signal with which one of the engine's threads gets another's attention.
    pub const POKE: Self = Self::fault(libc::SIGTRAP, libc::SI_QUEUE, u64::from_le_bytes(*b"vaktpoke"));

    pub const fn fault(signal: i32, code: i32, address: u64) -> Self {
        let mut words = [0; 16];
        (words[0], words[1], words[2]) = (signal as u64, code as u32 as u64, address);
        Self(words)
    }

    pub fn signal(&self) -> i32 {
        self.0[0] as i32
    }

    pub fn code(&self) -> i32 {
        self.0[1] as i32
    }

    pub fn address(&self) -> u64 {
        self.0[2]
    }
}

/// The error code, the trap number and the faulting address, as a signal's context has them.
pub type Trap = [u64; 3];

/// A `stack_t`, with only the flag that the program chose.
#[derive(Clone, Copy, Default)]
pub struct AlternateStack {
    start: u64,
    size: u64,
    disarms: bool,
}

/// One thread's signal state, as the program believes it to be.
pub struct State {
    pub actions: SharedActions,
    pub mask: u64,
    /// The mask under which a call such as `sigsuspend` was just interrupted.
    pub waiting_mask: Option<u64>,
    pub host_mask_is_stale: bool,
    pub alternate: AlternateStack,
    /// The thread begins a process whose handlers are to be reset.
    pub clears_handlers: bool,
}

impl State {
    pub fn new(actions: SharedActions, mask: u64) -> Self {
        let alternate = AlternateStack::default();
        Self { actions, mask, waiting_mask: None, host_mask_is_stale: true, alternate, clears_handlers: false }
    }

    /// Called by the first thread of a new process, or by a new thread.
    pub fn start(&mut self) {
        if std::mem::take(&mut self.clears_handlers) {
            crate::lock(&self.actions).clear_handlers();
        }
    }
}
