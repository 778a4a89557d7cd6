//! What a run could not check. It stands beside the verdict, and is no error.

use serde::{Deserialize, Serialize};

/// The kind of check that was left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gap {
    /// No allocator was found.
    Heap,
    /// Another program was started, and not followed.
    Program,
    /// A module's locals and globals are not covered, or only in part.
    Variables,
    /// Accesses conflicted that may have been atomic.
    Races,
}

/// One entry of the `unchecked` list in a run's last record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unchecked {
    pub what: Gap,
    /// The path of the program or library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// A few words, such as "built without -g".
    pub why: String,
}
