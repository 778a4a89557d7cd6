//! Asks the source which variable a line means, where the machine code leaves that in doubt.

use rustc_hash::FxHashMap;
use std::sync::Arc;
use vakt_symbols::Module;

const LARGEST_FILE: u64 = 64 << 20;

#[derive(Default)]
pub struct Source {
    files: FxHashMap<Arc<str>, Vec<Arc<str>>>,
}

fn read_lines(path: &str) -> Option<Vec<Arc<str>>> {
    std::fs::metadata(path).ok().filter(|about| about.is_file() && about.len() <= LARGEST_FILE)?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).lines().map(Arc::from).collect())
}

impl Source {
    pub fn line_at(&mut self, module: &Module, pc: u64) -> Option<Line> {
        let (file, number) = module.source_lines(&[pc]).pop()??;
        let lines = self.files.entry(file).or_insert_with_key(|path| read_lines(path).unwrap_or_default());
        lines.get((number as usize).checked_sub(1)?).cloned().map(Line)
    }
}

pub struct Line(Arc<str>);

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

impl Line {
    /// The text before and after each use of the name.
    fn uses<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let around = self.0.match_indices(name).map(|(at, _)| (&self.0[..at], &self.0[at + name.len()..]));
        let whole = around.filter(|(before, after)| !before.ends_with(is_in_name) && !after.starts_with(is_in_name));
        whole.map(|(before, after)| (before.trim_end(), after.trim_start()))
    }

    pub fn names(&self, name: &str) -> bool {
        self.uses(name).next().is_some()
    }

    pub fn indexes(&self, name: &str) -> bool {
        self.uses(name).any(|(_, after)| after.starts_with('['))
    }

    /// Whether it may form an address that is a constant away from the variable's.
    pub fn offsets(&self, name: &str) -> bool {
        self.uses(name).any(|(before, after)| {
            after.starts_with(['+', '-'])
                || before.ends_with('+')
                || before.ends_with('&') && after.starts_with(['[', '.'])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_uses_of_a_name_apart() {
        let line = Line("total = sum(first + 8, &second [8]) + third[i] * firsts;\r".into());
        assert!(line.offsets("first") && line.offsets("second") && !line.offsets("firsts"));
        assert!(line.indexes("third") && !line.indexes("first") && !line.names("sec"));
    }
}
