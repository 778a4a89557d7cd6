//! One finding on one line.

use crate::Finding;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version of the JSON form. Fields may be added without raising it.
pub const VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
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

    /// Reads one record of a findings file. One of another type gives `None`.
    pub fn from_record(record: Value) -> Result<Option<Self>, JsonError> {
        let Value::Object(mut fields) = record else {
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
