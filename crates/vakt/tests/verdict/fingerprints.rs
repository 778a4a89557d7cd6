//! A fingerprint names one bug, and goes on naming it.

use crate::{check, vakt};
use std::collections::BTreeSet;
use std::fs;
use vakt_testkit::{Bench, bench, repository};

/// Pairs of bugs that differ only in their lines: accesses, calls, inlined calls, overloads and lambdas.
const TWINS: &str = r#"#include <stdlib.h>
#include <string.h>
static inline __attribute__((always_inline)) void poke(volatile char *p) { p[6] = 0; }
__attribute__((noinline)) void put(volatile char *p, int) {
    p[7] = 0;
}
__attribute__((noinline)) void put(volatile char *p, long) {
    p[7] = 0;
}
// more functions
int main(int count, char **words) {
    // more statements
    char *volatile name = (char *)malloc(4);
    name[4] = 0;
    name[4] = 0;
    memset(name, 1, count + 4);
    memcpy(name, words[0], count + 4);
    poke(name);
    poke(name);
    put(name, 1), put(name, 1L);
    auto one = [&] { name[8] = 0; };
    auto two = [&] { name[8] = 0; };
    one(), two();
    free(name);
    name = (char *)malloc(9);
    name = (char *)malloc(9);
    name = 0;
}
"#;

fn fingerprints(bench: &Bench, program: &str) -> Vec<String> {
    let (run, _) = check(bench, program);
    run.findings.iter().map(|finding| finding["fingerprint"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn twins_differ_and_keep_their_names_through_edits() {
    let bench = bench!();
    let edited = TWINS
        .replace("// more functions", "int other(int x) {\n    return [&] { return x; }();\n}")
        .replace("// more statements", "\n    srand(1);\n    count += rand() < 0;\n    // A comment.");
    for compiler in ["g++ -g -w", "clang++ -g -w -fno-builtin", "g++ -g -w -gno-column-info -fno-plt"] {
        bench.build(compiler, "twins.cpp", TWINS);
        let before = fingerprints(&bench, "./twins");
        assert_eq!((before.len(), BTreeSet::from_iter(&before).len()), (12, 12), "{compiler}");
        bench.build(&format!("{compiler} -no-pie"), "twins.cpp", &edited);
        fs::remove_file(bench.path("twins.cpp")).unwrap();
        assert_eq!(fingerprints(&bench, "./twins"), before, "{compiler}");
    }
    bench.build("g++ -w", "twins.cpp", TWINS);
    assert_eq!(BTreeSet::from_iter(fingerprints(&bench, "./twins")).len(), 12);
}

#[test]
fn what_the_release_stored_hides_its_bugs_and_no_others() {
    let bench = bench!();
    let stored = |name: &str| repository("tests/released").join(name).display().to_string();
    let moved = format!("\n\n{}", fs::read_to_string(stored("known.c")).unwrap());
    bench.build("gcc -g -w", "known.c", &moved);
    for has_source in [true, false] {
        if !has_source {
            fs::remove_file(bench.path("known.c")).unwrap();
        }
        assert_eq!(check(&bench, &format!("--suppressions={} ./known", stored("known.supp"))).0.status, 0);
        for baseline in ["run.json", "merged.json", "no-source.json"].map(stored) {
            assert_eq!(check(&bench, "./known").0.status, 9);
            let report = vakt(&bench, &format!("report --error-exitcode=9 --baseline={baseline} found.json"));
            let (run, _) = check(&bench, &format!("--baseline={baseline} ./known"));
            assert_eq!((report.status, run.status), (0, 0), "{baseline}, {has_source}: {report:?} {run:?}");
        }
    }
    bench.build("gcc -g -w", "known.c", &moved.replace("// A new twin goes here.", "name[index] = 0;"));
    let (run, _) = check(&bench, &format!("--baseline={} ./known", stored("run.json")));
    assert_eq!((run.status, run.findings.len()), (9, 1));
}
