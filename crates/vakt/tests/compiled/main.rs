//! `vakt-cc` as a compiler, and the runtime that it links.

mod findings;
mod interface;
mod surroundings;

use std::fs;
use vakt_testkit::{Bench, Run, bench, judge_all, repository};

const OVERFLOW: &str = "#include <stdlib.h>\nint poke(void) { char *p = malloc(4); return p[4]; }\n";
const MAIN: &str = "int poke(void);\nint main(void) { return poke(); }\n";

/// Runs a shell script in which `vakt-cc` and `vakt-c++` stand for this family of compilers.
fn shell(bench: &Bench, family: &str, script: &str) -> Run {
    let path = format!("{}:{}", bench.vakt.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = bench.command("sh");
    command.args(["-ec", script]).env("PATH", path).env("VAKT_OPTIONS", bench.json_option());
    command.env("VAKT_CC", family).env("VAKT_CXX", family.replace("gcc", "g++").replace("clang", "clang++"));
    bench.run(command.env("TESTS", repository("tests/compiled")).env_remove("ASAN_OPTIONS"))
}

fn succeed(bench: &Bench, family: &str, script: &str) -> Run {
    let run = shell(bench, family, script);
    assert_eq!((run.status, run.kinds()), (0, vec![]), "{script}\n{}{}", run.stdout, run.stderr);
    run
}

fn assert_overflow(run: &Run) {
    assert_eq!((run.status, run.kinds()), (1, vec!["heap-buffer-overflow"]), "{}", run.stderr);
    assert_eq!(run.findings[0]["stack"][0]["function"], "poke");
}

fn with_bugs(family: &str, flags: &str) -> Bench {
    let bench = bench!();
    let checks = "-g -w -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=object-size";
    succeed(&bench, family, &format!("vakt-cc {checks} {flags} $TESTS/bugs.c -o bugs"));
    bench
}

#[test]
fn each_bug_is_found_at_its_line() {
    let source = fs::read_to_string(repository("tests/compiled/bugs.c")).unwrap();
    let line_of = |marker| source.lines().position(|line| line.ends_with(marker)).unwrap() + 1;
    let marked = source.lines().zip(1..).filter_map(|(line, number)| {
        Some((line.trim().strip_prefix("BUG(")?.split_once(')')?.0, line.rsplit_once("// ")?.1, number))
    });
    let elsewhere = [
        ("thread_leak", "leak", line_of("// lost")),
        ("null_return", "returns-nonnull-attribute", line_of("// null_return")),
    ];
    let bugs: Vec<_> = marked.chain(elsewhere).collect();
    judge_all(&[("gcc", "-O2 -D_FORTIFY_SOURCE=2"), ("clang", "-O0")], |&(family, flags)| {
        let bench = with_bugs(family, flags);
        succeed(&bench, family, "./bugs none");
        let misses = bugs.iter().filter_map(|&(name, expected, line)| {
            let run = shell(&bench, family, &format!("./bugs {name}"));
            let is_found = run.findings.first().is_some_and(|finding| {
                let is_here =
                    |frame: &&serde_json::Value| frame["file"].as_str().is_some_and(|it| it.ends_with("bugs.c"));
                let place = finding["stack"].as_array().unwrap().iter().find(is_here);
                (finding["kind"] == expected || finding["check"] == expected)
                    && place.is_some_and(|it| it["line"] == line)
            });
            (!is_found).then(|| format!("{family} {name}: status {}\n{}", run.status, run.stderr))
        });
        Some(misses.collect::<String>()).filter(|text| !text.is_empty())
    });
}

#[test]
fn a_correct_program_behaves_as_it_does_natively() {
    let native = succeed(&bench!(), "gcc", "g++ -w $TESTS/correct.cpp; ./a.out").stdout;
    for (family, level) in [("gcc", "-O0"), ("clang", "-O1")] {
        let script = format!(
            "vakt-c++ -w -std=c++17 {level} $TESTS/correct.cpp; ./a.out; ASAN_OPTIONS=detect_stack_use_after_return=0 ./a.out"
        );
        let run = succeed(&bench!(), family, &script);
        assert_eq!((run.stdout, run.stderr), (native.repeat(2), String::new()));
    }
}

#[test]
fn the_sanitizers_options_apply() {
    let bench = with_bugs("clang", "");
    let run = |script: &str| shell(&bench, "clang", script);
    bench.write("leaks.supp", "\u{feff}# known\r\n leak: ^lose$ \r\n");
    bench.write("calls.supp", "interceptor_name:strlen\n");
    bench.write("checks.supp", "signed-integer-overflow:bugs.c\n");
    for (script, status, findings) in [
        ("./bugs add", 0, 1),
        ("./bugs thread_leak", 1, 1),
        ("UBSAN_OPTIONS=halt_on_error=1 ./bugs add", 1, 1),
        ("ASAN_OPTIONS='symbolize=1, exitcode=7' ./bugs strlen", 7, 1),
        ("ASAN_OPTIONS=abort_on_error=1 ./bugs strlen", 134, 1),
        ("ASAN_OPTIONS=halt_on_error=0 ./bugs strlen", 0, 1),
        ("ASAN_OPTIONS=detect_leaks=0 ./bugs thread_leak", 0, 0),
        ("ASAN_OPTIONS=allocator_may_return_null=1 ./bugs calloc", 0, 0),
        ("ASAN_OPTIONS=suppressions=calls.supp ./bugs strlen", 0, 0),
        ("LSAN_OPTIONS=suppressions=leaks.supp ./bugs thread_leak", 0, 0),
        ("UBSAN_OPTIONS=suppressions=checks.supp ./bugs add", 0, 0),
        ("VAKT_OPTIONS=\"$VAKT_OPTIONS --error-exitcode=9\" ./bugs add", 9, 1),
    ] {
        let run = run(script);
        assert_eq!((run.status, run.findings.len()), (status, findings), "{script}\n{}", run.stderr);
    }
    for (setting, status, complaint) in [
        ("ASAN_OPTIONS=detect_leaks=maybe", 1, "in ASAN_OPTIONS: detect_leaks takes 0 or 1"),
        ("ASAN_OPTIONS=quarantine=3", 0, "quarantine=3 is not supported"),
        ("ASAN_OPTIONS=suppressions=leaks.supp", 1, "leaks.supp: line 2: unknown kind \"leak\""),
        ("VAKT_OPTIONS=--track-origins=yes", 0, "--track-origins=yes has no effect"),
    ] {
        let run = run(&format!("{setting} ./bugs none"));
        assert!(run.status == status && run.stderr.contains(complaint), "{setting}: {run:?}");
    }

    let logs = run(
        "export ASAN_OPTIONS=\"log_path='a b:c'\"; for bug in strcpy add thread_leak; do ./bugs $bug || :; done; cat a\\ b:c.*",
    );
    assert_eq!(logs.stderr, "");
    for line in [
        "==ERROR: AddressSanitizer: stack-buffer-overflow on address",
        "\nWRITE of size 10 at ",
        "\nSUMMARY: AddressSanitizer: stack-buffer-overflow ",
        ": runtime error: signed integer overflow: 2147483647 + 9 cannot be represented in type 'int'",
        "\nDirect leak of 24 byte(s) in 1 object(s)",
    ] {
        assert!(logs.stdout.contains(line), "{line} is not in\n{}", logs.stdout);
    }
}

#[test]
fn separate_steps_and_shared_libraries() {
    let opener = "#include <dlfcn.h>\nint main(void) { return ((int (*)(void))dlsym(dlopen(\"./libpoke.so\", 2), \"poke\"))(); }";
    let has_gold = bench!().native("ld.gold").status != 127;
    if !has_gold {
        vakt_testkit::say_skipped("linking with gold: binutils has left it out since 2.44");
    }
    for (family, linker) in [("gcc", if has_gold { "gold" } else { "bfd" }), ("clang", "lld")] {
        let bench = bench!();
        for (name, text) in
            [("poke.c", OVERFLOW), ("main.c", MAIN), ("opener.c", opener), ("words", "'main.o'\r\npoke.o -o a\\ b")]
        {
            bench.write(name, text);
        }
        let objects = format!("{family} -g -fsanitize=address -c poke.c; vakt-cc -Werror -c main.c");
        assert_overflow(&shell(&bench, family, &format!("{objects}; vakt-cc @words -fuse-ld={linker}; './a b'")));
        let library = "vakt-cc -fsanitize=address -fPIC -shared -Wl,--no-undefined poke.c -o libpoke.so";
        assert_overflow(&shell(&bench, family, &format!("{library}; vakt-cc opener.c; ./a.out")));
        let refused = shell(&bench, family, "vakt-cc -static main.o poke.o");
        assert!(refused.status == 1 && refused.stderr.contains("drop -static"), "{refused:?}");
    }
}

#[test]
fn ctest_and_meson_see_the_error() {
    let bench = bench!();
    bench.write("poke.c", OVERFLOW);
    bench.write("main.c", MAIN);
    let project = "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nset(MEMORYCHECK_TYPE AddressSanitizer)\ninclude(CTest)\n\
        add_library(poke SHARED poke.c)\nadd_executable(p main.c)\ntarget_link_libraries(p poke)\nadd_test(p p)\n";
    bench.write("CMakeLists.txt", project);
    bench.write(
        "meson.build",
        "project('p', 'c')\nexecutable('p', 'main.c', link_with: shared_library('poke', 'poke.c'))\n",
    );
    let run = shell(&bench, "gcc", "CC=vakt-cc cmake -Bc; cd c; make; ctest -T MemCheck");
    assert!(run.stdout.contains("heap-buffer-overflow - 1"), "{}{}", run.stdout, run.stderr);
    assert_overflow(&shell(&bench, "clang", "CC=vakt-cc meson setup m; ninja -C m; m/p"));
}

#[test]
fn order_of_construction() {
    let bench = bench!();
    bench.write("first.cpp", "extern int late;\nint early = late + 1;\nint main() {}\n");
    bench.write("second.cpp", "extern \"C\" int getpid();\nint late = getpid();\n");
    succeed(&bench, "gcc", "vakt-c++ first.cpp second.cpp; ./a.out");
    let run = shell(&bench, "gcc", "ASAN_OPTIONS=check_initialization_order=1 ./a.out");
    assert_eq!(run.findings[0]["check"], "initialization-order-fiasco");
    assert_eq!(run.findings[0]["object"]["name"], "late");

    bench.write("plugin.cpp", "extern int late;\nint copy = late;\n");
    bench.write("opener.cpp", "#include <dlfcn.h>\nint main() { return !dlopen(\"./plugin.so\", RTLD_NOW); }\n");
    let build = "vakt-c++ -shared -fPIC plugin.cpp -o plugin.so; vakt-c++ -rdynamic opener.cpp second.cpp";
    succeed(&bench, "gcc", &format!("{build}; ASAN_OPTIONS=strict_init_order=1 ./a.out"));
}

#[test]
fn libfuzzer_finds_and_saves_a_crash() {
    let bench = bench!();
    let target = "#include <string.h>\nint LLVMFuzzerTestOneInput(const char *data, size_t size) {\n\
        return size >= 8 && !memcmp(data, \"password\", 8) && data[size] == 1; }\n";
    bench.write("target.c", target);
    let run = shell(
        &bench,
        "clang",
        "vakt-cc -g -fsanitize=fuzzer,address target.c; ./a.out -seed=1 -runs=2000000 || cat crash-*",
    );
    assert_eq!(run.kinds(), ["heap-buffer-overflow"], "{}", run.stderr);
    assert!(run.stdout.starts_with("password"));
}

#[test]
fn rust_links_it_in_place_of_its_own() {
    let bench = bench!();
    let source = "#[unsafe(no_mangle)] fn poke(p: *const u8) -> u8 { unsafe { *p.add(4) } }\nfn main() {\n\
        assert!(std::thread::spawn(|| panic!()).join().is_err());\n\
        if std::env::args().len() > 1 { poke(vec![0; 4].as_ptr()); } }\n";
    bench.write("main.rs", source);
    let build = "RUSTC_BOOTSTRAP=1 rustc -g -Zsanitizer=address -Zexternal-clangrt -Clinker=vakt-cc main.rs";
    succeed(&bench, "gcc", &format!("{build}; ./main"));
    assert_overflow(&shell(&bench, "gcc", "./main bad"));
}
