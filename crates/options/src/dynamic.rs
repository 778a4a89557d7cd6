//! The options that `VALGRIND_CLO_CHANGE` and the monitor command `v.clo` can change during a run.

use crate::table::SHORTHANDS;
use crate::{Environment, Error, Options};

/// Without their dashes. `--vgdb-error` is the debugger stub's own affair.
pub const DYNAMIC: &[&str] = &[
    "child-silent-after-fork",
    "error-markers",
    "errors-for-leak-kinds",
    "gen-suppressions",
    "ignore-range-below-sp",
    "ignore-ranges",
    "leak-check",
    "leak-check-heuristics",
    "quiet",
    "show-below-main",
    "show-error-list",
    "show-leak-kinds",
    "show-possibly-lost",
    "show-reachable",
    "suppressions",
    "time-stamp",
    "trace-children",
    "verbose",
];

impl Options {
    /// These options, with one more word.
    pub fn changed_by(&self, word: &str, environment: &Environment) -> Result<Self, Error> {
        let long = SHORTHANDS.iter().find(|(short, _)| word == *short).map_or(word, |(_, long)| long);
        let name =
            long.split('=').next().and_then(|head| head.rsplit(':').next()).unwrap_or(long).trim_start_matches('-');
        if !DYNAMIC.contains(&name) {
            return Err(Error(format!("--{name} cannot change during a run; --help-dyn-options lists those that can")));
        }
        Self::from_words(self.words.iter().cloned().chain([word.into()]), environment)
    }
}
