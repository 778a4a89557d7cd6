//! The way from a tool's evidence to the outputs.
//!
//! `interface` and `inquiry` are what tools call. They lock the `state`, on which `errors`, `leaks` and `closing` work.
//! The other modules are its parts, and know nothing of it.

mod closing;
mod contexts;
mod errors;
mod history;
mod inquiry;
mod interface;
mod leaks;
mod membership;
mod names;
mod one_mistake;
mod outputs;
mod printer;
mod resolve;
mod setup;
mod sites;
mod state;

pub use inquiry::LossRecord;
pub use interface::{ForkGuard, Session};
pub use membership::{Member, Run};
pub use outputs::{Destination, Open};
pub use resolve::signal_name;
pub use setup::Setup;
pub use state::{Outcome, Reported};
