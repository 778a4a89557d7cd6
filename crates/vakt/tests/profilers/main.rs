//! The five profilers, on programs whose costs are known, and their files in the hands of their readers.

mod calls;
mod counts;
mod memory;
mod readers;
mod views;

use std::path::{Path, PathBuf};
use vakt_profiles::Profile;
use vakt_profiles::costs::{Costs, Totals};
use vakt_testkit::{Bench, Run, bench, repository};

const TOOLS: [&str; 5] = ["massif", "dhat", "cachegrind", "callgrind", "bbv"];
const SIMULATION: &str = "--cache-sim=yes --branch-sim=yes --I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64";

/// One of the programs in `tests/profilers`, built.
struct Program {
    bench: Bench,
    path: PathBuf,
}

impl Program {
    fn new(name: &str) -> Self {
        let compiler = match name.rsplit_once('.') {
            Some((_, "s")) => "gcc -g -nostdlib -static",
            Some((_, "cpp")) => "g++ -g -pthread",
            _ => "gcc -g -pthread -fno-builtin",
        };
        Self::built_with(compiler, name)
    }

    fn built_with(compiler: &str, name: &str) -> Self {
        let bench = bench!();
        Self { path: bench.compile(compiler, &repository("tests/profilers").join(name)), bench }
    }

    /// The profile goes to `out`.
    fn run(&self, tool: &str, options: &str) -> Run {
        let run = self.bench.vakt(&format!("--tool={tool} {} {options}", out_file(tool, "out")), &self.path);
        assert_eq!(run.status, 0, "{}", run.stderr);
        run
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.bench.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    fn read(&self, name: impl AsRef<Path>) -> Profile {
        let text = self.text(name.as_ref().to_str().unwrap());
        Profile::read(&text).expect("a profile").expect("a whole profile")
    }

    fn costs_in(&self, name: &str) -> Costs {
        let Profile::Costs(costs) = self.read(name) else { panic!("{name} has no costs") };
        costs
    }

    fn costs(&self, tool: &str, options: &str) -> Costs {
        self.run(tool, options);
        self.costs_in("out")
    }

    /// Runs another program in the folder. Its arguments are separated by spaces.
    fn try_other(&self, program: impl AsRef<Path>, arguments: &str) -> Run {
        self.bench.run(self.bench.command(program.as_ref()).args(arguments.split_whitespace()))
    }

    fn other(&self, program: impl AsRef<Path>, arguments: &str) -> Run {
        let run = self.try_other(program, arguments);
        assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
        run
    }

    fn report(&self, arguments: &str) -> String {
        self.other(&self.bench.vakt, &format!("report {arguments}")).stdout
    }
}

fn out_file(tool: &str, name: &str) -> String {
    format!("--{}-out-file={name}", if tool.ends_with("bbv") { "bb" } else { tool })
}

fn function(costs: &Costs, name: &str) -> Totals {
    let totals = costs.by_function().0.into_iter().find(|function| *function.identity.name == *name);
    totals.unwrap_or_else(|| panic!("the profile has no {name}"))
}

fn total(costs: &Costs, event: &str) -> u64 {
    costs.total()[costs.events.iter().position(|name| name == event).expect("the event is counted")]
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let squeezed = Vec::from_iter(text.split_whitespace().filter(|&word| word != "vakt:")).join(" ");
    parts.iter().for_each(|part| assert!(squeezed.contains(part), "no {part:?} in:\n{text}"));
}

#[test]
fn a_crash_an_interrupt_and_a_fork_leave_whole_profiles() {
    let program = Program::built_with("gcc -g -static", "endings.c");
    for (tool, (ending, status, files)) in TOOLS
        .into_iter()
        .flat_map(|tool| [("crash", 139, 1), ("interrupt", 143, 1), ("fork", 0, 2)].map(|it| (tool, it)))
    {
        let (bench, name) = (&program.bench, format!("{tool}-{ending}."));
        let mut command = bench.command(&bench.vakt);
        command.env("ENDING", ending).args([format!("--tool={tool}"), out_file(tool, &format!("{name}%p"))]);
        assert_eq!(bench.run(command.arg(&program.path)).status, status, "{name}");
        let mut written = vakt_testkit::files_in(bench.path(""));
        written.retain(|path| path.to_string_lossy().contains(&name));
        assert_eq!(written.len(), files, "{name}");
        for path in written {
            match program.read(path) {
                Profile::Costs(costs) => assert!(function(&costs, "main").own[0] > 5000 * 5),
                Profile::Timeline(timeline) => assert!(timeline.peak().unwrap().heap >= 5000),
                Profile::Sites(sites) => assert!(sites.sites.iter().any(|site| site.written == Some(5000))),
                Profile::Vectors(vectors) => assert!(vectors.intervals.is_empty()),
            }
        }
    }
}

#[test]
fn bad_options_are_refused_before_the_run() {
    let bench = bench!();
    let refusals = [
        ("--tool=massif --massif-out-file=nowhere/out", "nowhere/out: No such file or directory"),
        ("--tool=cachegrind --D1=1000,8,64", "is not a power of two"),
        ("--tool=callgrind --skip-direct-rec=no", "is not supported"),
        ("--tool=massif --stacks=yes --pages-as-heap=yes", "drop --stacks=yes"),
    ];
    for (options, words) in refusals {
        let run = bench.vakt(options, "true");
        assert_eq!(run.status, 1);
        assert_has(&run.stderr, &[words]);
    }
}
