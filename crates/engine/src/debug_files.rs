//! Where the program's debug files are looked for, and the fetching of those that a debuginfod server has.

use crate::loader::Resolved;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use vakt_options::{Environment, Options};
use vakt_symbols::{Debuginfod, Modules, libraries_of};

pub(crate) struct DebugFiles {
    folders: Vec<PathBuf>,
    client: Option<Debuginfod>,
}

impl DebugFiles {
    pub fn new(options: &Options, environment: &Environment) -> Self {
        let client = Debuginfod::new(|name| environment.variable(name)).filter(|_| options.enable_debuginfod);
        let cache = client.as_ref().map(|client| client.cache().to_owned());
        Self { folders: options.extra_debuginfo_path.clone().into_iter().chain(cache).collect(), client }
    }

    pub fn modules(&self) -> Modules {
        Modules::with_debug_directories(self.folders.clone())
    }

    /// Fetches for the program and its own libraries. Reports fold the system's away, so theirs are not waited for.
    pub fn fetch(&self, program: &Resolved) -> Result<(), String> {
        let Some(client) = &self.client else { return Ok(()) };
        let path = std::path::absolute(&program.image.path).unwrap_or_else(|_| program.image.path.clone());
        let libraries = program.interpreter.iter().flat_map(|linker| libraries_of(&path, &linker.path));
        let modules = libraries.chain([path.clone()]).filter_map(|file| self.modules().register_file(&file, 0).ok());
        let mut own = modules.map(|(module, _)| module).filter(|module| !module.is_system_library());
        let fetched = own.try_for_each(|module| client.fetch_for(&module));
        forget_children();
        fetched.map_err(|error| format!("DEBUGINFOD_URLS is set, but nothing can be fetched: {error}"))
    }
}

/// A program that starts with `SIGCHLD` blocked must not find one pending for Vakt's helpers.
fn forget_children() {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: the set is filled in before it is read, and the other arguments are null or valid for the call.
    unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGCHLD);
        libc::sigtimedwait(signals.as_ptr(), std::ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
    }
}
