//! From a command to its first instruction.

use crate::cache::Cache;
use crate::children;
use crate::debug::Debugging;
use crate::file_limits::{self, Lift};
use crate::handover::Handover;
use crate::loader::{self, Resolved, Unrunnable};
use crate::memory::layout::{Layout, low_stack_top};
use crate::memory::limits::Limits;
use crate::open_files::OpenFiles;
use crate::process::Process;
use crate::runner::Runner;
use crate::signals;
use crate::threads::{self, Registry, Thread, ThreadBlock};
use crate::tool::{Needs, Tool};
use crate::{descriptors, ending, outputs, sys};
use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use vakt_options::{Environment, Options, Personality, TraceChildren, TrackFds};
use vakt_report::{Ledger, Run, Session, Setup, printable};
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
    #[error(
        "{} has a sanitizer built in, which checks it already: run it directly, or build it with a plain cc -g",
        printable(&.0.to_string_lossy())
    )]
    Sanitized(PathBuf),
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
    /// Whether the run's tool has a shadow, even if this program is only followed.
    pub tool_has_shadow: bool,
    pub make_tool: MakeTool,
    pub make_debugger: Option<crate::debug::MakeDebugger>,
}

impl Launch {
    /// Turns this process into the program. It must have one thread, and [`Arena`](crate::Arena) as its allocator.
    pub fn run(self) -> ! {
        ending::catch_panics();
        let is_valgrind = self.options.personality == Personality::Valgrind;
        let Err(error) = self.prepare();
        // Valgrind, like older shells, takes a script whose interpreter is missing for found and not runnable.
        if is_valgrind && matches!(error, LaunchError::Program { error: Unrunnable::Interpreter { .. }, .. }) {
            ending::complain(&error.to_string());
            sys::exit_process(126);
        }
        error.exit()
    }

    fn resolve(&self) -> Result<Resolved, LaunchError> {
        let resolve = if self.handover.is_some() { loader::resolve } else { loader::resolve_command };
        resolve(&self.program, self.arguments.clone())
            .map_err(|error| LaunchError::Program { path: (&self.program).into(), error })
    }

    fn claim_layout(&self) -> Result<Layout, LaunchError> {
        let has_shadow = self.needs.shadow;
        let layout =
            Layout::claim(has_shadow, (self.options.code_cache_size << 20).min(vakt_host::patch::LARGEST_CACHE));
        let mut layout = layout.ok_or(LaunchError::AddressSpace { has_shadow })?;
        vakt_host::kernel::locate_table(layout.table).map_err(LaunchError::System)?;
        if let Some(size) = self.options.main_stacksize {
            if !sys::set_limit(libc::RLIMIT_STACK, [size, sys::limit(libc::RLIMIT_STACK)[1]]) {
                return Err(LaunchError::StackSize(size));
            }
            // The kernel left room below its own stack for the old limit only.
            layout.stack_top.get_or_insert(low_stack_top());
        }
        Ok(layout)
    }

    /// Takes over what the engine before `exec` left, or else begins a run.
    fn join_run(&self) -> Option<Ledger> {
        match &self.handover {
            Some(handover) => {
                outputs::take_over(&handover.descriptors);
                file_limits::remember(handover.file_limits);
            }
            None if self.options.personality == Personality::Valgrind => {
                file_limits::keep_back_descriptors(descriptors::CAPACITY as u64);
            }
            None => {}
        }
        outputs::ledger(self.handover.is_none())
    }

    fn open_session(&self, modules: Arc<Modules>, command: &[OsString], run: Run) -> Result<Session, LaunchError> {
        let parks = self.handover.is_none() && self.options.trace_children == TraceChildren::Own;
        let setup = Setup {
            options: &self.options,
            environment: &self.environment,
            modules,
            command,
            open: outputs::opener(parks),
            stderr_is_terminal: outputs::error_is_terminal(),
            continues_log: self.handover.is_some(),
        };
        Ok(Session::in_run(setup, run)?)
    }

    fn prepare(self) -> Result<Infallible, LaunchError> {
        if let Some(reason) = vakt_host::cpu::refusal() {
            return Err(LaunchError::System(reason));
        }
        let debug_files = crate::debug_files::DebugFiles::new(&self.options, &self.environment);
        let modules = Arc::new(debug_files.modules());
        let command: Vec<_> = [&self.program].into_iter().chain(self.arguments.iter().skip(1)).cloned().collect();
        // Outputs come first: the program's files must not take the number of a descriptor that the user names.
        let (ledger, member) = (self.join_run(), self.handover.as_ref().map(|handover| handover.member));
        let room = self.handover.is_some().then(|| Lift::new(libc::RLIMIT_NOFILE));
        let session = self.open_session(modules.clone(), &command, Run { ledger, member })?;
        let open_files = (self.options.track_fds != TrackFds::No).then(|| Mutex::new(OpenFiles::inherited()));
        let program = self.resolve()?;
        let executable = program.image.path.canonicalize().unwrap_or_else(|_| program.image.path.clone());
        if self.handover.is_none() && self.needs.shadow && children::has_sanitizer(&executable) {
            return Err(LaunchError::Sanitized((&self.program).into()));
        }
        session.name_program(&executable);
        // After `exec`, the process may have children of its own, and may not be allowed more.
        if let Some(Err(problem)) = self.handover.is_none().then(|| debug_files.fetch(&program)) {
            session.warn(&problem);
        }
        let real_limits = Limits::lift();
        let layout = self.claim_layout()?;
        drop(room);
        let process: &'static Process = Box::leak(Box::new(Process {
            debugging: Debugging::new(&self.options, self.make_debugger),
            stacks: Default::default(),
            traps: Default::default(),
            open_files,
            options: self.options,
            command,
            modules,
            session,
            ledger,
            tool_has_shadow: self.tool_has_shadow,
            needs: self.needs,
            cache: Cache::new(&layout),
            layout,
            threads: Registry::default(),
            maps: Mutex::default(),
            program_break: Mutex::default(),
            limits: Mutex::new(self.handover.as_ref().map_or(real_limits, |handover| Limits(handover.memory_limits))),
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
    block: &'static ThreadBlock,
    make_tool: MakeTool,
    program: Resolved,
    variables: &[OsString],
    spare_stack: u64,
) -> Result<Thread, LaunchError> {
    // A fault's signal may have stayed pending across `exec`, and must find the engine's handler.
    let mask = sys::set_signal_mask(u64::MAX);
    signals::use_stack(block.signal_stack());
    let mut thread = Thread::new(process, block, Arc::new(Mutex::new(signals::take_over())), mask);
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
