//! What has been learnt of the program's modules and functions, and what the verdict must admit about them.

use crate::function::Function;
use crate::objects::Objects;
use crate::tags::MOST_OBJECTS;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::Process;
use vakt_report::finding::{Gap, Unchecked};
use vakt_symbols::{Build, FunctionFrame, Module, Undescribed};

const DATA_SECTIONS: [&str; 4] = [".data", ".bss", ".rodata", ".data.rel.ro"];
/// The C library links these into every program that uses them.
const LINKED_IN: [&str; 3] = ["atexit", "at_quick_exit", "pthread_atfork"];

const OPTIMISED: &str = "built with optimisation; -O0 is checked in full";
const OTHER_LANGUAGE: &str = "not C or C++ from GCC or Clang";

/// A module that has debug information.
struct Candidate {
    module: Arc<Module>,
    /// Its sections of ordinary variables, and its table of addresses. They are read on first use.
    sections: Option<[Vec<Range<u64>>; 2]>,
    /// By start: the end, and the function if it is covered.
    functions: BTreeMap<u64, (u64, Option<Arc<Function>>)>,
    /// The verdict says that its code is of a kind that is not covered, so further reasons need not be sought.
    is_given_up: bool,
}

pub struct Knowledge {
    process: &'static Process,
    candidates: Vec<Candidate>,
    pub objects: Objects,
}

/// Has the verdict say that a module's variables are not all checked, if it is the user's own.
pub fn admit(process: &Process, module: &Module, why: &str) {
    if module.path().is_absolute() && !module.is_system_library() && !module.path().starts_with("/usr/bin") {
        let module = Some(module.path().to_string_lossy().into_owned());
        process.session.admit(Unchecked { what: Gap::Variables, module, why: why.to_owned() });
    }
}

/// Whether a function with this name is the compiler's or the C library's, and has no variables of the user's.
fn is_glue(name: &[u8]) -> bool {
    let is_reserved = name.starts_with(b"_") && !name.starts_with(b"_Z") && !name.starts_with(b"_R");
    is_reserved || name.starts_with(b"_ZT") || LINKED_IN.iter().any(|known| known.as_bytes() == name)
}

/// Why some or all of a function's variables are not checked.
fn shortcoming(module: &Module, described: &Result<FunctionFrame, Undescribed>) -> Option<&'static str> {
    const LINES_ONLY: &str = "its debug information has no variables; build with -g";
    const REALIGNED: &str = "a function has locals that are aligned to more than 16 bytes";
    Some(match described {
        // What a static program has besides is the system's libraries.
        Err(Undescribed::NoDebugInfo) if module.is_static() => return None,
        Err(Undescribed::Assembly) => return None,
        Err(Undescribed::NoDebugInfo) => "partly built without -g",
        Err(Undescribed::SplitFileMissing) => "its .dwo or .dwp files were not found",
        Err(Undescribed::LinesOnly) => LINES_ONLY,
        Err(Undescribed::OtherLanguage) => OTHER_LANGUAGE,
        Ok(frame) => match frame.build {
            Build::Optimised => OPTIMISED,
            Build::Unknown if frame.is_clang => "built with DWARF older than version 4",
            Build::Unknown => "built with -gno-record-gcc-switches",
            Build::Realigned => REALIGNED,
            Build::Plain if frame.lacks_variables => LINES_ONLY,
            Build::Plain if !frame.above_stack_pointer.is_empty() => REALIGNED,
            Build::Plain => return None,
        },
    })
}

impl Candidate {
    fn study(&mut self, process: &Process, name: &[u8], code: Range<u64>) -> Option<Function> {
        let module = &self.module;
        // Opening the debug information of a large optimised program would take long, and tell nothing new.
        if (self.is_given_up || is_glue(name)) && !module.sets_frame_pointer(code.start) {
            return None;
        }
        let described = module.function_frame(code.start, false);
        if let Some(why) = shortcoming(module, &described).filter(|_| !is_glue(name)) {
            admit(process, module, why);
            self.is_given_up |= [OPTIMISED, OTHER_LANGUAGE].contains(&why);
        }
        let described = described.ok().filter(|frame| frame.build == Build::Plain)?;
        Some(Function::new(process, module, code, described))
    }
}

impl Knowledge {
    pub fn new(process: &'static Process) -> Self {
        Self { process, candidates: Vec::new(), objects: Objects::default() }
    }

    pub fn add(&mut self, module: Arc<Module>) {
        self.candidates.push(Candidate { module, sections: None, functions: BTreeMap::new(), is_given_up: false });
    }

    fn candidate(&mut self, address: u64) -> Option<&mut Candidate> {
        self.candidates.iter_mut().rfind(|it| it.module.range().contains(&address) && it.module.is_loaded())
    }

    pub fn module_at(&mut self, address: u64) -> Option<Arc<Module>> {
        Some(self.candidate(address)?.module.clone())
    }

    fn section_with(&mut self, address: u64, kind: usize) -> Option<(Arc<Module>, Range<u64>)> {
        let Candidate { module, sections, .. } = self.candidate(address)?;
        let sections =
            sections.get_or_insert_with(|| [&DATA_SECTIONS[..], &[".got"]].map(|it| module.sections_named(it)));
        sections[kind]
            .iter()
            .find(|section| section.contains(&address))
            .map(|section| (module.clone(), section.clone()))
    }

    /// The section of ordinary variables that holds the address, and its module.
    pub fn data_section_with(&mut self, address: u64) -> Option<(Arc<Module>, Range<u64>)> {
        self.section_with(address, 0)
    }

    pub fn is_in_address_table(&mut self, address: u64) -> bool {
        self.section_with(address, 1).is_some()
    }

    /// The function that holds `pc`, if it is covered.
    pub fn function_at(&mut self, pc: u64) -> Option<Arc<Function>> {
        let (process, is_full) = (self.process, self.objects.is_full());
        let candidate = self.candidate(pc)?;
        if let Some((_, (_, function))) = candidate.functions.range(..=pc).next_back().filter(|(_, (end, _))| pc < *end)
        {
            return function.clone();
        }
        let module = candidate.module.clone();
        if is_full {
            admit(process, &module, &format!("the program takes addresses in more than {MOST_OBJECTS} places"));
        }
        let symbol = module.function_at(pc).filter(|symbol| symbol.size > 0)?;
        let code = symbol.address..symbol.address + symbol.size;
        let function = candidate.study(process, symbol.name(), code.clone()).map(Arc::new);
        candidate.functions.insert(code.start, (code.end, function.clone()));
        function
    }
}
