//! Divides a findings file into its records, and finds its footing again after damage.
//!
//! Vakt writes one record a line, but a kill or a full disk can tear a line, another process can append to the stump,
//! and `jq` spreads a record over many lines or gathers them in an array.

use serde_json::Value;
use std::fmt;

/// A file is read whole. This is some hundred thousand findings.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
const TORN: &str = "a record that is cut short or damaged, perhaps by a kill or a full disk";

/// A part of a file that could not be read.
#[derive(Debug, PartialEq, Eq)]
pub struct Damage {
    /// Counted from 1.
    pub line: usize,
    pub reason: String,
    /// It begins as a record does.
    pub is_torn: bool,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.reason)
    }
}

/// Calls `read` on each record, and returns the places that gave none or that `read` refused.
pub fn for_each_record(text: &str, mut read: impl FnMut(Value) -> Result<(), String>) -> Vec<Damage> {
    let mut damage: Vec<Damage> = Vec::new();
    let mut rest = text;
    let mut line = 1;
    loop {
        let record = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        line += line_breaks(&rest[..rest.len() - record.len()]);
        let mut values = serde_json::Deserializer::from_str(record).into_iter::<Value>();
        let (refusal, length) = match values.next() {
            None => return damage,
            Some(Ok(Value::Array(array))) => {
                (array.into_iter().filter_map(|value| read(value).err()).reduce(|first, _| first), values.byte_offset())
            }
            Some(Ok(value @ Value::Object(_))) => (read(value).err(), values.byte_offset()),
            Some(_) if record.starts_with('{') => (Some(TORN.to_owned()), next_record(record)),
            Some(_) => (Some("not a JSON object".to_owned()), next_record(record)),
        };
        if let Some(reason) = refusal.filter(|_| damage.last().is_none_or(|last| last.line != line)) {
            damage.push(Damage { line, is_torn: reason == TORN, reason });
        }
        line += line_breaks(&record[..length]);
        rest = &record[length..];
    }
}

fn line_breaks(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

/// The next brace that begins a line or a finding. Within a string, the quotes of the second would be escaped.
fn next_record(text: &str) -> usize {
    let bytes = text.as_bytes();
    let begins = |&at: &usize| at > 0 && (bytes[at - 1] == b'\n' || bytes[at..].starts_with(br#"{"type":"finding""#));
    memchr::memchr_iter(b'{', bytes).find(begins).unwrap_or(text.len())
}
