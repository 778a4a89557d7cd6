//! The one reader of source files.
//!
//! A file on disk need not be the one that was compiled, and a report that marks the wrong line misleads. So
//! [`Sources`] compares each file with the program, and gives no text from one that has changed. Source words reports;
//! what must decide anything by it asks for [`Sources::verified_at`].
#![forbid(unsafe_code)]

mod compare;
mod file;
mod input;

pub use compare::Standing;
pub use input::{read_file, read_text};

use file::File;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use vakt_finding::Frame;
use vakt_options::Moved;
use vakt_symbols::{Module, Modules};

const MAX_CACHED_BYTES: usize = 64 << 20;
/// A longer line is generated code, and would only swell the findings file.
const MAX_LINE_BYTES: usize = 1000;

#[derive(Default)]
pub struct Sources {
    /// Where relative paths start.
    folder: PathBuf,
    map: Vec<Moved>,
    /// The program, where it is at hand. Without it, only a frame's own place can be checked.
    modules: Option<Arc<Modules>>,
    files: HashMap<String, Option<File>>,
    cached_bytes: usize,
    /// For each file, how it stands to each build that was asked about, the latest last.
    standings: HashMap<String, Vec<(Build, Standing)>>,
}

/// A module's path, and when it was written.
type Build = (PathBuf, Option<SystemTime>);

/// A place in a file that is known to be the text that was compiled.
pub struct Verified<'a> {
    pub path: String,
    /// Counted from 1.
    pub line: u32,
    /// Counted in bytes from 1.
    pub column: Option<u32>,
    /// That of the whole line.
    pub text: &'a str,
    file: &'a File,
}

impl<'a> Verified<'a> {
    /// Another line of the same file.
    pub fn other_line(&self, number: u32) -> Option<&'a str> {
        self.file.line(number)
    }

    pub fn whole_file(&self) -> &'a str {
        &self.file.text
    }
}

impl Sources {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, ..Self::default() }
    }

    pub fn with_map(self, map: Vec<Moved>) -> Self {
        Self { map, ..self }
    }

    /// Where the file that frames call `path` is now. Of the folders that hold it, the innermost decides.
    pub fn mapped(&self, path: &str) -> PathBuf {
        let moves = self.map.iter().filter_map(|moved| Some((moved, Path::new(path).strip_prefix(&moved.from).ok()?)));
        let innermost = moves.max_by_key(|(moved, _)| moved.from.components().count());
        innermost.map_or_else(|| path.into(), |(moved, rest)| moved.to.join(rest))
    }

    /// From now on, files are compared with these modules before they are quoted.
    pub fn compare_with(&mut self, modules: Arc<Modules>) {
        self.modules = Some(modules);
    }

    /// How the file that frames call `path` stands to the module. `address` is that of code which came from it.
    pub fn standing(&mut self, module: &Module, path: &str, address: Option<u64>) -> Standing {
        let build = (module.path().to_owned(), module.written_at());
        let known = self.standings.get_mut(path).and_then(|known| {
            let at = known.iter().position(|(other, _)| *other == build)?;
            Some(known.remove(at).1)
        });
        let standing = known.unwrap_or_else(|| match self.file(path) {
            Some(file) => compare::standing(file, &module.compiled_file(path, address).unwrap_or_default(), build.1),
            None => Standing::Absent,
        });
        self.standings.entry(path.to_owned()).or_default().push((build, standing));
        standing
    }

    /// The text from which the instruction at `pc` was compiled, if the file on disk is surely that text.
    pub fn verified_at(&mut self, module: &Module, pc: u64) -> Option<Verified<'_>> {
        self.verified(module, &module.symbolize(pc).into_iter().next()?)
    }

    /// The same for any frame that the module gave, such as the caller of an inlined function.
    pub fn verified(&mut self, module: &Module, frame: &vakt_symbols::Frame) -> Option<Verified<'_>> {
        let (path, line, column) = (frame.file.clone()?, frame.line?, frame.column);
        if self.standing(module, &path, Some(frame.offset.wrapping_add(module.bias()))) != Standing::AsCompiled {
            return None;
        }
        let file = self.file(&path)?;
        let text = file.line(line).filter(|text| compare::begins_token(text, column.unwrap_or(0)))?;
        Some(Verified { path, line, column, text, file })
    }

    /// What was last found of the file, if it was ever compared.
    pub fn known_standing(&self, path: &str) -> Option<Standing> {
        Some(self.standings.get(path)?.last()?.1)
    }

    /// A line to quote. A file that has changed gives none.
    pub fn line(&mut self, path: &str, line: u32) -> Option<&str> {
        self.quote(path, line, None)
    }

    /// Gives the frame the text of its line, unless it has it already, or marks that its file has changed.
    pub fn attach(&mut self, frame: &mut Frame) {
        if let (None, false, Some(file), Some(line)) = (&frame.source, frame.source_changed, &frame.file, frame.line) {
            frame.source = self.quote(file, line, frame.address.map(|address| address.0)).map(str::to_owned);
            frame.source_changed = match self.known_standing(file) {
                Some(standing) => standing == Standing::Changed,
                // A log comes with no program to compare, but its place must at least be that of some code.
                None => {
                    let column = frame.column.unwrap_or(0);
                    frame.source.take_if(|text| !compare::begins_token(text, column)).is_some()
                }
            };
        }
    }

    /// Up to `count` lines that end with the frame's own, nearest first. Only that one if the file now has another.
    pub fn lines_up_to(&mut self, frame: &Frame, count: u32) -> Vec<(u32, String)> {
        let (Some(file), Some(last), Some(text)) = (&frame.file, frame.line, &frame.source) else { return Vec::new() };
        if self.line(file, last) != Some(text) {
            return vec![(last, text.clone())];
        }
        let numbers = (last.saturating_sub(count) + 1..=last).rev();
        numbers.filter_map(|number| Some((number, self.line(file, number)?.to_owned()))).collect()
    }

    fn quote(&mut self, path: &str, line: u32, address: Option<u64>) -> Option<&str> {
        self.file(path)?;
        if let Some(modules) = self.modules.clone() {
            if let Some(module) = address.and_then(|address| modules.find(address)) {
                self.standing(&module, path, address);
            } else if self.known_standing(path).is_none() {
                let has_file = |it: &Arc<Module>| it.has_own_debug_info() && it.compiled_file(path, None).is_some();
                modules.loaded().into_iter().find(has_file).map(|module| self.standing(&module, path, None));
            }
        }
        if self.known_standing(path) == Some(Standing::Changed) {
            return None;
        }
        self.file(path)?.line(line).filter(|text| text.len() <= MAX_LINE_BYTES)
    }

    fn file(&mut self, path: &str) -> Option<&File> {
        if !self.files.contains_key(path) {
            if self.cached_bytes > MAX_CACHED_BYTES {
                // A file that is read again may have been edited meanwhile.
                self.standings.clear();
                self.files.clear();
                self.cached_bytes = 0;
            }
            let file = File::read(&self.folder.join(self.mapped(path)));
            self.cached_bytes += path.len() + file.as_ref().map_or(0, |file| file.text.len());
            self.files.insert(path.to_owned(), file);
        }
        self.files.get(path)?.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_program_a_line_is_quoted_only_if_its_column_begins_a_token() {
        let attached = |line, column| {
            let mut frame = Frame { file: Some("a.c".into()), line: Some(line), column, ..Frame::default() };
            let mut sources = Sources::default();
            sources.files.insert("a.c".into(), File::new(b"count = 1;\n\n", None));
            sources.attach(&mut frame);
            (frame.source.is_some(), frame.source_changed)
        };
        assert_eq!([attached(1, Some(7)), attached(1, None)], [(true, false); 2]);
        assert_eq!([attached(1, Some(3)), attached(2, None)], [(false, true); 2]);
    }
}
