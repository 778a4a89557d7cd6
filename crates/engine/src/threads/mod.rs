//! The program's threads. Each is a real one, with an engine stack and thread pointer of its own.

mod block;
mod clone;
mod described;
mod registry;
mod thread;

pub use block::{ThreadBlock, attention, current, move_to};
pub use described::{Described, visit_code};
pub use registry::{Registry, Snapshot};
pub(crate) use thread::HelperCall;
pub use thread::Thread;
