//! Allocators other than the C library's: their blocks are checked, and the program cannot tell.

use std::collections::BTreeSet;
use std::fs;
use vakt_testkit::{Bench, bench, judge_all, repository};

/// The `what` of each gap that the run admits.
fn gaps(bench: &Bench, options: &str, program: &std::path::Path) -> Vec<String> {
    let log = bench.path("gaps.json");
    bench.run(bench.command(&bench.vakt).arg("--json-file=gaps.json").args(options.split_whitespace()).arg(program));
    let text = fs::read_to_string(&log).unwrap();
    fs::remove_file(log).unwrap();
    let last: serde_json::Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    last["unchecked"].as_array().into_iter().flatten().map(|gap| gap["what"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn exactly_the_marked_lines_are_reported_and_the_output_is_the_native_one() {
    let builds = [
        ("pool.c", "gcc -fno-builtin"),
        ("pool.c", "clang -fno-builtin -static"),
        ("wrapper.c", "gcc -fno-builtin"),
        ("mimalloc.cpp", "g++ -Wl,--no-as-needed -lmimalloc"),
        ("layouts.rs", "rustc -Awarnings"),
        ("layouts.rs", "rustc -Awarnings --cfg pool"),
        ("layouts.rs", "rustc -Awarnings --cfg system"),
    ];
    judge_all(&builds, |(name, compiler)| {
        let (bench, source) = (bench!(), repository("tests/allocators").join(name));
        let program = bench.compile(&format!("{compiler} -g"), &source);
        let (native, checked) = (bench.native(&program), bench.vakt("", &program));
        let text = fs::read_to_string(&source).unwrap();
        let marked = (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("// BUG")).map(|(number, _)| number);
        let reported = checked.findings.iter().map(|finding| {
            let is_main = |frame: &&serde_json::Value| {
                frame["file"] == source.to_str().unwrap()
                    && frame["function"].as_str().is_some_and(|it| it.contains("main"))
            };
            finding["stack"].as_array()?.iter().find(is_main)?["line"].as_u64()
        });
        let is_right = BTreeSet::from_iter(reported) == BTreeSet::from_iter(marked.map(Some))
            && (checked.status, &checked.stdout) == (native.status, &native.stdout);
        (!is_right).then(|| format!("{compiler} {name}: {}{}{}", native.stdout, checked.stdout, checked.stderr))
    });
}

#[test]
fn an_own_allocator_keeps_working_under_every_tool_that_has_a_heap() {
    let bench = bench!();
    let program = bench.compile("gcc -g -fno-builtin", &repository("tests/allocators/pool.c"));
    for tool in ["helgrind", "massif", "dhat"] {
        assert_eq!(bench.vakt(&format!("--tool={tool}"), &program).stdout, bench.native(&program).stdout, "{tool}");
    }
}

#[test]
fn a_heap_that_cannot_be_checked_is_admitted() {
    let builds = [
        ("pool.c", "gcc -fno-builtin -static -s", "", true),
        ("pool.c", "gcc -g -fno-builtin", "--soname-synonyms=somalloc=nouserintercepts", true),
        ("pool.c", "gcc -g -fno-builtin", "", false),
        ("layouts.rs", "rustc -Awarnings -O --cfg pool", "", true),
        ("layouts.rs", "rustc -Awarnings -O --cfg system", "", false),
        ("layouts.rs", "rustc -Awarnings -O -Clto --cfg pool", "", true),
        ("layouts.rs", "rustc -Awarnings -O -Clto", "", false),
        ("operator.cpp", "g++", "", true),
        ("operator.cpp", "g++ -O2", "", true),
        ("operator.cpp", "clang++ -O2 -DCHUNKS", "", true),
        ("operator.cpp", "g++ -DCHUNKS", "", true),
        ("operator.cpp", "g++ -DWRAPPER", "", false),
        ("operator.cpp", "g++ -O2 -DWRAPPER -static", "", false),
    ];
    judge_all(&builds, |&(name, compiler, options, is_unchecked)| {
        let bench = bench!();
        let program = bench.compile(compiler, &repository("tests/allocators").join(name));
        let gaps = gaps(&bench, options, &program);
        (gaps.iter().any(|gap| gap == "heap") != is_unchecked).then(|| format!("{compiler} {name}: {gaps:?}"))
    });
}

#[test]
fn many_idle_blocks_cost_little_and_are_checked_all_round() {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <sys/resource.h>
        #include <unistd.h>
        enum { COUNT = 3000, SIZE = 300001 };
        volatile int notes;
        char *all[COUNT];
        int main(void) {
            // The second round reuses the slots.
            for (int round = 0; round < 2; round++) {
                for (int i = 0; i < COUNT; i++) *(all[i] = i % 7 ? malloc(SIZE) : calloc(SIZE, 1)) = 1;
                char *block = all[COUNT - 1], *cleared = all[COUNT / 7 * 7];
                block[SIZE - 1] = cleared[SIZE - 1] + cleared[SIZE / 2];
                if (block[SIZE - 1] || *block != 1) abort();
                if (round) {
                    notes = block[SIZE];
                    notes = block[SIZE + 12000];
                    notes = block[-12000];
                    if (block[SIZE / 2]) notes++;
                }
                for (int i = 0; i < COUNT; i++) free(all[i]);
                if (round) notes = block[SIZE / 2];
            }
            struct rusage usage;
            getrusage(RUSAGE_SELF, &usage);
            printf("%ld", usage.ru_maxrss * 1024 / getpagesize() / COUNT);
        }"#;
    let bench = bench!();
    let run = bench.vakt("", bench.build("gcc -g -w -fno-builtin", "idle.c", source));
    let overflow = "heap-buffer-overflow";
    let kinds = [overflow, overflow, overflow, "uninitialized-value", "heap-use-after-free"];
    assert_eq!((run.kinds(), run.status), (kinds.to_vec(), 0), "{}", run.stderr);
    let pages_for_each: u64 = run.stdout.parse().unwrap();
    assert!(pages_for_each < 15, "{pages_for_each} pages for each block");
}
