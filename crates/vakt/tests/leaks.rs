//! Where a leak was lost, who keeps the heap, and what a running program can be asked.

use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use vakt_testkit::{Bench, Run, bench, judge_all, repository};

/// The lines that are marked for leaks of this size, and whether one must be named in optimised code too.
fn marked(source: &str, size: u64) -> (Vec<u64>, bool) {
    let marks = (1..).zip(source.lines()).filter_map(|(line, text)| Some((line, text.split_once("// LOST ")?.1)));
    let marks: Vec<_> = marks.filter(|(_, mark)| mark.split(' ').next() == Some(&size.to_string())).collect();
    (marks.iter().map(|mark| mark.0).collect(), marks.iter().any(|mark| mark.1.ends_with('!')))
}

fn size_of_blocks(finding: &Value) -> u64 {
    finding["leak"]["bytes"].as_u64().unwrap() / finding["leak"]["blocks"].as_u64().unwrap()
}

#[test]
fn a_leak_is_lost_at_the_right_line_or_at_none() {
    let compilers = [("lost.c", "gcc"), ("lost.c", "clang"), ("lost.cpp", "g++"), ("lost.cpp", "clang++")];
    let builds: Vec<_> = compilers.into_iter().flat_map(|it| [(it, "-O0"), (it, "-O2")]).collect();
    judge_all(&builds, |&((name, compiler), level)| {
        let (bench, path) = (bench!(), repository("tests/leaks").join(name));
        let source = std::fs::read_to_string(&path).unwrap();
        let program = bench.compile(&format!("{compiler} -g -w -pthread {level}"), &path);
        let run = bench.vakt("--track-leaks=yes", &program);
        let (mut complaints, mut named) = (Vec::new(), Vec::new());
        for finding in &run.findings {
            let size = size_of_blocks(finding);
            let mut frames = finding["lost"].as_array().into_iter().flatten();
            let own = frames.find(|frame| frame["file"].as_str().is_some_and(|file| file.ends_with(name)));
            let Some(line) = own.and_then(|frame| frame["line"].as_u64()) else { continue };
            named.push(size);
            if !marked(&source, size).0.contains(&line) || finding.get("related").is_some() {
                complaints.push(format!("{size} is said to be lost at line {line}, or at several"));
            }
        }
        let due = (1..200)
            .filter(|size| !source.contains(&format!("// LOST {size} ?")))
            .map(|size| (size, marked(&source, size)));
        for (size, _) in due.filter(|(_, (lines, always))| !lines.is_empty() && (level == "-O0" || *always)) {
            complaints.extend((!named.contains(&size)).then(|| format!("{size} has no line")));
        }
        (!complaints.is_empty()).then(|| format!("{compiler} {level}: {}", complaints.join("; ")))
    });
}

#[test]
fn a_plain_report_names_the_cycle_and_offers_the_option() {
    let bench = bench!();
    let run = bench.vakt("", bench.compile("g++ -g -w", &repository("tests/leaks/lost.cpp")));
    let cycles: Vec<_> = run.findings.iter().filter_map(|finding| finding["leak"].get("cycle")).collect();
    let [Value::Array(members)] = &cycles[..] else { panic!("{cycles:?}") };
    assert!(members.len() == 2 && members.contains(&"parent".into()) && members.contains(&"children[0]".into()));
    assert_eq!(run.stderr.matches("--track-leaks=yes").count(), 1, "{}", run.stderr);
    assert!(run.findings.iter().all(|finding| finding.get("lost").is_none()));
    assert!(bench.vakt("--track-leaks=yes --tool=addrcheck", "true").stderr.contains("use Memcheck"));
}

#[test]
fn leaks_are_told_apart_behind_wrappers_of_the_allocator() {
    let source = "#include <stdlib.h>\nstruct box { char *text; };\n\
        void *try_malloc(size_t size) { return malloc(size); }\n\
        void *checked_malloc(size_t size) { return try_malloc(size); }\n\
        void *xmalloc(size_t size) { return checked_malloc(size); }\n\
        void xfree(void *block) { free(block); }\n\
        void box_free(struct box *box) { xfree(box); }\n\
        void test_malloc(void) {\n    struct box *box = xmalloc(sizeof *box);\n    box->text = xmalloc(10);\n\
        box_free(box);\n}\n\
        void other(void) {\n    struct box *box = xmalloc(sizeof *box);\n    box->text = xmalloc(20);\n\
        xfree(box);\n}\nint main(void) { test_malloc(), other(); }\n";
    let bench = bench!();
    let run = bench.vakt("-q --track-leaks=yes", bench.build("gcc -g", "wrapped.c", source));
    let text = Vec::from_iter(run.stderr.split_whitespace()).join(" ");
    assert_has(&text, &["test_malloc allocated 10 bytes", "other allocated 20 bytes"]);
    assert_has(&text, &["lost here, in box_free, when", "16 | xfree(box); | ---------- lost here"]);
    assert_ne!(run.findings[0]["fingerprint"], run.findings[1]["fingerprint"]);
}

/// `tests/leaks/server.cpp`, running under Vakt where only this test can see it.
struct Server {
    bench: Bench,
    child: Child,
    prefix: String,
}

impl Server {
    fn start(options: &str) -> Self {
        let bench = bench!();
        let program = bench.compile("g++ -g", &repository("tests/leaks/server.cpp"));
        let prefix = format!("--vgdb-prefix={}", bench.path("").display());
        let mut command = bench.command(&bench.vakt);
        command.args([&prefix, "--json-file=records.json"]).args(options.split_whitespace()).arg(program);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Self { bench, child, prefix }
    }

    /// Each entry is two blocks of 100 bytes in all.
    fn add_entries(&mut self, count: u32) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{count}").unwrap();
        BufReader::new(self.child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    }

    fn run(&self, command: &str, words: &str) -> Run {
        self.bench
            .run(self.bench.command(&self.bench.vakt).args([command, &self.prefix]).args(words.split_whitespace()))
    }

    /// With one space between words.
    fn ask(&self, words: &str) -> String {
        let run = self.run("vgdb", words);
        assert_eq!(run.status, 0, "{run:?}");
        run.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.bench.path(name)).unwrap()
    }

    fn stop(&mut self) -> Vec<Value> {
        assert!(self.child.wait().unwrap().success());
        self.read("records.json").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is missing in:\n{text}"));
}

#[test]
fn owners_are_told_while_the_program_runs_and_at_its_exit() {
    for tool in ["memcheck", "massif"] {
        let mut server = Server::start(&format!("--tool={tool} --show-owners=yes"));
        server.add_entries(10);
        let expected = [
            "server 10,001,160 41 server.cpp:",
            "server.sessions[]->buffer 10,000,000\n",
            "scratch 5,000 1 local of main",
            "first (shared) 700 1",
            "also kept by second",
            "thread-local variables of thread 1 300 1",
        ];
        assert_has(&server.ask("owners"), &expected);
        server.add_entries(100);
        let expected = ["server 10,011,160 241 +10,000", "server.log->text 9,240 +8,400", "scratch 5,000 1 +0"];
        assert_has(&server.ask("owners"), &expected);
        if tool == "memcheck" {
            let leaks = server.ask("leak_check");
            assert!(
                leaks.contains("blocks in use\n") && leaks.contains("no leaks") && !leaks.contains("middle"),
                "{leaks}"
            );
            assert_has(&server.ask("leak_check heuristics none"), &["[leak]", "43 bytes held only by"]);
        }
        let records = server.stop();
        let owner = records.iter().find(|record| record["type"] == "owner").unwrap();
        assert_eq!((&owner["name"], &owner["bytes"]), (&"server".into(), &11_000.into()), "{records:?}");
        assert!(records.iter().all(|record| record["name"] != "first"));
    }
}

#[test]
fn massif_takes_snapshots_on_request_and_shows_a_small_steady_growth() {
    let mut server = Server::start("--tool=massif --massif-out-file=end.out");
    server.add_entries(500);
    assert_has(
        &server.ask("detailed_snapshot now.out -c snapshot -c all_snapshots all.out"),
        &["Now: 10,1", "now.out"],
    );
    assert_has(&server.read("now.out"), &["heap_tree=detailed", "open_sessions"]);
    assert_has(&server.read("massif.vgdb.out"), &["heap_tree=empty"]);
    assert_has(&server.read("all.out"), &["snapshot=10\n"]);
    assert_eq!(server.run("vgdb", "snapshot no/such/folder").status, 1);
    server.stop();

    let bench = &server.bench;
    let page = bench.run(bench.command(&bench.vakt).args(["report", "--format=json", "end.out"])).stdout;
    let page: Value = serde_json::from_str(&page).unwrap();
    let label = |band: &Value| band["label"].as_str().unwrap().to_owned();
    let bands = page["bands"].as_array().unwrap();
    assert!(label(&bands[0]).starts_with("open_sessions() (server.cpp:"), "{bands:?}");
    let growing: Vec<_> = bands.iter().filter(|band| band["grows"] == true).map(label).collect();
    assert!(!growing.is_empty() && growing.iter().all(|label| label.starts_with("remember() (")), "{bands:?}");
}

#[test]
fn callgrind_is_controlled_while_it_runs() {
    let mut server = Server::start("--tool=callgrind --callgrind-out-file=profile --instr-atstart=no");
    server.add_entries(1);
    assert_has(&server.run("callgrind_control", "-i on").stdout, &["PID ", "instrumentation: on"]);
    server.add_entries(7);
    assert_has(&server.run("callgrind_control", "--dump=first server").stdout, &["profile.1"]);
    assert_has(&server.read("profile.1"), &["Trigger: dump first", "remember", "calls=7 "]);
    server.add_entries(7);
    // The server may still be in the call that has answered.
    let status = (0..100).map(|_| server.ask("zero -c status -c status internal")).find(|it| it.contains("fgets\n"));
    assert_has(&status.expect("the server never waits for input"), &["thread 1: ", "events: Ir"]);
    server.ask("instrumentation off");
    server.add_entries(7);
    server.ask("dump");
    assert!(!server.read("profile.2").contains("remember"));
    assert_eq!(server.run("callgrind_control", "-z another").status, 1);
    server.stop();
}
