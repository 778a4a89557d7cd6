//! `vakt [OPTIONS] PROGRAM [ARGS]`, for Vakt itself and for a tool that is a program of its own.

use crate::debug::MakeDebugger;
use crate::{Handover, Launch, MakeTool, Needs, NoTool};
use std::ffi::{CStr, OsStr, OsString, c_char};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use vakt_options::{DYNAMIC, Environment, Invocation, Options, Personality, TrackFds, Vgdb};

/// The release whose options and output Vakt follows. Scripts that ask `valgrind --version` compare this.
const VALGRIND_VERSION: &str = "3.27.1";

/// The tool that the options ask for.
pub type Choose = fn(&Options) -> (Needs, MakeTool);

/// Readies the process for a debugger, before anything is loaded.
pub type SetUpDebugger = fn(&mut Options) -> Result<MakeDebugger, String>;

/// Makes a `#![no_main]` program of a tool, given its [`Needs`] and a [`MakeTool`]. It must be linked statically.
///
/// The `main` is C's, because Rust's own start-up changes what the checked program would inherit: the action for
/// `SIGPIPE`, closed standard descriptors and the alternate signal stack.
#[macro_export]
macro_rules! main {
    ($needs:expr, $make:expr) => {
        $crate::main!(|arguments, variables| $crate::command::run_own(arguments, variables, |_| ($needs, $make)));
    };
    ($run:expr) => {
        #[global_allocator]
        static ARENA: $crate::Arena = $crate::Arena;

        // SAFETY: nothing else defines `main`.
        #[unsafe(no_mangle)]
        extern "C" fn main(_: i32, arguments: $crate::command::List, variables: $crate::command::List) -> i32 {
            let run: fn(Vec<std::ffi::OsString>, Vec<std::ffi::OsString>) -> u8 = $run;
            // Unlike a return, this flushes Rust's standard output.
            std::process::exit(run(arguments.strings(), variables.strings()).into())
        }
    };
}

/// One of the kernel's two lists, as the C library passes it to `main`. Nothing else can make one.
#[repr(transparent)]
pub struct List(*const *const c_char);

impl List {
    pub fn strings(self) -> Vec<OsString> {
        // SAFETY: the list ends with a null pointer, and nothing is read past that.
        let entries = (0..).map(|index| unsafe { *self.0.add(index) }).take_while(|entry| !entry.is_null());
        // SAFETY: each entry before it is a C string.
        entries.map(|entry| OsStr::from_bytes(unsafe { CStr::from_ptr(entry) }.to_bytes()).into()).collect()
    }
}

/// For a tool that is none of Vakt's: it takes the options that all share, and has its own closing words.
pub fn run_own(mut arguments: Vec<OsString>, variables: Vec<OsString>, choose: Choose) -> u8 {
    if arguments.get(1).is_some_and(|word| Handover::from_word(word).is_none()) {
        arguments.insert(1, "--tool=none".into());
    }
    run(arguments, variables, choose, None)
}

/// Returns, with an exit status, only if no program was started.
pub fn run(arguments: Vec<OsString>, variables: Vec<OsString>, choose: Choose, debugger: Option<SetUpDebugger>) -> u8 {
    match prepare(arguments, variables, choose, debugger) {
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

/// Turns off all that would watch a program. Its children get the options from [`Options::words`], which stay.
fn only_follow(options: &mut Options) {
    (options.gdb, options.vgdb_error, options.vgdb_stop_at) = (false, None, [].into_iter().collect());
    (options.stats, options.trace_syscalls, options.perf_map) = (false, false, false);
    (options.track_fds, options.main_stacksize) = (TrackFds::No, None);
}

fn prepare(
    arguments: Vec<OsString>,
    variables: Vec<OsString>,
    choose: Choose,
    debugger: Option<SetUpDebugger>,
) -> Result<Option<Launch>, String> {
    let environment = Environment::current();
    let handover = arguments.get(1).and_then(|word| Handover::from_word(word));
    let (Invocation { mut options, command, warnings }, program) = if handover.is_some() {
        continuation(&arguments[2..], &environment)?
    } else {
        let invocation = Invocation::parse(arguments.clone(), &environment).map_err(|error| error.to_string())?;
        let program = invocation.command.first().cloned().unwrap_or_default();
        (invocation, program)
    };
    if options.help || options.version {
        let text = match (options.help, options.personality) {
            _ if options.help_dyn_options => {
                DYNAMIC.iter().chain(&["vgdb-error"]).map(|it| format!("--{it}\n")).collect()
            }
            (true, _) => vakt_options::help(options.tool),
            (_, Personality::Valgrind) => format!("valgrind-{VALGRIND_VERSION}\n"),
            (_, Personality::Vakt) => format!("vakt {}\n", env!("CARGO_PKG_VERSION")),
        };
        // A reader that has seen enough, such as `head`, is no failure.
        _ = io::stdout().write_all(text.as_bytes());
        return Ok(None);
    }
    let (mut needs, mut make_tool) = choose(&options);
    let (tool_has_shadow, mut debugger) = (needs.shadow, debugger);
    if handover.as_ref().is_some_and(|handover| !handover.member.is_checked) {
        let no_tool: MakeTool = |_| Ok(Box::new(NoTool));
        (needs, make_tool, debugger) = (Needs::NOTHING, no_tool, None);
        only_follow(&mut options);
    }
    if needs.shadow {
        crate::memory::direction::turn_downwards(&arguments, &variables)?;
    }
    let make_debugger = debugger.map(|set_up| set_up(&mut options)).transpose()?;
    if make_debugger.is_none() {
        if options.gdb || options.vgdb_error.is_some() || options.vgdb_stop_at.iter().next().is_some() {
            return Err("this tool was built without the debugger stub".into());
        }
        options.vgdb = Vgdb::No;
    }
    Ok(Some(Launch {
        options,
        environment,
        program,
        arguments: command,
        variables,
        handover,
        warnings,
        needs,
        tool_has_shadow,
        make_tool,
        make_debugger,
    }))
}
