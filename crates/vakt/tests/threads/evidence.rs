//! Atomic, plain or unknown: what the source may change of a verdict, and what it may not.

use crate::scene;
use vakt_testkit::{bench, judge_all, repository};

#[test]
fn only_the_compiled_source_makes_a_lone_store_plain_and_updates_need_none() {
    // The compiler, and whether the source is there for the run.
    let builds = [
        ("gcc -g -O0", true),
        ("gcc -g -O0", false),
        ("gcc -O0 -s", false),
        ("clang -O0", false),
        ("clang -g -O2", true),
        ("gcc -O2", false),
    ];
    judge_all(&builds, |&(compiler, has_source)| {
        let (bench, text) = (bench!(), std::fs::read_to_string(repository("tests/threads/unknown.c")).unwrap());
        let program = bench.build(&format!("{compiler} -pthread"), "unknown.c", &text);
        if !has_source {
            bench.write("unknown.c", "");
        }
        let updates = ["count", "member", "element", "watched"].map(|name| (name, true));
        let others = [("stores", has_source), ("publish", false), ("publish-each", false), ("take", false)];
        updates.into_iter().chain(others).find_map(|(name, is_race)| {
            let run = scene(&bench, "--tool=helgrind", &program, name);
            let is_admitted = run.unchecked.iter().any(|what| what == "races");
            let is_right = run.status == 0 && run.findings.is_empty() != is_race && (is_race || is_admitted);
            (!is_right).then(|| format!("{name} [{compiler}, source {has_source}]:\n{}", run.stderr))
        })
    });
}
