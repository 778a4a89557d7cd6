//! `vakt [OPTIONS] PROGRAM [ARGS]`.

use std::ffi::OsString;
use std::io::{self, Write};
use vakt_engine::{Handover, Launch};
use vakt_options::{Choice, Environment, Invocation, Options, Personality};

/// The release whose options and output Vakt follows. Scripts that ask `valgrind --version` compare this.
const VALGRIND_VERSION: &str = "3.27.1";

/// Returns, with an exit status, only if no program was started.
pub fn run(arguments: Vec<OsString>, variables: Vec<OsString>) -> u8 {
    match prepare(arguments, variables) {
        Ok(Some(launch)) => launch.run(),
        Ok(None) => 0,
        Err(problem) => {
            _ = writeln!(io::stderr(), "vakt: {}", vakt_report::printable(&problem));
            1
        }
    }
}

/// The options, the path and the arguments that an engine passed on through `exec`.
fn continuation(words: &[OsString], environment: &Environment) -> Result<(Invocation, OsString), String> {
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let (options, [_, path, command @ ..]) = words.split_at(end) else { return Err("no program to run".into()) };
    let options = Options::from_words(options, environment).map_err(|error| error.to_string())?;
    Ok((Invocation { options, command: command.into(), warnings: Vec::new() }, path.clone()))
}

fn prepare(arguments: Vec<OsString>, variables: Vec<OsString>) -> Result<Option<Launch>, String> {
    let environment = Environment::current();
    let handover = arguments.get(1).and_then(|word| Handover::from_word(word));
    let (Invocation { options, command, warnings }, program) = if handover.is_some() {
        continuation(&arguments[2..], &environment)?
    } else {
        let invocation = Invocation::parse(arguments, &environment).map_err(|error| error.to_string())?;
        let program = invocation.command.first().cloned().unwrap_or_default();
        (invocation, program)
    };
    if options.help || options.version {
        let text = match (options.help, options.personality) {
            (true, _) => vakt_options::help(options.tool),
            (_, Personality::Valgrind) => format!("valgrind-{VALGRIND_VERSION}\n"),
            (_, Personality::Vakt) => format!("vakt {}\n", env!("CARGO_PKG_VERSION")),
        };
        // A reader that has seen enough, such as `head`, is no failure.
        _ = io::stdout().write_all(text.as_bytes());
        return Ok(None);
    }
    let (needs, make_tool) = crate::tools::choose(&options)
        .ok_or_else(|| format!("--tool={} is not in this version of Vakt", options.tool.name()))?;
    Ok(Some(Launch {
        options,
        environment,
        program,
        arguments: command,
        variables,
        handover,
        warnings,
        needs,
        make_tool,
    }))
}
