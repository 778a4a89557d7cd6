//! From a command to its first instruction.

use crate::cache::Cache;
use crate::debug::Debugging;
use crate::loader::{self, Resolved, Unrunnable};
use crate::memory::layout::{LOW_STACK_TOP, Layout};
use crate::memory::limits::Limits;
use crate::process::Process;
use crate::runner::Runner;
use crate::sandbox::Sandbox;
use crate::signals::{self, Actions};
use crate::syscalls::open_files::OpenFiles;
use crate::threads::{self, Block, Registry, Thread};
use crate::tool::{Needs, Tool};
use crate::{ending, outputs, sys};
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::io::IsTerminal;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use vakt_options::{Environment, Options, TrackFds};
use vakt_report::{Session, Setup, printable};
use vakt_symbols::Modules;

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("cannot run {}: {error}", printable(&.path.to_string_lossy()))]
    Program { path: PathBuf, error: Unrunnable },
    #[error(
        "cannot reserve address space for {}: lift the hard limits (ulimit -v and -d) and strict overcommit{}",
        if *.has_shadow { "the shadow memory" } else { "translated code" },
        if *.has_shadow { ", and mount /proc" } else { ", or lower --code-cache-size" }
    )]
    AddressSpace { has_shadow: bool },
    #[error("--main-stacksize={0} is above the hard limit on the stack (ulimit -Hs)")]
    StackSize(u64),
    /// The processor or the kernel lacks something.
    #[error("{0}")]
    System(&'static str),
    #[error(transparent)]
    Outputs(#[from] vakt_report::Error),
    #[error("{0}")]
    Tool(String),
}

impl LaunchError {
    /// Says what went wrong, and exits as a shell would.
    pub fn exit(&self) -> ! {
        ending::complain(&self.to_string());
        sys::exit_process(if let Self::Program { error, .. } = self { error.status().into() } else { 1 })
    }
}

/// What a checked process passes to the engine that `exec` puts in its place, as that one's first argument.
#[derive(Debug, PartialEq, Eq)]
pub struct Handover {
    pub(crate) limits: Limits,
    /// The user's number for each output, and the one under which it is open.
    pub(crate) outputs: Vec<(RawFd, RawFd)>,
    pub(crate) sandbox: Sandbox,
}

impl Handover {
    const PREFIX: &str = "--continue-after-exec=";

    pub(crate) fn word(&self) -> String {
        let outputs = self.outputs.iter().flat_map(|&(original, current)| [original as u64, current as u64]);
        let numbers: Vec<_> = self.limits.0.into_iter().flatten().chain(outputs).map(|n| n.to_string()).collect();
        format!("{}{};{}", Self::PREFIX, numbers.join(","), self.sandbox.to_text())
    }

    /// After it come the options, `--`, the program's path, and its arguments from the zeroth.
    pub fn from_word(word: &OsStr) -> Option<Self> {
        let (numbers, sandbox) = word.to_str()?.strip_prefix(Self::PREFIX)?.split_once(';')?;
        let numbers = numbers.split(',').map(|number| number.parse().ok());
        let numbers: Vec<u64> = numbers.collect::<Option<_>>()?;
        let ([space, data, outputs @ ..], []) = numbers.as_chunks::<2>() else { return None };
        let outputs = outputs.iter().map(|&[original, current]| (original as RawFd, current as RawFd)).collect();
        Some(Self { limits: Limits([*space, *data]), outputs, sandbox: Sandbox::from_text(sandbox)? })
    }
}

pub type MakeTool = fn(&'static Process) -> Result<Box<dyn Tool + Send>, String>;

pub struct Launch {
    pub options: Options,
    pub environment: Environment,
    /// Looked up in `PATH`, unless there is a handover.
    pub program: OsString,
    /// From the zeroth.
    pub arguments: Vec<OsString>,
    /// The program's environment, entry by entry, as it came.
    pub variables: Vec<OsString>,
    pub handover: Option<Handover>,
    pub warnings: Vec<String>,
    pub needs: Needs,
    pub make_tool: MakeTool,
    pub make_debugger: Option<crate::debug::MakeDebugger>,
}

impl Launch {
    /// Turns this process into the program. It must have one thread, and [`Arena`](crate::Arena) as its allocator.
    pub fn run(self) -> ! {
        ending::catch_panics();
        let Err(error) = self.prepare();
        error.exit()
    }

    fn resolve(&self) -> Result<Resolved, LaunchError> {
        let resolve = if self.handover.is_some() { loader::resolve } else { loader::resolve_command };
        resolve(&self.program, self.arguments.clone())
            .map_err(|error| LaunchError::Program { path: (&self.program).into(), error })
    }

    fn claim_layout(&self) -> Result<Layout, LaunchError> {
        let has_shadow = self.needs.shadow;
        let layout = Layout::claim(has_shadow, self.options.code_cache_size << 20);
        let mut layout = layout.ok_or(LaunchError::AddressSpace { has_shadow })?;
        vakt_host::kernel::locate_table(layout.table).map_err(LaunchError::System)?;
        if let Some(size) = self.options.main_stacksize {
            if !sys::set_limit(libc::RLIMIT_STACK, [size, sys::limit(libc::RLIMIT_STACK)[1]]) {
                return Err(LaunchError::StackSize(size));
            }
            // The kernel left room below its own stack for the old limit only.
            layout.stack_top.get_or_insert(LOW_STACK_TOP);
        }
        Ok(layout)
    }

    fn open_session(&self, modules: Arc<Modules>, command: &[OsString]) -> Result<Session, LaunchError> {
        let mut stderr_is_terminal = std::io::stderr().is_terminal();
        for &(original, current) in self.handover.iter().flat_map(|handover| &handover.outputs) {
            if let Ok(hidden) = outputs::keep(original, current) {
                // SAFETY: the engine that ran before `exec` left it open for this one alone.
                unsafe { libc::close(current) };
                if original == libc::STDERR_FILENO {
                    stderr_is_terminal = hidden.borrow().is_terminal();
                }
            }
        }
        Ok(Session::new(Setup {
            options: &self.options,
            environment: &self.environment,
            modules,
            command,
            open: Box::new(outputs::open),
            stderr_is_terminal,
            continues_log: self.handover.is_some(),
        })?)
    }

    fn prepare(self) -> Result<Infallible, LaunchError> {
        if let Some(reason) = vakt_host::cpu::refusal() {
            return Err(LaunchError::System(reason));
        }
        let modules = Arc::new(Modules::with_debug_directories(self.options.extra_debuginfo_path.clone()));
        let command: Vec<_> = [&self.program].into_iter().chain(self.arguments.iter().skip(1)).cloned().collect();
        // Outputs come first: the program's files must not take the number of a descriptor that the user names.
        let session = self.open_session(modules.clone(), &command)?;
        let open_files = (self.options.track_fds != TrackFds::No).then(|| Mutex::new(OpenFiles::inherited()));
        let program = self.resolve()?;
        let real_limits = Limits::lift();
        let layout = self.claim_layout()?;
        let executable = program.image.path.canonicalize().unwrap_or_else(|_| program.image.path.clone());
        let process: &'static Process = Box::leak(Box::new(Process {
            debugging: Debugging::new(&self.options, self.make_debugger),
            stacks: Default::default(),
            traps: Default::default(),
            open_files,
            options: self.options,
            command,
            modules,
            session,
            needs: self.needs,
            cache: Cache::new(&layout),
            layout,
            threads: Registry::default(),
            maps: Mutex::default(),
            program_break: Mutex::default(),
            limits: Mutex::new(self.handover.as_ref().map_or(real_limits, |handover| handover.limits)),
            executable: CString::new(executable.into_os_string().into_vec()).unwrap_or_default(),
            tool: OnceLock::new(),
            warnings: Mutex::default(),
            rings: Mutex::default(),
            syscalls: 0.into(),
        }));
        process.make_current();
        let block = process.threads.new_block(self.needs.table, crate::dispatch::handle_call);
        let block = block.ok_or(LaunchError::AddressSpace { has_shadow: false })?;
        let (variables, warnings, make_tool) = (self.variables, self.warnings, self.make_tool);
        let sandbox = self.handover.map(|handover| handover.sandbox).unwrap_or_default();
        threads::move_to(block, move |spare_stack| {
            match first_thread(process, block, make_tool, program, &variables, spare_stack) {
                Ok(mut thread) => {
                    process.threads.change_sandbox(thread.number(), false, |_| Some(sandbox));
                    process.session.begin();
                    warnings.iter().for_each(|warning| process.session.warn(warning));
                    thread.debug_start();
                    Runner::run(thread)
                }
                Err(error) => error.exit(),
            }
        })
    }
}

fn first_thread(
    process: &'static Process,
    block: &'static Block,
    make_tool: MakeTool,
    program: Resolved,
    variables: &[OsString],
    spare_stack: u64,
) -> Result<Thread, LaunchError> {
    // A fault's signal may have stayed pending across `exec`, and must find the engine's handler.
    let mask = sys::set_signal_mask(u64::MAX);
    signals::use_stack(block.signal_stack());
    let mut thread = Thread::new(process, block, Arc::new(Mutex::new(Actions::take_over())), mask);
    sys::set_signal_mask(signals::ALL_BUT_FAULTS);
    let tool = make_tool(process).map_err(LaunchError::Tool)?;
    process.tool.get_or_init(|| tool);
    let loaded = loader::load(process, &program, variables, spare_stack)
        .map_err(|error| LaunchError::Program { path: program.image.path.clone(), error })?;
    thread.context_mut().registers = loaded.registers;
    thread.stack = loaded.stack;
    process.threads.add(thread.member(), None);
    Ok(thread)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handover_survives_as_a_word() {
        let handover = Handover {
            limits: Limits([[1, u64::MAX], [3, 4]]),
            outputs: vec![(2, 1030), (9, 1031)],
            sandbox: Sandbox::default(),
        };
        assert_eq!(Handover::from_word(handover.word().as_ref()), Some(handover));
        assert_eq!(Handover::from_word("--continue-after-exec=1,2,3;".as_ref()), None);
    }
}
