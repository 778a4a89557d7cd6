//! Tells whose line a line is, when several processes share a log.

/// Who wrote a line, as far as the line says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Writer {
    pub pid: Option<u32>,
    /// The words of the line's prefix that are no time stamp, each followed by a space: `api-1 | `.
    pub label: String,
}

/// How likely two lines are to have one writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Possible,
    LongerLabel,
    SameLabel,
    SameProcess,
}

impl Writer {
    pub fn from_prefix(prefix: &str) -> Self {
        let is_time = |word: &str| {
            let is_clock = |w: &[u8]| w[0].is_ascii_digit() && b":.".contains(&w[1]) && w[2].is_ascii_digit();
            let is_epoch = |w: &[u8]| w.iter().all(u8::is_ascii_digit);
            word.as_bytes().windows(3).any(is_clock) || word.as_bytes().windows(10).any(is_epoch)
        };
        // Rust's harness names a test, and leaves the line open for its result.
        let open_line = prefix.find("test ").filter(|_| prefix.trim_end().ends_with(" ..."));
        let prefix = &prefix[..open_line.unwrap_or(prefix.len())];
        let words = prefix.split([' ', '[', ']', '"']).filter(|word| !word.is_empty() && !is_time(word));
        Self { pid: None, label: words.flat_map(|word| [word, " "]).collect() }
    }

    /// Compares the writer of a report's first line with that of a later line. Until a label has been `repeated`, it
    /// may be a line number, or output that lacked its newline.
    pub fn likeness(&self, later: &Self, repeated: bool) -> Option<Likeness> {
        let unlabelled = self.label.is_empty() || later.label.is_empty();
        let same_process = self.pid.zip(later.pid).map(|(first, second)| first == second);
        match same_process {
            Some(false) => None,
            Some(true) if self.label == later.label => Some(Likeness::SameProcess),
            _ if self.label == later.label => Some(Likeness::SameLabel),
            _ if !unlabelled && later.label.starts_with(&self.label) => Some(Likeness::LongerLabel),
            // The processes of two containers often have one number.
            _ => (unlabelled || !repeated && self.letters().split(' ').next() == later.letters().split(' ').next())
                .then_some(Likeness::Possible),
        }
    }

    /// The label without its numbers, which may differ from line to line.
    pub fn letters(&self) -> String {
        self.label.replace(|c: char| c.is_ascii_digit(), "")
    }
}
