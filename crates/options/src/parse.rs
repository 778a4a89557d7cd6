//! From words to [`Options`].

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use crate::fixed::{Accepts, FIXED};
use crate::row::Row;
use crate::table::{SECTIONS, SHORTHANDS};
use crate::value::closest;
use crate::{Choice, Environment, MemoryTree, Options, Tool};

/// One line that names the option, the fault and, where there is one, the way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Words from one place. The command line has no name.
pub(crate) struct Source {
    pub name: Option<String>,
    pub words: Vec<OsString>,
}

/// `--prefix:name=value`, taken apart.
struct Word<'a> {
    prefix: Option<&'a str>,
    name: &'a str,
    value: Option<&'a OsStr>,
}

impl<'a> Word<'a> {
    fn new(whole: &'a OsStr) -> Result<Self, String> {
        let long = SHORTHANDS.iter().find(|(short, _)| whole == *short);
        let bytes = long.map_or(whole.as_bytes(), |(_, long)| long.as_bytes());
        let mut halves = bytes.splitn(2, |&byte| byte == b'=');
        let (head, value) = (halves.next().unwrap_or_default(), halves.next().map(OsStr::from_bytes));
        let Some(head) = str::from_utf8(head).ok().and_then(|head| head.strip_prefix("--")) else {
            return Err(unknown(&String::from_utf8_lossy(head)));
        };
        let (prefix, name) = head.split_once(':').map_or((None, head), |(prefix, name)| (Some(prefix), name));
        Ok(Self { prefix, name, value })
    }
}

fn rows() -> impl Iterator<Item = (&'static [Tool], &'static Row)> {
    SECTIONS.iter().flat_map(|section| section.rows.iter().map(|row| (section.tools, row)))
}

fn unknown(option: &str) -> String {
    let names = rows().map(|(_, row)| row.name).chain(FIXED.iter().map(|(name, ..)| *name));
    match closest(option.trim_start_matches(|c: char| !c.is_alphanumeric()), names) {
        Some(name) => format!("unknown option {}; did you mean --{name}?", option.escape_debug()),
        None => format!("unknown option {}; --help lists the options", option.escape_debug()),
    }
}

/// Why a word that no row of `tool` takes is refused, if it is.
fn check_without_row(word: &Word, tool: Tool) -> Result<(), String> {
    let name = word.name;
    if let Some((_, accepts, reason)) = FIXED.iter().find(|(fixed, ..)| *fixed == name) {
        let value = word.value.unwrap_or("yes".as_ref()).to_string_lossy();
        return match accepts {
            Accepts::Anything => Ok(()),
            Accepts::Only(values) if values.contains(&&*value) => Ok(()),
            Accepts::Only(_) => Err(format!("--{name}={} is not supported: {reason}", value.escape_debug())),
            Accepts::Nothing => Err(format!("--{name} is not supported: {reason}")),
        };
    }
    Err(match rows().find(|(_, row)| row.name == name) {
        Some((owners, _)) => {
            let (owner, tool) = (owners[0].name(), tool.name());
            format!("--{name} does not apply to --tool={tool}; write --{owner}:{name} to give it to {owner} alone")
        }
        None => unknown(&format!("--{name}")),
    })
}

struct Parser<'a> {
    options: Options,
    given: Vec<&'static str>,
    environment: &'a Environment,
}

impl Parser<'_> {
    fn apply(&mut self, word: &Word, tool: Tool) -> Result<(), String> {
        // A prefix may name a tool that only Valgrind has, since both read the same files.
        if word.prefix.is_some_and(|prefix| Tool::from_name(prefix) != Some(tool)) {
            return Ok(());
        }
        let stem = word.name.trim_end_matches(|c: char| c.is_ascii_digit());
        if let ("separate-callers" | "separate-recs", true, Some(function)) = (stem, stem != word.name, word.value) {
            let mut value = OsString::from(format!("{},", &word.name[stem.len()..]));
            value.push(function);
            return self.apply(&Word { prefix: None, name: &format!("{stem}-of"), value: Some(&value) }, tool);
        }
        let Some((_, row)) = rows().find(|(tools, row)| row.name == word.name && tools.contains(&tool)) else {
            return check_without_row(word, tool);
        };
        let name = row.name;
        let value = word.value.or(row.bare.map(OsStr::new));
        let value = value.ok_or_else(|| format!("--{name} needs a value: --{name}={}", (row.syntax)()))?;
        let portable =
            (row.set)(&mut self.options, value, self.environment).map_err(|why| format!("--{name}: {why}"))?;

        let mut spelled = OsString::from(format!("--{name}="));
        spelled.push(portable.as_deref().unwrap_or(value));
        self.options.words.push(spelled);
        self.given.push(name);
        Ok(())
    }

    /// A profile with no name of the user's goes into the folder where the run began, like one with a name.
    fn anchor_default_files(&mut self) -> Result<(), String> {
        let tool = self.options.tool;
        let has_tree = self.options.xtree_leak || self.options.xtree_memory != MemoryTree::None;
        let is_written = |name: &str| {
            name.ends_with("-out-file") || (has_tree && name.starts_with("xtree-") && name.ends_with("-file"))
        };
        for (_, row) in rows().filter(|(tools, row)| is_written(row.name) && tools.contains(&tool)) {
            if !self.given.contains(&row.name) {
                self.apply(&Word { prefix: None, name: row.name, value: Some(row.default.as_ref()) }, tool)?;
            }
        }
        Ok(())
    }

    fn apply_all(&mut self, sources: &[Source], wanted: impl Fn(&str) -> bool) -> Result<(), Error> {
        let tool = self.options.tool;
        for source in sources {
            for whole in &source.words {
                let result =
                    Word::new(whole).and_then(|word| if wanted(word.name) { self.apply(&word, tool) } else { Ok(()) });
                result.map_err(|why| match &source.name {
                    Some(name) => Error(format!("in {name}: {why}")),
                    None => Error(why),
                })?;
            }
        }
        Ok(())
    }
}

/// Reads `sources` in order; later words win.
pub(crate) fn parse(sources: &[Source], environment: &Environment) -> Result<Options, Error> {
    // These two decide what the other words mean, wherever they stand.
    let comes_first = |name: &str| matches!(name, "tool" | "personality");
    let mut parser = Parser { options: Options::initial(&Environment::default()), given: Vec::new(), environment };
    parser.apply_all(sources, comes_first)?;
    parser.options.adopt(parser.options.personality);
    parser.apply_all(sources, |name| !comes_first(name))?;
    parser.anchor_default_files().map_err(Error)?;
    let Parser { mut options, given, .. } = parser;
    options.settle(|name| given.contains(&name)).map_err(|why| Error(why.into()))?;
    Ok(options)
}
