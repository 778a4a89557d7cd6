use crate::{VALGRIND, assert_in_order, link};
use std::path::Path;
use vakt_testkit::{Bench, Run, bench, repository};

/// What both tools must agree on: headlines, relations to blocks, and the program's own messages, without addresses.
fn gist(run: &Run) -> Vec<String> {
    const MARKS: [&str; 9] = [
        "Invalid ",
        "Conditional",
        "Illegal",
        "client check",
        "ticket",
        "lost in",
        "** ",
        "ERROR SUMMARY",
        "is 0 bytes after",
    ];
    let lines = run.stderr.lines().filter(|line| MARKS.iter().any(|mark| line.contains(mark)));
    let gist = |line: &str| {
        let line = line.split(" in loss record").next().unwrap().split(" a block of").next().unwrap();
        line.split_whitespace().skip(1).filter(|word| !word.starts_with("0x")).collect::<Vec<_>>().join(" ")
    };
    let mut lines: Vec<_> = lines.filter(|line| !line.contains("In short")).map(gist).collect();
    lines.dedup();
    lines
}

fn under_both(bench: &Bench, options: &[&str], program: &Path) -> Run {
    let [theirs, ours] = [VALGRIND.into(), link(bench, "valgrind")]
        .map(|tool| bench.run(bench.command(tool).args(options).arg(program)));
    assert_eq!(ours.stdout, theirs.stdout);
    assert_eq!(gist(&ours), gist(&theirs), "ours:\n{}\ntheirs:\n{}", ours.stderr, theirs.stderr);
    ours
}

#[test]
fn a_programs_own_allocators_get_the_same_findings() {
    let bench = bench!();
    let program = bench.compile("gcc -g", &repository("tests/requests/pool.c"));
    let run = under_both(&bench, &["--leak-check=full"], &program);
    assert_in_order(&run.stdout, &["lost: 88 0 in 3"]);
    let kinds = bench.vakt("", &program).kinds().join(" ");
    assert_in_order(
        &kinds,
        &["heap-buffer-overflow", "uninitialized-value", "heap-use-after-free", "double-free", "leak"],
    );
}

#[test]
fn wrappers_calls_printing_and_stacks_behave_alike() {
    let bench = bench!();
    let run = under_both(&bench, &[], &bench.compile("gcc -g", &repository("tests/requests/core.c")));
    assert_in_order(&run.stdout, &["factorial(1) = 1", "factorial(3) = 6", "atol: 42", "call: 123"]);
    assert_in_order(&run.stderr, &["-3    ab|7   |00ff 1099511627776 z% seventh 8 more\n", "ticket of size 8"]);
}

#[test]
fn a_forbidden_local_stays_so_for_its_own_function() {
    let source = "#include <valgrind/memcheck.h>
        int main(void) {
            int other = 0, guarded = 0;
            VALGRIND_MAKE_MEM_NOACCESS(&guarded, sizeof guarded);
            other = 1;
            guarded = other;
        }";
    for compiler in ["gcc -g", "clang -g"] {
        let bench = bench!();
        assert_eq!(bench.vakt("--tool=sgcheck", bench.build(compiler, "local.c", source)).kinds().len(), 1);
    }
}

#[test]
fn our_own_header_serves_c_and_cxx() {
    let source = r#"
        #include "vakt.h"
        static char arena[256];
        int main(void) {
            VAKT_CREATE_POOL(arena, 8, 0);
            VAKT_POOL_ALLOCATED(arena, arena + 16, 10);
            *(volatile char *)(arena + 26) = 1;
            VAKT_DESTROY_POOL(arena);
            VAKT_FIND_LEAKS();
            vakt_printf("%lu errors, %lu lost, %.2f\n", VAKT_COUNT_ERRORS(), vakt_lost_bytes(), 0.5);
            return VAKT_IS_RUNNING() + 2 * (int)VAKT_MONITOR_COMMAND("no_such_command");
        }"#;
    for compiler in ["gcc -std=c89 -pedantic", "g++ -O2"] {
        let (bench, include) = (bench!(), repository("include"));
        let program =
            bench.build(&format!("{compiler} -g -Wall -Wextra -Werror -I{}", include.display()), "own.c", source);
        assert_eq!(bench.native(&program).status, 0);
        let run = bench.vakt("", &program);
        assert_eq!((run.status, run.kinds()), (3, vec!["heap-buffer-overflow"]), "{}", run.stderr);
        assert_in_order(&run.stderr, &["1 errors, 0 lost, 0.50\n", "\"no_such_command\" is not one of"]);
    }
}

#[test]
fn descriptors_are_tracked_and_their_findings_can_be_suppressed() {
    let source = r#"
        #include <fcntl.h>
        #include <unistd.h>
        int main(void) {
            int copy = dup(open("/dev/null", O_RDONLY));
            close(copy);
            close(copy);
            close(77);
            return write(copy, "", 1) + fcntl(copy, F_GETFD) != -2;
        }"#;
    let bench = bench!();
    let program = bench.build("gcc -g", "files.c", source);
    let checks = |run: &Run| Vec::from_iter(run.findings.iter().map(|finding| finding["check"].to_string())).join(" ");
    let run = bench.vakt("--tool=none --track-fds=all --report-style=classic --gen-suppressions=all", &program);
    assert_eq!(checks(&run), r#""FdBadClose" "FdBadUse" "FdNotClosed""#);
    let expected = ["/dev/null is already closed", "Previously closed", "Originally opened", "FILE DESCRIPTORS:"];
    assert_in_order(&run.stderr, &[&expected[..], &["<inherited from parent>", ": /dev/null\n", "files.c:5"]].concat());
    assert_eq!(checks(&bench.vakt("--track-fds=bad", &program)), r#""FdBadClose" "FdBadUse""#);
    assert_eq!(checks(&bench.vakt("", &program)), "");
    bench.write("all.supp", Vec::from_iter(run.stderr.lines().filter(|line| !line.starts_with("=="))).join("\n"));
    assert_eq!(checks(&bench.vakt("--track-fds=yes --suppressions=all.supp", &program)), "");
}
