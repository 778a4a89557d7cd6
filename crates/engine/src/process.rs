//! What all the program's threads share.

use crate::cache::Cache;
use crate::lock;
use crate::memory::layout::Layout;
use crate::memory::limits::Limits;
use crate::memory::maps::{Mapping, Maps};
use crate::memory::program::Memory;
use crate::memory::shadow::Shadow;
use crate::threads::{Registry, Snapshot};
use crate::tool::{Needs, NoTool, Tool};
use rustc_hash::FxHashSet;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};
use vakt_abi::instructions::{LONGEST_CALL, ends_with_call};
use vakt_ir::Instruction;
use vakt_ir::flow::Flow;
use vakt_options::{Options, RequiredSymbol, wildcard_match};
use vakt_report::finding::{Gap, Unchecked, is_systems_own};
use vakt_report::{Ledger, Session};
use vakt_symbols::{Module, Modules};

pub struct Process {
    pub options: Options,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    pub modules: Arc<Modules>,
    pub session: Session,
    pub stacks: crate::RegisteredStacks,
    pub(crate) debugging: crate::debug::Debugging,
    pub(crate) traps: crate::traps::Traps,
    pub(crate) open_files: Option<Mutex<crate::open_files::OpenFiles>>,
    pub(crate) ledger: Option<Ledger>,
    /// Whether the run's tool has a shadow, even if this program is only followed.
    pub(crate) tool_has_shadow: bool,
    pub(crate) needs: Needs,
    pub(crate) layout: Layout,
    pub(crate) cache: Cache,
    pub(crate) threads: Registry,
    pub(crate) maps: Mutex<Maps>,
    pub(crate) program_break: Mutex<Range<u64>>,
    pub(crate) limits: Mutex<Limits>,
    /// What `/proc/self/exe` would name natively.
    pub(crate) executable: CString,
    pub(crate) tool: OnceLock<Box<dyn Tool + Send>>,
    pub(crate) warnings: Mutex<FxHashSet<String>>,
    pub(crate) rings: Mutex<vakt_syscalls::IoUrings>,
    pub(crate) syscalls: AtomicU64,
}

static CURRENT: OnceLock<&'static Process> = OnceLock::new();

impl Process {
    /// For the signal handler. There is one from before that is installed.
    pub(crate) fn current() -> Option<&'static Self> {
        CURRENT.get().copied()
    }

    pub(crate) fn make_current(&'static self) {
        CURRENT.get_or_init(|| self);
    }

    pub(crate) fn tool(&self) -> &dyn Tool {
        self.tool.get().map_or(&NoTool, |tool| &**tool)
    }

    #[inline]
    pub fn memory(&self) -> Memory {
        Memory::below(self.layout.program_end)
    }

    /// Empty unless the tool [`Needs`] one.
    pub fn shadow(&self) -> Shadow {
        Shadow::below(if self.layout.has_shadow { self.layout.program_end } else { 0 })
    }

    /// Whether all of the range has a shadow, mapped or not. A tool with no other use for that may keep tables there.
    pub fn has_shadow_for(&self, range: &Range<u64>) -> bool {
        self.layout.has_shadow && !self.layout.is_reserved(range)
    }

    pub fn mapping_at(&self, address: u64) -> Option<Mapping> {
        lock(&self.maps).at(address)
    }

    /// Whether this is an address in the program's code that a call could return to.
    pub fn is_return_address(&self, address: u64) -> bool {
        let before = address.wrapping_sub(8);
        self.mapping_at(before).is_some_and(|mapping| mapping.attributes.is_executable())
            && self.memory().word(before).is_some_and(|code| ends_with_call(&code.to_le_bytes()[8 - LONGEST_CALL..]))
    }

    /// What the program has mapped, apart from the tool's heap.
    pub fn mappings(&self) -> Vec<Mapping> {
        let maps = lock(&self.maps);
        vakt_pages::gaps(0..u64::MAX, self.layout.tool_heap().as_slice())
            .into_iter()
            .flat_map(|range| maps.within(range))
            .collect()
    }

    /// Whether the program's limits leave room for this much memory besides its mappings.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        let limits = *lock(&self.limits);
        limits.allow(&lock(&self.maps), &self.layout, bytes, bytes)
    }

    /// Runs `work` while no other thread runs the program's code. Not for use in a call from translated code.
    pub fn with_others_stopped<T>(&self, work: impl FnOnce() -> T) -> T {
        let _translation = self.cache.lock();
        let _stopped = self.threads.stop_others();
        work()
    }

    /// Every live thread. Those that are not stopped have moved on by the time that this returns.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        self.threads.snapshots()
    }

    /// Has code translated afresh when it next runs. Not for use in a call from translated code.
    pub fn discard_translations(&self, range: Range<u64>) {
        self.cache.discard(self, &mut self.cache.lock(), range);
    }

    /// After a system call that may have loaded a module.
    pub(crate) fn retranslate_wrapped(&self) {
        if self.traps.in_use.load(std::sync::atomic::Ordering::SeqCst) {
            let wrapped = std::mem::take(&mut *lock(&self.traps.newly_wrapped));
            wrapped.into_iter().for_each(|function| self.discard_translations(function..function + 1));
        }
    }

    /// Visits the instructions of a function, up to the first that cannot be read.
    pub fn describe_code(&self, range: Range<u64>, visit: &mut dyn FnMut(&Instruction, &Flow)) {
        crate::threads::visit_code(self.memory(), range, visit);
    }

    pub fn warn_once(&self, text: &str) {
        if lock(&self.warnings).insert(text.to_owned()) {
            self.session.warn(text);
        }
    }

    /// One of the system's programs, such as an interpreter, may load a library of the user's.
    fn admit_if_unchecked(&self, module: &Path) {
        let program = self.executable.to_string_lossy();
        if !self.session.is_checked() && module != Path::new(&*program) && !is_systems_own(module) {
            let name = program.rsplit('/').next().unwrap_or_default();
            let why = format!("loaded by the system's {name}; --trace-children=yes checks that too");
            self.session.admit(Unchecked { what: Gap::Program, module: Some(module.to_string_lossy().into()), why });
        }
    }

    fn insist_on_symbols(&self, module: &Module) {
        let soname = module.soname().unwrap_or("NONE");
        for RequiredSymbol { soname: pattern, function } in &self.options.require_text_symbol {
            let has_it = || module.functions().any(|symbol| wildcard_match(function.as_bytes(), symbol.name()));
            if wildcard_match(pattern.as_bytes(), soname.as_bytes()) && !has_it() {
                let path = vakt_report::printable(&module.path().to_string_lossy()).into_owned();
                crate::ending::complain(&format!("{path} lacks {function:?}, which --require-text-symbol asks for"));
                crate::sys::exit_process(1);
            }
        }
    }

    pub(crate) fn code_was_mapped(&self, range: Range<u64>, offset: u64, path: &Path, file: &File) {
        let registered = self.modules.register_open_mapping(range.start, range.end - range.start, offset, path, file);
        // A file of generated code is no module, and needs none.
        if let Ok((module, true)) = registered {
            self.admit_if_unchecked(path);
            self.insist_on_symbols(&module);
            self.tool().module_loaded(&module);
            let wrapped = lock(&self.traps.wrappers).module_loaded(&module, || self.modules.loaded());
            self.traps.in_use.fetch_or(!wrapped.is_empty(), std::sync::atomic::Ordering::SeqCst);
            lock(&self.traps.newly_wrapped).extend(wrapped);
        }
    }
}
