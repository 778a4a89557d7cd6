//! Builds small programs and runs them under Vakt, for the end-to-end tests. Anything that goes wrong is a panic.
#![forbid(unsafe_code)]

pub mod cases;
mod random;

pub use random::Random;

use serde_json::Value;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use tempfile::TempDir;

const SECONDS_ALLOWED: &str = "300";

/// A [`Bench`] for the `vakt` that cargo built for this test.
#[macro_export]
macro_rules! bench {
    () => {
        $crate::Bench::new(env!("CARGO_BIN_EXE_vakt"))
    };
}

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in the repository").join(path)
}

/// The files of a folder in the repository, in order.
pub fn files_in(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(repository("").join(folder)).expect("the folder exists");
    let mut files: Vec<_> = entries.map(|entry| entry.expect("the folder can be read").path()).collect();
    files.sort();
    files
}

/// The value of a `// key: value` line.
pub fn header<'a>(source: &'a str, key: &str) -> Option<&'a str> {
    source.lines().find_map(|line| line.strip_prefix("// ")?.strip_prefix(key)?.strip_prefix(": "))
}

/// A browser that runs with no display. Ubuntu packages none, and there a test that needs one is said to be skipped.
pub fn browser() -> Option<&'static str> {
    let runs = |name: &&str| Command::new(name).arg("--version").output().is_ok_and(|run| run.status.success());
    let browser = ["google-chrome", "chromium"].into_iter().find(runs);
    if browser.is_none() {
        say_skipped(&format!(
            "{}: neither Chrome nor Chromium is installed",
            std::thread::current().name().unwrap_or("a test")
        ));
    }
    browser
}

/// Whether the kernel lists this feature for the processor.
pub fn processor_has(feature: &str) -> bool {
    fs::read_to_string("/proc/cpuinfo").expect("/proc is mounted").split_whitespace().any(|word| word == feature)
}

/// Says that a test was left out, past the harness's capture of output.
pub fn say_skipped(reason: &str) {
    _ = std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED {reason}\n").as_bytes());
}

/// Judges the items on all processors, and fails with every complaint.
pub fn judge_all<T: Sync>(items: &[T], complaint: impl Fn(&T) -> Option<String> + Sync) {
    assert!(!items.is_empty(), "there is nothing to judge");
    let next = AtomicUsize::new(0);
    let work = || {
        let mine = std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed)));
        mine.filter_map(&complaint).collect::<Vec<_>>()
    };
    let complaints: Vec<_> = std::thread::scope(|scope| {
        let workers = std::thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a judge panicked")).collect()
    });
    assert!(complaints.is_empty(), "{} of {} failed:\n{}", complaints.len(), items.len(), complaints.join("\n"));
}

#[derive(Debug)]
pub struct Run {
    /// As a shell has it: 128 and more for a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub findings: Vec<Value>,
    /// The kinds of check that the verdict admits it left out.
    pub unchecked: Vec<String>,
}

impl Run {
    pub fn kinds(&self) -> Vec<&str> {
        self.findings.iter().filter_map(|finding| finding["kind"].as_str()).collect()
    }
}

/// An empty folder in which to build and run.
pub struct Bench {
    pub vakt: PathBuf,
    folder: TempDir,
}

impl Bench {
    pub fn new(vakt: impl Into<PathBuf>) -> Self {
        Self { vakt: vakt.into(), folder: TempDir::new().expect("a temporary folder") }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).expect("the folder is writable");
        self.path(name)
    }

    /// A command that runs in the folder, for a limited time, with none of the user's options.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", SECONDS_ALLOWED]).arg(program).current_dir(self.folder.path());
        command.stdin(Stdio::null()).env_remove("VALGRIND_OPTS").env_remove("VAKT_OPTIONS").env("LC_ALL", "C.UTF-8");
        command
    }

    /// Runs a command, and takes the findings that it left in [`json_option`](Self::json_option)'s file.
    pub fn run(&self, command: &mut Command) -> Run {
        let output = command.output().expect("the command starts");
        let lines = fs::read_to_string(self.path("findings.json")).unwrap_or_default();
        _ = fs::remove_file(self.path("findings.json"));
        let records = lines.lines().map(|line| serde_json::from_str::<Value>(line).expect("a line of JSON"));
        let gaps = records.clone().flat_map(|record| record["unchecked"].as_array().cloned().unwrap_or_default());
        Run {
            unchecked: gaps.filter_map(|gap| Some(gap["what"].as_str()?.to_owned())).collect(),
            status: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap_or(0)),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            findings: records.filter(|record| record["type"] == "finding").collect(),
        }
    }

    pub fn json_option(&self) -> String {
        format!("--json-file={}", self.path("findings.json").display())
    }

    /// `compiler` is a command with its flags, separated by spaces. The program is named after the source.
    pub fn compile(&self, compiler: &str, source: &Path) -> PathBuf {
        let program = self.folder.path().join(source.file_stem().expect("the source has a name"));
        let mut words = compiler.split_whitespace();
        let mut command = self.command(words.next().expect("a compiler"));
        let run = self.run(command.arg(source).args(words).arg("-o").arg(&program));
        assert_eq!(run.status, 0, "{} does not compile:\n{}", source.display(), run.stderr);
        program
    }

    /// Writes a source file and compiles it.
    pub fn build(&self, compiler: &str, name: &str, source: &str) -> PathBuf {
        self.compile(compiler, &self.write(name, source))
    }

    pub fn native(&self, program: impl AsRef<OsStr>) -> Run {
        self.run(&mut self.command(program))
    }

    /// Runs a program under `vakt` with options that are separated by spaces.
    pub fn vakt(&self, options: &str, program: impl AsRef<OsStr>) -> Run {
        self.run(self.command(&self.vakt).arg(self.json_option()).args(options.split_whitespace()).arg(program))
    }
}
