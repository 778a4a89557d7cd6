//! Times Vakt and its peer on the same programs, in one run. `scripts/bench` sets both up and calls this.
#![forbid(unsafe_code)]

mod inputs;
mod table;
mod workloads;

use clap::{Arg, ArgMatches, Command, value_parser};
use std::process::ExitCode;
use table::{Row, Table};
use workloads::{BuildFolder, COMPILED, Job, Measurement, PROGRAMS, STARTUP};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const FOUND: i32 = 97;
const CACHES: &str = "--cache-sim=yes --branch-sim=yes --I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64";

/// A name, Vakt's options, Valgrind's if they differ, and the mistakes in `canary.c` that both must find.
const TOOLS: &[(&str, &str, Option<&str>, &[&str])] = &[
    ("none", "--tool=none", None, &[]),
    ("memcheck", "--tool=memcheck", None, &["overflow", "undefined"]),
    ("memcheck-origins", "--track-origins=yes", None, &["overflow", "undefined"]),
    ("addrcheck", "--tool=addrcheck", Some("--undef-value-errors=no"), &["overflow"]),
    ("massif", "--tool=massif", None, &[]),
    ("dhat", "--tool=dhat", None, &[]),
    ("cachegrind", "--tool=cachegrind --cache-sim=no", None, &[]),
    ("cachegrind-sim", "--tool=cachegrind", None, &[]),
    ("callgrind", "--tool=callgrind", None, &[]),
    ("callgrind-sim", "--tool=callgrind", None, &[]),
    ("bbv", "--tool=exp-bbv", None, &[]),
    ("helgrind", "--tool=helgrind", None, &["race"]),
    ("drd", "--tool=drd", None, &["race"]),
    ("compiled", "", None, &[]),
];

fn arguments() -> ArgMatches {
    let option = |name: &'static str, help: &'static str| Arg::new(name).long(name).help(help);
    let tools = TOOLS.iter().map(|tool| tool.0).collect::<Vec<_>>();
    Command::new("scripts/bench")
        .about("Times Vakt and its peer side by side; `compiled` sets vakt-cc against AddressSanitizer")
        .arg(option("tool", "The tools to time").value_delimiter(',').value_parser(tools).default_value("memcheck"))
        .arg(option("only", "These workloads alone, or `startup`").value_delimiter(','))
        .arg(
            option("runs", "Runs of each; the fastest counts")
                .value_parser(value_parser!(u32).range(1..))
                .default_value("3"),
        )
        .arg(option("scale", "Multiplies the inputs' size").value_parser(value_parser!(f64)).default_value("1"))
        .arg(option("chart", "Draws the first table into this SVG file"))
        .arg(option("vakt", "The program to time").required(true))
        .arg(option("valgrind", "The peer").required(true))
        .get_matches()
}

/// The runs take turns, so that a slow spell falls on all alike. One counts only if it does what the native run does.
fn measure(folder: &BuildFolder, name: &str, jobs: &[Job; 3], runs: u32) -> Result<Row> {
    let (mut time, mut memory, mut expected) = ([f64::MAX; 3], [0.0_f64; 3], None);
    for (at, job) in (0..runs).flat_map(|_| jobs.iter().enumerate()) {
        let Measurement { status, output, errors, cpu_seconds, peak_kib } = folder.run(job)?;
        // The compiler reads memory that it never set, on purpose.
        if status != 0 && (name, status) != ("cc1", FOUND) || *expected.get_or_insert_with(|| output.clone()) != output
        {
            return Err(format!("{} gave status {status} or other output\n{errors}", job.words.join(" ")).into());
        }
        (time[at], memory[at]) = (time[at].min(cpu_seconds), memory[at].max(peak_kib));
    }
    let relative = |values: [f64; 3]| [values[1] / values[0], values[2] / values[0]];
    Ok(Row { name: name.into(), time: relative(time), memory: relative(memory) })
}

fn runner(folder: &BuildFolder, program: &str, tool: &str, options: &str, mistakes: &[&str]) -> Result<Vec<String>> {
    let caches = if tool.ends_with("-sim") { CACHES } else { "" };
    let leaks = if mistakes.contains(&"overflow") { "--errors-for-leak-kinds=none" } else { "" };
    let options = format!("-q --error-exitcode={FOUND} {options} {caches} {leaks}");
    let words: Vec<_> = [program].into_iter().chain(options.split_whitespace()).map(String::from).collect();
    let canary = folder.build("canary", ["gcc", "g++"], &["-s"])?;
    for mistake in mistakes {
        if folder.run(&Job::new(&[&canary, mistake]).under(&words))?.status != FOUND {
            return Err(format!("{program} {options} does not find the canary's {mistake}").into());
        }
    }
    Ok(words)
}

fn compare(arguments: &ArgMatches, folder: &BuildFolder, name: &str) -> Result<Table> {
    let &(tool, ours, theirs, mistakes) = TOOLS.iter().find(|tool| tool.0 == name).ok_or("no such tool")?;
    let path = |name: &str| arguments.get_one::<String>(name).map_or("", String::as_str);
    let only: Vec<&str> = arguments.get_many::<String>("only").into_iter().flatten().map(String::as_str).collect();
    let all = if tool == "compiled" { COMPILED.to_vec() } else { [PROGRAMS, STARTUP].concat() };
    if let Some(unknown) = only.iter().find(|&&name| name != "startup" && all.iter().all(|known| known.0 != name)) {
        return Err(format!("{tool} has no workload called {unknown}").into());
    }
    let is_wanted = |&(name, size): &(&str, usize)| {
        only.contains(&name) || if size == 0 { only.contains(&"startup") } else { only.is_empty() }
    };
    let mut table =
        Table { title: tool.into(), peer: if tool == "compiled" { "ASan" } else { "Valgrind" }, rows: Vec::new() };
    let runners = [(path("valgrind"), theirs.unwrap_or(ours)), (path("vakt"), ours)];
    let [peer, vakt] = runners.map(|(program, options)| runner(folder, program, tool, options, mistakes));
    let (peer, vakt) = (peer?, vakt?);
    for (name, size) in all.into_iter().filter(is_wanted) {
        let size = (size as f64 * arguments.get_one::<f64>("scale").unwrap_or(&1.0)).ceil() as usize;
        let native = folder.job(name, size)?;
        let compiled = |compilers: [&str; 2]| -> Result<Job> {
            Ok(Job::new(&[&folder.build(name, compilers, &["-fsanitize=address"])?, &size.to_string()]))
        };
        let jobs = match tool {
            "compiled" => {
                let drivers = ["-cc", "-c++"].map(|suffix| format!("{}{suffix}", path("vakt")));
                [native, compiled(["gcc", "g++"])?, compiled([&drivers[0], &drivers[1]])?]
            }
            _ => [native.clone(), native.under(&peer), native.under(&vakt)],
        };
        table.rows.push(measure(folder, name, &jobs, *arguments.get_one("runs").unwrap_or(&1))?);
    }
    table.add_mean();
    Ok(table)
}

fn run(arguments: &ArgMatches) -> Result<()> {
    let (folder, mut chart) = (BuildFolder::new()?, arguments.get_one::<String>("chart"));
    for tool in arguments.get_many::<String>("tool").into_iter().flatten() {
        let table = compare(arguments, &folder, tool)?;
        println!("{}", table.markdown());
        chart.take().map_or(Ok(()), |path| std::fs::write(path, table.chart()))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    run(&arguments()).map_or_else(
        |error| {
            eprintln!("bench: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
