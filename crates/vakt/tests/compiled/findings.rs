//! One bug is one finding, of the kind that says most.

use super::{shell, succeed};
use vakt_testkit::bench;

#[test]
fn a_check_and_what_it_foresees_are_one_finding() {
    for family in ["gcc", "clang"] {
        let bench = bench!();
        succeed(&bench, family, "vakt-cc -w $TESTS/foreseen.c");
        for (arguments, kind, array) in [
            ("global 12", "global-buffer-overflow", Some("months")),
            ("global 90", "global-buffer-overflow", Some("months")),
            ("global 2000000000", "global-buffer-overflow", Some("months")),
            ("local -1", "stack-buffer-overflow", Some("days")),
            ("local 40", "stack-buffer-overflow", Some("days")),
            ("member 6", "undefined-behavior", None),
            ("unset", "wild-access", None),
            ("argument", "null-dereference", None),
            ("harmless 0", "undefined-behavior", None),
        ] {
            let run = shell(&bench, family, &format!("./a.out {arguments}"));
            assert_eq!(run.kinds(), [kind], "{family} {arguments}\n{}", run.stderr);
            if let Some(array) = array {
                let object = &run.findings[0]["object"];
                assert_eq!(object["name"], array, "{family} {arguments}\n{}", run.stderr);
                assert!(arguments.ends_with(&format!(" {}", object["index"])), "{family} {arguments}\n{}", run.stderr);
            }
        }
    }
}

#[test]
fn every_repeat_is_counted() {
    let build = "vakt-cc -g -w -fsanitize=address -fsanitize-recover=address $TESTS/foreseen.c";
    let run = "ASAN_OPTIONS=halt_on_error=0 VAKT_OPTIONS=--json-file=again.json ./a.out again 1000000";
    let records = succeed(&bench!(), "gcc", &format!("{build}; {run}; cat again.json")).stdout;
    let summary: serde_json::Value = serde_json::from_str(records.lines().last().unwrap()).unwrap();
    assert_eq!([&summary["errors"], &summary["distinct"]], [1_000_000, 1]);
}

#[test]
fn a_baseline_that_has_an_index_as_undefined_behavior_still_hides_it() {
    let bench = bench!();
    let mut finding = shell(&bench, "gcc", "vakt-cc -w $TESTS/foreseen.c; ./a.out global 90").findings.remove(0);
    finding["kind"] = "undefined-behavior".into();
    finding.as_object_mut().unwrap().retain(|field, _| field != "fingerprint" && field != "object");
    bench.write("old.json", format!("{finding}\n"));
    succeed(&bench, "gcc", "VAKT_OPTIONS=\"$VAKT_OPTIONS --baseline=old.json\" ./a.out global 90");
}

#[test]
fn the_program_goes_on_from_an_error_in_the_baseline() {
    let bench = bench!();
    let program = "#include <stdio.h>\n#include <stdlib.h>\nchar *volatile block;\n\
        int main(void) { block = malloc(4); block[4] = 1; free(block); puts(\"done\"); }\n";
    bench.write("known.c", program);
    let script = "vakt-cc -O2 known.c; VAKT_OPTIONS=--json-file=known.json ./a.out || VAKT_OPTIONS=--baseline=known.json ./a.out";
    assert_eq!(succeed(&bench, "clang", script).stdout, "done\n");
}

#[test]
fn an_element_that_a_container_lacks_may_be_named_but_not_touched() {
    let source = std::fs::read_to_string(vakt_testkit::repository("tests/compiled/containers.cpp")).unwrap();
    let bugs = source
        .lines()
        .filter_map(|line| Some((line.trim().strip_prefix("BUG(")?.split_once(')')?.0, line.rsplit_once("// ")?.1)));
    let bugs = Vec::from_iter(bugs);
    vakt_testkit::judge_all(&[("gcc", ""), ("clang", "-stdlib=libc++")], |&(family, flags)| {
        let bench = bench!();
        let run = succeed(&bench, family, &format!("vakt-c++ -std=c++20 {flags} $TESTS/containers.cpp; ./a.out"));
        assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("7 6 1 9 0 1\n", ""));
        // With the old ABI, one header includes its neighbour by a quoted name.
        succeed(&bench, family, "echo '#include <string>' | vakt-c++ -D_GLIBCXX_USE_CXX11_ABI=0 -E -xc++ - >/dev/null");
        bugs.iter().find_map(|(name, words)| {
            let run = shell(&bench, family, &format!("./a.out {name}"));
            let is_told = run.findings.len() == 1 && run.findings[0]["summary"].as_str().unwrap().contains(words);
            (!is_told).then(|| format!("{family} {name}\n{}", run.stderr))
        })
    });
}
