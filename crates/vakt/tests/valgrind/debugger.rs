use crate::{assert_in_order, link};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use vakt_testkit::{Bench, Run, bench, repository};

/// A checked program that only this test's `vgdb` can see.
struct Scene {
    bench: Bench,
    program: PathBuf,
    prefix: String,
}

impl Scene {
    fn new() -> Self {
        let bench = bench!();
        let program = bench.compile("gcc -g -pthread", &repository("tests/debugger/program.c"));
        link(&bench, "vgdb");
        Self { prefix: format!("--vgdb-prefix={}", bench.path("").display()), program, bench }
    }

    fn start(&self, options: &str, words: &[&str]) -> Child {
        let mut command = self.bench.command(&self.bench.vakt);
        command.args([&self.prefix, "--log-file=log"]).args(options.split_whitespace()).arg(&self.program).args(words);
        command.stdout(Stdio::piped()).spawn().unwrap()
    }

    /// Starts the program's endless loop, and waits until it is in it.
    fn start_waiting(&self, how: &str) -> Child {
        let mut child = self.start("", &[how]);
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        child
    }

    fn gdb_command(&self, target: &str, script: &str) -> Command {
        self.bench.write("script", format!("set sysroot /\nset remotetimeout 100\ntarget remote {target}\n{script}"));
        let mut command = self.bench.command("sh");
        command.args(["-c", "exec gdb -nx -batch -x script program 2>&1"]);
        command
    }

    fn gdb(&self, script: &str) -> String {
        self.bench.run(&mut self.gdb_command(&format!("| bin/vgdb --wait=100 {}", self.prefix), script)).stdout
    }

    fn vgdb(&self, words: &str) -> Run {
        self.bench.run(self.bench.command("bin/vgdb").arg(&self.prefix).args(words.split_whitespace()))
    }
}

#[test]
fn a_stop_names_the_sort_of_its_breakpoint() {
    let scene = Scene::new();
    let child = scene.start("--vgdb-error=0", &[]);
    let output = scene.gdb(
        "set breakpoint always-inserted on\nbreak main\nhbreak twice\n\
         continue\nmaint packet ?\ncontinue\nmaint packet ?\nmaint packet Z9,0,1\nkill\n",
    );
    assert_in_order(&output, &["Breakpoint 1, main", "swbreak:", "Breakpoint 2, twice", "hwbreak:", "received: \"\""]);
    child.wait_with_output().unwrap();
}

#[test]
fn the_program_waits_at_its_start_and_its_exit_when_asked() {
    let scene = Scene::new();
    let child = scene.start("--vgdb-stop-at=startup,exit", &[]);
    let output = scene.gdb("backtrace\ncontinue\ncontinue\nbacktrace\ncontinue\n");
    assert_in_order(&output, &["_start (", "_exit (", "exited with code 03"]);
    child.wait_with_output().unwrap();
}

#[test]
fn gdb_breaks_steps_watches_and_stops_at_findings() {
    let scene = Scene::new();
    let child = scene.start("--vgdb-error=0", &[]);
    let output = scene.gdb(
        "break twice\ncontinue\nbacktrace\nset var number = 50\nfinish\nnext\ndelete\nprint twice(counter)\ninfo sharedlibrary\n\
         set $xmm1.v4_int32[2] = 9\nstepi\nprint $xmm1.v4_int32[2]\n\
         watch text[3]\ncontinue\ndelete\nwatch from_thread\ncontinue\ninfo threads\ndelete\n\
         continue\nrwatch counter\ncontinue\ndelete\ncontinue\nbacktrace\nnext\ncontinue\n",
    );
    assert_in_order(
        &output,
        &[
            "Breakpoint 1, twice (number=21)",
            "in main (",
            "Value returned is $1 = 100",
            "$2 = 200",
            "libc.so.6",
            "$3 = 9",
            "New value = 120 'x'",
            "New value = 5",
            "(tid 1)",
            "* 2",
            "received signal SIGUSR1",
            "Value = 100",
            "on_signal",
            "received signal SIGTRAP",
            "// The error.",
            "checkpoint();",
            "exited with code 03",
        ],
    );
    let end = child.wait_with_output().unwrap();
    assert_eq!((end.status.code(), &end.stdout[..]), (Some(3), &b"counter 110\n"[..]));
}

#[test]
fn gdb_runs_every_monitor_command() {
    let scene = Scene::new();
    let mut child = scene.start("--vgdb-error=1 --track-fds=yes", &[]);
    // A debugger that came sooner would stop the program short of its error.
    while !std::fs::read_to_string(scene.bench.path("log")).is_ok_and(|log| log.contains("Waiting for a debugger")) {
        assert!(child.try_wait().unwrap().is_none(), "the program did not wait");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let on_kept = |command: &str, length: u8| format!("eval \"monitor {command} %p {length}\", kept");
    let script = [
        ("monitor help".into(), "who_points_at ADDRESS"),
        ("monitor v.info last_error".into(), "Invalid write of size 1"),
        ("monitor v.info all_errors".into(), "1 errors in this context"),
        ("monitor v.i n_errs_found here".into(), "n_errs_found 1 n_errs_shown 1 (vgdb-error 1) here"),
        ("monitor v.info scheduler".into(), "main (program.c:"),
        ("monitor v.info open_fds".into(), "FILE DESCRIPTORS:"),
        ("eval \"monitor v.info location %p\", &text[2]".into(), "2 bytes inside data symbol \"text\""),
        (on_kept("get_vbits", 11), "00ffffff ffffffff ffff__\n"),
        (on_kept("xb", 2), ":\t0x61\t"),
        (on_kept("check_memory defined", 2), "not defined"),
        (on_kept("make_memory defined", 2), ""),
        (on_kept("check_memory defined", 2), "len 2 defined"),
        (on_kept("check_memory addressable", 11), "not addressable"),
        (on_kept("who_points_at", 1), "inside data symbol \"kept\""),
        (
            "monitor leak_check full definiteleak".into(),
            "77 (+77) bytes in 1 (+1) blocks are definitely lost in loss record 2",
        ),
        ("monitor block_list 2".into(), "[77]"),
        ("monitor l f r a".into(), "10 bytes in 1 blocks are still reachable"),
        ("monitor block_list 99".into(), "has no loss record 99"),
        ("monitor get_vbits x".into(), "the address must be a number"),
        ("monitor v.set vgdb-error 5".into(), "from 1 to 5"),
        ("monitor v.clo --vgdb-error=6".into(), "from 5 to 6"),
        ("monitor v.wait 1".into(), ""),
        ("detach".into(), "detached"),
    ];
    let (commands, expected): (Vec<String>, Vec<&str>) = script.into_iter().unzip();
    assert_in_order(&scene.gdb(&commands.join("\n")), &expected);
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

#[test]
fn a_running_program_can_be_attached_to_and_interrupted() {
    for how in ["spin", "sleep"] {
        let scene = Scene::new();
        let mut child = scene.start_waiting(how);
        let interrupt = "shell (sleep 1; kill -INT $PPID) &\ncontinue";
        let output = scene.gdb(&format!("backtrace\n{interrupt}\nset var is_released = 1\ncontinue\n"));
        assert_in_order(&output, &["main (", "received signal SIGINT", "exited with code 04"]);
        assert_eq!(child.wait().unwrap().code(), Some(4));
    }
}

#[test]
fn vgdb_lists_sends_commands_and_takes_a_port() {
    let scene = Scene::new();
    assert_in_order(&scene.vgdb("v.wait").stderr, &["no program of yours"]);
    let mut child = scene.start_waiting("sleep");
    assert_in_order(&scene.vgdb("-l").stdout, &["use --pid=", "program sleep\n"]);
    let run = scene.vgdb("v.info n_errs_found -c leak_check summary");
    assert_in_order(&run.stdout, &["n_errs_found 0", "LEAK SUMMARY"]);
    assert_eq!((run.status, scene.vgdb("nonsense").status, scene.vgdb("--multi").status), (0, 1, 1));

    let mut relay =
        scene.bench.command("bin/vgdb").args([&scene.prefix, "--port=0"]).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(relay.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let target = format!("127.0.0.1:{}", line.split(' ').nth(3).unwrap());
    assert_in_order(&scene.bench.run(&mut scene.gdb_command(&target, "backtrace\ndetach")).stdout, &["main ("]);
    assert!(relay.wait().unwrap().success());
    assert_eq!(scene.vgdb("v.kill").status, 0);
    assert!(!child.wait().unwrap().success());
}

#[test]
fn the_gdb_option_opens_gdb_at_the_first_error_or_crash() {
    let scene = Scene::new();
    let bench = &scene.bench;
    let debug = |program: &PathBuf| {
        let input = std::fs::File::open(bench.write("input", "backtrace\ncontinue\n")).unwrap();
        bench.run(bench.command(&bench.vakt).args(["--gdb", &scene.prefix]).arg(program).stdin(input))
    };
    let run = debug(&scene.program);
    assert_in_order(&run.stdout, &["// The error.", "#0", "main (", "exited with code 03"]);
    assert_eq!(run.status, 3);
    let run = debug(&bench.build("gcc -g", "ends.c", "#include <stdlib.h>\nint main(void) { abort(); }"));
    assert_in_order(&run.stdout, &["abort ()", "ends.c:2", "terminated with signal SIGABRT"]);
    assert_eq!(run.status, 134);
    let source =
        "#include <stdlib.h>\n#include <unistd.h>\nint main(void) {\n    int mine = close(-1);\n    free(&mine);\n}";
    let input = std::fs::File::open(bench.write("input", "print mine\nprint errno\ncontinue\n")).unwrap();
    let program = bench.build("gcc -g -w", "frees.c", source);
    let run = bench.run(bench.command(&bench.vakt).args(["--gdb", &scene.prefix]).arg(program).stdin(input));
    assert_in_order(&run.stdout, &["frees.c:5", "$1 = -1", "$2 = 9"]);
    let run = debug(&"true".into());
    assert_eq!((run.status, run.stdout.as_str()), (0, ""));
}
