//! Finds the program's allocation functions, and decides for each module what becomes of them.
//!
//! An allocator whose whole interface is known is *replaced*. Any other is the program's *own*: it goes on running,
//! since the program may count on what it does, and `own.rs` checks its blocks all the same.

use crate::call::Usual;
use crate::own::{OwnAllocators, Treatment};
use crate::pools::{self, Witnesses};
use crate::{AllocatorFunction, Hooks, RESUME};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use vakt_engine::Process;
use vakt_heap::Family::Malloc;
use vakt_ir::{Control, Routine};
use vakt_libc::allocators::{Action, Provider, ROWS};
use vakt_options::{Personality, Tool};
use vakt_report::finding::{Gap, Unchecked};
use vakt_symbols::{Binding, Module, NameSet, Symbol};

/// Names that tell what a module is. They come before those of [`ROWS`].
const LANDMARKS: [&str; 5] =
    ["__libc_start_main", "__errno_location", "__libc_malloc", "__libc_malloc_impl", "gnu_get_libc_version"];
/// Libraries whose whole interface is in [`ROWS`], under the standard names.
const ALLOCATORS: [&str; 2] = ["libjemalloc.", "libtcmalloc"];
const CXX_RUNTIMES: [&str; 3] = ["libstdc++.", "libc++.", "libc++abi."];

/// A function of a module, with its row.
type Found<'a> = (usize, Symbol<'a>);

pub struct AllocatorFunctions {
    pub(crate) process: &'static Process,
    names: NameSet,
    /// The row of each name after the landmarks.
    rows: Vec<usize>,
    hooks: Hooks<AllocatorFunction>,
    pub(crate) own: OwnAllocators,
    pub(crate) witnesses: Witnesses,
    has_own_malloc: AtomicBool,
    has_own_operators: AtomicBool,
    /// Settled when the first operator runs, by when the libraries that the program starts with are all loaded.
    replaces_operators: OnceLock<bool>,
    /// An allocator has one piece of code for `free` and `delete`, or for `new` and `new[]`.
    merges_families: AtomicBool,
    has_branded_allocator: AtomicBool,
    is_glibc: AtomicBool,
    errno_location: AtomicU64,
    has_malloc: AtomicBool,
}

impl AllocatorFunctions {
    pub fn new(process: &'static Process) -> Self {
        let hooks = Hooks::default();
        hooks.add(RESUME, AllocatorFunction::SET_ERROR);
        let named = ROWS
            .iter()
            .enumerate()
            .flat_map(|(index, row)| row.names.split_ascii_whitespace().map(move |it| (index, it)));
        let (rows, names): (Vec<_>, Vec<_>) = named.unzip();
        Self {
            process,
            names: NameSet::new(LANDMARKS.into_iter().chain(names)),
            rows,
            hooks,
            own: OwnAllocators::default(),
            witnesses: Witnesses::default(),
            has_own_malloc: false.into(),
            has_own_operators: false.into(),
            replaces_operators: OnceLock::new(),
            merges_families: false.into(),
            has_branded_allocator: false.into(),
            is_glibc: false.into(),
            errno_location: 0.into(),
            has_malloc: false.into(),
        }
    }

    /// Says whether the module holds a C library.
    pub fn module_loaded(&self, module: &Module) -> bool {
        let (mut landmarks, mut found) = ([None; LANDMARKS.len()], Vec::new());
        for (index, symbol) in module.functions_named(&self.names) {
            match index.checked_sub(LANDMARKS.len()) {
                Some(name) => found.push((self.rows[name], symbol)),
                None => landmarks[index] = Some(symbol.address),
            }
        }
        found.extend(mangled_rust_functions(module));
        found.sort_by_key(|entry| entry.0);
        let [start, errno, glibc_malloc, musl_malloc, glibc_version] = landmarks;
        if start.is_some() {
            self.is_glibc.store(glibc_version.or(glibc_malloc.filter(|_| musl_malloc.is_none())).is_some(), Relaxed);
            _ = self.errno_location.compare_exchange(0, errno.unwrap_or(0), Relaxed, Relaxed);
        }
        let has_libc_malloc = start.is_some() && (!module.is_static() || glibc_malloc.or(musl_malloc).is_some());
        let (rust, others): (Vec<_>, Vec<_>) = found.into_iter().partition(|it| ROWS[it.0].provider == Provider::Rust);
        self.adopt_c_functions(module, &others, has_libc_malloc, !rust.is_empty());
        self.adopt_rust_functions(module, &rust);
        let is_own = |symbol: &Symbol| pools::is_operator(symbol) && self.hooks.at(symbol.address).is_none();
        let mut witnesses = Vec::from_iter(others.iter().map(|entry| entry.1).filter(is_own));
        // Link-time optimisation leaves nothing of Rust's default allocator either.
        let is_followed = self.own.of(Provider::Rust).gets(Treatment::Substitute) && !rust.is_empty();
        if !is_followed && rust.iter().all(|entry| ROWS[entry.0].action != Action::DropsLayout) {
            witnesses.extend(pools::rust_witnesses(module));
        }
        self.note_witnesses(module, &witnesses)
            .into_iter()
            .for_each(|at| self.hooks.add(at, AllocatorFunction::WITNESS));
        if module.is_static() && !self.has_malloc() {
            self.admit(Some(module), "no malloc was found in this static program");
        }
        start.is_some()
    }

    fn adopt_c_functions(&self, module: &Module, found: &[Found], has_libc_malloc: bool, is_rust: bool) {
        let is_one_of = |names: &[&str]| module.soname().is_some_and(|own| names.iter().any(|it| own.starts_with(it)));
        // Code that keeps an allocator to itself may have inlined it, or use its insides. Rust only hides all symbols.
        let is_branded = found.iter().any(|(row, symbol)| {
            (ROWS[*row].provider, ROWS[*row].action) == (Provider::Branded, Action::Release)
                && (is_rust || symbol.binding != Binding::Local)
        });
        self.has_branded_allocator.fetch_or(is_branded, Relaxed);
        let is_chosen = self.process.options.soname_synonyms.names_allocator(module.soname());
        let is_replaced = is_branded || is_chosen || is_one_of(&ALLOCATORS);
        let mut own = Vec::new();
        for &(index, symbol) in found {
            let row = &ROWS[index];
            let replaces = match (row.provider, row.family) {
                (Provider::Branded, _) => is_branded,
                (_, Malloc) => is_replaced || has_libc_malloc,
                _ => is_replaced || is_one_of(&CXX_RUNTIMES),
            };
            if replaces {
                let earlier = self.hooks.at(symbol.address).and_then(AllocatorFunction::row);
                self.merges_families.fetch_or(earlier.is_some_and(|other| other.family != row.family), Relaxed);
                self.hooks.add(symbol.address, AllocatorFunction::replaced(index));
                self.has_malloc.store(true, Relaxed);
            } else if row.provider == Provider::Standard {
                self.has_own_operators.fetch_or(row.family != Malloc, Relaxed);
                // An operator that allocates may throw, and is seen as the `malloc` within it.
                let is_followed = row.family == Malloc || row.action == Action::Release;
                if is_followed && symbol.binding != Binding::Local && !symbol.is_ifunc {
                    own.push((index, symbol));
                }
            }
        }
        // The dynamic linker has had a `malloc` to tide it over.
        if own.iter().any(|entry| entry.1.name() == b"malloc") && !is_one_of(&["ld-"]) {
            self.adopt_own_malloc(module, &own);
        }
    }

    fn adopt_own_malloc(&self, module: &Module, functions: &[Found]) {
        self.has_own_malloc.store(true, Relaxed);
        self.has_malloc.store(true, Relaxed);
        if self.process.options.soname_synonyms.is_given() {
            return self.admit(Some(module), "--soname-synonyms does not name its malloc");
        }
        let takes_block = |entry: &&Found| matches!(ROWS[entry.0].action, Action::Release | Action::Reallocate);
        let is_inlined = module.has_own_debug_info()
            && functions.iter().filter(takes_block).any(|entry| module.has_inlined_copies(entry.1.address));
        self.follow(module, Provider::Standard, functions, is_inlined);
    }

    fn adopt_rust_functions(&self, module: &Module, functions: &[Found]) {
        let options = &self.process.options;
        let (default, own): (Vec<Found>, Vec<_>) =
            functions.iter().partition(|entry| ROWS[entry.0].action == Action::DropsLayout);
        let is_unoptimised = own.first().is_some_and(|entry| self.calls_layout_constructor(module, &entry.1));
        if is_unoptimised && options.soname_synonyms.is_given() {
            self.admit(Some(module), "--soname-synonyms leaves its global allocator alone");
        } else if is_unoptimised || default.is_empty() && !own.is_empty() {
            self.has_malloc.fetch_or(is_unoptimised, Relaxed);
            self.follow(module, Provider::Rust, &own, !is_unoptimised);
        } else if matches!(options.tool, Tool::Memcheck | Tool::Addrcheck | Tool::Sgcheck)
            && options.personality != Personality::Valgrind
        {
            default.iter().for_each(|(row, symbol)| self.hooks.add(symbol.address, AllocatorFunction::own(*row)));
        }
    }

    /// `#[global_allocator]` writes functions that begin by making a `Layout`, a call that any optimiser removes.
    fn calls_layout_constructor(&self, module: &Module, function: &Symbol) -> bool {
        let mut callee = None;
        self.process.describe_code(function.address..function.address + function.size, &mut |instruction, _| {
            if let Control::Call(target) = instruction.control {
                callee.get_or_insert(target);
            }
        });
        let name = callee.flatten().and_then(|address| module.function_at(address)).map(|symbol| symbol.name());
        name.and_then(|name| str::from_utf8(name).ok()).is_some_and(|name| name.contains("from_size_align"))
    }

    /// A copy that is inlined cannot be seen, and must never be given a block of the checker's.
    fn follow(&self, module: &Module, provider: Provider, functions: &[Found], may_be_inlined: bool) {
        self.own.of(provider).limit_to(if may_be_inlined { Treatment::Sample } else { Treatment::Substitute });
        self.hooks.add(OwnAllocators::resume_address(module), AllocatorFunction::RETURNED);
        for (row, symbol) in functions {
            let action = ROWS[*row].action;
            if action == Action::Allocate || !may_be_inlined && !matches!(action, Action::Summarize(_)) {
                self.hooks.add(symbol.address, AllocatorFunction::own(*row));
            }
        }
    }

    pub fn module_unloaded(&self, module: &Module) {
        self.hooks.forget(module);
    }

    /// The function to stand in for at this address.
    pub fn at(&self, pc: u64) -> Option<AllocatorFunction> {
        // The library's functions that call its others must reach whichever the program has replaced.
        let is_wanted = |function: &AllocatorFunction| match function.row() {
            Some(row) if function.is_own() => row.action != Action::DropsLayout || !self.has_own_malloc.load(Relaxed),
            Some(row) if row.family != Malloc => *self.replaces_operators.get_or_init(|| !self.has_own_operators()),
            Some(row) if row.names == "reallocarray" => !self.has_own_malloc.load(Relaxed),
            _ => true,
        };
        self.hooks.at(pc).filter(is_wanted)
    }

    /// Whether the blocks that the function at this address gives are checked, or else admitted.
    pub(crate) fn is_known_allocator(&self, address: u64) -> bool {
        self.hooks.at(address).is_some_and(|function| function.row().is_some_and(|row| row.provider != Provider::Rust))
    }

    /// Whether any allocator was found. A stripped static program has none to find.
    pub fn has_malloc(&self) -> bool {
        self.has_malloc.load(Relaxed)
    }

    /// Has the verdict say that blocks went unchecked.
    pub(crate) fn admit(&self, module: Option<&Module>, why: &str) {
        let module = module.map(|module| module.path().to_string_lossy().into_owned());
        self.process.session.admit(Unchecked { what: Gap::Heap, module, why: why.to_owned() });
    }

    /// For the end of a run. A static program was judged when it was loaded.
    pub fn admit_if_none_found(&self) {
        self.judge_silent_witnesses();
        let modules = self.process.modules.loaded();
        if !self.has_malloc() && !modules.iter().any(|module| module.is_static()) {
            self.admit(modules.iter().find(|it| it.has_interpreter()).map(|it| &**it), "no malloc was found");
        }
    }

    /// A compiler that sees an allocator and its caller together lets values stay in the registers that it does not use.
    pub fn must_keep_vectors(&self, function: AllocatorFunction) -> bool {
        match function.row() {
            Some(row) if function.is_own() => row.action != Action::DropsLayout,
            Some(_) => self.process.options.soname_synonyms.is_given(),
            None => true,
        }
    }

    /// For a tool whose shortcut calls [`perform_usual`](crate::Allocator::perform_usual).
    pub fn shortcut(&self, function: AllocatorFunction) -> Option<Routine> {
        let is_usual = !function.is_own() && function.row().and_then(Usual::of).is_some();
        (is_usual && !self.must_keep_vectors(function)).then_some(Routine::Shortcut(function.0))
    }

    pub(crate) fn has_own_operators(&self) -> bool {
        self.has_own_operators.load(Relaxed)
    }

    pub(crate) fn merges_families(&self) -> bool {
        self.merges_families.load(Relaxed)
    }

    /// Whether a replaced allocator can still make blocks itself.
    #[inline]
    pub(crate) fn has_branded_allocator(&self) -> bool {
        self.has_branded_allocator.load(Relaxed)
    }

    pub fn is_glibc(&self) -> bool {
        self.is_glibc.load(Relaxed)
    }

    /// Whether `realloc` to no bytes releases the block, or gives an empty one.
    pub(crate) fn frees_on_zero(&self) -> bool {
        let natively = || self.is_glibc() && !self.has_branded_allocator();
        self.process.options.realloc_zero_bytes_frees.unwrap_or_else(natively)
    }

    pub(crate) fn errno_location(&self) -> Option<u64> {
        Some(self.errno_location.load(Relaxed)).filter(|&address| address != 0)
    }
}

/// Since Rust 1.87 these names are mangled, as functions of a crate `__rustc` that has a hash.
fn mangled_rust_functions(module: &Module) -> Vec<Found<'_>> {
    let row_of = |symbol: &Symbol| {
        let (_, rest) = str::from_utf8(symbol.name()).ok()?.split_once("_7___rustc")?;
        let name = rest.trim_start_matches(|it: char| it.is_ascii_digit()).strip_prefix('_')?;
        ROWS.iter().position(|row| row.provider == Provider::Rust && row.names.split(' ').any(|own| own == name))
    };
    let symbols = if module.is_system_library() { Vec::new() } else { module.functions_starting_with(b"_RNvCs") };
    symbols.into_iter().filter_map(|symbol| Some((row_of(&symbol)?, symbol))).collect()
}
