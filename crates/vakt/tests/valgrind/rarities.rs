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
    let totals = [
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
