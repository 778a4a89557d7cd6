//! The programs of `tests/cases`, each with one known bug or none. Its README gives their form.

use crate::{Bench, Run, files_in, header, judge_all};
use serde_json::Value;
use std::cell::LazyCell;
use std::path::{Path, PathBuf};

const MARKERS: [(&str, &str); 5] =
    [("BUG", "stack"), ("ALLOCATED", "allocated"), ("FREED", "freed"), ("ORIGIN", "origin"), ("OTHER", "other")];

struct Case {
    path: PathBuf,
    text: String,
}

/// Every case must pass in each of its builds, in each mode that it names. `VAKT_ONLY` picks those whose path has it.
pub fn check(vakt: &Path) {
    let paths = files_in("tests/cases").into_iter().filter(|path| path.is_dir()).flat_map(files_in);
    let only = std::env::var("VAKT_ONLY").unwrap_or_default();
    let paths = paths.filter(|path| path.to_string_lossy().contains(&only));
    let read = |path: PathBuf| Case { text: std::fs::read_to_string(&path).expect("a case is text"), path };
    judge_all(&Vec::from_iter(paths.map(read)), |case| {
        case.header("builds").split(", ").find_map(|build| {
            let complaint = case.judge(&Bench::new(vakt), build)?;
            Some(format!("{} [{build}]: {complaint}", case.path.display()))
        })
    });
}

impl Case {
    fn header(&self, key: &str) -> &str {
        header(&self.text, key).unwrap_or_default()
    }

    fn words(&self, key: &str) -> impl Iterator<Item = &str> {
        self.header(key).split_whitespace()
    }

    /// The compiler for this language, and its flags.
    fn compiler(&self, build: &str) -> (String, String) {
        let (family, level) = build.split_once(' ').expect("a build is a compiler and a level");
        let is_cxx = self.path.extension().is_some_and(|extension| extension == "cpp");
        let (compiler, flags) = match (family, is_cxx) {
            ("rustc", _) => ("rustc", format!("--edition=2021 -Copt-level={}", &level[2..])),
            (_, false) => (family, format!("-std=gnu11 -w -pthread {level}")),
            _ => (if family == "gcc" { "g++" } else { "clang++" }, format!("-std=gnu++17 -w -pthread {level}")),
        };
        (compiler.to_owned(), format!("-g {flags} {}", self.header("flags")))
    }

    fn options(&self, mode: &str) -> String {
        let leaks = if ["helgrind", "drd"].contains(&mode) { "" } else { "--leak-check=full" };
        format!("{leaks} {}", self.header("options"))
    }

    fn run_compiled(&self, bench: &Bench, compiler: &str, flags: &str) -> Run {
        let driver = bench.vakt.with_file_name(if compiler.ends_with("++") { "vakt-c++" } else { "vakt-cc" });
        let mut build = bench.command(driver);
        build.env("VAKT_CC", compiler).env("VAKT_CXX", compiler).arg(&self.path).args(flags.split_whitespace());
        let built = bench.run(build.args(["-o", "checked"]));
        assert_eq!(built.status, 0, "{} does not compile:\n{}", self.path.display(), built.stderr);
        let mut command = bench.command(bench.path("checked"));
        command.env("ASAN_OPTIONS", "detect_stack_use_after_return=1");
        bench.run(command.env("VAKT_OPTIONS", format!("{} {}", bench.json_option(), self.options("compiled"))))
    }

    fn judge(&self, bench: &Bench, build: &str) -> Option<String> {
        let (compiler, flags) = self.compiler(build);
        let program = LazyCell::new(|| bench.compile(&format!("{compiler} {flags}"), &self.path));
        let native = (self.header("expect") == "clean").then(|| bench.native(&*program));
        // Memcheck makes all of SGCheck's checks by default, so a case that names both runs once.
        let is_due = |&mode: &&str| mode != "sgcheck" || self.words("modes").all(|named| named != "memcheck");
        self.words("modes").filter(is_due).find_map(|mode| {
            let run = match mode {
                "compiled" => self.run_compiled(bench, &compiler, &flags),
                _ => bench.vakt(&format!("--tool={mode} {}", self.options(mode)), &*program),
            };
            let passes = match &native {
                Some(native) => run.findings.is_empty() && (run.status, &run.stdout) == (native.status, &native.stdout),
                None => run.findings.iter().any(|finding| self.is_expected(finding)),
            };
            (!passes).then(|| format!("under {mode}: status {}\n{}{}", run.status, run.stdout, run.stderr))
        })
    }

    fn is_expected(&self, finding: &Value) -> bool {
        let has_field = |field: &str| {
            let (path, wanted) = field.split_once('=').expect("a field is path=value");
            let value = path.split('.').fold(finding, |value, key| &value[key]);
            value.as_str().map_or_else(|| value.to_string(), str::to_owned) == wanted
        };
        let has_places = |swapped: bool| {
            MARKERS.iter().all(|&(marker, field)| match (swapped, field) {
                (true, "stack") => self.is_marked(marker, &finding["other"]),
                (true, "other") => self.is_marked(marker, &finding["stack"]),
                _ => self.is_marked(marker, &finding[field]),
            })
        };
        self.header("expect").split(" or ").any(|kind| finding["kind"] == kind)
            && self.words("fields").all(has_field)
            && (has_places(false) || self.lines_marked("OTHER").next().is_some() && has_places(true))
    }

    fn lines_marked(&self, marker: &str) -> impl Iterator<Item = u64> {
        let has_marker = move |line: &str| {
            let words = Vec::from_iter(line.rsplit_once("// ").map_or("", |(_, comment)| comment).split(' '));
            words.iter().all(|&word| MARKERS.iter().any(|known| known.0 == word)) && words.contains(&marker)
        };
        (1..).zip(self.text.lines()).filter(move |(_, line)| has_marker(line)).map(|(number, _)| number)
    }

    /// Whether the stack's first frame in this file is at a line with the marker, if any line has it.
    fn is_marked(&self, marker: &str, stack: &Value) -> bool {
        let is_here = |frame: &&Value| frame["file"].as_str().is_some_and(|file| Path::new(file) == self.path);
        let line = stack.as_array().into_iter().flatten().find(is_here).and_then(|frame| frame["line"].as_u64());
        let marked: Vec<_> = self.lines_marked(marker).collect();
        marked.is_empty() || line.is_some_and(|line| marked.contains(&line))
    }
}
