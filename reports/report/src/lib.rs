//! Turns evidence into findings, and findings into words.
//!
//! [`Session`] is the one door through which a running tool reports: it takes raw [`Evidence`], and writes the log,
//! the JSON and the XML. [`Explainer`] renders any finding, whether a tool made it or it was read from a log.
#![forbid(unsafe_code)]

mod baseline;
mod classic;
mod evidence;
mod explain;
mod input;
pub mod markup;
mod program;
mod session;
mod source;
mod suppress;
mod text;
mod xml;

pub use evidence::{
    Block, Definedness, Evidence, FatalSignal, HeapUsage, LeakRecord, Machine, Origin, Parameter, Problem,
};
pub use explain::{Explainer, Severity, Style, severity, summary};
pub use input::read_text;
pub use program::{add_types, named_frame};
pub use session::{
    Amount, Destination, ForkGuard, LeakChange, LeakQuery, LeakTotals, LossRecord, Open, Outcome, Reported, Session,
    Setup,
};
pub use text::{clip, count, grouped, printable, terminal_has_colour};
pub use vakt_finding as finding;

/// Why reporting cannot start. The text is one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
