//! The `callgrind_control` command: finds the runs under Callgrind, and sends each a monitor command through `vgdb`.

use crate::rendezvous::{checked_processes, command_line, runs_callgrind};
use crate::vgdb;
use std::io::Write;
use std::path::Path;
use vakt_report::printable;

const USAGE: &str = "\
usage: callgrind_control [OPTION] [PID | PROGRAM]...

Acts on the programs that run under --tool=callgrind: those named, or else all. With no option, lists them.

  -d, --dump[=HINT]     write the costs so far, and start counting afresh
  -z, --zero            forget the costs so far
  -i, --instr=on|off    turn instrumentation on or off
  -s, --stat, -b, --back, -e
                        show each thread's counts, and the calls that it is in
  -k, --kill            kill the program
  --vgdb-prefix=TEXT    only programs that were given the same option
";

#[derive(Default)]
struct Request {
    command: Option<String>,
    prefix: Option<String>,
    /// Process ids, or names of programs.
    chosen: Vec<String>,
}

impl Request {
    fn parse(words: &[String]) -> Result<Self, String> {
        let (mut request, mut words) = (Self::default(), words.iter().peekable());
        while let Some(word) = words.next() {
            let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
            let command = match name {
                "-d" | "--dump" => format!("dump {}", value.unwrap_or_default()),
                "-z" | "--zero" => "zero".to_owned(),
                "-k" | "--kill" => "v.kill".to_owned(),
                "-s" | "--stat" | "-b" | "--back" | "-e" => "status".to_owned(),
                "-i" | "--instr" => {
                    let state = value.or_else(|| words.next_if(|it| *it == "on" || *it == "off").map(String::as_str));
                    format!("instrumentation {}", state.ok_or("-i needs on or off")?)
                }
                "--vgdb-prefix" => {
                    request.prefix = value.map(str::to_owned);
                    continue;
                }
                _ if word.starts_with('-') => return Err(format!("unknown option {name}; --help lists the options")),
                _ => {
                    request.chosen.push(word.clone());
                    continue;
                }
            };
            if request.command.replace(command.clone()).is_some_and(|earlier| earlier != command) {
                return Err(format!("{name} does not go with the option before it: give one at a time"));
            }
        }
        Ok(request)
    }

    fn is_for(&self, process: u32, words: &[String]) -> bool {
        let is_named = |name: &String| {
            *name == process.to_string() || words.first().is_some_and(|it| Path::new(it).ends_with(name))
        };
        runs_callgrind(process) && (self.chosen.is_empty() || self.chosen.iter().any(is_named))
    }
}

/// Says whether every run did as it was asked.
fn work(words: &[String]) -> Result<bool, String> {
    if words.iter().any(|word| word == "-h" || word == "--help") {
        return Ok(std::io::stdout().write_all(USAGE.as_bytes()).is_ok());
    }
    let request = Request::parse(words)?;
    let all = checked_processes(request.prefix.as_deref()).into_iter().map(|process| (process, command_line(process)));
    let runs: Vec<_> = all.filter(|(process, words)| request.is_for(*process, words)).collect();
    if runs.is_empty() {
        return Err("no such program of yours is running under vakt --tool=callgrind".into());
    }
    let mut all_worked = true;
    for (process, words) in runs {
        _ = writeln!(std::io::stdout(), "PID {process}: {}", printable(&words.join(" ")));
        if let Some(command) = &request.command {
            let prefix = request.prefix.iter().map(|prefix| format!("--vgdb-prefix={prefix}"));
            all_worked &= vgdb::run(&Vec::from_iter(prefix.chain([format!("--pid={process}"), command.clone()]))) == 0;
        }
    }
    Ok(all_worked)
}

/// Takes the words after the command's name, and answers with its exit status.
pub fn run(words: &[String]) -> u8 {
    let worked = work(words).inspect_err(|problem| eprintln!("callgrind_control: {}", printable(problem)));
    u8::from(worked != Ok(true))
}
