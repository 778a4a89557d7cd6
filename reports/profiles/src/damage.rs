//! Reading line by line, and saying where that failed.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub line: usize,
    pub problem: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.problem)
    }
}

impl Damage {
    pub(crate) fn at_end(text: &str, problem: &str) -> Self {
        Self { line: text.lines().count().max(1), problem: problem.into() }
    }
}

pub(crate) fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// The lines that are not blank, with their numbers, and with no space at the end.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(without_mark(text).lines().flat_map(|line| line.split('\r')).map(str::trim_end))
        .filter(|(_, line)| !line.is_empty())
}

/// Gives each line to `read`, with no space at its start either.
pub(crate) fn each_line(text: &str, mut read: impl FnMut(&str) -> Result<(), String>) -> Result<(), Damage> {
    lines(text).try_for_each(|(line, text)| read(text.trim_start()).map_err(|problem| Damage { line, problem }))
}

pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", vakt_explain::text::clip(text, 40))
}

pub(crate) fn number(word: &str) -> Result<u64, String> {
    let parsed = word.strip_prefix("0x").map_or_else(|| word.trim().parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.map_err(|_| format!("{} is not a number", quoted(word)))
}
