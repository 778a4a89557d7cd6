//! Valgrind's less usual options, and the suppressions that it generates.

use vakt_testkit::{Bench, Run, bench, repository};

fn set_up() -> Bench {
    let bench = bench!();
    bench.compile("gcc -g -w", &repository("tests/options/rarities.c"));
    crate::link(&bench, "valgrind");
    bench
}

fn run(bench: &Bench, options: &str, scene: &str) -> Run {
    let mut command = bench.command(bench.path("bin/valgrind"));
    bench.run(command.arg(bench.json_option()).args(options.split_whitespace()).args(["./rarities", scene]))
}

fn messages(run: &Run) -> Vec<&str> {
    run.findings.iter().filter_map(|finding| finding["message"].as_str()).collect()
}

#[test]
fn misused_descriptors_are_reported() {
    let bench = set_up();
    let misused = run(&bench, "--track-fds=yes", "descriptors");
    let [twice, negative, unknown] = messages(&misused)[..] else { panic!("{misused:?}") };
    assert!(twice.ends_with("is already closed"), "{twice}");
    assert_eq!(
        [negative, unknown],
        ["File descriptor -1 Invalid file descriptor", "File descriptor 77 was never created"]
    );

    assert_eq!(run(&bench, "--track-fds=yes", "reuse").findings.len(), 0);
    let stale = run(&bench, "--track-fds=yes --modify-fds=yes", "reuse");
    assert!(
        stale.status == 0 && matches!(messages(&stale)[..], [it] if it.ends_with("was closed already")),
        "{stale:?}"
    );
}

#[test]
fn recursions_of_any_depth_are_one_stack() {
    let run = run(&set_up(), "--leak-check=full --merge-recursive-frames=1", "recursion");
    let [leak] = &run.findings[..] else { panic!("{run:?}") };
    let functions = Vec::from_iter(leak["stack"].as_array().unwrap().iter().map(|frame| &frame["function"]));
    assert_eq!(functions, ["malloc", "descend", "descend", "main"]);
    assert_eq!(leak["leak"]["blocks"], 3);
}

#[test]
fn the_heap_and_its_leaks_are_written_as_trees() {
    let bench = set_up();
    let trees = "--xtree-memory=full --xtree-memory-file=heap.kcg --xtree-leak=yes --xtree-leak-file=leaks.kcg";
    run(&bench, trees, "recursion");
    run(&bench, "--xtree-memory=allocs --xtree-memory-file=heap.ms", "recursion");
    for tool in ["massif", "helgrind"] {
        run(&bench, &format!("--tool={tool} --xtree-memory=full --xtree-memory-file={tool}.kcg"), "recursion");
    }
    let totals = [
        ("massif.kcg", "totals: 15 3 22 4 7 1\n"),
        ("helgrind.kcg", "totals: 15 3 22 4 7 1\n"),
        ("heap.kcg", "totals: 15 3 22 4 7 1\n"),
        ("leaks.kcg", "totals: 0 0 0 15 0 0 0 0 3\n"),
        ("heap.ms", "mem_heap_B=15\n"),
    ];
    for (file, total) in totals {
        let text = std::fs::read_to_string(bench.path(file)).unwrap();
        assert!(text.contains(total) && text.contains("descend"), "{text}");
        let report = bench.run(bench.command(&bench.vakt).args(["report", file]));
        assert!(report.status == 0 && report.stderr.is_empty(), "{report:?}");
    }
}

#[test]
fn a_program_changes_options_as_it_runs() {
    let bench = set_up();
    bench.write("own.supp", "{\nkept\nMemcheck:Leak\nfun:malloc\nfun:descend\n}\n");
    assert_eq!(run(&bench, "", "--leak-check=full").kinds(), ["leak"]);
    assert_eq!(run(&bench, "--leak-check=full", "--suppressions=own.supp").findings.len(), 0);
    assert_eq!(run(&bench, "", "-q").stderr.matches("SUMMARY").count(), 0);
    assert!(run(&bench, "", "--num-callers=3").stderr.contains("--num-callers cannot change during a run"));
}

#[test]
fn the_name_decides_what_counts_as_an_error() {
    let bench = set_up();
    let own = |options: &str, scene| {
        bench.run(bench.command(&bench.vakt).args([&bench.json_option(), options, "./rarities", scene]))
    };
    let common = ["wild-access", "alloc-dealloc-mismatch", "heap-buffer-overflow"];
    assert_eq!(own("-q", "requests").kinds(), [&["bad-allocation"], &common[..]].concat());
    assert_eq!(run(&bench, "", "requests").kinds(), [&common[..], &["uninitialized-value"]].concat());
    assert_eq!(own("--tool=helgrind", "peek").kinds(), ["data-race"]);
    assert_eq!(run(&bench, "--tool=helgrind", "peek").findings.len(), 0);
    assert_eq!(messages(&own("--tool=helgrind", "set_ups")), ["thread 2 has been joined already"]);
    let twice = ["mutex", "barrier"].map(|noun| format!("it set up again a {noun} that had not been destroyed"));
    assert_eq!(messages(&run(&bench, "--tool=drd", "set_ups"))[..2], twice);
}

#[test]
fn calls_on_locks_are_traced_and_tracked() {
    let bench = set_up();
    let traced = run(&bench, "--tool=drd --trace-barrier=yes --trace-fork-join=yes", "set_ups").stderr;
    crate::assert_in_order(&traced, &["[1] pthread_barrier_init(0x", ") = 0", "pthread_create(", "pthread_join("]);
    assert!(!traced.contains("[1] pthread_mutex"), "{traced}");
    for (level, left) in [("yes", 0), ("all", 1)] {
        let log = run(&bench, &format!("--tool=helgrind --track-destroy={level}"), "set_ups").stderr;
        let counts = ["with no call to destroy it", "was never destroyed"].map(|words| log.matches(words).count());
        assert_eq!(counts, [1, left], "{log}");
    }
    let races = |more: &str| run(&bench, &format!("--tool=helgrind {more}"), "row").findings.len();
    // Either thread may come second, with its read or with its write, at each of 16 elements.
    assert!(races("--cmp-race-err-addrs=yes") > 4 && races("") <= 4);
}

#[test]
fn frames_symbols_and_the_first_error() {
    let bench = set_up();
    bench.write("outer.supp", "{\nouter\nMemcheck:Leak\nfun:malloc\nfun:main\n}\n");
    let leaks = |more: &str| run(&bench, &format!("--leak-check=full {more}"), "inlined").findings.len();
    assert_eq!(leaks("--suppressions=outer.supp --read-inline-info=no"), 1);
    assert_eq!([leaks(""), leaks("--exit-on-first-error=yes --error-exitcode=9")], [2, 1]);

    assert_eq!(run(&bench, "--require-text-symbol=:libc.so*:strl?n", "inlined").status, 0);
    let refused = run(&bench, "--require-text-symbol=,libc.so*,absent", "inlined");
    assert!(refused.status == 1 && refused.stderr.contains("libc.so.6 lacks \"absent\""), "{refused:?}");
}

#[test]
fn a_standard_stream_named_as_a_file_keeps_what_it_holds() {
    let bench = set_up();
    let script = "{ echo before; bin/valgrind --log-file=/dev/stdout ./rarities inlined; echo after; } >log; cat log";
    let log = bench.run(bench.command("sh").args(["-c", script])).stdout;
    crate::assert_in_order(&log, &["before\n", "ERROR SUMMARY", "after\n"]);
}

/// The frames are those that Valgrind 3.27.1 printed for this scene.
#[test]
fn suppressions_generated_in_threads_match() {
    let bench = set_up();
    for (options, entry) in [
        ("--leak-check=full", "Memcheck:Leak fun:malloc fun:work"),
        ("--tool=helgrind", "Helgrind:Race fun:work fun:mythread_wrapper"),
        ("--tool=drd", "drd:ConflictingAccess fun:work fun:vgDrd_thread_wrapper"),
    ] {
        bench.write("made.supp", format!("{{ made {entry} fun:start_thread fun:clone }}").replace(' ', "\n"));
        assert!(!run(&bench, options, "threads").findings.is_empty(), "{options}");
        assert_eq!(
            run(&bench, &format!("{options} --suppressions=made.supp"), "threads").findings.len(),
            0,
            "{options}"
        );
    }
}
