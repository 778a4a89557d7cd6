//! One verdict for all the programs of a run.

use crate::{STALE, check, last_line, script, vakt, with_stale};
use serde_json::Value;
use std::fs;

/// The file names of the programs that the last record lists as unchecked.
fn unchecked_programs(records: &[Value]) -> Vec<&str> {
    let listed = records.last().unwrap()["unchecked"].as_array().unwrap().iter().filter(|it| it["what"] == "program");
    listed.map(|it| it["module"].as_str().unwrap().rsplit('/').next().unwrap()).collect()
}

#[test]
fn a_bug_is_found_through_whatever_starts_the_program() {
    let bench = with_stale();
    script(&bench, "ignores", "#!/bin/sh\n./stale\nls > /dev/null\n");
    script(&bench, "ends-in-another", "#!/usr/bin/env bash\nenv -i ./stale\nexec true\n");
    script(&bench, "no-first-line", "echo once | xargs ./stale\n");
    for command in ["env A=1 ./stale", "./ignores", "./ends-in-another", "./no-first-line", "timeout 100 ./stale"] {
        let (run, records) = check(&bench, command);
        assert_eq!((run.status, run.kinds()), (9, vec!["heap-use-after-free"]), "{command}: {run:?}");
        assert_eq!(last_line(&run), "vakt: 1 error found", "{command}");
        assert!(!run.stderr.contains("no errors") && unchecked_programs(&records).is_empty(), "{command}: {run:?}");
    }
}

#[test]
fn a_parallel_build_is_silent_and_its_tests_keep_their_status() {
    let bench = with_stale();
    bench
        .write("Makefile", "test: one two three\none two three:\n\t@gcc -g -w stale.c -o $@\n\t@./$@ && echo passed\n");
    let (run, records) = check(&bench, "make -j3 test");
    assert_eq!((run.status, run.stdout.as_str()), (9, "passed\npassed\npassed\n"), "{run:?}");
    assert_eq!((last_line(&run), run.findings.len()), ("vakt: 1 error found, 3 times in all", 3));
    assert!(unchecked_programs(&records).is_empty() && records.last().unwrap()["errors"] == 3);
}

#[test]
fn what_an_interpreter_leaks_is_no_finding_about_its_children() {
    let bench = with_stale();
    script(&bench, "test", "#!/usr/bin/perl\nsystem 'true';\n");
    assert_eq!(check(&bench, "./test").0.stderr, "vakt: no errors found\n");
    assert_eq!(check(&bench, "-q --trace-children=no ./test").0.status, 9);
}

#[test]
fn a_program_that_is_not_followed_is_admitted() {
    let bench = with_stale();
    script(&bench, "test", "#!/bin/sh\n./stale\ntrue\n");
    for options in ["--trace-children=no", "--personality=valgrind", "--trace-children-skip=*/stale"] {
        for command in ["./test", "env ./stale"] {
            let (run, records) = check(&bench, &format!("{options} {command}"));
            assert_eq!((run.status, unchecked_programs(&records)), (0, vec!["stale"]), "{options} {command}: {run:?}");
            assert!(run.stderr.contains("not checked: stale (") && run.stderr.contains("--trace-children"), "{run:?}");
        }
    }
    for format in ["text", "json", "html", "sarif", "junit"] {
        assert!(
            vakt(&bench, &format!("report --format={format} found.json")).stdout.contains("left out by"),
            "{format}"
        );
    }
    assert_eq!(vakt(&bench, "-q --trace-children=no ./test").stderr, "");
}

#[test]
fn a_library_of_the_user_s_in_a_program_of_the_system_s_is_admitted() {
    let bench = with_stale();
    bench.build("gcc -shared -fPIC", "mine.c", "int mine;");
    let (run, records) = check(&bench, "env LD_PRELOAD=./mine true");
    assert_eq!((run.status, unchecked_programs(&records)), (0, vec!["mine"]), "{run:?}");
}

#[test]
fn a_child_that_is_killed_keeps_its_errors_and_its_leaks_are_admitted() {
    let bench = with_stale();
    bench.build("gcc -g -w -include signal.h", "killed.c", &STALE.replace("= 1;", "= 1;\nraise(SIGKILL);"));
    script(&bench, "test", "#!/bin/sh\n./killed\ntrue\n");
    let (run, _) = check(&bench, "./test");
    assert!(run.status == 9 && run.stderr.contains("not checked: leaks of killed (ended by SIGKILL"), "{run:?}");
}

#[test]
fn a_program_with_a_sanitizer_is_left_to_it() {
    let bench = with_stale();
    bench.build("gcc -g -w -fsanitize=address", "sanitized.c", STALE);
    let run = vakt(&bench, "./sanitized");
    assert!(run.status == 1 && run.stderr.lines().count() == 1 && run.stderr.contains("has a sanitizer"), "{run:?}");
    script(&bench, "test", "#!/bin/sh\n./sanitized\ntrue\n");
    let (run, records) = check(&bench, "./test");
    assert!(run.stderr.contains("AddressSanitizer: heap-use-after-free"), "{run:?}");
    assert_eq!(unchecked_programs(&records), ["sanitized"]);
}

/// The harness reads both streams to their end, and the daemons wait for what only comes after that.
#[test]
fn daemons_hold_up_neither_the_run_nor_the_reader_of_its_log() {
    let bench = with_stale();
    let waits = r#"#include <fcntl.h>
        #include <unistd.h>
        int main(void) { close(creat("up", 0600)); for (int i = 0; i < 3000 && access("go", 0); i++) usleep(100000);
            execl("./stale", "stale", NULL); }"#;
    bench.build("gcc -g", "daemon.c", waits);
    script(&bench, "test", "#!/bin/sh\n./daemon > late 2>&1 &\nuntil [ -e up ]; do sleep 0.1; done\n");
    let (run, records) = check(&bench, "./test");
    bench.write("go", "");
    assert_eq!((run.status, unchecked_programs(&records)), (0, vec!["daemon"]), "{run:?}");
    let has_spoken = |_: &u32| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        fs::read_to_string(bench.path("late")).unwrap().ends_with("vakt: 1 error found\n")
    };
    assert!((0..3000).any(|it| has_spoken(&it)));
}

#[test]
fn children_share_one_log_and_one_xml_document() {
    let bench = with_stale();
    script(&bench, "test", "#!/bin/sh\n./stale & ./stale & wait\nls > /dev/null\nexec ./stale\n");
    assert_eq!(vakt(&bench, "--log-file=log ./test").status, 0);
    let log = fs::read_to_string(bench.path("log")).unwrap();
    assert_eq!(log.matches("Invalid write of size 4").count(), 3);
    assert!(log.lines().last().unwrap().contains("ERROR SUMMARY: 3 errors from 1 contexts"), "{log}");

    fs::create_dir(bench.path("each")).unwrap();
    for (pattern, folder) in [("all.xml", ""), ("each/%p.xml", "each")] {
        vakt(&bench, &format!("--xml=yes --xml-file={pattern} ./test"));
        let files = vakt_testkit::files_in(bench.path(folder)).into_iter();
        let mut errors = 0;
        for file in files.filter(|file| file.extension().is_some_and(|it| it == "xml")) {
            let text = fs::read_to_string(file).unwrap();
            let document = roxmltree::Document::parse(&text).unwrap();
            let found = document.descendants().filter(|node| node.has_tag_name("error"));
            errors += std::collections::BTreeSet::from_iter(found.map(|it| it.first_element_child()?.text())).len();
        }
        assert_eq!(errors, 3, "{pattern}");
    }
}

#[test]
fn a_child_gets_the_suppressions_that_the_run_began_with() {
    let bench = with_stale();
    bench.write("known.supp", "{\nknown\nMemcheck:Addr4\nfun:main\n}\n");
    script(&bench, "test", "#!/bin/sh\nrm known.supp\n./stale\n");
    let (run, _) = check(&bench, "--suppressions=known.supp ./test");
    assert_eq!((run.status, last_line(&run)), (0, "vakt: no errors found; 1 suppressed"));
}
