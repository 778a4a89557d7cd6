//! Valgrind's suppressions: reading them, matching them and writing new ones.

mod entry;
mod kind;
mod parse;
mod spelling;

pub(crate) use entry::Call;

use crate::ledger::Ledger;
use crate::text::printable;
use crate::{Error, input};
use entry::{Pattern, Suppression};
use std::path::Path;
use vakt_finding::{Finding, Frame, LeakClass};
use vakt_options::{LeakKind, Options, wildcard_match};

const BUILT_IN: &str = include_str!("runtime.supp");
/// The largest files in use, made by `--gen-suppressions=all`, have a few megabytes.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Valgrind refuses an entry with more.
const MAX_GENERATED_FRAMES: usize = 24;
pub(crate) const PLACEHOLDER_NAME: &str = "insert_a_suppression_name_here";

#[derive(Default)]
pub(crate) struct Suppressions {
    pub entries: Vec<Suppression>,
    /// The first so many entries are Vakt's own.
    built_in: usize,
}

impl Suppressions {
    pub fn load(options: &Options, ledger: Option<Ledger>) -> Result<Self, Error> {
        let built_in = options.default_suppressions.then(|| parse::parse(BUILT_IN, "built-in")).transpose();
        let entries = built_in.map_err(Error)?.unwrap_or_default();
        let mut suppressions = Self { built_in: entries.len(), entries };
        options.suppressions.iter().try_for_each(|path| suppressions.add_file(path, ledger))?;
        Ok(suppressions)
    }

    pub fn add_file(&mut self, path: &Path, ledger: Option<Ledger>) -> Result<(), Error> {
        let entries =
            input::read(path, MAX_FILE_BYTES, ledger).and_then(|it| parse::parse(&it, &path.to_string_lossy()));
        let fail = |cause| Error(format!("cannot read suppressions from {}: {cause}", path.display()));
        self.entries.extend(entries.map_err(fail)?);
        Ok(())
    }

    pub fn is_built_in(&self, entry: usize) -> bool {
        entry < self.built_in
    }

    /// The entries that describe this kind of finding, whatever its stack. The user's come first.
    pub fn candidates(&self, finding: &Finding) -> Vec<usize> {
        let names = kind::names(finding);
        let fits = |entry: &Suppression| {
            let same_kind =
                entry.kind == names.kind || names.also.contains(&entry.kind) || entry.kind == finding.kind.name();
            let bare = |argument: &'_ str| argument.trim_start_matches("socketcall.").replace(' ', "");
            same_kind
                && entry
                    .argument
                    .as_deref()
                    .is_none_or(|argument| Some(bare(argument)) == names.argument.as_deref().map(bare))
                && finding.leak.as_ref().is_none_or(|leak| entry.classes.contains(leak_kind(leak.class)))
        };
        (self.built_in..self.entries.len())
            .chain(0..self.built_in)
            .filter(|&entry| fits(&self.entries[entry]))
            .collect()
    }

    pub fn find(&self, candidates: &[usize], stack: &[&Call]) -> Option<usize> {
        let shorter = Vec::from_iter(stack.iter().copied().filter(|call| !spelling::is_cancellation(&call.frame)));
        let matches =
            |frames| begins_with(&shorter, frames) || (shorter.len() < stack.len() && begins_with(stack, frames));
        candidates.iter().copied().find(|&entry| matches(&self.entries[entry].frames))
    }
}

/// A leak's class, as options and suppressions list it.
pub(crate) fn leak_kind(class: LeakClass) -> LeakKind {
    match class {
        LeakClass::Definite => LeakKind::Definite,
        LeakClass::Indirect => LeakKind::Indirect,
        LeakClass::Possible => LeakKind::Possible,
        LeakClass::Reachable => LeakKind::Reachable,
    }
}

/// Like a wildcard match with `...` as the star, except that the stack may go on after the pattern.
fn begins_with(stack: &[&Call], patterns: &[Pattern]) -> bool {
    let mut depth = 0;
    for (at, run) in patterns.split(|pattern| *pattern == Pattern::AnyFrames).enumerate() {
        let fits_at = |&start: &usize| {
            let calls = stack.get(start..start + run.len());
            calls.is_some_and(|calls| {
                (start..).zip(run.iter().zip(calls)).all(|(depth, (pattern, call))| pattern.matches(call, depth))
            })
        };
        let last_start = if at == 0 { 0 } else { stack.len() };
        let Some(start) = (depth..=last_start).find(fits_at) else { return false };
        depth = start + run.len();
    }
    true
}

impl Pattern {
    fn matches(&self, call: &Call, depth: usize) -> bool {
        let like =
            |pattern: &str, text: Option<&str>| wildcard_match(pattern.as_bytes(), text.unwrap_or("???").as_bytes());
        let frame = &call.frame;
        match self {
            Self::Function(pattern) if pattern == "(below main)" => frame.is_start_up(),
            Self::Function(pattern) if pattern == spelling::UNKNOWN_INLINED => frame.inlined,
            Self::Function(pattern) => {
                let function = frame.function.as_deref();
                like(pattern, function)
                    || function.is_some_and(|name| spelling::are_both_clone(pattern, name))
                    || call.aliases.iter().chain(&frame.declared_name).any(|name| like(pattern, Some(name)))
            }
            // Valgrind's replacements live in a library of its own.
            Self::Module(pattern) => {
                like(pattern, frame.module.as_deref())
                    || (depth == 0 && pattern.contains("vgpreload") && frame.is_library())
            }
            Self::Source(pattern, line) => {
                like(pattern, frame.file_name()) && line.is_none_or(|line| frame.line == Some(line))
            }
            Self::AnyFrames => true,
        }
    }
}

/// An entry that hides one finding.
pub(crate) struct Generated {
    /// `Memcheck:Addr4`
    pub kind: String,
    pub extra: Option<String>,
    /// `fun` or `obj`, and the name.
    pub frames: Vec<(&'static str, String)>,
    /// Frames were left out before those. Some versions of Valgrind see them, and others do not.
    starts_late: bool,
}

impl Generated {
    pub fn new(finding: &Finding) -> Self {
        let names = kind::names(finding);
        let frame = |frame: &Frame| match frame
            .declared_name
            .as_ref()
            .or(frame.linkage_name.as_ref())
            .or(frame.function.as_ref())
        {
            _ if frame.is_start_up() => None,
            Some(name) => Some(("fun", name.clone())),
            None => Some(("obj", frame.module.clone().unwrap_or_else(|| "*".to_owned()))),
        };
        let shown = finding.stack.iter().filter(|frame| !spelling::is_cancellation(frame));
        let mut frames: Vec<_> = shown.map_while(frame).take(MAX_GENERATED_FRAMES).collect();
        frames.extend(frames.is_empty().then(|| ("obj", "*".to_owned())));
        let classes = finding.leak.as_ref().map(|leak| format!("match-leak-kinds: {}", leak.class.name()));
        let starts_late = finding.stack.first().is_some_and(spelling::is_cancellation);
        Self { starts_late, kind: format!("{}:{}", names.tool, names.kind), extra: names.argument.or(classes), frames }
    }

    pub fn text(&self) -> String {
        let frames = self.frames.iter().map(|(key, name)| format!("{key}:{name}"));
        let frames = self.starts_late.then(|| "...".to_owned()).into_iter().chain(frames);
        let lines =
            [format!("<{PLACEHOLDER_NAME}>"), self.kind.clone()].into_iter().chain(self.extra.clone()).chain(frames);
        format!("{{\n{}}}\n", lines.map(|line| format!("   {}\n", printable(&line))).collect::<String>())
    }
}
