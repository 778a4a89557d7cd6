//! The allocation functions: their names and arguments, and whose are replaced.

use crate::{Hooks, RESUME};
use Parameter::{Alignment, Block, Count, Destination, Flags, Size};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use vakt_engine::{Process, Thread};
use vakt_heap::Family::{self, Malloc, New, NewArray};
use vakt_symbols::{Binding, Module, NameSet};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Parameter {
    Block,
    Size,
    Count,
    Alignment,
    /// Where the result is stored.
    Destination,
    /// Those of jemalloc: an alignment's logarithm, and whether to clear.
    Flags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Allocate,
    /// At the start of a page, and in whole pages if true.
    AllocatePages(bool),
    Reallocate,
    Release,
    /// Answers with the block's size.
    Measure,
    /// Not a function: the rest of one that failed, once the address of `errno` is known.
    SetError,
}

struct Row(&'static str, Action, Family, &'static [Parameter]);

use Action::{Allocate, AllocatePages, Measure, Reallocate, Release};
const ROWS: &[Row] = &[
    Row("", Action::SetError, Malloc, &[]),
    Row("malloc", Allocate, Malloc, &[Size]),
    Row("calloc", Allocate, Malloc, &[Count, Size]),
    Row("realloc", Reallocate, Malloc, &[Block, Size]),
    Row("free", Release, Malloc, &[Block]),
    Row("free_sized", Release, Malloc, &[Block, Size]),
    Row("free_aligned_sized", Release, Malloc, &[Block, Alignment, Size]),
    Row("memalign", Allocate, Malloc, &[Alignment, Size]),
    Row("aligned_alloc", Allocate, Malloc, &[Alignment, Size]),
    Row("posix_memalign", Allocate, Malloc, &[Destination, Alignment, Size]),
    Row("valloc", AllocatePages(false), Malloc, &[Size]),
    Row("pvalloc", AllocatePages(true), Malloc, &[Size]),
    Row("malloc_usable_size", Measure, Malloc, &[Block]),
    Row("mallocx", Allocate, Malloc, &[Size, Flags]),
    Row("rallocx", Reallocate, Malloc, &[Block, Size, Flags]),
    Row("xallocx", Measure, Malloc, &[Block]),
    Row("sallocx", Measure, Malloc, &[Block]),
    Row("dallocx", Release, Malloc, &[Block]),
    Row("sdallocx", Release, Malloc, &[Block]),
    Row("_Znwm", Allocate, New, &[Size]),
    Row("_ZnwmRKSt9nothrow_t", Allocate, New, &[Size]),
    Row("_ZnwmSt11align_val_t", Allocate, New, &[Size, Alignment]),
    Row("_ZnwmSt11align_val_tRKSt9nothrow_t", Allocate, New, &[Size, Alignment]),
    Row("_Znam", Allocate, NewArray, &[Size]),
    Row("_ZnamRKSt9nothrow_t", Allocate, NewArray, &[Size]),
    Row("_ZnamSt11align_val_t", Allocate, NewArray, &[Size, Alignment]),
    Row("_ZnamSt11align_val_tRKSt9nothrow_t", Allocate, NewArray, &[Size, Alignment]),
    Row("_ZdlPv", Release, New, &[Block]),
    Row("_ZdlPvRKSt9nothrow_t", Release, New, &[Block]),
    Row("_ZdlPvm", Release, New, &[Block, Size]),
    Row("_ZdlPvSt11align_val_t", Release, New, &[Block, Alignment]),
    Row("_ZdlPvSt11align_val_tRKSt9nothrow_t", Release, New, &[Block, Alignment]),
    Row("_ZdlPvmSt11align_val_t", Release, New, &[Block, Size, Alignment]),
    Row("_ZdaPv", Release, NewArray, &[Block]),
    Row("_ZdaPvRKSt9nothrow_t", Release, NewArray, &[Block]),
    Row("_ZdaPvm", Release, NewArray, &[Block, Size]),
    Row("_ZdaPvSt11align_val_t", Release, NewArray, &[Block, Alignment]),
    Row("_ZdaPvSt11align_val_tRKSt9nothrow_t", Release, NewArray, &[Block, Alignment]),
    Row("_ZdaPvmSt11align_val_t", Release, NewArray, &[Block, Size, Alignment]),
];

/// Names that tell what a module is. They follow those of [`ROWS`].
const LANDMARKS: [&str; 5] =
    ["__libc_start_main", "__errno_location", "__libc_malloc", "__libc_malloc_impl", "gnu_get_libc_version"];
/// Libraries whose whole interface is in [`ROWS`].
const ALLOCATORS: [&str; 2] = ["libjemalloc.", "libtcmalloc"];
const CXX_RUNTIMES: [&str; 3] = ["libstdc++.", "libc++.", "libc++abi."];

/// One of the functions. It fits the argument of a helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocatorFunction(pub u8);

/// The arguments of one call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub name: &'static str,
    pub(crate) action: Action,
    pub family: Family,
    pub block: u64,
    pub size: Option<u64>,
    pub count: Option<u64>,
    pub alignment: Option<u64>,
    pub destination: Option<u64>,
    pub clears: bool,
}

impl AllocatorFunction {
    pub fn argument_count(self) -> usize {
        ROWS[usize::from(self.0)].3.len()
    }

    /// Whether its result is a new block, or a null pointer.
    #[inline]
    pub fn gives_block(self) -> bool {
        let Row(_, action, _, parameters) = ROWS[usize::from(self.0)];
        matches!(action, Allocate | AllocatePages(_) | Reallocate) && parameters[0] != Destination
    }

    /// At the function's entry.
    #[inline]
    pub fn call(self, thread: &Thread) -> Call {
        const CLEAR_FLAG: u64 = 0x40;
        let Row(name, action, family, parameters) = ROWS[usize::from(self.0)];
        let (size, count, alignment, destination) = (None, None, None, None);
        let mut call = Call { name, action, family, block: 0, size, count, alignment, destination, clears: false };
        for (index, parameter) in parameters.iter().enumerate() {
            let value = thread.argument(index);
            match parameter {
                Block => call.block = value,
                Size => call.size = Some(value),
                Count => (call.count, call.clears) = (Some(value), true),
                Alignment => call.alignment = Some(value),
                Destination => call.destination = Some(value),
                Flags => (call.alignment, call.clears) = (Some(1 << (value & 63)), value & CLEAR_FLAG != 0),
            }
        }
        call
    }
}

/// Where the program's allocation functions are.
///
/// Those of the C and C++ libraries are replaced. A program's own are left alone, since it may count on what they do.
pub struct AllocatorFunctions {
    process: &'static Process,
    names: NameSet,
    hooks: Hooks<AllocatorFunction>,
    has_own_operators: AtomicBool,
    /// Settled when the first operator runs, by when the libraries that the program starts with are all loaded.
    replaces_operators: OnceLock<bool>,
    is_glibc: AtomicBool,
    errno_location: AtomicU64,
    has_malloc: AtomicBool,
}

impl AllocatorFunctions {
    pub fn new(process: &'static Process) -> Self {
        let hooks = Hooks::default();
        hooks.add(RESUME, AllocatorFunction(0));
        Self {
            process,
            names: NameSet::new(ROWS.iter().map(|row| row.0).chain(LANDMARKS)),
            hooks,
            has_own_operators: false.into(),
            replaces_operators: OnceLock::new(),
            is_glibc: false.into(),
            errno_location: 0.into(),
            has_malloc: false.into(),
        }
    }

    /// Says whether the module holds a C library.
    pub fn module_loaded(&self, module: &Module) -> bool {
        let mut found: Vec<_> = module.functions_named(&self.names).filter(|(index, _)| *index != 0).collect();
        found.sort_by_key(|entry| entry.0);
        let [start, errno, glibc_malloc, musl_malloc, glibc_version] = std::array::from_fn(|landmark| {
            found.iter().find(|entry| entry.0 == ROWS.len() + landmark).map(|entry| entry.1.address)
        });
        if start.is_some() {
            self.is_glibc.store(glibc_version.or(glibc_malloc.filter(|_| musl_malloc.is_none())).is_some(), Relaxed);
            _ = self.errno_location.compare_exchange(0, errno.unwrap_or(0), Relaxed, Relaxed);
        }
        let is_one_of = |names: &[&str]| module.soname().is_some_and(|own| names.iter().any(|it| own.starts_with(it)));
        let is_chosen = self.process.options.soname_synonyms.names_allocator(module.soname());
        let has_libc_malloc = start.is_some() && (!module.is_static() || glibc_malloc.or(musl_malloc).is_some());
        let replaces_malloc = has_libc_malloc || is_chosen || is_one_of(&ALLOCATORS);
        let replaces_operators = is_chosen || is_one_of(&ALLOCATORS) || is_one_of(&CXX_RUNTIMES);
        for (index, symbol) in found.into_iter().filter(|entry| entry.0 < ROWS.len()) {
            let Row(name, _, family, _) = ROWS[index];
            if if family == Malloc { replaces_malloc } else { replaces_operators } {
                self.hooks.add(symbol.address, AllocatorFunction(index as u8));
                self.has_malloc.store(true, Relaxed);
            } else if family != Malloc {
                self.has_own_operators.store(true, Relaxed);
            } else if name == "malloc" && symbol.binding != Binding::Local {
                self.process.session.note(&format!(
                    "{} has its own malloc, which is left alone; --soname-synonyms=somalloc={} replaces it",
                    vakt_report::printable(&module.path().to_string_lossy()),
                    vakt_report::printable(module.soname().unwrap_or("NONE")),
                ));
            }
        }
        start.is_some()
    }

    pub fn module_unloaded(&self, module: &Module) {
        self.hooks.forget(module);
    }

    /// The function to stand in for at this address.
    pub fn at(&self, pc: u64) -> Option<AllocatorFunction> {
        // The library's operators call one another, so they must reach whichever the program has replaced.
        let replaces_operators = || *self.replaces_operators.get_or_init(|| !self.has_own_operators());
        self.hooks.at(pc).filter(|function| ROWS[usize::from(function.0)].2 == Malloc || replaces_operators())
    }

    /// Whether any allocator was found. A stripped static program has none to find.
    pub fn has_malloc(&self) -> bool {
        self.has_malloc.load(Relaxed)
    }

    /// A compiler that sees an allocator and its caller together lets values stay in the registers that it does not use.
    pub fn must_keep_vectors(&self) -> bool {
        self.process.options.soname_synonyms.is_given()
    }

    pub(crate) fn has_own_operators(&self) -> bool {
        self.has_own_operators.load(Relaxed)
    }

    pub(crate) fn is_glibc(&self) -> bool {
        self.is_glibc.load(Relaxed)
    }

    pub(crate) fn errno_location(&self) -> Option<u64> {
        Some(self.errno_location.load(Relaxed)).filter(|&address| address != 0)
    }
}
