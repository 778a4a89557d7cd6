//! The functions whose calls mean something to the detector. They run as they are, watched from outside.

use Function::*;
use std::ops::Range;
use std::sync::OnceLock;
use vakt_intercept::{Hooks, LibraryFunctions};
use vakt_libc::Named;
use vakt_libc::text::{FORTIFIED, Operation};
use vakt_races::Mode::{self, Exclusive, Shared};
use vakt_symbols::{Module, NameSet, Symbol};

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    /// `waits` is false for those that give up in the end, and so cannot deadlock.
    Lock {
        mode: Mode,
        waits: bool,
    },
    Unlock,
    /// The C library initializes a spin lock with the same code.
    SpinUnlock,
    Initialize,
    Destroy,
    Wait,
    Signal {
        wakes_all: bool,
    },
    Post,
    Take,
    /// The lock of a stream, which the library also takes by itself.
    LockStream,
    TryLockStream,
    UnlockStream,
    InitializeBarrier,
    Barrier,
    Once,
    /// The C++ runtime's lock around the initialization of a static variable.
    EnterGuard,
    LeaveGuard,
    Create,
    Join {
        waits: bool,
    },
    Detach,
    Cancel,
    Name,
    FindErrno,
    /// A constructor of libstdc++'s `std::ctype<char>`.
    NewCharacterFacet,
    /// A string function.
    Text(Operation),
    /// Another function that uses its caller's memory, with its index among the [`LibraryFunctions`].
    Uses(u16),
}

const BLOCKING: Function = Lock { mode: Exclusive, waits: true };
const TRYING: Function = Lock { mode: Exclusive, waits: false };

/// C11's functions are made of these. Of several names for one address, the first counts.
const ROWS: &[(Function, &[&str])] = &[
    (BLOCKING, &["pthread_mutex_lock", "pthread_spin_lock", "pthread_rwlock_wrlock"]),
    (TRYING, &["pthread_mutex_trylock", "pthread_mutex_timedlock", "pthread_mutex_clocklock", "pthread_spin_trylock"]),
    (TRYING, &["pthread_rwlock_trywrlock", "pthread_rwlock_timedwrlock", "pthread_rwlock_clockwrlock"]),
    (Lock { mode: Shared, waits: true }, &["pthread_rwlock_rdlock"]),
    (
        Lock { mode: Shared, waits: false },
        &["pthread_rwlock_tryrdlock", "pthread_rwlock_timedrdlock", "pthread_rwlock_clockrdlock"],
    ),
    (Unlock, &["pthread_mutex_unlock", "pthread_rwlock_unlock"]),
    (SpinUnlock, &["pthread_spin_unlock"]),
    (Initialize, &["pthread_mutex_init", "pthread_rwlock_init", "pthread_cond_init", "sem_init"]),
    (Destroy, &["pthread_mutex_destroy", "pthread_rwlock_destroy", "pthread_spin_destroy"]),
    (Destroy, &["pthread_cond_destroy", "pthread_barrier_destroy", "sem_destroy"]),
    (Wait, &["pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait"]),
    (Signal { wakes_all: false }, &["pthread_cond_signal"]),
    (Signal { wakes_all: true }, &["pthread_cond_broadcast"]),
    (Post, &["sem_post"]),
    (Take, &["sem_wait", "sem_trywait", "sem_timedwait", "sem_clockwait"]),
    (LockStream, &["flockfile"]),
    (TryLockStream, &["ftrylockfile"]),
    (UnlockStream, &["funlockfile"]),
    (InitializeBarrier, &["pthread_barrier_init"]),
    (Barrier, &["pthread_barrier_wait"]),
    (Once, &["pthread_once"]),
    (EnterGuard, &["__cxa_guard_acquire"]),
    (LeaveGuard, &["__cxa_guard_release", "__cxa_guard_abort"]),
    (Create, &["pthread_create"]),
    (Join { waits: true }, &["pthread_join", "thrd_join"]),
    (Join { waits: false }, &["pthread_tryjoin_np", "pthread_timedjoin_np", "pthread_clockjoin_np"]),
    (Detach, &["pthread_detach"]),
    (Cancel, &["pthread_cancel"]),
    (FindErrno, &["__errno_location"]),
    (Name, &["pthread_setname_np"]),
    (NewCharacterFacet, &["_ZNSt5ctypeIcEC2EPKtbm", "_ZNSt5ctypeIcEC2EP15__locale_structPKtbm"]),
];

/// Libraries whose own accesses are not checked: they race on purpose, and their inner locks order nothing for the program.
const SYSTEM: [&str; 6] = ["ld-linux", "libpthread.", "libdl.", "librt.", "libnss_", "linux-vdso"];

/// They set themselves up once, on first use. That is their own affair, and orders nothing for the program.
const CXX_RUNTIME: [&str; 5] = ["libgcc_s.", "libstdc++.", "libc++.", "libc++abi.", "libunwind."];

/// One of the names, in the order of [`ROWS`] and then of the library's table. It fits the argument of a helper.
#[derive(Clone, Copy, PartialEq)]
pub struct Hook(pub u64);

/// The hook is on the code that chooses the function for the processor.
const RESOLVER: u64 = 1 << 16;

impl Hook {
    pub fn is_resolver(self) -> bool {
        self.0 & RESOLVER != 0
    }

    pub fn resolved(self) -> Self {
        Self(self.0 & !RESOLVER)
    }
}

pub struct Functions {
    all: Vec<(&'static str, Function)>,
    names: NameSet,
    pub library: LibraryFunctions,
    pub hooks: Hooks<Hook>,
    system: [OnceLock<Range<u64>>; 16],
    cxx_runtime: [OnceLock<Range<u64>>; 8],
}

impl Default for Functions {
    fn default() -> Self {
        let mut all: Vec<_> =
            ROWS.iter().flat_map(|&(function, names)| names.iter().map(move |&name| (name, function))).collect();
        let (names, library) =
            (NameSet::new(all.iter().map(|row| row.0)), LibraryFunctions::new(crate::library::is_watched));
        let meaning =
            |(index, named): (u16, &Named)| (named.name, named.function.operation().map_or(Uses(index), Text));
        all.extend((0..).zip(library.all()).map(meaning));
        Self {
            names,
            all,
            library,
            hooks: Hooks::default(),
            system: Default::default(),
            cxx_runtime: Default::default(),
        }
    }
}

impl Functions {
    #[inline]
    pub fn get(&self, hook: Hook) -> (&'static str, Function) {
        self.all[hook.resolved().0 as usize]
    }

    pub fn module_loaded(&self, module: &Module, is_c_library: bool) {
        let is_named =
            |names: &[&str]| module.soname().is_some_and(|own| names.iter().any(|name| own.starts_with(name)));
        if is_c_library && !module.is_static() || is_named(&SYSTEM) {
            _ = self.system.iter().any(|place| place.set(module.range()).is_ok());
        }
        if is_named(&CXX_RUNTIME) {
            _ = self.cxx_runtime.iter().any(|place| place.set(module.range()).is_ok());
        }
        let mut found: Vec<_> = module.functions_named(&self.names).collect();
        // A static program shows the lock of a stream itself, which the library also takes without these functions.
        found.retain(|entry| !module.is_static() || !self.all[entry.0].0.ends_with("lockfile"));
        found.sort_by_key(|entry| entry.0);
        for (index, symbol) in found {
            if is_c_library
                || is_named(&SYSTEM)
                || matches!(self.all[index].1, EnterGuard | LeaveGuard | NewCharacterFacet)
            {
                self.add(index, &symbol);
            }
        }
        for (index, symbol) in self.library.find(module, is_c_library) {
            let function = self.library.get(index).function;
            // A fortified form that is chosen for the processor runs on into the plain one.
            let runs_on = symbol.is_ifunc && function.operation().is_some_and(|it| it.has(FORTIFIED));
            if !runs_on {
                self.add(self.all.len() - self.library.all().len() + index, &symbol);
            }
        }
    }

    fn add(&self, index: usize, symbol: &Symbol) {
        self.hooks.add(symbol.address, Hook(index as u64 | if symbol.is_ifunc { RESOLVER } else { 0 }));
    }

    #[inline]
    pub fn is_system(&self, pc: u64) -> bool {
        self.system.iter().map_while(OnceLock::get).any(|range| range.contains(&pc))
    }

    pub fn is_cxx_runtime(&self, pc: u64) -> bool {
        self.cxx_runtime.iter().map_while(OnceLock::get).any(|range| range.contains(&pc))
    }

    /// Only a string function is ever entered in the middle of a block, from the fortified form before it.
    pub fn at(&self, pc: u64, starts_block: bool, is_threaded: bool) -> Option<Hook> {
        let hook = (starts_block || is_threaded && self.is_system(pc)).then(|| self.hooks.at(pc))??;
        (is_threaded || hook.is_resolver() || !matches!(self.get(hook).1, Text(..) | Uses(_))).then_some(hook)
    }
}
