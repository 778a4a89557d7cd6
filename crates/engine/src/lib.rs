//! Runs an unmodified Linux program from a cache of translated code, under a [`Tool`].
//!
//! The program and the engine share one process. The program keeps its own registers, stacks, signal dispositions and
//! descriptors; the engine has its own of each, and steps in wherever the two would meet.

mod busy_lock;
mod cache;
mod children;
pub mod command;
pub mod debug;
mod debug_files;
mod descriptors;
mod dispatch;
mod ending;
mod executable;
mod file_limits;
mod handover;
mod launch;
mod loader;
mod memory;
mod open_files;
mod outputs;
mod process;
mod requests;
mod runner;
mod sandbox;
mod served_file;
mod signals;
mod sys;
mod syscalls;
mod threads;
mod tool;
mod traps;

pub use busy_lock::{BusyGuard, BusyLock};
pub use descriptors::{Hidden, metadata_of};
pub use handover::Handover;
pub use launch::{Launch, LaunchError, MakeTool};
pub use memory::arena::{Arena, reserve};
pub use memory::maps::{Attributes, Mapping};
pub use memory::program::{Fault, Memory, View};
pub use memory::shadow::Shadow;
pub use process::Process;
pub use requests::RegisteredStacks;
pub use threads::{Described, Snapshot, Thread};
pub use tool::{BadAccess, Extent, Needs, NoTool, Tool, ToolThread};
pub use traps::{Points, Watch};
pub use vakt_abi::without_tag;
pub use vakt_host::context::Registers;
pub use vakt_host::registers::{ARGUMENT_REGISTERS, FLOAT_ARGUMENTS, GENERAL_REGISTERS, LARGE_RESULT, MACHINE};
pub use vakt_syscalls::{Access as KernelAccess, Effect, Name};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic ends the process, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The system's words for an error, without its number.
pub fn describe(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}
