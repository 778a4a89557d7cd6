//! What the profilers share.
//!
//! Code is divided into [`Segment`]s, which run from start to end or not at all, so that one addition counts many
//! instructions. Tools that need the order of things write a [`Trace`] of segments and addresses, and Rust follows it
//! in batches into a [`Ledger`]. The heap profilers share [`heap`].

mod append_only;
pub mod heap;
mod irregular;
mod ledger;
mod output;
mod places;
mod pool;
mod segments;
mod simulate;
mod switch;
mod trace;

pub use irregular::Irregular;
pub use ledger::{Cell, EVENTS, Event, Ledger, Stop, Tally};
pub use output::{check_writable, command, finish_with, write_file};
pub use places::Places;
pub use pool::Pool;
pub use segments::{End, Segment, Segments};
pub use simulate::Machine;
pub use switch::Switch;
pub use trace::{Accesses, Leaving, Record, Trace};

use vakt_engine::Needs;
use vakt_ir::HelperId;

/// The shadow is for its layout: the program then has the same addresses in every run, and so the same counts.
pub const NEEDS: Needs = Needs { shadow: true, adds_code: true, table: true, ..Needs::NOTHING };

/// The trace is full. The answer is that of [`Trace::rewind`].
pub const FULL: HelperId = HelperId(0);
/// The irregular segment whose number is the argument is about to run.
pub const IRREGULAR: HelperId = HelperId(1);
