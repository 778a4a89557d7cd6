//! One finding on one line.

use crate::Finding;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version of the JSON form. Fields may be added without raising it.
pub const VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("not valid JSON: {0}")]
    Syntax(serde_json::Error),
    #[error("not a JSON object with a \"type\"")]
    NotARecord,
    #[error("a finding of version {0}, but this Vakt reads version {VERSION}")]
    Version(Value),
    #[error("not a valid finding: {0}")]
    Fields(serde_json::Error),
}

#[derive(Serialize)]
struct Line<'a> {
    r#type: &'static str,
    version: u64,
    #[serde(flatten)]
    finding: &'a Finding,
}

impl Finding {
    /// The finding with its `type` and `version`, on one line, without the line's end.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&Line { r#type: "finding", version: VERSION, finding: self })
            .expect("every key is text, and a string cannot fail to be written")
    }

    /// Reads one line of a findings file. Blank lines and records of other types give `None`.
    pub fn from_json(line: &str) -> Result<Option<Self>, JsonError> {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(None);
        }
        let Value::Object(mut fields) = serde_json::from_str(line).map_err(JsonError::Syntax)? else {
            return Err(JsonError::NotARecord);
        };
        if fields.remove("type").ok_or(JsonError::NotARecord)? != "finding" {
            return Ok(None);
        }
        match fields.remove("version") {
            Some(version) if version != VERSION => Err(JsonError::Version(version)),
            _ => Self::deserialize(Value::Object(fields)).map(Some).map_err(JsonError::Fields),
        }
    }
}
