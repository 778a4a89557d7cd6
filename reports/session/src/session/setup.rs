//! What a session is started with.

use super::outputs::Open;
use std::ffi::OsString;
use std::sync::Arc;
use vakt_finding::Finding;
use vakt_options::{Environment, Options};
use vakt_symbols::Modules;

/// Gives the text to write before and after a finding in the log.
pub type Surround = fn(&Finding) -> [String; 2];

pub struct Setup<'a> {
    pub options: &'a Options,
    pub environment: &'a Environment,
    pub modules: Arc<Modules>,
    /// The program and its arguments.
    pub command: &'a [OsString],
    pub open: Open,
    pub stderr_is_terminal: bool,
    /// A checked process started this one with `exec`, so a log file that exists is added to, not emptied.
    pub continues_log: bool,
}
