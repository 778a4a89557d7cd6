//! The findings that a project already knows about.

use crate::Error;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use vakt_finding::{Finding, JsonError};

#[derive(Debug, Default)]
pub struct Baseline {
    fingerprints: BTreeSet<String>,
    /// What to tell the user: the file ends in a line that a killed run left unfinished.
    pub warning: Option<String>,
}

impl Baseline {
    /// Reads a file that `--json-file` wrote.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let fail = |cause: String| Error(format!("cannot read the baseline {}: {cause}", path.display()));
        let file = File::open(path).map_err(|error| fail(error.to_string()))?;
        let mut baseline = Self::default();
        let mut lines = (1..).zip(BufReader::new(file).split(b'\n')).peekable();
        while let Some((number, line)) = lines.next() {
            match Finding::from_json(&String::from_utf8_lossy(&line.map_err(|error| fail(error.to_string()))?)) {
                Ok(finding) => baseline.fingerprints.extend(finding.map(|finding| finding.fingerprint_or_computed())),
                Err(JsonError::Syntax(error)) if error.is_eof() && lines.peek().is_none() => {
                    baseline.warning = Some(format!("line {number} of the baseline {} is cut short", path.display()));
                }
                Err(error) => return Err(fail(format!("line {number}: {error}"))),
            }
        }
        Ok(baseline)
    }

    pub fn contains(&self, finding: &Finding) -> bool {
        self.fingerprints.contains(&finding.fingerprint_or_computed())
    }

    pub fn is_empty(&self) -> bool {
        self.fingerprints.is_empty()
    }
}
