//! Whole reports on beginners' mistakes, as a reader sees them. `UPDATE_REPORTS=1` rewrites the snapshots in
//! `tests/reports`.

use std::fs;
use std::process::Command;
use std::time::Duration;
use vakt_finding::Kind;
use vakt_testkit::{Bench, bench, repository};

/// Mistakes whose reports are shown with the origins of their values.
const WITH_ORIGINS: [&str; 3] = ["total_never_set", "next_never_set", "member_never_set"];
/// For the kinds that the programs do not give, and for other tools' ways of writing frames.
const LOGS: [&str; 13] = [
    "tsan/race-on-global",
    "tsan/lock-order-stacked-prefixes",
    "unedited/tsan-clang19-unlock",
    "asan/container-overflow",
    "valgrind/fortified-memmove",
    "valgrind/inlined-library-frames",
    "valgrind/thread-still-running",
    "kasan/freed-by-another-task",
    "kasan/kfence-overrun-and-corruption",
    "kasan/kmsan-leak-to-user",
    "android/mte-freed-tombstone",
    "glibc/damaged-heap-under-gdb",
    "miri/freed",
];

/// Builds a program of `tests/reports`, and has `tell` give the reports on each of its mistakes.
fn tell_all(name: &str, compiler: &str, tell: impl Fn(&Bench, &str) -> String) -> String {
    let (bench, source) = (bench!(), fs::read_to_string(repository("tests/reports").join(name)).unwrap());
    let program = bench.build(&format!("{compiler} -g -w -rdynamic -pthread"), name, &source);
    fs::rename(program, bench.path("program")).unwrap();
    let mistakes = source.lines().filter_map(|line| line.strip_prefix("void ")?.split('(').next());
    let text: String =
        mistakes.map(|mistake| format!("======== {mistake}\n{}\n", tell(&bench, mistake).trim())).collect();
    text.replace(&*bench.path("").to_string_lossy(), "")
}

fn under_memcheck(bench: &Bench, mistake: &str) -> String {
    let origins = format!("--track-origins={}", if WITH_ORIGINS.contains(&mistake) { "yes" } else { "no" });
    let text = bench.run(bench.command(&bench.vakt).args(["-q", &origins, "./program", mistake])).stderr;
    // What follows the use of an unset pointer is chance.
    let end = text.match_indices("\nerror: ").map(|(at, _)| at).find(|_| mistake == "pointer_never_set");
    text[..end.unwrap_or(text.len())].replace("timeout: the monitored command dumped core\n", "")
}

fn explained(bench: &Bench, mistake: &str) -> String {
    bench.write("log", bench.run(bench.command("./program").arg(mistake)).stderr);
    let run = bench.run(bench.command(&bench.vakt).args(["explain", "--binary=program", "log"]));
    run.stderr + &run.stdout
}

/// Which instruction finds the stack used up depends on the size of the environment, so that excerpt is left out.
/// So is the picture of a `FILE`, whose members are known with some compilers and C libraries only.
fn steady(report: &str) -> Vec<&str> {
    let is_excerpt = |line: &str| line.contains("-->") || line.contains(" |");
    let parts = report.split("\n\n").filter(|part| !part.contains("|   FILE, "));
    parts
        .flat_map(|part| part.lines().chain([""]))
        .filter(|line| !(report.contains("[stack-overflow]") && is_excerpt(line)))
        .collect()
}

#[test]
fn reports_read_as_they_should() {
    let of_log = |log| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_vakt"));
        let output = command.arg("explain").arg(repository(&format!("reports/logs/tests/logs/{log}.log"))).output();
        format!("======== {log}\n{}", String::from_utf8(output.unwrap().stdout).unwrap())
    };
    let texts = std::thread::scope(|scope| {
        let c = scope.spawn(|| tell_all("mistakes.c", "gcc", under_memcheck));
        let cpp = tell_all("mistakes.cpp", "g++", under_memcheck);
        let sanitized = tell_all("sanitized.cpp", "g++ -fsanitize=address,signed-integer-overflow", explained);
        [("c", c.join().unwrap()), ("cpp", cpp), ("sanitized", sanitized), ("logs", LOGS.map(of_log).concat())]
    });
    for (name, text) in &texts {
        let path = repository(&format!("tests/reports/{name}.txt"));
        if std::env::var_os("UPDATE_REPORTS").is_some() {
            fs::write(&path, text).unwrap();
        }
        let expected = fs::read_to_string(path).unwrap();
        for (written, expected) in text.split("======== ").zip(expected.split("======== ")) {
            assert!(steady(written) == steady(expected), "Vakt wrote:\n{written}\nThe snapshot has:\n{expected}");
        }
        assert_eq!(text.matches("======== ").count(), expected.matches("======== ").count());
    }

    let all: String = texts.into_iter().map(|(_, text)| text).collect();
    for kind in Kind::ALL {
        assert!(all.contains(&format!("[{kind}]")), "no report shows {kind}");
    }
    let unfit = all.lines().find(|line| !line.is_ascii() || line.len() > 100);
    assert_eq!(unfit, None, "a report must survive being pasted");
    let tutorial = fs::read_to_string(repository("docs/reports.md")).unwrap();
    for example in tutorial.split("```text\n").skip(1).filter_map(|rest| rest.split("```").next()) {
        assert!(all.contains(example), "docs/reports.md shows a report that Vakt does not write:\n{example}");
    }
}

const STALE: &str =
    "#include <stdlib.h>\nint main(void) {\n    int *count = malloc(4);\n    free(count);\n    *count = 1;\n}\n";

#[test]
fn only_source_that_was_compiled_is_quoted() {
    // Of these, clang alone records a checksum.
    for (compiler, has_checksum) in [("gcc -g -w", false), ("clang -gdwarf-5 -w", true), ("clang -gdwarf-4 -w", false)]
    {
        let bench = bench!();
        let program = bench.build(compiler, "stale.c", STALE);
        let built = fs::metadata(&program).unwrap().modified().unwrap();
        let (before, after) = (built - Duration::from_secs(5), built + Duration::from_secs(5));
        let report = |text: &str, written| {
            fs::File::open(bench.write("stale.c", text)).unwrap().set_modified(written).unwrap();
            let run = bench.vakt("-q", &program);
            assert_eq!(run.kinds(), ["heap-use-after-free"]);
            run.stderr
        };
        let untouched = report(STALE, before);
        assert!(untouched.contains("*count = 1;") && !untouched.contains("note:"), "{untouched}");
        let copied = report(STALE, after);
        assert!(copied.contains("*count = 1;") && copied.contains("is newer") != has_checksum, "{copied}");
        let moved = STALE.replace("    int *", "\n\n    int innocent;\n    int *");
        for edited in
            [report(&moved, after), report(&moved, before), report(&STALE.replace("*count =", "innocent ="), after)]
        {
            assert!(edited.contains("stale.c has changed") && !edited.contains("innocent"), "{compiler}: {edited}");
        }
    }
}
