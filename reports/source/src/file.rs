//! One source file's text, line by line.

use crate::input::read_text;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

/// Above any file that people write, and above SQLite's amalgamation.
const MAX_FILE_BYTES: u64 = 32 << 20;

pub(crate) struct File {
    pub text: String,
    /// Of the bytes on disk.
    pub md5: [u8; 16],
    pub written_at: Option<SystemTime>,
    line_starts: Vec<usize>,
}

impl File {
    pub fn read(path: &Path) -> Option<Self> {
        // Opening a pipe or a device could block for ever.
        let about = fs::metadata(path).ok().filter(|about| about.is_file() && about.len() <= MAX_FILE_BYTES)?;
        let mut bytes = Vec::new();
        fs::File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Self::new(&bytes, about.modified().ok())
    }

    pub fn new(bytes: &[u8], written_at: Option<SystemTime>) -> Option<Self> {
        let text = read_text(bytes, MAX_FILE_BYTES).ok()?;
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Some(Self { text, md5: md5::compute(bytes).0, written_at, line_starts })
    }

    /// Counted from 1, and without the spaces at its end.
    pub fn line(&self, number: u32) -> Option<&str> {
        let start = *self.line_starts.get(number.checked_sub(1)? as usize)?;
        self.text[start..].lines().next().map(str::trim_end)
    }
}
