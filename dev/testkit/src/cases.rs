//! The programs of `tests/cases`, each with one known bug or none. Its README gives their form.

use crate::{Bench, Run, files_in, header, judge_all};
use serde_json::Value;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const MARKERS: [(&str, &str); 5] =
    [("BUG", "stack"), ("ALLOCATED", "allocated"), ("FREED", "freed"), ("ORIGIN", "origin"), ("OTHER", "other")];

/// What has become of a case's source since it was compiled. No verdict may depend on that.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Present,
    Edited,
    Absent,
}

struct Case {
    path: PathBuf,
    text: String,
}

/// Every case must pass in each of its builds, in each mode that it names. `VAKT_ONLY` picks those whose path has one
/// of its words, and `VAKT_WITHOUT` leaves out the modes that it names.
pub fn check(vakt: &Path) {
    let paths = files_in("tests/cases").into_iter().filter(|path| path.is_dir()).flat_map(files_in);
    let only = std::env::var("VAKT_ONLY").unwrap_or_default();
    let paths = paths.filter(|path| only.split(' ').any(|word| path.to_string_lossy().contains(word)));
    let read = |path: PathBuf| Case { text: std::fs::read_to_string(&path).expect("a case is text"), path };
    judge_all(&Vec::from_iter(paths.map(read)), |case| {
        case.header("builds").split(", ").find_map(|build| {
            let complaint = case.judge(&Bench::new(vakt), build)?;
            Some(format!("{} [{build}]: {complaint}", case.path.display()))
        })
    });
}

fn is_about_threads(mode: &str) -> bool {
    ["helgrind", "drd", "tsan"].contains(&mode)
}

fn fingerprints(run: &Run) -> BTreeSet<Option<&str>> {
    run.findings.iter().map(|finding| finding["fingerprint"].as_str()).collect()
}

impl Case {
    fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).expect("a case has a name")
    }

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
        let leaks = if is_about_threads(mode) { "" } else { "--leak-check=full" };
        format!("{leaks} {}", self.header("options"))
    }

    fn build_checked(&self, bench: &Bench, compiler: &str, flags: &str, source: &Path, name: &str) -> PathBuf {
        let driver = bench.vakt.with_file_name(if compiler.ends_with("++") { "vakt-c++" } else { "vakt-cc" });
        let mut build = bench.command(driver);
        build.env("VAKT_CC", compiler).env("VAKT_CXX", compiler).arg(source).args(flags.split_whitespace());
        let built = bench.run(build.args(["-o", name]));
        assert_eq!(built.status, 0, "{} does not compile:\n{}", self.path.display(), built.stderr);
        bench.path(name)
    }

    fn run(&self, bench: &Bench, mode: &str, program: &Path) -> Run {
        if !["compiled", "tsan"].contains(&mode) {
            return bench.vakt(&format!("--tool={mode} {}", self.options(mode)), program);
        }
        let mut command = bench.command(program);
        command.env("ASAN_OPTIONS", "detect_stack_use_after_return=1");
        bench.run(command.env("VAKT_OPTIONS", format!("{} {}", bench.json_option(), self.options(mode))))
    }

    fn judge(&self, bench: &Bench, build: &str) -> Option<String> {
        let (compiler, flags) = self.compiler(build);
        let source = bench.write(self.name(), &self.text);
        let plain = LazyCell::new(|| bench.compile(&format!("{compiler} {flags}"), &source));
        let checked = LazyCell::new(|| self.build_checked(bench, &compiler, &flags, &source, "checked"));
        let threads = LazyCell::new(|| {
            self.build_checked(bench, &compiler, &format!("{flags} -fsanitize=thread"), &source, "threads")
        });
        let native = (self.header("expect") == "clean").then(|| bench.native(&*plain));
        let run = |mode: &str| match mode {
            "compiled" => self.run(bench, mode, &checked),
            "tsan" => self.run(bench, mode, &threads),
            _ => self.run(bench, mode, &plain),
        };
        let complain = |mode: &str, state: Source, run: &Run, why: &str| {
            format!("under {mode}, source {state:?}: {why}; status {}\n{}{}", run.status, run.stdout, run.stderr)
        };
        // Memcheck makes all of SGCheck's checks by default, so a case that names both runs once.
        let is_due = |&mode: &&str| mode != "sgcheck" || self.words("modes").all(|named| named != "memcheck");
        let (mut runs, unwanted) = (Vec::new(), std::env::var("VAKT_WITHOUT").unwrap_or_default());
        for mode in self.words("modes").filter(is_due).filter(|mode| !unwanted.contains(mode)) {
            let run = run(mode);
            if let Some(why) = self.fault(&run, native.as_ref(), Source::Present) {
                return Some(complain(mode, Source::Present, &run, why));
            }
            runs.push((mode, run));
        }
        // Of the checkers of memory and of those of threads, the first stands for the rest.
        runs.sort_by_key(|(mode, _)| is_about_threads(mode));
        runs.dedup_by_key(|(mode, _)| is_about_threads(mode));
        [Source::Edited, Source::Absent].into_iter().find_map(|state| {
            match state {
                Source::Edited => _ = bench.write(self.name(), Vec::from_iter(self.text.lines().rev()).join("\n")),
                _ => std::fs::remove_file(&source).expect("the source was there"),
            }
            runs.iter().find_map(|(mode, first)| {
                let again = run(mode);
                let is_changed = !is_about_threads(mode) && fingerprints(&again) != fingerprints(first);
                let why = self.fault(&again, native.as_ref(), state).or(is_changed.then_some("other fingerprints"))?;
                Some(complain(mode, state, &again, why))
            })
        })
    }

    /// What is wrong with a run. A clean case comes with its `native` one.
    fn fault(&self, run: &Run, native: Option<&Run>, source: Source) -> Option<&'static str> {
        if let Some(native) = native {
            let is_same = (run.status, &run.stdout) == (native.status, &native.stdout);
            return if run.findings.is_empty() {
                (!is_same).then_some("not as natively")
            } else {
                Some("a false alarm")
            };
        }
        // The source words a report, so it may add fields.
        let is_it =
            |finding: &Value| self.is_expected(finding) && (source != Source::Present || self.has_fields(finding));
        let is_allowed =
            |finding: &Value| self.is_expected(finding) || self.words("also").any(|it| finding["kind"] == it);
        match run.findings.iter().any(is_it) {
            true => (!run.findings.iter().all(is_allowed)).then_some("a second finding"),
            // A lone store may be an atomic's, for all that a binary says. Then the verdict must admit its doubt.
            false
                if source != Source::Present
                    && run.findings.is_empty()
                    && run.unchecked.iter().any(|it| it == "races") =>
            {
                None
            }
            false => Some("missed"),
        }
    }

    fn has_fields(&self, finding: &Value) -> bool {
        self.words("fields").all(|field| {
            let (path, wanted) = field.split_once('=').expect("a field is path=value");
            let value = path.split('.').fold(finding, |value, key| &value[key]);
            value.as_str().map_or_else(|| value.to_string(), str::to_owned) == wanted
        })
    }

    fn is_expected(&self, finding: &Value) -> bool {
        let has_places = |swapped: bool| {
            MARKERS.iter().all(|&(marker, field)| match (swapped, field) {
                (true, "stack") => self.is_marked(marker, &finding["other"]),
                (true, "other") => self.is_marked(marker, &finding["stack"]),
                _ => self.is_marked(marker, &finding[field]),
            })
        };
        self.header("expect").split(" or ").any(|kind| finding["kind"] == kind)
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
        let is_here =
            |frame: &&Value| frame["file"].as_str().is_some_and(|file| Path::new(file).ends_with(self.name()));
        let line = stack.as_array().into_iter().flatten().find(is_here).and_then(|frame| frame["line"].as_u64());
        let marked: Vec<_> = self.lines_marked(marker).collect();
        marked.is_empty() || line.is_some_and(|line| marked.contains(&line))
    }
}
