//! The program's signals.
//!
//! The engine's handler only notes a signal and brings the thread to an instruction boundary (`host`). The thread then
//! builds the frame that the kernel would have built (`frame`). Other signals stay blocked, and so queued in the kernel,
//! until that is done. The five signals of faults are not blocked in the kernel, because the engine needs them; one that
//! is sent while the program blocks it is held in the `mailbox` instead.

mod actions;
pub mod calls;
mod deliver;
mod faults;
mod frame;
mod host;
pub mod info;
pub mod mailbox;
pub mod state;
mod ticks;

pub use actions::{die_after_seconds, die_by};
pub use deliver::{hold_off, set_host_mask};
pub use host::{take_over, use_stack};
pub use info::{ALL_BUT_FAULTS, Info};
