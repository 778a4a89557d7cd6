//! Valgrind's options do what they say, in a real run.

use std::path::Path;
use vakt_testkit::{bench, judge_all, repository};

const PROGRAM: &str = r#"
    #include <stdint.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/wait.h>
    #include <unistd.h>
    static void lose(int size) { new char[size]; }
    int main() {
        volatile unsigned char *block = (unsigned char *)malloc(12);
        volatile uint64_t sink = *(volatile uint64_t *)(block + 8);
        write(1, (void *)block, 1);
        delete block;
        sink = block[1];
        write(1, (void *)&sink, 1);
        free(realloc(malloc(1), 0));
        lose(50), lose(60);
        if (!fork()) sink = block[2], execl("/bin/true", "true", nullptr);
        wait(nullptr);
    }"#;

/// The options, and some text that they put into the output or, after `!`, take out of it.
const EFFECTS: &[(&str, &str)] = &[
    ("--partial-loads-ok=no", "Invalid read of size 8"),
    ("--undef-value-errors=no", "!Syscall param"),
    ("--track-origins=yes", "created by a heap allocation"),
    ("--show-mismatched-frees=no", "!Mismatched"),
    ("--show-realloc-size-zero=no", "!with size 0"),
    ("--malloc-fill=0x5e --free-fill=0x7e", "^~"),
    ("--ignore-ranges=0x1-0x7fffffffffff", "!Invalid read"),
    ("--leak-check=no", "!LEAK SUMMARY"),
    ("--leak-resolution=low", "110 bytes in 2 blocks are definitely lost"),
    ("--show-leak-kinds=possible", "!are definitely lost"),
    ("--num-callers=1", "!by 0x"),
    ("--demangle=no", "_ZL4losei"),
    ("--fullpath-after=", "/options.cpp:"),
    ("--show-below-main=yes", "__libc_start_main"),
    ("--error-markers=BEGIN,END", "== BEGIN\n"),
    ("--time-stamp=yes", "==00:00:"),
    ("-s", "errors in context 1 of"),
    ("-q", "!HEAP SUMMARY"),
    ("--error-exitcode=1 --exit-on-first-error=yes", "!Mismatched"),
    ("--trace-children=yes", "Command: /bin/true"),
    ("--child-silent-after-fork=yes", "!2 bytes inside"),
    ("--run-cxx-freeres=no", "!suppressed: 0 bytes"),
    ("--run-cxx-freeres=no --default-suppressions=no", "!still reachable: 0 bytes"),
    ("--trace-syscalls=yes", "wait4("),
    ("--trace-malloc=yes", "-- malloc(12) = 0x"),
    ("--realloc-zero-bytes-frees=no", "6 allocs, 4 frees"),
];

#[test]
fn each_option_changes_the_output_as_it_should() {
    let bench = bench!();
    let (program, valgrind) = (bench.build("g++ -g -w", "options.cpp", PROGRAM), crate::link(&bench, "valgrind"));
    let output = |options: &str| {
        let run =
            bench.run(bench.command(&valgrind).arg("--leak-check=full").args(options.split_whitespace()).arg(&program));
        run.stdout + &run.stderr
    };
    let usual = output("");
    judge_all(EFFECTS, |&(options, effect)| complaint(options, effect, &usual, &output(options)));
}

fn complaint(options: &str, effect: &str, usual: &str, changed: &str) -> Option<String> {
    let (text, appears) = (effect.trim_start_matches('!'), !effect.starts_with('!'));
    let is_right = changed.contains(text) == appears && usual.contains(text) != appears;
    (!is_right).then(|| format!("{options}: expected {effect:?} only in\n{changed}\nand not in\n{usual}"))
}

/// The options of both runs, the option of one, its effect, and a program of `tests/options/scenes.c` with its scene.
const SCENES: &[(&str, &str, &str, &str)] = &[
    ("--tool=helgrind", "--first-race-only=yes", "1 errors from 1 contexts", "./scenes races"),
    ("--tool=helgrind", "--history-backtrace-size=2", "!outermost", "./scenes races"),
    ("--tool=helgrind", "--trust-plain-moves=no", "Possible data race", "./stripped races"),
    ("--tool=drd", "--show-confl-seg=no", "!call_store", "./scenes races"),
    ("", "--ignore-range-below-sp=8192-8189", "!Invalid read", "./scenes below_stack"),
    ("", "--ignore-range-below-sp=8192-8189", "ERROR SUMMARY: 0 errors", "./scenes load_below_stack"),
    ("", "--check-variables=no", "!table[4]", "./scenes overrun"),
    ("--report-style=explained", "--color=yes", "\x1b[0m", "./scenes overrun"),
    ("", "--run-libc-freeres=no", "!All heap blocks were freed", "./scenes print"),
    ("--trace-children=yes", "--trace-children-skip-by-arg=skip*", "!Command: /bin/true", "./scenes child"),
    ("", "--leak-check-heuristics=none", "possibly lost: 40 bytes", "./scenes counted_block"),
    ("", "--max-stackframe=50000", "!uninitialised", "./scenes large_frame"),
    ("--leak-check-heuristics=none", "--extra-debuginfo-path=elsewhere", "scenes.c:", "./stripped counted_block"),
    ("--tool=callgrind", "--collect-atstart=no", "Collected : 0", "./scenes print"),
    ("--tool=dhat", "--dhat-out-file=chosen.dhat", "chosen.dhat", "./scenes print"),
    ("--tool=bbv", "--bb-out-file=chosen.bb", "chosen.bb", "./scenes print"),
];

#[test]
fn options_for_rare_needs_change_the_output_too() {
    let bench = bench!();
    bench.compile("gcc -g -pthread -Wl,--build-id=0x0123456789", &repository("tests/options/scenes.c"));
    let split = "strip scenes -o stripped && install -D scenes elsewhere/.build-id/01/23456789.debug";
    assert_eq!(bench.run(bench.command("sh").args(["-c", split])).status, 0);
    judge_all(SCENES, |&(both, option, effect, command)| {
        let output = |option: &str| {
            let words = ["--report-style=classic", both, option, command].into_iter().flat_map(str::split_whitespace);
            bench.run(bench.command(&bench.vakt).args(words)).stderr
        };
        complaint(option, effect, &output(""), &output(option))
    });
}

#[test]
fn a_chosen_allocator_is_replaced_and_its_callers_keep_their_registers() {
    let bench = bench!();
    let program = bench.compile("gcc -O2 -fno-builtin", &repository("tests/options/allocator.c"));
    let native = bench.native(&program);
    assert_eq!(native.stderr, "own allocator\n");
    for tool in ["memcheck", "helgrind", "massif", "dhat"] {
        let run = bench.vakt(&format!("-q --tool={tool} --soname-synonyms=somalloc=NONE"), &program);
        assert_eq!((run.stdout.as_str(), run.stderr.as_str()), (native.stdout.as_str(), "replaced\n"), "{tool}");
    }
}

#[test]
fn perf_is_told_the_names_of_translated_code() {
    let bench = bench!();
    let run = bench.run(bench.command(&bench.vakt).args(["--perf-map=yes", "sh", "-c", "echo $$"]));
    let path = Path::new("/tmp").join(format!("perf-{}.map", run.stdout.trim()));
    let map = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(map.lines().any(|line| line.splitn(3, ' ').nth(2) == Some("free [v0]")), "no block of free is named");
}

/// `scripts/slow-checks/gungraun` runs the real one.
#[test]
fn what_gungraun_passes_is_accepted() {
    const ALWAYS: &str = "--trace-children=yes --fair-sched=try --vgdb=no --log-file=log.#%p";
    const TOOLS: [&str; 4] = [
        "--tool=memcheck --error-exitcode=201 --xtree-memory-file=tree.#%p --xtree-leak-file=leaks.#%p",
        "--tool=helgrind --error-exitcode=201 --xtree-memory-file=tree.#%p",
        "--tool=massif --error-exitcode=0 --xtree-memory-file=tree.#%p",
        "--tool=callgrind --cache-sim=yes --compress-strings=no --compress-pos=no --dump-line=yes --dump-instr=no \
         --combine-dumps=no --separate-threads=yes --toggle-collect=*::wrapper::*",
    ];
    for options in TOOLS {
        let bench = bench!();
        let run = bench.run(bench.command(&bench.vakt).args(ALWAYS.split(' ').chain(options.split(' '))).arg("true"));
        assert_eq!((run.status, run.stderr.as_str()), (0, ""), "{options}");
    }
}
