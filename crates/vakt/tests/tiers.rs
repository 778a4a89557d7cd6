//! Hot code is translated again, with fewer checks. Generated programs get the same findings and counts either way.

use serde_json::Value;
use std::fmt::Write;
use vakt_testkit::{Bench, Random, bench, judge_all};

const FUNCTIONS: usize = 8;
/// `p` and `q` are blocks of 64 bytes, of which `q` has only its first half set. `N` is a small number, and `F` a
/// function that comes later.
const STATEMENTS: [&str; 12] = [
    "sum += p[N] + p[N + 1];",
    "p[N] = sum; sum += p[N];",
    "sum += ((int *)p)[N] ^ ((int *)p)[N + 1];",
    "if (round % 16 == N) sum += F(p, q, round);",
    "sum += F(p, q, round);",
    "sum += table[round % 7 == N](p, q, round);",
    "{ char own[32]; memcpy(own, q + 16, size); sum += own[N]; }",
    "sum += strlen(p + 40) + !memcmp(p, p + N, size / 4);",
    "{ volatile long own[4]; own[N % 4] = round; sum += own[N % 4]; }",
    "for (int i = 0; i < N; i++) sum += q[i];",
    "sum += *kept(p + N);",
    "{ char *own = realloc(calloc(N + 1, 2), 40); if (own[N]) note(); free(own); }",
];
/// Each goes wrong only from round `LATE` on, when the code around it has long been hot.
const MISTAKES: [&str; 10] = [
    "sum += p[63] + p[63 + (round > LATE)];",
    "{ char *at = p + 60 + 2 * (round > LATE); sum += ((short *)at)[0] + ((short *)at)[1]; }",
    "if (q[31 + (round > LATE)] > 9) note();",
    "{ char own[32]; memcpy(own, q + 16, size); if (own[15 + (round > LATE)] > 9) note(); }",
    "memset(q + 40, 1, 24 + (round > LATE));",
    "sum += !memchr(q, 99, size + (round > LATE));",
    "{ volatile char *own = malloc(2); *own = 1; if (round > LATE) free((void *)own); sum += *own; \
     if (round <= LATE) free((void *)own); }",
    "{ char *own = realloc(memset(malloc(9), 0, 8), 12); if (own[7 + (round > LATE)]) note(); free(own); }",
    "sum += set_if(1); if (set_if(round <= LATE) > 9) note();",
    "sum += *(volatile char *)gone_if(p, round > LATE) & 0;",
];

fn program(seed: u64) -> String {
    let mut random = Random(seed);
    let mut text = "#include <stdlib.h>\n#include <string.h>\n#define LATE 400
        #define FUNCTION __attribute__((noinline)) long
        volatile long size = 32, notes;
        FUNCTION note(void) { return notes++; }
        __attribute__((noinline)) char *kept(char *p) { notes = 0; return p; }
        FUNCTION set_if(int sets) { volatile long own[20]; if (sets) own[0] = 1; return own[0]; }
        FUNCTION gone_if(char *p, int is_gone) { char own[300]; char *volatile at = own; *at = 1; return (long)(is_gone ? at : p); }
        FUNCTION last(char *p, char *q, long round) { return *p; }
        FUNCTION other(char *p, char *q, long round) { return *q; }
        long (*volatile table[])(char *, char *, long) = {last, other};\n"
        .to_owned();
    for number in (0..FUNCTIONS).rev() {
        _ = writeln!(text, "FUNCTION f{number}(char *p, char *q, long round) {{\nlong sum = 0;");
        for _ in 0..1 + random.below(4) {
            let callee = number + 1 + random.below(3);
            let callee = if callee < FUNCTIONS { format!("f{callee}(") } else { "last(".to_owned() };
            let statement = if random.below(4) == 0 { *random.pick(&MISTAKES) } else { *random.pick(&STATEMENTS) };
            _ = writeln!(text, "{}", statement.replace("F(", &callee).replace('N', &random.below(7).to_string()));
        }
        text += "return sum;\n}\n";
    }
    text + "int main(void) {
        char *p = calloc(64, 1), *q = malloc(64);
        memset(q, 1, size);
        for (long round = 0; round < LATE + 20; round++) f0(p, q, round), f1(p, q, round), f4(p, q, round);
        free(p), free(q);
    }"
}

fn built(seed: u64) -> (Bench, std::path::PathBuf) {
    let (bench, compiler) = (bench!(), ["gcc -O2", "clang -O2", "gcc -O0", "gcc -O1"][seed as usize % 4]);
    let program = bench.build(&format!("{compiler} -g -w -fno-builtin"), "generated.c", &program(seed));
    (bench, program)
}

#[test]
fn both_tiers_give_the_same_findings() {
    let count = std::env::var("VAKT_GENERATED").map_or(16, |count| count.parse().unwrap());
    let found = std::sync::Mutex::new(std::collections::BTreeSet::new());
    judge_all(&Vec::from_iter(0..count), |&seed| {
        let (bench, built) = built(seed);
        let findings = |hot_after: u32| {
            let run = bench.vakt(&format!("--hot-after={hot_after} --stats=yes"), &built);
            assert_eq!(run.stderr.contains("traces: 0,"), hot_after == 0, "{}", run.stderr);
            found.lock().unwrap().extend(run.kinds().into_iter().map(str::to_owned));
            let essence = |finding: &Value| ["kind", "access", "stack"].map(|field| finding[field].clone());
            let verdict = run.stderr.lines().find(|line| line.contains(" found")).map(str::to_owned);
            (run.status, Vec::from_iter(run.findings.iter().map(essence)), verdict)
        };
        let first_tier = findings(0);
        [2, 100]
            .map(findings)
            .into_iter()
            .find(|traced| *traced != first_tier)
            .map(|traced| format!("seed {seed}: {first_tier:?}\nbut with traces {traced:?}\n{}", program(seed)))
    });
    let kinds = ["heap-buffer-overflow", "heap-use-after-free", "stack-use-after-return", "uninitialized-value"];
    assert_eq!(Vec::from_iter(found.into_inner().unwrap()), kinds);
}

#[test]
fn both_tiers_give_the_same_counts() {
    let (bench, built) = built(1);
    for tool in ["cachegrind", "callgrind"] {
        let totals = [0, 2, 100].map(|hot_after| {
            let options = format!("--tool={tool} --{tool}-out-file=out --cache-sim=yes --hot-after={hot_after:03}");
            assert_eq!(bench.vakt(&options, &built).status, 0);
            let profile = std::fs::read_to_string(bench.path("out")).unwrap();
            profile.lines().find(|line| line.starts_with("summary:")).unwrap().to_owned()
        });
        assert!(totals.iter().all(|total| *total == totals[0]), "{tool}: {totals:?}");
    }
}

/// Callgrind gives the segments of a hot path one record, which a fault may cut anywhere.
#[test]
fn both_tiers_give_the_same_call_graph() {
    let bench = bench!();
    let built = bench.compile("gcc -O2 -g", &vakt_testkit::repository("tests/profilers/hot-faults.c"));
    let profiles = [0, 2, 100].map(|hot_after| {
        let options =
            format!("--tool=callgrind --callgrind-out-file=out --compress-strings=no --hot-after={hot_after:03}");
        assert_eq!(bench.vakt(&format!("{options} --compress-pos=no"), &built).status, 0);
        let profile = std::fs::read_to_string(bench.path("out")).unwrap();
        let mut lines = Vec::from_iter(profile.lines().filter(|line| !line.starts_with("pid:")).map(str::to_owned));
        lines.sort();
        lines
    });
    assert!(profiles[0].iter().any(|line| line == "fn=walk'2"));
    assert!(profiles.iter().all(|profile| *profile == profiles[0]));
}

/// A long rule is followed in Rust at first, and by translated code once it is hot.
#[test]
fn hot_vector_rules_tell_the_same_lanes_apart() {
    let bench = bench!();
    let built = bench.compile("gcc -O2 -g -mssse3", &vakt_testkit::repository("tests/definedness/lanes.c"));
    let calls = [0, 2].map(|hot_after| {
        let run = bench.vakt(&format!("--hot-after={hot_after} --stats=yes"), &built);
        let lines = Vec::from_iter(run.findings.iter().map(|finding| finding["stack"][0]["line"].as_u64()));
        assert_eq!((run.kinds(), lines), (vec!["uninitialized-value"], vec![Some(26)]), "{}", run.stderr);
        let (_, rest) = run.stderr.split_once("rules in Rust ").unwrap_or(("", "0,"));
        rest.split(',').next().unwrap().parse::<u64>().unwrap()
    });
    assert!(calls[0] > 10_000 && calls[1] < 100, "{calls:?}");
}

#[test]
fn both_tiers_see_each_bit_of_a_wide_load() {
    if !vakt_testkit::processor_has("avx") {
        return vakt_testkit::say_skipped("this processor lacks AVX");
    }
    let bench = bench!();
    let built = bench.compile("gcc -O1 -g", &vakt_testkit::repository("tests/definedness/wide_loads.c"));
    for hot_after in [0, 2] {
        assert_eq!(bench.vakt(&format!("--hot-after={hot_after}"), &built).stdout, "0 of 1536 lost\n");
    }
}

#[test]
fn both_tiers_give_the_heap_profile_the_same_times() {
    let (bench, built) = built(1);
    let times = [0, 2, 100].map(|hot_after| {
        let options = format!("--tool=massif --massif-out-file=out --hot-after={hot_after:03}");
        assert_eq!(bench.vakt(&options, &built).status, 0);
        let profile = std::fs::read_to_string(bench.path("out")).unwrap();
        Vec::from_iter(profile.lines().filter(|line| line.starts_with("time=")).map(str::to_owned))
    });
    assert!(times[0].len() > 2 && times.iter().all(|it| *it == times[0]), "{times:?}");
}

/// From a stack that is known, `realloc` and `calloc` take a shortcut.
#[test]
fn a_block_that_moves_keeps_what_is_known_of_it() {
    let source = "#include <stdlib.h>
        volatile int notes;
        int main(void) {
            for (int round = 0; round < 100; round++) {
                char *cleared = calloc(4, 2), *old = malloc(8), is_last = round == 99;
                old[0] = 1;
                char *new = realloc(old, 24);
                if (cleared[7] || *new != 1) abort();
                if (new[is_last]) notes++;
                if (is_last) notes = *old;
                free(new), free(cleared);
            }
        }";
    let bench = bench!();
    let run = bench.vakt("", bench.build("gcc -g -w -fno-builtin", "moved.c", source));
    assert_eq!((run.kinds(), run.status), (vec!["uninitialized-value", "heap-use-after-free"], 0), "{}", run.stderr);
    assert!(run.stderr.contains("old = malloc(8)") && run.stderr.contains("realloc(old, 24)"), "{}", run.stderr);
}
