//! The commands that run no program.

mod binary;
mod explain;
mod files;
mod installed;
mod profiles;
mod report;

use clap::{ArgMatches, Command};
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use vakt_options::Environment;

/// The status when the command line, the input or the output failed.
const FAILED: u8 = 2;

/// Runs the subcommand that `args[1]` names and returns its exit status, or returns `None` if it names none.
pub fn run(args: &[OsString]) -> Option<u8> {
    if let [_, only] = args
        && let Some(status) = only.to_str().and_then(print_installed)
    {
        return Some(status);
    }
    if let Some(words) = arguments_of("vgdb", args) {
        return Some(vakt_gdb::vgdb::run(&words));
    }
    if let Some(words) = arguments_of("callgrind_control", args) {
        return Some(vakt_gdb::callgrind_control::run(&words));
    }
    type Run = fn(&ArgMatches) -> Result<u8, String>;
    let (command, run): (Command, Run) = match args.get(1)?.to_str()? {
        "explain" => (explain::command(), explain::run),
        "report" => (report::command(), report::run),
        _ => return None,
    };
    let command = command.no_binary_name(true).args_override_self(true);
    Some(match command.try_get_matches_from(&args[2..]) {
        Ok(matches) => run(&matches).unwrap_or_else(|problem| {
            warn(problem);
            FAILED
        }),
        Err(usage) => {
            _ = usage.print();
            if usage.use_stderr() { FAILED } else { 0 }
        }
    })
}

/// What follows `vakt COMMAND`, or the name of a link called so.
fn arguments_of(command: &str, args: &[OsString]) -> Option<Vec<String>> {
    let words = match args {
        [name, rest @ ..] if Path::new(name).ends_with(command) => rest,
        [_, first, rest @ ..] if first == command => rest,
        _ => return None,
    };
    Some(words.iter().map(|word| word.to_string_lossy().into()).collect())
}

fn print_installed(option: &str) -> Option<u8> {
    let text = match option.split_once('=')? {
        ("--manual-page", name) => installed::manual_page(name),
        ("--completions", shell) => installed::completions(shell),
        _ => return None,
    };
    let print = |text: String| ignore_closed_pipe(io::stdout().write_all(text.as_bytes()));
    let printed = text.and_then(|text| print(text).map_err(|error| format!("cannot write the text: {error}")));
    Some(printed.inspect_err(|problem| warn(problem)).map_or(FAILED, |()| 0))
}

/// Writes a line to standard error. It may hold a path or a piece of a log, so escapes are spelled out.
fn warn(message: impl Display) {
    _ = writeln!(io::stderr(), "vakt: {}", vakt_report::printable(&message.to_string()));
}

fn stdout_has_colour() -> bool {
    io::stdout().is_terminal() && vakt_report::terminal_has_colour(&Environment::current())
}

fn current_folder() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

/// A reader that has seen enough, such as `head`, is no failure.
fn ignore_closed_pipe(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

fn source_map_argument() -> clap::Arg {
    let parser = |text: &str| vakt_options::Moved::read(text.as_ref(), &Environment::current());
    let help = "Read the source files that were compiled in the folder OLD from NEW";
    clap::Arg::new("source-map")
        .long("source-map")
        .value_name("OLD=NEW")
        .action(clap::ArgAction::Append)
        .help(help)
        .value_parser(parser)
}

fn source_map(matches: &clap::ArgMatches) -> Vec<vakt_options::Moved> {
    matches.get_many("source-map").into_iter().flatten().cloned().collect()
}
