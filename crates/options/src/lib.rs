//! Vakt's options. One table (`table.rs`) makes the [`Options`] struct, the parser, `--help` and `docs/options.md`.
//!
//! ```
//! use vakt_options::{Environment, Invocation, LeakCheck};
//!
//! let arguments = ["vakt", "--leak-check=no", "ls", "-l"].map(Into::into);
//! let run = Invocation::parse(arguments, &Environment::default())?;
//! assert_eq!(run.options.leak_check, LeakCheck::No);
//! assert_eq!(run.command, ["ls", "-l"]);
//! # Ok::<(), vakt_options::Error>(())
//! ```
#![forbid(unsafe_code)]

mod choices;
mod dynamic;
mod file_pattern;
mod fixed;
mod help;
mod moved;
mod parse;
mod profiling;
mod ranges;
mod required_symbol;
mod row;
mod sources;
mod synonyms;
mod table;
mod value;

pub use choices::*;
pub use dynamic::DYNAMIC;
pub use file_pattern::FilePattern;
pub use help::{Entry, entries, help, manual};
pub use moved::Moved;
pub use parse::Error;
pub use profiling::{CacheShape, Depth};
pub use ranges::{AddressRanges, Distances};
pub use required_symbol::RequiredSymbol;
pub use sources::{Environment, Invocation};
pub use synonyms::SonameSynonyms;
pub use table::Options;
pub use value::{Choice, ErrorMarkers, Patterns, Set, closest, wildcard_match};
