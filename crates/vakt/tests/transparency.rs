//! Programs behave under Vakt as they do natively, and correct ones get no finding.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use vakt_testkit::{Bench, Run, bench, files_in, header, judge_all};

/// What a program exits with when this machine lacks what it tests.
const UNAVAILABLE: i32 = 77;

fn executable(bench: &Bench, name: &str, text: &str) -> PathBuf {
    let path = bench.write(name, text);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

fn build(bench: &Bench, source: &Path, text: &str) -> PathBuf {
    let usual = if source.extension().is_some_and(|it| it == "cpp") { "g++" } else { "gcc" };
    let compiler = format!("{} -O2 -g -pthread -lm", header(text, "cc").unwrap_or(usual));
    for number in header(text, "libs").unwrap_or_default().split_whitespace() {
        let library = bench.compile(&format!("{compiler} -shared -fPIC -DLIB={number}"), source);
        fs::rename(library, bench.path(&format!("lib{number}.so"))).unwrap();
    }
    let program = bench.compile(&compiler, source);
    let script = |argument| executable(bench, "script", &format!("#!{} {argument}\n", program.display()));
    header(text, "script").map_or(program.clone(), script)
}

fn complaint(name: &Path, tool: &str, native: &Run, checked: &Run, allowed: Option<&str>) -> Option<String> {
    let is_false = |kind: &str| kind != "leak" && allowed.is_some_and(|allowed| !allowed.contains(kind));
    let differs = (native.status, &native.stdout) != (checked.status, &checked.stdout);
    (differs || tool != "none" && checked.kinds().into_iter().any(is_false))
        .then(|| format!("{} under {tool}: {checked:?}\nnatively: {native:?}", name.display()))
}

#[test]
fn small_programs() {
    let sources: Vec<_> = files_in("tests/transparency").into_iter().filter(|it| !it.ends_with("t.h")).collect();
    judge_all(&sources, |source| {
        let (bench, text) = (bench!(), fs::read_to_string(source).unwrap());
        let (program, arguments) = (build(&bench, source, &text), ["one", "", "two words", "--help"]);
        let needs = header(&text, "cpu").unwrap_or_default().split_whitespace();
        let native = bench.run(bench.command(&program).args(arguments));
        if native.status == UNAVAILABLE || !{ needs }.all(vakt_testkit::processor_has) {
            vakt_testkit::say_skipped(&format!("{}: this machine lacks what it tests", source.display()));
            return None;
        }
        let tools = header(&text, "tools").unwrap_or("none memcheck addrcheck").split_whitespace();
        let with_traces_at_once = tools.clone().take(2).map(|tool| (tool, Some("--hot-after=2")));
        tools.map(|tool| (tool, None)).chain(with_traces_at_once).find_map(|(tool, more)| {
            let options = [&format!("--tool={tool}"), "--trace-children=yes", "-q", &bench.json_option()];
            let checked = bench.run(bench.command(&bench.vakt).args(options).args(more).arg(&program).args(arguments));
            complaint(source, tool, &native, &checked, header(&text, "allow").or(Some("")))
        })
    });
}

#[test]
fn programs_written_elsewhere() {
    judge_all(&files_in("tests/real"), |script| {
        let run = |is_checked: bool| {
            let bench = bench!();
            let checker =
                format!("{} -q --trace-children=yes --leak-check=no {}", bench.vakt.display(), bench.json_option());
            let mut command = bench.command("bash");
            command.env("RUN", if is_checked { &checker } else { "" }).env("HOME", bench.path(""));
            bench.run(command.args(["-e", "-o", "pipefail"]).arg(script))
        };
        let (native, is_quiet) = (run(false), !fs::read_to_string(script).unwrap().starts_with("# findings:"));
        if native.status == UNAVAILABLE {
            vakt_testkit::say_skipped(&format!("{}: this system has no such program", script.display()));
            return None;
        }
        assert_eq!(native.status, 0, "{}: {}", script.display(), native.stderr);
        complaint(script, "memcheck", &native, &run(true), is_quiet.then_some(""))
    });
}

/// Runs a program that prints its peak memory in megabytes, once after a little work and once after much.
fn assert_memory_is_bounded(options: &str, work: &str, rounds: [u32; 2]) -> Run {
    let bench = bench!();
    let source = format!(
        r#"#include "t.h"
        static void *nothing(void *argument) {{ free(malloc(1)); return argument; }}
        int main(void) {{
            char *code = map(PAGE, RWX);
            struct rusage usage;
            for (long round = 1; round <= {1}; round++) {{
                {work}
                if (round == {0} || round == {1}) getrusage(RUSAGE_SELF, &usage), SAY("%ld", usage.ru_maxrss >> 10);
            }}
        }}"#,
        rounds[0], rounds[1]
    );
    let compiler = format!("gcc -O1 -pthread -I{}", vakt_testkit::repository("tests/transparency").display());
    let run = bench.vakt(options, bench.build(&compiler, "endless.c", &source));
    let peaks: Vec<u64> = run.stdout.lines().filter_map(|line| line.parse().ok()).collect();
    assert!(run.status == 0 && peaks.len() == 2 && peaks[1] <= peaks[0] + 16, "{run:?}");
    run
}

#[test]
fn endless_generated_code_flushes_the_cache() {
    let work = "emit(code, round); CHECK(call(code) == round);";
    let run = assert_memory_is_bounded("--code-cache-size=2 --stats=yes", work, [30_000, 200_000]);
    assert!(!run.stderr.contains("flushes of the cache: 0"), "{}", run.stderr);
}

#[test]
fn short_threads_leave_nothing_behind() {
    assert_memory_is_bounded("", "CHECK(join(spawn(nothing, round)) == round);", [5000, 15_000]);
}
