//! The files that options name: suppressions and the baseline.

use crate::Error;
use crate::ledger::Ledger;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use vakt_finding::{Baseline, Finding, MAX_FILE_BYTES, for_each_record};

/// With a ledger, every process of the run gets the text that the first one read.
pub(crate) fn read(path: &Path, limit: u64, ledger: Option<Ledger>) -> Result<String, String> {
    let from_disk = || vakt_source::read_file(path, limit).map_err(|error| error.to_string());
    ledger.map_or_else(from_disk, |ledger| ledger.file(path.as_os_str().as_bytes(), from_disk))
}

/// Reads a file that `--json-file` or `vakt report` wrote. A record that a kill left unfinished gives a warning.
pub(crate) fn read_baseline(
    path: &Path,
    ledger: Option<Ledger>,
    warnings: &mut Vec<String>,
) -> Result<Baseline, Error> {
    let fail = |cause: String| Error(format!("cannot read the baseline {}: {cause}", path.display()));
    let mut baseline = Baseline::default();
    let damage = for_each_record(&read(path, MAX_FILE_BYTES, ledger).map_err(fail)?, |record| {
        Finding::from_record(record).map_err(|error| error.to_string())?.inspect(|finding| baseline.add(finding));
        Ok(())
    });
    if let Some(foreign) = damage.iter().find(|damage| !damage.is_torn) {
        return Err(fail(foreign.to_string()));
    }
    let torn = damage.first();
    warnings.extend(torn.map(|torn| format!("line {} of the baseline {} is cut short", torn.line, path.display())));
    Ok(baseline)
}
