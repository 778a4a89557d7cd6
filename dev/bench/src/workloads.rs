//! The programs that are timed, and how one run is measured.

use crate::{Result, inputs};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads");
const GROUPING: &str =
    r#"group_by(.user)[] | {user: .[0].user, sum: map(.cents) | add, tags: [.[].tags | join("+")] | unique}"#;

/// Each with its size at scale 1, at which it takes about a second.
pub const PROGRAMS: &[(&str, usize)] = &[
    ("bzip2", 6_500_000),
    ("zstd", 3_500_000),
    ("sqlite", 140_000),
    ("python", 75),
    ("perl", 2_500_000),
    ("cc1", 28),
    ("jq", 21_000),
    ("float", 1300),
    ("stl", 22),
    ("threads", 60_000),
];
pub const STARTUP: &[(&str, usize)] = &[("true", 0), ("python-pass", 0), ("ls", 0)];
pub const COMPILED: &[(&str, usize)] =
    &[("malloc", 1800), ("strings", 3_000_000), ("float", 1800), ("stl", 22), ("mtmalloc", 8000)];

#[derive(Clone)]
pub struct Job {
    pub words: Vec<String>,
    pub input: PathBuf,
}

impl Job {
    pub fn new(words: &[&str]) -> Self {
        Self { words: words.iter().map(ToString::to_string).collect(), input: "/dev/null".into() }
    }

    pub fn under(&self, runner: &[String]) -> Self {
        Self { words: [runner, &self.words].concat(), input: self.input.clone() }
    }
}

pub struct Measurement {
    pub status: i32,
    pub output: Vec<u8>,
    pub errors: String,
    pub cpu_seconds: f64,
    pub peak_kib: f64,
}

pub struct BuildFolder {
    folder: TempDir,
    measure: String,
}

impl BuildFolder {
    pub fn new() -> Result<Self> {
        let mut folder = Self { folder: TempDir::new()?, measure: String::new() };
        folder.measure = folder.build("measure", ["gcc", "g++"], &[])?;
        Ok(folder)
    }

    /// With the first compiler if the source is C, and the second if it is C++.
    pub fn build(&self, name: &str, [c, cxx]: [&str; 2], flags: &[&str]) -> Result<String> {
        let (compiler, source) = if name == "stl" { (cxx, "stl.cpp".into()) } else { (c, format!("{name}.c")) };
        let program = tempfile::tempdir_in(&self.folder)?.keep().join(name);
        let vectors: &[&str] = if name == "float" { &["-O3", "-mavx2", "-mfma"] } else { &[] };
        let mut command = Command::new(compiler);
        command.current_dir(SOURCES).args(["-g", "-O2", "-pthread"]).args(vectors).args(flags);
        let built = command.arg(&source).arg("-lm").arg("-o").arg(&program).status()?.success();
        if built { Ok(program.display().to_string()) } else { Err(format!("{compiler} cannot build {source}").into()) }
    }

    fn write(&self, name: &str, contents: String) -> Result<PathBuf> {
        fs::write(self.folder.path().join(name), contents)?;
        Ok(self.folder.path().join(name))
    }

    pub fn job(&self, name: &str, size: usize) -> Result<Job> {
        let (source, count) = (|file: &str| format!("{SOURCES}/{file}"), size.to_string());
        let fed = |words: &[&str], input: String| Ok(Job { input: self.write(name, input)?, ..Job::new(words) });
        match name {
            "bzip2" => fed(&["bzip2", "-9"], inputs::text(size)),
            "zstd" => fed(&["zstd", "--single-thread", "-12", "-c"], inputs::text(size)),
            "perl" => fed(&["perl", &source("words.pl")], inputs::text(size)),
            "jq" => fed(&["jq", "-c", GROUPING], inputs::records(size)),
            "python" => Ok(Job::new(&["python3", "-S", &source("interpret.py"), &count])),
            "sqlite" => {
                let words =
                    ["sqlite3", "-bail", "-cmd", &format!("CREATE TABLE size AS SELECT {size} AS n"), ":memory:"];
                Ok(Job { input: source("orders.sql").into(), ..Job::new(&words) })
            }
            "cc1" => {
                let compiler = String::from_utf8(Command::new("gcc").arg("-print-prog-name=cc1").output()?.stdout)?;
                fed(&[compiler.trim(), "-quiet", "-nostdinc", "-O2", "-o", "-"], inputs::c_source(size))
            }
            "true" => Ok(Job::new(&["true"])),
            "python-pass" => Ok(Job::new(&["python3", "-c", "pass"])),
            "ls" => Ok(Job::new(&["ls", "-l", SOURCES])),
            _ => Ok(Job::new(&[&self.build(name, ["gcc", "g++"], &[])?, &count])),
        }
    }

    /// One cold run, in an empty home and a fixed environment.
    pub fn run(&self, job: &Job) -> Result<Measurement> {
        let home = tempfile::tempdir_in(&self.folder)?;
        let mut command = Command::new(&self.measure);
        command.arg("report").args(&job.words).current_dir(&home).stdin(File::open(&job.input)?).env_clear();
        command.env("HOME", home.path()).env("TMPDIR", home.path());
        command.envs([("PATH", "/usr/bin:/bin"), ("LC_ALL", "C"), ("PYTHONHASHSEED", "0"), ("PERL_HASH_SEED", "0")]);
        let output = command.output()?;
        let report = fs::read_to_string(home.path().join("report"))?;
        let [status, _, cpu, peak] = report.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("the run could not be measured".into());
        };
        let errors = String::from_utf8_lossy(&output.stderr).into_owned();
        Ok(Measurement {
            status: status.parse()?,
            output: output.stdout,
            errors,
            cpu_seconds: cpu.parse()?,
            peak_kib: peak.parse()?,
        })
    }
}
