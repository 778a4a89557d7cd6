//! One thread's signal state, as the program believes it to be.

use super::actions::Actions;
use super::info::bit;
use super::ticks::Ticks;
use std::sync::{Arc, Mutex};

const DISARMS: u64 = 1 << 31;
const SMALLEST_STACK: u64 = libc::MINSIGSTKSZ as u64;

pub type SharedActions = Arc<Mutex<Actions>>;

/// A `stack_t`, with only the flag that the program chose.
#[derive(Clone, Copy, Default)]
pub struct AlternateStack {
    pub start: u64,
    pub size: u64,
    pub disarms: bool,
}

impl AlternateStack {
    pub fn holds(&self, sp: u64) -> bool {
        sp > self.start && sp - self.start <= self.size
    }

    pub fn is_in_use(&self, sp: u64) -> bool {
        !self.disarms && self.holds(sp)
    }

    /// As a `stack_t`.
    pub fn describe(&self, sp: u64) -> [u64; 3] {
        let state = if self.size == 0 { libc::SS_DISABLE } else { i32::from(self.is_in_use(sp)) };
        [self.start, state as u64 | if self.disarms { DISARMS } else { 0 }, self.size]
    }

    pub fn change(&mut self, [start, flags, size]: [u64; 3], sp: u64) -> Result<(), i32> {
        let disarms = flags & DISARMS != 0;
        *self = match (flags & !DISARMS) as i32 {
            _ if self.is_in_use(sp) => return Err(libc::EPERM),
            libc::SS_DISABLE => Self { disarms, ..Self::default() },
            0 | libc::SS_ONSTACK if size < SMALLEST_STACK => return Err(libc::ENOMEM),
            0 | libc::SS_ONSTACK => Self { start, size, disarms },
            _ => return Err(libc::EINVAL),
        };
        Ok(())
    }
}

pub struct State {
    pub actions: SharedActions,
    pub mask: u64,
    /// The mask under which a call such as `sigsuspend` was just interrupted.
    pub waiting_mask: Option<u64>,
    pub host_mask_is_stale: bool,
    pub alternate: AlternateStack,
    /// The thread begins a process whose handlers are to be reset.
    pub clears_handlers: bool,
    pub(super) ticks: Ticks,
}

impl State {
    pub fn new(actions: SharedActions, mask: u64) -> Self {
        let (alternate, ticks) = Default::default();
        Self { actions, mask, waiting_mask: None, host_mask_is_stale: true, alternate, clears_handlers: false, ticks }
    }

    pub fn blocks(&self, signal: i32) -> bool {
        self.waiting_mask.unwrap_or(self.mask) & bit(signal) != 0
    }

    pub fn has_handler(&self, signal: i32) -> bool {
        crate::lock(&self.actions).get(signal).has_handler()
    }

    /// Whether a handler of the program's would get this signal now.
    pub fn handles(&self, signal: i32) -> bool {
        !self.blocks(signal) && self.has_handler(signal)
    }

    /// Called by the first thread of a new process, or by a new thread.
    pub fn start(&mut self) {
        if std::mem::take(&mut self.clears_handlers) {
            crate::lock(&self.actions).clear_handlers();
        }
    }
}
