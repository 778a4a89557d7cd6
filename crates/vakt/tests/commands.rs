//! `vakt explain` and `vakt report`, as a CI job uses them.

use std::fs;
use std::path::Path;
use std::process::Command;

const LOGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../reports/logs/tests/logs");

/// The status, standard output and standard error.
fn vakt(folder: &Path, arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_vakt")).current_dir(folder).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn findings_of(log: &str) -> String {
    vakt(Path::new(LOGS), &["explain", "--json", log]).1
}

#[test]
fn explain_tells_a_log_or_says_why_not() {
    let logs = Path::new(LOGS);
    assert!(vakt(logs, &["explain", "asan/index-clang19.log"]).1.contains("y[22]"));
    let (status, _, notice) = vakt(logs, &["explain", "none/build-log.log"]);
    assert!(status == 0 && notice.contains("holds no report"), "{notice}");
    assert_eq!(vakt(logs, &["explain", "missing.log"]).0, 2);
}

#[test]
fn a_job_fails_on_new_bugs_and_torn_files_only() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let (old, new) = (findings_of("valgrind/off-by-one.log"), findings_of("asan/index-clang19.log"));
    fs::create_dir(folder.join("findings")).unwrap();
    (0..200).for_each(|pid| fs::write(folder.join(format!("findings/{pid}.json")), &old).unwrap());
    assert_eq!(vakt(folder, &["report", "--format=json", "-o", "known.json", "findings"]).0, 0);
    let job = || vakt(folder, &["report", "--baseline=known.json", "--error-exitcode=9", "findings"]);
    assert_eq!(job().0, 0);

    fs::write(folder.join("findings/7.json"), old.clone() + &new[..50]).unwrap();
    let (status, _, notice) = job();
    assert!(status == 9 && notice.contains("7.json: skipped line 2"), "{notice}");

    fs::write(folder.join("findings/7.json"), new).unwrap();
    let (status, report, _) = job();
    assert!(status == 9 && report.contains("1 finding in 200 files, apart from 1"), "{report}");

    fs::remove_file(folder.join("known.json")).unwrap();
    assert_eq!(job().0, 2);
}
