//! Findings files under a large suite, many writers, kills and a full disk.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use vakt_testkit::{Bench, Run, bench};

const PROGRAM: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void overflow(void) {
    char *block = malloc(4);
    ((volatile char *)block)[4] = 1;
    free(block);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "forks")) {
        for (int child = 0; child < 8; child++)
            if (fork() == 0)
                overflow(), _exit(0);
        while (wait(NULL) > 0) {}
    } else if (!strcmp(argv[1], "execs")) {
        if (system("true") == 0)
            execlp("true", "true", NULL);
        return 1;
    } else {
        overflow();
        puts("ready");
        fflush(stdout);
        getchar();
    }
}
"#;

fn set_up() -> (Bench, PathBuf) {
    let bench = bench!();
    let program = bench.build("gcc -g", "program.c", PROGRAM);
    (bench, program)
}

fn vakt(bench: &Bench, words: &str) -> Run {
    bench.run(bench.command(&bench.vakt).args(words.split(' ')))
}

#[test]
fn many_processes_append_to_one_file() {
    let (bench, _) = set_up();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(vakt(&bench, "--json-file=all.json ./program forks").status, 0));
        }
    });
    let report = vakt(&bench, "report all.json");
    assert!(report.stdout.contains("seen 24 times") && report.stdout.ends_with("1 finding in 1 file.\n"), "{report:?}");
    assert_eq!(report.stderr, "");
}

#[test]
fn a_killed_run_keeps_its_findings_and_fails_the_job() {
    let (bench, program) = set_up();
    let mut command = Command::new(&bench.vakt);
    command.arg("--json-file=killed.json").arg(program).arg("waits").current_dir(bench.path(""));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(vakt(&bench, "report killed.json").stdout.contains("[heap-buffer-overflow]"));

    let job = vakt(&bench, "report --baseline=killed.json --error-exitcode=9 killed.json");
    assert!(job.status == 9 && job.stderr.contains("program waits` was killed"), "{job:?}");
    assert!(job.stdout.contains("No findings in 1 file (1 incomplete)"), "{job:?}");
}

#[test]
fn a_run_that_ends_in_another_program_is_whole() {
    let (bench, _) = set_up();
    for (folder, traced) in [("plain", "no"), ("traced", "yes")] {
        fs::create_dir(bench.path(folder)).unwrap();
        let options = format!("--leak-check=no --trace-children={traced} --json-file={folder}/%p.json");
        assert_eq!(vakt(&bench, &format!("{options} ./program execs")).status, 0);
        let job = vakt(&bench, &format!("report --error-exitcode=9 {folder}"));
        assert_eq!((job.status, job.stderr.as_str()), (0, ""));
    }
}

#[test]
fn a_full_disk_is_never_silent() {
    let (bench, _) = set_up();
    let run = vakt(&bench, "--json-file=/dev/full ./program waits");
    assert!(run.stderr.contains("cannot write the findings to /dev/full: No space left"), "{run:?}");
    assert!(run.stderr.contains("[heap-buffer-overflow]"));
    assert_eq!((run.status, run.stdout.as_str()), (74, "ready\n"));

    vakt(&bench, "--json-file=one.json ./program waits");
    assert_eq!(vakt(&bench, "report -o /dev/full one.json").status, 2);
}

#[test]
fn ten_thousand_files_merge() {
    let (bench, _) = set_up();
    vakt(&bench, "--json-file=one.json ./program waits");
    let one = fs::read_to_string(bench.path("one.json")).unwrap();
    fs::create_dir(bench.path("suite")).unwrap();
    for number in 0..10_000 {
        let bug = format!(r#""fingerprint":"{}-"#, number % 100);
        bench.write(&format!("suite/{number}.json"), one.replace(r#""fingerprint":""#, &bug));
    }
    let report = vakt(&bench, "report suite");
    assert_eq!(report.stdout.matches("seen 100 times").count(), 100);
    assert!(report.stdout.ends_with("100 findings in 10,000 files.\n") && report.stderr.is_empty());
}
