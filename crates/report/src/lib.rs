//! Turns evidence into findings, and findings into words.
//!
//! [`Explainer`] renders any finding, whether a tool made it or it was read from a log.
#![forbid(unsafe_code)]

mod explain;
mod source;
mod text;

pub use explain::{Explainer, Severity, Style, picture, severity, summary};
pub use text::printable;
