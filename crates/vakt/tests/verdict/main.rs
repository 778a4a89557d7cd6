//! "No errors found" means that everything was checked, and nothing that was found is lost.

mod children;
mod fingerprints;
mod outputs;

use serde_json::Value;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use vakt_testkit::{Bench, Run, bench};

const STALE: &str =
    "#include <stdlib.h>\nint main(void) {\n    int *count = malloc(4);\n    free(count);\n    *count = 1;\n}\n";

/// A folder with `./stale`, which writes to a freed block and exits with 0.
fn with_stale() -> Bench {
    let bench = bench!();
    bench.build("gcc -g -w", "stale.c", STALE);
    bench
}

fn script(bench: &Bench, name: &str, text: &str) {
    fs::set_permissions(bench.write(name, text), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Runs `vakt` with words that are separated by spaces.
fn vakt(bench: &Bench, words: &str) -> Run {
    bench.run(bench.command(&bench.vakt).args(words.split_whitespace()))
}

/// The same with `--error-exitcode=9`, and with the records in `found.json`.
fn check(bench: &Bench, words: &str) -> (Run, Vec<Value>) {
    _ = fs::remove_file(bench.path("found.json"));
    let mut run = vakt(bench, &format!("--json-file=found.json --error-exitcode=9 {words}"));
    let text = fs::read_to_string(bench.path("found.json")).unwrap();
    let records: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    run.findings = records.iter().filter(|record| record["type"] == "finding").cloned().collect();
    (run, records)
}

fn last_line(run: &Run) -> &str {
    run.stderr.lines().last().unwrap_or_default()
}
