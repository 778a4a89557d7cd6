//! Merges findings files by fingerprint, and writes the result for people and for other programs.
#![forbid(unsafe_code)]

mod html;
mod junit;
mod merge;
mod sarif;
mod text;

pub use merge::{Entry, Merged, Reading};

use std::io::{self, Write};
use std::path::Path;
use vakt_explain::{Explainer, Style};
use vakt_finding::{Finding, Frame};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text { colour: bool },
    Json,
    Html,
    Sarif,
    Junit,
}

impl Merged {
    /// Writes every finding that the baseline does not hide. Source paths are shown relative to `root`.
    pub fn write(&self, format: Format, root: &Path, out: &mut dyn Write) -> io::Result<()> {
        let colour = matches!(format, Format::Text { colour: true } | Format::Html);
        let mut explainer = Explainer::new(Style { colour, folder: root.to_owned(), ..Style::default() });
        match format {
            Format::Text { .. } => text::write(self, &mut explainer, out),
            Format::Json => {
                writeln!(out, "{}", self.opening_record())?;
                self.entries().try_for_each(|entry| writeln!(out, "{}", entry.finding.to_json()))
            }
            Format::Html => html::write(self, &mut explainer, out),
            Format::Sarif => sarif::write(self, &mut explainer, root, out),
            Format::Junit => junit::write(self, &mut explainer, root, out),
        }
    }
}

/// A finding's stacks, in the order in which they happened, each with what happened there.
fn story(finding: &Finding) -> impl Iterator<Item = (&str, &[Frame])> {
    let before = [
        ("allocated here", &finding.allocated),
        ("the undefined value was created here", &finding.origin),
        ("freed here", &finding.freed),
        ("the other side", &finding.other),
    ];
    let related = finding.related.iter().map(|related| (related.label.as_str(), &related.stack));
    let last = if finding.leak.is_some() { "allocated here" } else { "the error" };
    let all = before.into_iter().chain(related).chain([(last, &finding.stack)]);
    all.filter(|(_, stack)| !stack.is_empty()).map(|(label, stack)| (label, stack.as_slice()))
}

/// A path below `root` without `root`, and any other as it is.
fn relative<'a>(file: &'a str, root: &Path) -> &'a str {
    Path::new(file).strip_prefix(root).ok().and_then(Path::to_str).unwrap_or(file).trim_start_matches("./")
}
