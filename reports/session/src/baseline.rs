//! The findings that a project already knows about.

use crate::{Error, read_text};
use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use vakt_finding::{Finding, MAX_FILE_BYTES, for_each_record};

#[derive(Debug, Default)]
pub(crate) struct Baseline {
    fingerprints: BTreeSet<String>,
    /// What to tell the user: the file has a record that a killed run left unfinished.
    pub warning: Option<String>,
}

impl Baseline {
    /// Reads a file that `--json-file` or `vakt report` wrote.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let fail = |cause: String| Error(format!("cannot read the baseline {}: {cause}", path.display()));
        let text = File::open(path).and_then(|file| read_text(file, MAX_FILE_BYTES));
        let text = text.map_err(|error| fail(error.to_string()))?;
        let mut fingerprints = BTreeSet::new();
        let damage = for_each_record(&text, |record| {
            let finding = Finding::from_record(record).map_err(|error| error.to_string())?;
            fingerprints.extend(finding.map(|finding| finding.fingerprint_or_computed()));
            Ok(())
        });
        if let Some(foreign) = damage.iter().find(|damage| !damage.is_torn) {
            return Err(fail(foreign.to_string()));
        }
        let warning =
            damage.first().map(|torn| format!("line {} of the baseline {} is cut short", torn.line, path.display()));
        Ok(Self { fingerprints, warning })
    }

    pub fn contains(&self, finding: &Finding) -> bool {
        self.fingerprints.contains(&finding.fingerprint_or_computed())
    }
}
