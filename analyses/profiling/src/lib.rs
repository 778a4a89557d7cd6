//! What the profilers share.
//!
//! Code is divided into [`Segment`]s, which run from start to end or not at all, so that one addition counts many
//! instructions. For a simulation, a [`Lister`] adds code that lists accesses and branches, which a [`Core`] follows
//! in batches. The heap profilers share [`heap`].

mod append_only;
mod events;
pub mod heap;
mod irregular;
mod list;
mod output;
mod places;
mod pool;
mod segments;
mod simulation;
mod switch;

pub use append_only::AppendOnly;
pub use events::{EVENTS, Event, Tally, USUAL_EVENTS, add_tally};
pub use irregular::Irregular;
pub use list::List;
pub use output::{answer_with, check_writable, command, finish_with, write_file, write_on_request};
pub use places::Places;
pub use pool::Pool;
pub use segments::{End, Probe, Segment, Segments};
pub use simulation::{Bill, Core, Lines, Lister, MOST_SEGMENTS, Machine, Miss, Payer, SPARE, bill_of};
pub use switch::Switch;

use vakt_engine::Needs;
use vakt_ir::HelperId;

/// The shadow is for its layout: the program then has the same addresses in every run, and so the same counts.
pub const NEEDS: Needs = Needs { shadow: true, adds_code: true, table: vakt_ir::Place::TABLE_SIZE, ..Needs::NOTHING };

/// A [`List`] is full.
pub const FULL: HelperId = HelperId(0);
/// The irregular segment whose number is the argument is about to run.
pub const IRREGULAR: HelperId = HelperId(1);
