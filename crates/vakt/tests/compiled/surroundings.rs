//! Programs that leave the runtime little to work with: no stack, no files, or libraries that go their own way.

use super::{shell, succeed};
use serde_json::Value;
use vakt_testkit::{Bench, bench};

/// What the summary of a run of `a.out` admits.
fn unchecked(bench: &Bench, arguments: &str) -> Vec<Value> {
    let run = shell(
        bench,
        "gcc",
        &format!("VAKT_OPTIONS=--json-file=admitted.json ./a.out {arguments}; tail -1 admitted.json"),
    );
    serde_json::from_str::<Value>(&run.stdout).unwrap()["unchecked"].as_array().unwrap().clone()
}

#[test]
fn small_stacks_run_and_report() {
    let bench = bench!();
    // Binding a function at its first call takes most of the fiber's stack, with or without the checks.
    succeed(&bench, "gcc", "vakt-cc -w -Wl,-z,now $TESTS/cramped.c");
    let deeds = [
        ("nothing", None),
        ("park", None),
        ("overflow", Some("heap-buffer-overflow")),
        ("copy", Some("heap-buffer-overflow")),
        ("twice", Some("double-free")),
        ("add", Some("undefined-behavior")),
        ("null", Some("null-dereference")),
        ("leak", Some("leak")),
    ];
    for place in ["thread", "guarded", "fiber", "timer", "aio"] {
        // A thread's stack that the program made, or that a helper thread is still on, may keep a stale pointer.
        for (deed, kind) in
            deeds.into_iter().filter(|&(deed, _)| deed != "leak" || ["thread", "fiber"].contains(&place))
        {
            let run = shell(&bench, "gcc", &format!("./a.out {place} {deed}"));
            let status = i32::from(kind.is_some() && deed != "add");
            assert_eq!((run.status, run.kinds()), (status, Vec::from_iter(kind)), "{place} {deed}\n{}", run.stderr);
            assert!(
                run.findings.iter().all(|finding| finding["stack"].to_string().contains("\"act\"")),
                "{}",
                run.stderr
            );
        }
    }
}

#[test]
fn findings_are_written_after_the_program_shuts_itself_in() {
    let bench = bench!();
    succeed(&bench, "gcc", "mkdir jail; vakt-cc -w $TESTS/confined.c");
    for steps in ["chroot", "setuid", "use_up", "forbid_files", "chroot close_all"] {
        for (bug, kind) in [("overflow", "heap-buffer-overflow"), ("leak", "leak")] {
            let run = shell(&bench, "gcc", &format!("./a.out {steps} {bug}"));
            assert_eq!((run.status, run.kinds()), (1, vec![kind]), "{steps} {bug}\n{}", run.stderr);
            assert!(run.findings[0]["stack"].to_string().contains("confined.c"), "{steps} {bug}\n{}", run.stderr);
        }
    }
    assert_eq!(unchecked(&bench, "same_user raw_chroot leak")[0]["what"], "leaks");
    let native = succeed(&bench, "gcc", "gcc -w $TESTS/confined.c -o native; ./native count").stdout;
    assert_eq!(shell(&bench, "gcc", "./a.out add count").stdout, native);
}

#[test]
fn a_run_fails_if_its_findings_could_not_be_written() {
    let bench = bench!();
    succeed(&bench, "gcc", "mkdir jail; vakt-cc -w $TESTS/confined.c");
    for (script, status) in [
        ("./a.out raw_chroot add", 74),
        ("VAKT_OPTIONS=--json-file=/dev/full ./a.out add vanish", 74),
        ("VAKT_OPTIONS= ASAN_OPTIONS=log_path=a.out/log ./a.out add", 74),
        ("VAKT_OPTIONS=--error-exitcode=9 ./a.out add vanish", 9),
    ] {
        let run = shell(&bench, "gcc", script);
        assert_eq!(run.status, status, "{script}\n{}", run.stderr);
    }
}

#[test]
fn a_deeply_bound_library_keeps_its_symbols_and_shares_the_heap() {
    let bench = bench!();
    let library = "#include <stdlib.h>\n#include <string.h>\nint which(void) { return 2; }\n\
        char *make(char *old, const char *text) { free(old); return strcpy(malloc(which() + 2), text); }\n";
    let program = "#include <dlfcn.h>\n#include <stdlib.h>\nint which(void) { return 100; }\n\
        int main(int argc, char **argv) {\n\
        char *(*make)(char *, const char *) = dlsym(dlopen(\"libdeep.so\", RTLD_LAZY | RTLD_DEEPBIND), \"make\");\n\
        free(make(malloc(1), argv[1])); }\n";
    bench.write("deep.c", library);
    bench.write("main.c", program);
    succeed(
        &bench,
        "gcc",
        "gcc -shared -fPIC deep.c -o libdeep.so; vakt-cc -rdynamic main.c -Wl,-rpath,.; ./a.out abc",
    );
    assert_eq!(shell(&bench, "gcc", "./a.out abcd").kinds(), ["heap-buffer-overflow"]);
    let unchecked = unchecked(&bench, "abc");
    assert!(unchecked.len() == 1 && unchecked[0]["module"].as_str().unwrap().ends_with("/libdeep.so"), "{unchecked:?}");
}
