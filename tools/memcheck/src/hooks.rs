//! The functions of the C and C++ libraries that Memcheck needs to know, apart from the allocator's.

use crate::soft_floats::{self, SoftFloats};
use crate::strings::{self, RESUME_WITH_CASES, StringFunction};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::Process;
use vakt_intercept::{Hooks, LibraryFunctions};
use vakt_ir::{Anchor, Instruction};
use vakt_options::Options;
use vakt_symbols::{Module, NameSet};

#[derive(Clone, Copy)]
pub enum Hook {
    String(StringFunction),
    /// Chooses a string function for the processor. Several names may choose the same code, so each gets an address
    /// of its own instead: the resolver's second byte.
    Resolver,
    /// These two are only watched, not replaced.
    Exit,
    /// With its index among the [`LibraryFunctions`].
    Library(u16),
}

#[derive(Clone, Copy)]
enum Landmark {
    Exit,
    CaseTable,
    FortifyFailure,
    CxxCleanup,
    LibcCleanup,
    /// Only the dynamic linker has this.
    Linker,
}

const LANDMARKS: [&str; 6] =
    ["exit", "__ctype_tolower_loc", "__chk_fail", "_ZN9__gnu_cxx9__freeresEv", "__libc_freeres", "_dl_debug_state"];

pub struct Functions {
    names: NameSet,
    pub hooks: Hooks<Hook>,
    pub library: LibraryFunctions,
    pub soft_floats: SoftFloats,
    landmarks: [AtomicU64; LANDMARKS.len()],
    linker: OnceLock<Range<u64>>,
    shared_c_library: OnceLock<Range<u64>>,
    go: OnceLock<Range<u64>>,
    /// From the thread pointer to the pointer to the locale's table of lower-case letters, or 0 if not known yet.
    pub case_table_offset: AtomicU64,
}

impl Default for Functions {
    fn default() -> Self {
        let hooks = Hooks::default();
        hooks.add(RESUME_WITH_CASES, Hook::String(StringFunction::RESUMED));
        let names = NameSet::new(LANDMARKS.into_iter().chain(strings::names()).chain(soft_floats::names()));
        Self {
            names,
            hooks,
            // What the wrappers touch is seen in their system calls.
            library: LibraryFunctions::new(|function| function.wrapped().is_none()),
            soft_floats: SoftFloats::default(),
            landmarks: Default::default(),
            linker: OnceLock::new(),
            shared_c_library: OnceLock::new(),
            go: OnceLock::new(),
            case_table_offset: 0.into(),
        }
    }
}

impl Functions {
    pub fn module_loaded(&self, process: &Process, module: &Module, is_c_library: bool) {
        if module.soname().is_none() && !module.sections_named(&[".go.buildinfo"]).is_empty() {
            self.go.get_or_init(|| module.range());
        }
        if is_c_library && module.soname().is_some() {
            self.shared_c_library.get_or_init(|| module.range());
        }
        let mut found: Vec<_> = module.functions_named(&self.names).collect();
        found.sort_by_key(|entry| entry.0);
        for (index, symbol) in found {
            if let Some(landmark) = self.landmarks.get(index) {
                if index == Landmark::Linker as usize && !is_c_library {
                    self.linker.get_or_init(|| module.range());
                } else if is_c_library || index == Landmark::CxxCleanup as usize {
                    _ = landmark.compare_exchange(0, symbol.address, Relaxed, Relaxed);
                }
                if is_c_library && index == Landmark::Exit as usize {
                    self.hooks.add(symbol.address, Hook::Exit);
                }
                continue;
            }
            if let Some(row) = index.checked_sub(LANDMARKS.len() + strings::names().len()) {
                self.soft_floats.add(row, symbol.address..symbol.address + symbol.size);
                continue;
            }
            let function = StringFunction::at(index - LANDMARKS.len(), symbol.is_default_version());
            if !is_c_library || !function.is_replaced(symbol.is_ifunc) {
                continue;
            }
            if symbol.is_ifunc {
                self.hooks.add(symbol.address, Hook::Resolver);
                if self.hooks.at(symbol.address + 1).is_none() {
                    self.hooks.add(symbol.address + 1, Hook::String(function));
                    process.session.name_code(symbol.address + 1, function.name());
                }
            } else {
                self.hooks.add(symbol.address, Hook::String(function));
            }
        }
    }

    /// Those that have a stand-in keep it.
    pub fn watch_library(&self, module: &Module, is_c_library: bool) {
        for (index, symbol) in self.library.find(module, is_c_library).into_iter().filter(|entry| !entry.1.is_ifunc) {
            self.hooks.add(symbol.address, Hook::Library(index as u16));
        }
    }

    pub fn module_unloaded(&self, module: &Module) {
        self.hooks.forget(module);
        self.soft_floats.module_unloaded(module);
        for landmark in self.landmarks.iter().filter(|landmark| module.range().contains(&landmark.load(Relaxed))) {
            landmark.store(0, Relaxed);
        }
    }

    fn landmark(&self, landmark: Landmark) -> Option<u64> {
        Some(self.landmarks[landmark as usize].load(Relaxed)).filter(|&address| address != 0)
    }

    pub fn case_table_location(&self) -> Option<u64> {
        self.landmark(Landmark::CaseTable)
    }

    pub fn fortify_failure(&self) -> Option<u64> {
        self.landmark(Landmark::FortifyFailure)
    }

    /// Those that free what the libraries keep for good.
    pub fn cleanup(&self, options: &Options) -> Vec<u64> {
        let wanted =
            [(Landmark::CxxCleanup, options.run_cxx_freeres), (Landmark::LibcCleanup, options.run_libc_freeres)];
        wanted.into_iter().filter(|entry| entry.1).filter_map(|entry| self.landmark(entry.0)).collect()
    }

    /// The dynamic linker has string functions with no symbols, whose loads go past a string's end by design. They take a
    /// vector, or a word of one string at its distance from another.
    pub fn reads_past_strings(&self, instruction: &Instruction) -> bool {
        let is_at_distance = matches!(instruction.accesses(), [access] if access.size == 8
            && (access.anchor, access.displacement) == (Anchor::Unknown, 0)
            && access.address_cells.indexes().count() == 2
            && access.scaled_cells.is_empty());
        (instruction.vector || is_at_distance) && self.is_in_linker(instruction.pc)
    }

    /// The linker and the C library call copies of string functions that have no symbols, and so are not replaced.
    pub fn may_scan_string(&self, pc: u64, size: u64) -> bool {
        self.is_in_linker(pc) || size >= 16 && self.shared_c_library.get().is_some_and(|it| it.contains(&pc))
    }

    pub fn is_in_linker(&self, pc: u64) -> bool {
        self.linker.get().is_some_and(|linker| linker.contains(&pc))
    }

    pub fn is_go(&self, pc: u64) -> bool {
        self.go.get().is_some_and(|go| go.contains(&pc))
    }
}
