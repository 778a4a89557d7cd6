//! The limits that the program puts on its own system calls: seccomp, and the dispatch of calls to a signal handler.
//!
//! The kernel would judge Vakt's calls along with the program's, would see Vakt's addresses, and would never see the calls
//! that the engine answers itself. So the engine runs the program's filters, on each call as the program made it.
//!
//! The kernel gets each filter too, behind rules that let every call pass: it then checks the filter and the flags, and
//! shows the process as filtered. It is made to enforce a filter, on all but Vakt's own code, only where the engine cannot:
//! for a supervisor or a tracer, and for a program that is about to run natively.

mod install;
mod judge;
mod rules;
pub mod state;

pub use install::{change, enforce};
pub use state::Sandbox;
