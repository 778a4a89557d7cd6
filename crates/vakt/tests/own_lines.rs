//! Reports and profiles lead to the program's own lines, wherever its source and debug files are kept.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use vakt_testkit::{Bench, Run, bench};

const STALE: &str = "#include <stdlib.h>\nvoid bump(void) {\n    int *count = calloc(1, 4);\n    free(count);\n    \
                     ++*count;\n}\n";
const MAIN: &str = "void bump(void);\nint main(void) { bump(); }\n";

fn shell(bench: &Bench, script: &str) -> Run {
    let run = bench.run(bench.command("sh").args(["-ec", script]));
    assert_eq!(run.status, 0, "{script}: {}", run.stderr);
    run
}

const DEEP: &str = r#"#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>
struct Job { virtual ~Job() {} int id = 0; };
std::function<int()> counter() {
    int count = 1;
    return [&] { return count; };
}
int main() {
    auto *table = new std::map<int, std::vector<std::shared_ptr<Job>>>;
    (*table)[1].push_back(std::make_shared<Job>());
    Job *raw = (*table)[1][0].get();
    delete table;
    int sum = raw->id;
    Job *job = new Job;
    delete job;
    sum += job->id;
    std::string_view view = std::string(40, 'a') + "b";
    sum += view[0];
    sum += counter()();
    auto first = std::make_unique<Job>();
    auto second = std::move(first);
    return sum + first->id;
}
"#;

#[test]
fn unoptimised_cpp_is_told_at_its_own_lines() {
    let bench = bench!();
    let program = bench.build("g++ -std=c++17 -g", "deep.cpp", DEEP);
    let text = bench.vakt("-q", &program).stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in [
        "delete table; | ------------ 2. freed here, when the map was destroyed",
        "delete job; | ---------- 2. deleted here",
        "the std::string is a temporary",
        "the lambda captured count by reference",
        "first was moved from on line 25",
    ] {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
    let counted = bench.vakt("-q --num-callers=12", &program);
    assert!(counted.findings[0]["freed"].as_array().unwrap().iter().all(|frame| frame["function"] != "main"));
}

const TAIL_CALLS: &str = r#"#include <stdlib.h>
#include <string.h>
#define APART __attribute__((noinline))
volatile size_t seen;
APART size_t width(const char *text) { return strlen(text); }
APART void release(char *text) { seen++; free(text); }
APART void finish(char *text) { seen += 2; release(text); }
int main(void) {
    char *text = strdup("visitor");
    finish(text);
    seen = width(text);
    return 0;
}
"#;

#[test]
fn a_function_that_ended_with_a_jump_is_still_named() {
    for compiler in ["gcc -g -O2", "clang -g -O2 -fno-plt"] {
        let bench = bench!();
        let program = bench.build(compiler, "tail.c", TAIL_CALLS);
        let run = bench.vakt("-q", &program);
        assert!(run.stderr.contains("strlen, called by width,"), "{compiler}: {}", run.stderr);
        let freed = run.findings[0]["freed"].as_array().unwrap();
        let calls = Vec::from_iter(freed[1..].iter().map(|frame| (frame["line"].as_u64(), frame["tail_call"] == true)));
        assert_eq!(calls, [(Some(6), true), (Some(7), true), (Some(10), false)], "{compiler}");
        // Suppressions are written from the classic style, and match only what is on the stack.
        let classic = bench.vakt("-q --report-style=classic", &program).stderr;
        assert!(!classic.contains(": release (") && classic.contains(": main ("), "{classic}");
    }
}

const EVERYDAY: &str = r#"#include <algorithm>
#include <memory>
#include <string>
#include <vector>
struct Order { int id; bool express; Order() : id(1) {} };
struct Config {
    std::string path = "/etc/shop/settings-for-the-shop.conf";
};
Order *find(int) { return nullptr; }
int main() {
    int sum = 0;
    auto order = std::make_unique<Order>();
    if (order->express) sum++;
    const char *path = Config().path.c_str();
    sum += path[0];
    std::vector<int> totals, ids{1, 2};
    totals.reserve(4);
    if (totals[2] > 0) sum++;
    auto found = std::find(ids.begin(), ids.end(), 3);
    sum += *found;
    return sum + find(3)->id;
}
"#;

#[test]
fn everyday_cpp_mistakes_get_true_causes() {
    let bench = bench!();
    let run = bench.vakt("-q", bench.build("g++ -std=c++17 -g", "everyday.cpp", EVERYDAY));
    let text = Vec::from_iter(run.stderr.split_whitespace()).join(" ");
    for words in [
        "depends on order->express",
        "the Config is a temporary",
        "neither [] nor reserve adds an element",
        "found is at the end of ids",
        "`find(3)` gave null",
    ] {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
    assert_eq!(run.findings.len(), 5, "{text}");
}

#[test]
fn one_mistake_is_one_report_and_one_entry_of_a_baseline() {
    let bench = bench!();
    let mean = "#include <stdio.h>\nint main(void) {\n    int sum;\n    printf(\"%f\\n\", sum / 5.0);\n}\n";
    let both = format!("{STALE}{MAIN}");
    for (compiler, source) in [("gcc -w", mean), ("gcc -w -g", mean), ("gcc -w -g", &both)] {
        let program = bench.build(compiler, "one.c", source);
        let run = bench.vakt("-q", &program);
        assert_eq!(run.findings.len(), 1, "{compiler}: {}", run.stderr);
        bench.write("known.json", format!("{}\n", run.findings[0]));
        assert_eq!(bench.vakt("-q --baseline=known.json", &program).stderr, "");
    }
}

#[test]
fn a_profile_charges_a_copy_to_the_line_that_makes_it() {
    let source = "#include <string>\n#include <vector>\n\
        static bool known(std::vector<std::string> keys) { return keys.back().empty(); }\nint main() {\n\
        std::vector<std::string> keys(200, std::string(40, 'k'));\n    int found = 0;\n\
        for (int round = 0; round < 200; round++)\n        found += known(keys);\n    return found;\n}\n";
    let bench = bench!();
    let program = bench.build("g++ -g -O2", "hot.cpp", source);
    let at_exit = bench.vakt("--tool=callgrind --callgrind-out-file=out", &program).stderr;
    let from_file = bench.run(bench.command(&bench.vakt).args(["report", "out"])).stdout;
    for text in [at_exit, from_file] {
        let first = text.lines().skip_while(|line| !line.contains("your line")).nth(1);
        assert!(first.is_some_and(|line| line.ends_with("hot.cpp:8")), "{text}");
    }
}

#[test]
fn source_is_found_where_it_has_moved() {
    let bench = bench!();
    let program = bench.build("gcc -g -w", "stale.c", &format!("{STALE}{MAIN}"));
    shell(&bench, "mkdir elsewhere; mv stale.c elsewhere");
    assert!(bench.vakt("-q", &program).stderr.contains("was not found here"));
    let text = bench
        .vakt(&format!("-q --source-map=/=/nowhere --source-map={}=elsewhere", bench.path("").display()), &program)
        .stderr;
    assert!(text.contains("++*count;") && text.contains("--> elsewhere/stale.c:5"), "{text}");
}

/// Serves files by their paths on this machine's loopback. Gives its URL, and the paths that were asked for.
fn serve(files: Vec<(String, Vec<u8>)>) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, asked) = (format!("http://{}/", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let log = asked.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head =
                Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
            let path = head[0].split(' ').nth(1).unwrap().to_owned();
            let file = files.iter().find(|file| file.0 == path);
            let (status, body) = file.map_or(("404 Not Found", &[][..]), |file| ("200 OK", &file.1[..]));
            log.lock().unwrap().push(path);
            _ = write!(stream, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
            _ = stream.write_all(body);
        }
    });
    (url, asked)
}

#[test]
fn debug_files_come_from_a_server_once() {
    let bench = bench!();
    bench.write("stale.c", STALE);
    bench.write("main.c", MAIN);
    shell(
        &bench,
        "gcc -g -w -shared -fPIC stale.c -o libstale.so -Wl,--build-id=0xaa11
         gcc -g main.c ./libstale.so -o program -Wl,--build-id=0xbb22
         for file in libstale.so program; do objcopy --only-keep-debug $file $file.debug; strip $file; done",
    );
    let file = |id: &str, name: &str| (format!("/buildid/{id}/debuginfo"), fs::read(bench.path(name)).unwrap());
    let lines = |urls: &str, cache: &str, option: &str| {
        let mut command = bench.command(&bench.vakt);
        command.env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_CACHE_PATH", cache).env("no_proxy", "*");
        let run = bench.run(command.args([&bench.json_option(), option, "./program"]));
        [0, 1].map(|depth| run.findings[0]["stack"][depth]["line"].as_u64())
    };
    let (good, asked) = serve(vec![file("aa11", "libstale.so.debug"), file("bb22", "program.debug")]);
    // This one gives the file of another build.
    let (wrong, asked_in_vain) = serve(vec![file("aa11", "program.debug")]);

    assert_eq!(lines(&good, "cache", "--enable-debuginfod=no"), [None; 2]);
    assert!(asked.lock().unwrap().is_empty());
    for _ in 0..2 {
        assert_eq!(lines(&wrong, "empty", "-q"), [None; 2]);
        assert_eq!(lines(&format!("{wrong} {good}"), "cache", "-q"), [Some(5), Some(2)]);
    }
    assert_eq!([asked, asked_in_vain].map(|paths| paths.lock().unwrap().len()), [2, 4]);
}
