//! `vakt-cc -fsanitize=thread`.

use crate::judge_objects;
use std::path::{Path, PathBuf};
use vakt_testkit::{Bench, Run, bench, judge_all, repository};

fn build(bench: &Bench, compiler: &str, flags: &str, name: &str) -> PathBuf {
    let mut command =
        bench.command(bench.vakt.with_file_name(if compiler.ends_with("++") { "vakt-c++" } else { "vakt-cc" }));
    command.env("VAKT_CC", compiler).env("VAKT_CXX", compiler).arg(repository("tests/threads").join(name));
    let built = bench.run(command.args(["-g", "-w", "-fsanitize=thread", "-o", "program"]).args(flags.split(' ')));
    assert_eq!(built.status, 0, "{}", built.stderr);
    bench.path("program")
}

fn scene(bench: &Bench, program: &Path, name: &str, options: &str) -> Run {
    bench.run(bench.command(program).arg(name).env("VAKT_OPTIONS", bench.json_option()).env("TSAN_OPTIONS", options))
}

#[test]
fn orders_fibers_and_annotations_are_known() {
    let right =
        "benign fences annotated own-lock cancelled signals fork fiber c11 moved direct-fork hooked-fork early-signal detached"
            .split(' ')
            .map(|it| format!("right-{it}"));
    let scenes = Vec::from_iter(
        right.chain(
            [
                "race",
                "one-fence",
                "in-step",
                "jump",
                "fiber",
                "after-release",
                "moved",
                "misuse-unjoined",
                "misuse-mode",
                "misuse-claim",
                "misuse-held",
                "right-unheld",
            ]
            .map(str::to_owned),
        ),
    );
    judge_all(&[("gcc", "-O1 -fsanitize=undefined"), ("clang", "-O0")], |&(compiler, flags)| {
        let bench = bench!();
        let program = build(&bench, compiler, flags, "interface.c");
        scenes.iter().find_map(|name| {
            let run = scene(&bench, &program, name, "atexit_sleep_ms=0");
            let wanted = match name.split('-').next() {
                Some("right") => (0, vec![]),
                Some("misuse") => (66, vec!["thread-api-misuse"]),
                _ => (66, vec!["data-race"]),
            };
            let has_stale_frame = run.findings.iter().any(|it| it.to_string().matches("add_after_jump\"").count() > 1);
            ((run.status, run.kinds()) != wanted || has_stale_frame)
                .then(|| format!("{name} [{compiler}]: {}\n{}", run.status, run.stderr))
        })
    });
}

#[test]
fn handlers_and_the_programs_end_are_checked() {
    let bench = bench!();
    let program = build(&bench, "gcc", "-O0 -fno-builtin", "handlers.c");
    bench.write("known", "signal:^spoil$");
    let cases = [
        ("heap", "", "allocate called malloc, which is not safe in a signal's handler"),
        ("stream", "", "SIGUSR1 came in the middle of fputs"),
        ("errno", "", "the signal handler spoil changed errno: the code that SIGALRM interrupted finds 9 there"),
        ("freed", "", "heap-use-after-free"),
        ("late", "atexit_sleep_ms=60000", "data-race"),
        ("compared", "", "data-race"),
        ("compared", "strict_memcmp=0", ""),
        ("compared", "intercept_memcmp=0", ""),
        ("heap", "report_signal_unsafe=0", ""),
        ("errno", "report_signal_unsafe=0", ""),
        ("errno", "suppressions=known", ""),
        ("right-print", "", ""),
        ("right-restored", "", ""),
        ("right-raised", "", ""),
        ("right-jump", "", ""),
    ];
    for (name, options, wanted) in cases {
        let run = scene(&bench, &program, name, options);
        let outcome = if wanted.is_empty() { (0, 0) } else { (66, 1) };
        assert_eq!((run.status, run.findings.len()), outcome, "{name} {options}\n{}", run.stderr);
        assert!(run.findings.iter().all(|it| it.to_string().contains(wanted)), "{name}\n{}", run.stderr);
    }
    assert!(scene(&bench, &program, "ending", "").findings.is_empty());
}

#[test]
fn each_channel_and_object_has_an_order_of_its_own() {
    let bench = bench!();
    let program = build(&bench, "g++", "-std=c++20", "objects.cpp");
    judge_objects(|name| scene(&bench!(), &program, name, ""), 66);
}

#[test]
fn a_programs_own_malloc_is_first_called_by_the_program() {
    judge_all(&["gcc", "clang"], |&compiler| {
        let bench = bench!();
        let run = scene(&bench, &build(&bench, compiler, "-O0 -fno-builtin", "own-malloc.c"), "", "");
        let is_right = run.status == 0 && run.findings.is_empty() && run.stdout.starts_with("main\nmalloc 5\n");
        (!is_right || !run.stdout.contains("done\n"))
            .then(|| format!("[{compiler}]: {}\n{}{}", run.status, run.stdout, run.stderr))
    });
}

#[test]
fn mallinfo_tells_of_the_checked_heap() {
    let bench = bench!();
    let run = scene(&bench, &build(&bench, "gcc", "-O0", "mallinfo.c"), "", "");
    assert_eq!((run.status, run.stdout.as_str()), (0, "50000 50000\n5050000 5050000\n0 0\n"), "{}", run.stderr);
}

#[test]
fn correct_programs_are_quiet() {
    judge_all(
        &[("gcc", "correct.c"), ("clang", "kernel.c"), ("clang++", "lifetimes.cpp"), ("gcc", "many.c")],
        |&(compiler, name)| {
            let bench = bench!();
            let run = scene(&bench, &build(&bench, compiler, "-O1", name), "1000", "");
            (run.status != 0 || !run.findings.is_empty()).then(|| format!("{name}: {}\n{}", run.status, run.stderr))
        },
    );
}

#[test]
fn thread_sanitizers_options_suppressions_and_hooks_hold() {
    let bench = bench!();
    let program = build(&bench, "gcc", "-O0", "interface.c");
    for (name, text) in
        [("function", "race:^add$"), ("variable", "\u{feff}# data\r\nrace:data\r\n"), ("other", "mutex:add")]
    {
        bench.write(name, text);
    }
    let cases = [
        ("exitcode=3", 3, 1),
        ("exitcode=0", 0, 1),
        ("halt_on_error=1", 66, 1),
        ("report_bugs=0", 0, 0),
        ("suppressions=function", 0, 0),
        ("suppressions=variable", 0, 0),
        ("suppressions=other history_size=7", 66, 1),
    ];
    for (options, status, findings) in cases {
        let run = scene(&bench, &program, "race", options);
        assert_eq!((run.status, run.findings.len()), (status, findings), "{options}\n{}", run.stderr);
    }
    assert!(scene(&bench, &program, "right-fences", "io_sync=0").stderr.contains("is not supported"));

    let forgiven = bench.run(bench.command(&program).arg("one-fence").env("FORGIVE", "1"));
    let told = "data-race 1, 0/2: thread 2 size 8 on data 1, 1/2: thread 1 size 8 on data 1";
    assert_eq!((forgiven.status, forgiven.stdout.as_str()), (0, told), "{}", forgiven.stderr);
}
