//! What a run could not check. It stands beside the verdict, and is no error.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// How many modules, and how many reasons, one line names.
const MOST_NAMED: usize = 3;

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
    /// No search for leaks could be made.
    Leaks,
    /// An undefined value was tested before a loop, which could not be followed to see whether that mattered.
    Values,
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

impl Gap {
    fn subject(self, modules: &str) -> String {
        let of = |word| if modules.is_empty() { String::new() } else { format!(" {word} {modules}") };
        match self {
            Self::Heap => format!("the heap{}", of("of")),
            Self::Program if modules.is_empty() => "another program".to_owned(),
            Self::Program => modules.to_owned(),
            Self::Variables => format!("locals and globals{}", of("of")),
            Self::Leaks => format!("leaks{}", of("of")),
            Self::Values => format!("an uninitialized value{}", of("in")),
            Self::Races => format!("possible races{}", of("in")),
        }
    }

    /// The way to get a module checked. The reasons for a program say that themselves.
    fn remedy(self) -> Option<&'static str> {
        match self {
            Self::Heap => Some("link it dynamically, with the C library's malloc"),
            Self::Program | Self::Leaks => None,
            Self::Variables => Some("build with -g -O0, or with vakt-cc"),
            Self::Values => Some("build with -O1 to be sure"),
            Self::Races => Some("build with vakt-cc -fsanitize=thread to be sure"),
        }
    }
}

/// What to say beside a verdict: one line for each kind of gap. The text has the user's paths in it, as they are.
pub fn caveats<'a>(unchecked: impl IntoIterator<Item = &'a Unchecked>) -> Vec<String> {
    let mut gaps: BTreeMap<Gap, BTreeMap<&str, BTreeSet<&str>>> = BTreeMap::new();
    for Unchecked { what, module, why } in unchecked {
        let name = module.as_deref().and_then(|path| path.rsplit('/').next());
        gaps.entry(*what).or_default().entry(why).or_default().extend(name);
    }
    let line = |(gap, reasons): (Gap, BTreeMap<&str, BTreeSet<&str>>)| {
        let parts = reasons.iter().map(|(why, modules)| {
            let modules = first_few(modules.iter().map(|&name| name.to_owned()), ", ");
            format!("{} ({why})", gap.subject(&modules))
        });
        let remedy = gap
            .remedy()
            .filter(|_| reasons.values().any(|modules| !modules.is_empty()))
            .map(|remedy| format!("; {remedy}"))
            .unwrap_or_default();
        format!("not checked: {}{remedy}", first_few(parts, "; "))
    };
    gaps.into_iter().map(line).collect()
}

fn first_few(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let rest = items.len().saturating_sub(MOST_NAMED);
    let named = Vec::from_iter(items.take(MOST_NAMED)).join(separator);
    if rest == 0 { named } else { format!("{named} and {rest} more") }
}
