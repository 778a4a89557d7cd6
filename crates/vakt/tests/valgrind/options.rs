//! Valgrind's options do what they say, in a real run.

use vakt_testkit::{bench, judge_all};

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
    ("--run-cxx-freeres=no", "suppressed: 72,704 bytes"),
    ("--run-cxx-freeres=no --default-suppressions=no", "still reachable: 72,704 bytes"),
    ("--trace-syscalls=yes", "wait4("),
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
    judge_all(EFFECTS, |&(options, effect)| {
        let (text, appears) = (effect.trim_start_matches('!'), !effect.starts_with('!'));
        let changed = output(options);
        let is_right = changed.contains(text) == appears && usual.contains(text) != appears;
        (!is_right).then(|| format!("{options}: expected {effect:?} only in\n{changed}"))
    });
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
