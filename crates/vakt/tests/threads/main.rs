//! Helgrind and DRD, beyond the programs of `tests/cases`.

mod compiled;
mod evidence;
mod generated;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use vakt_testkit::{Bench, Run, bench, judge_all, repository};

fn build(bench: &Bench, compiler: &str, name: &str) -> PathBuf {
    bench.compile(&format!("{compiler} -pthread"), &repository("tests/threads").join(name))
}

/// Runs one scene of a program.
fn scene(bench: &Bench, options: &str, program: &PathBuf, name: &str) -> Run {
    let mut command = bench.command(&bench.vakt);
    bench.run(command.arg(bench.json_option()).args(options.split_whitespace()).arg(program).arg(name))
}

#[test]
fn correct_programs_are_quiet() {
    let programs = [
        ("gcc -g -O0", "correct.c"),
        ("gcc -g -O2 -static", "correct.c"),
        ("clang -O2", "correct.c"),
        ("g++ -g -O1 -std=c++20", "correct.cpp"),
        ("gcc -g -O0", "kernel.c"),
        ("gcc -g -O2 -static", "kernel.c"),
        ("gcc -O2", "hindsight.c"),
        ("clang -O2", "hindsight.c"),
        ("g++ -g -O0", "lifetimes.cpp"),
        ("clang++ -g -O2 -fno-pie -no-pie", "lifetimes.cpp"),
        ("gcc -g -O2 -fopenmp", "openmp.c"),
        ("gcc -g -O0", "annotated.c"),
    ];
    judge_all(&programs, |(compiler, name)| {
        let bench = bench!();
        let program = build(&bench, compiler, name);
        let (run, native) = (bench.vakt("--tool=helgrind", &program), bench.native(&program));
        let is_quiet = run.findings.is_empty() && (run.status, &run.stdout) == (0, &native.stdout);
        (!is_quiet).then(|| format!("{name} [{compiler}]: status {}\n{}", run.status, run.stderr))
    });
}

#[test]
fn hot_code_gets_the_same_verdicts() {
    let quiet = ["ring", "scattered-ring", "flags", "locked"].map(|name| (name, None));
    let racing = [("word", "words"), ("wide", "pairs"), ("loose", "bytes"), ("crash", "words")];
    let scenes = [quiet, racing.map(|(name, variable)| (name, Some(variable)))].concat();
    for compiler in ["gcc -g -O2", "clang -g -O0", "gcc -O2"] {
        let bench = bench!();
        let program = build(&bench, compiler, "hot.c");
        // With no debug information, a move that conflicts may be an atomic's.
        for &(name, variable) in scenes.iter().filter(|scene| scene.1.is_none() || compiler.contains("-g")) {
            let run = scene(&bench!(), "--tool=helgrind", &program, name);
            let races = run.findings.iter().filter(|finding| finding["kind"] == "data-race");
            let found = Vec::from_iter(races.map(|it| (&it["object"]["name"], &it["stack"][0]["function"])));
            let is_right = |&(object, function): &(&serde_json::Value, &serde_json::Value)| {
                variable.is_some_and(|it| object == it) && function == "sweep"
            };
            let is_all_right = found.len() == usize::from(variable.is_some()) && found.iter().all(is_right);
            assert!(is_all_right && (run.status == 0) == (name != "crash"), "{name} [{compiler}]:\n{}", run.stderr);
        }
    }
}

#[test]
fn the_librarys_own_races_are_not_reported_and_hide_none() {
    let builds = [("g++ -g -O0", true), ("clang++ -g -O2 -static-libstdc++", true), ("g++ -g -O2 -static", false)];
    judge_all(&builds, |&(compiler, has_shared_c_library)| {
        let bench = bench!();
        let program = build(&bench, compiler, "library.cpp");
        let quiet = bench.vakt("--tool=helgrind", &program);
        // The inner locks of a static C library do order the two writes.
        let racing = has_shared_c_library.then(|| scene(&bench, "--tool=helgrind", &program, "race"));
        let missed = racing.filter(|run| run.findings.len() != 1 || !run.stderr.contains("wrote to total"));
        let wrong = missed.or((quiet.status != 0 || !quiet.findings.is_empty()).then_some(quiet));
        wrong.map(|run| format!("[{compiler}]: status {}\n{}", run.status, run.stderr))
    });
}

#[test]
fn races_inside_the_libraries_calls_are_found() {
    let bench = bench!();
    let program = build(&bench, "g++ -g -O1 -fno-builtin", "buffers.cpp");
    let scenes = [
        ("snprintf", "snprintf, called by a lambda in main, wrote to text"),
        ("printf", "printf, called by a lambda in main, read text[1]"),
        ("after-long-double", "printf, called by a lambda in main, read text[1]"),
        ("after-doubles", "printf, called by a lambda in main, read text[1]"),
        ("fgets", "fgets, called by a lambda in main, wrote to text"),
        ("sscanf", "sscanf, called by a lambda in main, wrote to text"),
        ("fread", "fread, called by a lambda in main, wrote to text"),
        ("write", "write, called by a lambda in main, read text[1]"),
        ("strcat", "strcat, called by a lambda in main, wrote to text[3]"),
        ("strncpy", "strncpy, called by a lambda in main, wrote to text[9]"),
        ("strchr", "strchr, called by a lambda in main, read text[1]"),
        ("qsort", "qsort, called by a lambda in main, wrote to text"),
        ("localtime", "Call localtime_r"),
        ("strtok", "Call strtok_r"),
        ("append", "a lambda in main, in a call to std::string::append"),
        ("stream", "a lambda in main, in a call to std::operator<<"),
        ("files", "a lambda in main wrote to text[1]"),
        ("far-free", "a lambda in main freed"),
        ("after-free", "could be freeing it"),
        ("base-destructor", "Base::~Base wrote to"),
        ("beside-strcat", ""),
        ("beyond-strchr", ""),
        ("beyond-snprintf", ""),
    ];
    judge_all(&scenes, |&(name, expected)| {
        let run = scene(&bench!(), "--tool=helgrind", &program, name);
        let said = Vec::from_iter(run.stderr.split_whitespace()).join(" ");
        let is_right = said.contains(expected) && run.findings.is_empty() == expected.is_empty() && run.status == 0;
        (!is_right).then(|| format!("{name}: wanted {expected:?} in\n{}", run.stderr))
    });
}

#[test]
fn each_channel_and_object_has_an_order_of_its_own() {
    let bench = bench!();
    let program = build(&bench, "g++ -g -O0 -std=c++20", "objects.cpp");
    judge_objects(|name| scene(&bench!(), "--tool=helgrind", &program, name), 0);
}

#[test]
fn a_handler_may_change_errno_only_where_that_does_no_harm() {
    let bench = bench!();
    let program = build(&bench, "gcc -g", "handlers.c");
    let run = scene(&bench, "--tool=helgrind", &program, "other-errno");
    assert!(run.findings.len() == 1 && run.stderr.contains("replace changed errno"), "{}", run.stderr);
    let quiet = ["right-print", "right-restored", "right-raised", "right-paused", "right-jump", "ending"];
    for (options, name) in quiet.map(|name| ("", name)).into_iter().chain([("--personality=valgrind", "other-errno")]) {
        let run = scene(&bench, &format!("--tool=helgrind {options}"), &program, name);
        assert!(run.findings.is_empty(), "{name}\n{}", run.stderr);
    }
}

/// `status` is that of a run with findings.
fn judge_objects(run_scene: impl Fn(&str) -> Run + Sync, status: i32) {
    let links = ["link-pipe", "link-pair-poll", "link-event-epoll", "link-tcp"].map(str::to_owned);
    let mut scenes = Vec::from_iter(links.iter().map(|link| (format!("right-{link}"), 0, "")));
    scenes.extend(links.map(|link| (link, 1, "total")));
    let others = [
        ("signals", 1, "total"),
        ("throw", 1, "total"),
        ("readers", 1, "total"),
        ("far-after-free", 1, "could be freeing it"),
        ("walk", 1, "parts[11]"),
        ("two-bugs", 2, "add_to"),
        ("deep", 1, "copy = table"),
        ("joined-twice", 1, "has been joined already"),
        ("dup2-close", 1, "dup2"),
        ("close-dup2", 1, "dup2"),
        ("dup2-unused-close", 1, "dup2"),
        ("late-signal", 1, "notify_one"),
        ("relaxed-free", 1, "delete flag"),
        ("unjoined", 1, "it started thread 2"),
        ("right-signal", 0, ""),
        ("right-released-free", 0, ""),
        ("right-detached", 0, ""),
        ("right-dup2", 0, ""),
        ("right-reused-number", 0, ""),
        ("right-childs-dup2", 0, ""),
        ("right-stack-locks", 0, ""),
        ("right-many-locks", 0, ""),
    ];
    scenes.extend(others.map(|(name, count, text)| (name.to_owned(), count, text)));
    judge_all(&scenes, |(name, count, text)| {
        let (run, status) = (run_scene(name), if *count == 0 { 0 } else { status });
        let is_right = run.status == status && run.findings.len() == *count && run.stderr.contains(text);
        (!is_right).then(|| format!("{name}: wanted {count} with {text:?} in\n{}", run.stderr))
    });
}

#[test]
fn real_programs_are_quiet() {
    let commands = [
        "zstd -T2 -1 -B1M -c input",
        "xz -T2 -0 --block-size=300k -c input",
        "sort --parallel=2 -S 50M input",
        "/usr/bin/python3 -S python.py",
    ];
    judge_all(&commands, |command| {
        let bench = bench!();
        bench.write("input", String::from_iter((0..280_000_u64).map(|line| format!("{}\n", line * 7919 % 1_000_003))));
        bench.write("python.py", include_str!("../../../../tests/threads/python.txt"));
        let run =
            bench.run(bench.command(&bench.vakt).args([&bench.json_option(), "--tool=drd"]).args(command.split(' ')));
        (run.status != 0 || !run.findings.is_empty())
            .then(|| format!("{command}: status {}\n{}", run.status, run.stderr))
    });
}

#[test]
fn each_mistake_is_reported_once_and_can_be_turned_off() {
    let bench = bench!();
    let program = build(&bench, "gcc -g", "mistakes.c");
    let scenes = [
        ("--tool=helgrind", "locks", "holding accounts[0]"),
        ("--tool=helgrind", "locks", "holding accounts[1]"),
        ("--tool=helgrind --report-style=classic", "locks", "Thread #2 was created"),
        ("--tool=drd --report-style=classic", "locks", "Conflicting store by thread"),
        ("--tool=helgrind --history-level=none", "locks", "balance"),
        ("--tool=helgrind", "stack", "total"),
        ("--tool=helgrind --check-stack-refs=no", "stack", ""),
        ("--tool=drd --check-stack-var=no", "stack", ""),
        ("--tool=helgrind", "free", "main freed"),
        ("--tool=helgrind --free-is-write=no", "free", ""),
        ("--tool=helgrind", "cycle", "accounts[1] taken here by thread 1, before accounts[2]"),
        ("--tool=helgrind --track-lockorders=no", "cycle", ""),
        ("--tool=helgrind", "gated", ""),
        ("--tool=helgrind", "unlocked", "which it had not locked"),
        ("--tool=helgrind", "exit", "ended while holding accounts[0]"),
        ("--tool=helgrind", "failure", "pthread_join failed with EDEADLK"),
        ("--tool=helgrind", "wait", "without holding accounts[0]"),
        ("--tool=helgrind --check-cond-signal-mutex=yes", "signal", "signals a condition without holding"),
        ("--tool=drd --report-signal-unlocked=yes", "signal", "signals a condition without holding"),
        ("--tool=drd", "signal", ""),
        ("--tool=drd --exclusive-threshold=20", "slow", "it held accounts[0] for"),
        ("--tool=drd --shared-threshold=20", "slow", "it held table for"),
        ("--tool=helgrind", "garbage-semaphore", "a semaphore that was never set up"),
        ("--tool=helgrind", "garbage-barrier", "a barrier that was never set up"),
        ("--tool=helgrind", "garbage-condition", "a condition that was never set up"),
        ("--tool=drd", "stray-byte", "a condition that was never set up"),
        ("--tool=drd", "cancel-joined", "thread 2 has been joined already"),
        ("--tool=drd", "abandoned", "returned while holding"),
        ("--tool=drd", "fiber", ""),
        ("--tool=drd --personality=valgrind", "twice", "set up again a semaphore"),
        ("--tool=drd", "twice", ""),
        ("--tool=drd --personality=valgrind", "afresh", ""),
    ];
    for (options, name, expected) in scenes {
        let run = scene(&bench, options, &program, name);
        let is_right = run.stderr.contains(expected) && run.findings.len() == usize::from(!expected.is_empty());
        assert!(is_right && run.status == 0, "{options} {name}: wanted {expected:?} in\n{}", run.stderr);
    }
    for (tool, kind) in [("helgrind", "Race"), ("drd", "ConflictingAccess")] {
        let run =
            scene(&bench, &format!("--tool={tool} --xml=yes --xml-fd=1 --gen-suppressions=all"), &program, "locks");
        assert!(run.stdout.contains(&format!("<kind>{kind}</kind>")), "{}", run.stdout);
        bench.write("race.supp", run.stdout.split("rawtext>").nth(1).unwrap().replace("</", ""));
        assert_eq!(
            scene(&bench, &format!("--tool={tool} --suppressions=race.supp"), &program, "locks").kinds(),
            [""; 0]
        );
    }
}

#[test]
fn a_race_is_suppressed_by_either_of_its_stacks() {
    let bench = bench!();
    let program = build(&bench, "gcc -g", "mistakes.c");
    for (caller, findings) in [("fun:main", 0), ("obj:*/libc.so*", 0), ("fun:nest", 1)] {
        bench.write("race.supp", format!("{{\nrace\nHelgrind:Race\nfun:deposit\n{caller}\n}}\n"));
        let run = scene(&bench, "--tool=helgrind --suppressions=race.supp", &program, "locks");
        assert_eq!(run.findings.len(), findings, "{caller}\n{}", run.stderr);
    }
}

#[test]
fn a_deadlock_is_reported_while_it_lasts() {
    let bench = bench!();
    let program = build(&bench, "gcc -g", "mistakes.c");
    let mut command = bench.command(&bench.vakt);
    let mut child = command.arg("--tool=drd").arg(program).arg("deadlock").stderr(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    bench.run(bench.command("sh").args(["-c", &format!("kill {}", child.id())]));
    child.wait().unwrap();
    assert!(first.contains("is deadlocked") && first.contains("waits for accounts["), "{first}");
}

#[test]
fn many_threads_take_bounded_memory() {
    let bench = bench!();
    let run = bench.vakt("--tool=helgrind", build(&bench, "gcc -g -O1", "many.c"));
    let peaks: Vec<u64> = run.stdout.split_whitespace().map(|kilobytes| kilobytes.parse().unwrap()).collect();
    assert!(run.findings.is_empty() && run.status == 0, "{}", run.stderr);
    assert!(peaks[1] < peaks[0] + 8_000 && peaks[2] < 1_000_000, "{peaks:?}");
}
