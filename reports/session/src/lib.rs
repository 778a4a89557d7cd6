//! Turns the evidence of a running tool into findings, and writes them out.
//!
//! [`Session`] is the one door through which a running tool reports: it takes raw [`Evidence`], and writes the log,
//! the JSON and the XML. What a tool needs of the finding and of its wording is exported here too.
#![forbid(unsafe_code)]

mod classic;
mod evidence;
mod input;
mod leak_search;
mod ledger;
mod program;
mod reach;
mod session;
mod suppress;
mod xml;

pub use evidence::{
    Block, Definedness, Evidence, FatalSignal, HeapUsage, LeakHistory, LeakRecord, LossSite, Machine, Origin,
    Parameter, Problem, named_frame,
};
pub use leak_search::{Amount, LeakChange, LeakQuery, LeakTotals};
pub use ledger::Ledger;
pub use program::add_types;
pub use reach::{Reach, is_standard};
pub use session::{
    Destination, ForkGuard, LossRecord, Member, Open, Outcome, Reported, Run, Session, Setup, signal_name,
};
pub use vakt_explain::text::{clip, count, grouped, printable, terminal_has_colour};
pub use vakt_explain::{Explainer, Severity, Style, markup, severity, summary};
pub use vakt_finding as finding;
pub use vakt_source::{read_file, read_text};

use vakt_explain::{self as explain, text};

/// Why reporting cannot start. The text is one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
