//! What has been learnt of the program's modules and functions, and what the verdict must admit about them.

use crate::function::{Function, decode};
use crate::lifetimes::{IN_LIBRARIES, Method, destroys_parts};
use crate::linked_in::{LinkedIn, is_glue};
use crate::objects::Objects;
use crate::optimised::{Optimised, is_cold_part};
use crate::tags::MOST_OBJECTS;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::Process;
use vakt_ir::{Anchor, Control};
use vakt_report::finding::{Gap, Unchecked};
use vakt_symbols::{Build, FunctionFrame, Module, NameSet, Symbol, Undescribed};

const DATA_SECTIONS: [&str; 4] = [".data", ".bss", ".rodata", ".data.rel.ro"];

/// These store no pointers, so no tag in memory goes stale while they run.
const STORE_NO_POINTERS: [&str; 14] = [
    "memset", "memcmp", "strlen", "strcmp", "strcpy", "strncpy", "strcat", "printf", "fprintf", "sprintf", "snprintf",
    "puts", "putchar", "free",
];
/// A stub that leads to another module has jumped within this many bytes.
const LONGEST_STUB: u64 = 16;

const OPTIMISED: &str = "built with optimisation, of which --tool=sgcheck checks more";
const PARTLY_CHECKED: &str = "built with optimisation, so they were checked only in part";
const OTHER_LANGUAGE: &str = "not C or C++ from GCC or Clang";

#[derive(Clone)]
pub enum Covered {
    Plain(Arc<Function>),
    Optimised(Arc<Optimised>),
}

/// A module that has debug information.
struct Candidate {
    module: Arc<Module>,
    /// Its sections of ordinary variables, and its table of addresses. They are read on first use.
    sections: Option<[Vec<Range<u64>>; 2]>,
    /// By start: the end, and the function if it is covered.
    functions: BTreeMap<u64, (u64, Option<Covered>)>,
    /// Where it has the addresses of [`STORE_NO_POINTERS`], once that is asked.
    harmless_imports: Option<Vec<u64>>,
    linked_in: Option<LinkedIn>,
    /// The verdict says that its code is of a kind that is not covered, so further reasons need not be sought.
    is_given_up: bool,
}

pub struct Knowledge {
    process: &'static Process,
    candidates: Vec<Candidate>,
    covers_optimised: bool,
    pub objects: Objects,
    /// How many records optimised functions have taken for the tags of their sources.
    sources: u32,
    /// The C++ methods that are followed, by number.
    pub methods: Vec<Arc<Method>>,
    /// The numbers of those that have no debug information, by address.
    in_libraries: FxHashMap<u64, u64>,
}

/// Has the verdict say that a module's variables are not all checked. It leaves out the system's own.
pub fn admit(process: &Process, module: &Module, why: &str) {
    if module.path().is_absolute() && !module.is_system_library() {
        let module = Some(module.path().to_string_lossy().into_owned());
        process.session.admit(Unchecked { what: Gap::Variables, module, why: why.to_owned() });
    }
}

/// Why some or all of a function's variables are not checked.
fn shortcoming(described: &Result<FunctionFrame, Undescribed>) -> Option<&'static str> {
    const LINES_ONLY: &str = "its debug information has no variables";
    const REALIGNED: &str = "a function has locals that are aligned to more than 16 bytes";
    Some(match described {
        Err(Undescribed::Assembly) => return None,
        Err(Undescribed::NoDebugInfo) => "partly built without -g",
        Err(Undescribed::SplitFileMissing) => "its .dwo or .dwp files were not found",
        Err(Undescribed::LinesOnly) => LINES_ONLY,
        Err(Undescribed::Merged) => OPTIMISED,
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
    fn sections(&mut self) -> &[Vec<Range<u64>>; 2] {
        self.sections.get_or_insert_with(|| [&DATA_SECTIONS[..], &[".got"]].map(|it| self.module.sections_named(it)))
    }
}

impl Knowledge {
    pub fn new(process: &'static Process, covers_optimised: bool) -> Self {
        let (candidates, objects, methods, in_libraries) = Default::default();
        Self { process, candidates, covers_optimised, objects, sources: 0, methods, in_libraries }
    }

    pub fn add(&mut self, module: Arc<Module>) {
        self.candidates.push(Candidate {
            module,
            sections: None,
            functions: BTreeMap::new(),
            harmless_imports: None,
            linked_in: None,
            is_given_up: false,
        });
    }

    fn candidate(&mut self, address: u64) -> Option<&mut Candidate> {
        self.candidates.iter_mut().rfind(|it| it.module.range().contains(&address) && it.module.is_loaded())
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.process.memory().word(address)
    }

    pub fn module_at(&mut self, address: u64) -> Option<Arc<Module>> {
        Some(self.candidate(address)?.module.clone())
    }

    fn section_with(&mut self, address: u64, kind: usize) -> Option<(Arc<Module>, Range<u64>)> {
        let candidate = self.candidate(address)?;
        let section = candidate.sections()[kind].iter().find(|section| section.contains(&address))?.clone();
        Some((candidate.module.clone(), section))
    }

    /// The section of ordinary variables that holds the address, and its module.
    pub fn data_section_with(&mut self, address: u64) -> Option<(Arc<Module>, Range<u64>)> {
        self.section_with(address, 0)
    }

    pub fn is_in_address_table(&mut self, address: u64) -> bool {
        self.section_with(address, 1).is_some()
    }

    /// Whether the address is that of a stub for a library function which stores no pointers.
    pub fn stores_no_pointers(&mut self, stub: u64) -> bool {
        let process = self.process;
        let Some(Candidate { module, harmless_imports, .. }) = self.candidate(stub) else { return false };
        let code = decode(process, stub..stub + LONGEST_STUB);
        let jump = code.iter().find(|it| it.0.control != Control::Next).and_then(|it| it.0.accesses().first());
        let imports = harmless_imports.get_or_insert_with(|| module.imports_named(&STORE_NO_POINTERS));
        jump.is_some_and(|access| matches!(access.anchor, Anchor::Fixed(word) if imports.contains(&word)))
    }

    fn add_method(&mut self, method: Method) -> (u64, Arc<Method>) {
        let method = Arc::new(method);
        self.methods.push(method.clone());
        (self.methods.len() as u64 - 1, method)
    }

    /// For a module that has no debug information. It may be a C++ library.
    pub fn add_library(&mut self, module: &Module) {
        self.in_libraries.retain(|address, _| !module.range().contains(address));
        if !module.soname().is_some_and(|name| name.starts_with("libstdc++.") || name.starts_with("libc++.")) {
            return;
        }
        for (index, symbol) in module.functions_named(&NameSet::new(IN_LIBRARIES)) {
            if let Some(method) = Method::in_library(module, IN_LIBRARIES[index]) {
                let (number, _) = self.add_method(method);
                self.in_libraries.insert(symbol.address, number);
            }
        }
    }

    pub fn library_method_at(&self, pc: u64) -> Option<(u64, Arc<Method>)> {
        self.in_libraries.get(&pc).map(|&number| (number, self.methods[number as usize].clone()))
    }

    fn study(&mut self, module: &Arc<Module>, symbol: &Symbol, code: Range<u64>) -> Option<Covered> {
        let name = symbol.name();
        let (process, covers_optimised, first_source) = (self.process, self.covers_optimised, self.sources);
        let candidate = self.candidate(code.start)?;
        // Opening the debug information of a large optimised program would take long, and tell nothing new.
        if !covers_optimised && (candidate.is_given_up || is_glue(name)) && !module.sets_frame_pointer(code.start) {
            return None;
        }
        let described = module.function_frame(code.start, false);
        let is_toolchains = is_glue(name)
            || matches!(described, Err(Undescribed::NoDebugInfo))
                && candidate.linked_in.get_or_insert_with(|| LinkedIn::of(module)).may_hold(symbol);
        if let Some(why) = shortcoming(&described).filter(|_| !is_toolchains) {
            admit(process, module, if covers_optimised && why == OPTIMISED { PARTLY_CHECKED } else { why });
            candidate.is_given_up |= [OPTIMISED, OTHER_LANGUAGE].contains(&why);
        }
        let described = described.ok()?;
        if described.build != Build::Plain {
            (covers_optimised && !is_cold_part(name)).then_some(())?;
            let [_, table] = candidate.sections();
            let function = Optimised::new(process, module, code, table, first_source);
            self.sources = function.end_of_sources;
            return Some(Covered::Optimised(function.into()));
        }
        let mut function = Function::new(process, module, code, described);
        if let Some(name) = str::from_utf8(name).ok().filter(|_| function.is_cxx) {
            let method = Method::named(module, name, || module.resolve(function.this()?.ty.target()?));
            (function.method, function.destroys_parts) = (method.map(|it| self.add_method(it)), destroys_parts(name));
        }
        Some(Covered::Plain(function.into()))
    }

    /// The function that holds `pc`, if it is covered.
    pub fn function_at(&mut self, pc: u64) -> Option<Covered> {
        let Candidate { module, functions, .. } = self.candidate(pc)?;
        if let Some((_, (_, function))) = functions.range(..=pc).next_back().filter(|(_, (end, _))| pc < *end) {
            return function.clone();
        }
        let module = module.clone();
        if self.objects.is_full() {
            admit(self.process, &module, &format!("the program takes addresses in more than {MOST_OBJECTS} places"));
        }
        let symbol = module.function_at(pc).filter(|symbol| symbol.size > 0)?;
        let code = symbol.address..symbol.address + symbol.size;
        let function = self.study(&module, &symbol, code.clone());
        self.candidate(pc)?.functions.insert(code.start, (code.end, function.clone()));
        function
    }
}
