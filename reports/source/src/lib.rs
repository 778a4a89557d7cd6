//! The lines of source files, read when a report first needs them.
#![forbid(unsafe_code)]

mod input;

pub use input::read_text;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use vakt_finding::Frame;

/// Above any file that people write, and above SQLite's amalgamation.
const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_CACHED_BYTES: usize = 64 << 20;
/// A longer line is generated code, and would only swell the findings file.
const MAX_LINE_BYTES: usize = 1000;

pub struct Sources {
    /// Where relative paths start.
    folder: PathBuf,
    files: HashMap<String, Option<File>>,
    cached_bytes: usize,
}

struct File {
    text: String,
    line_starts: Vec<usize>,
}

impl Sources {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: HashMap::new(), cached_bytes: 0 }
    }

    pub fn line(&mut self, path: &str, line: u32) -> Option<&str> {
        if !self.files.contains_key(path) {
            let file = self.read(path);
            self.cached_bytes += path.len() + file.as_ref().map_or(0, |file| file.text.len());
            if self.cached_bytes > MAX_CACHED_BYTES {
                self.files.clear();
                self.cached_bytes = 0;
            }
            self.files.insert(path.to_owned(), file);
        }
        let file = self.files.get(path)?.as_ref()?;
        let start = *file.line_starts.get(line.checked_sub(1)? as usize)?;
        file.text[start..].lines().next().map(str::trim_end).filter(|text| text.len() <= MAX_LINE_BYTES)
    }

    /// Gives the frame the text of its line, unless it has it already.
    pub fn attach(&mut self, frame: &mut Frame) {
        if let (None, Some(file), Some(line)) = (&frame.source, &frame.file, frame.line) {
            frame.source = self.line(file, line).map(str::to_owned);
        }
    }

    /// Up to `count` lines that end with the frame's own, nearest first. Only that one if the file has changed.
    pub fn lines_up_to(&mut self, frame: &Frame, count: u32) -> Vec<(u32, String)> {
        let (Some(file), Some(last), Some(text)) = (&frame.file, frame.line, &frame.source) else { return Vec::new() };
        if self.line(file, last) != Some(text) {
            return vec![(last, text.clone())];
        }
        let numbers = (last.saturating_sub(count) + 1..=last).rev();
        numbers.filter_map(|number| Some((number, self.line(file, number)?.to_owned()))).collect()
    }

    fn read(&self, path: &str) -> Option<File> {
        let path = self.folder.join(path);
        // Opening a pipe or a device could block for ever.
        fs::metadata(&path).ok().filter(|about| about.is_file() && about.len() <= MAX_FILE_BYTES)?;
        let text = read_text(fs::File::open(path).ok()?, MAX_FILE_BYTES).ok()?;
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Some(File { text, line_starts })
    }
}
