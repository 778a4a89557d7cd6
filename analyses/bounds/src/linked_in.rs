//! Tells the user's functions from those that the toolchain has linked in beside them, which the verdict does not list.

use vakt_symbols::{Binding, Module, NameSet, Symbol};

/// The C library and the compiler link these into every program that uses them.
const GLUE: [&str; 5] = ["atexit", "at_quick_exit", "pthread_atfork", "call_weak_fn", "init_have_lse_atomics"];
/// Rust's runtime has the first. The others come with the C++ library, the unwinder and the counters of coverage.
const LANDMARKS: [&str; 4] = ["rust_eh_personality", "__cxa_throw", "_Unwind_RaiseException", "__gcov_exit"];
/// How the C++ library's names begin where they are not in `std`.
const OUTSIDE_STD: [&str; 6] = ["_ZN10__cxxabiv1", "_ZNK10__cxxabiv1", "_Znw", "_Zna", "_Zdl", "_Zda"];

/// Whether a function with this name is the compiler's or the C library's, and has no variables of the user's.
pub fn is_glue(name: &[u8]) -> bool {
    let is_reserved = name.starts_with(b"_") && !name.starts_with(b"_Z") && !name.starts_with(b"_R");
    is_reserved || name.starts_with(b"_ZT") || GLUE.iter().any(|known| known.as_bytes() == name)
}

/// What a module has of the toolchain's.
#[derive(Clone, Copy)]
pub struct LinkedIn {
    c_library: bool,
    rust: bool,
    others: bool,
}

impl LinkedIn {
    pub fn of(module: &Module) -> Self {
        let found = Vec::from_iter(module.functions_named(&NameSet::new(LANDMARKS)).map(|it| it.0));
        Self { c_library: module.is_static(), rust: found.contains(&0), others: found.iter().any(|&index| index > 0) }
    }

    /// Whether a function that has no debug information may be from there. The libraries' local functions have any
    /// names, so beside them a unit of the user's is known by those that it exports.
    pub fn may_hold(self, function: &Symbol) -> bool {
        let name = String::from_utf8_lossy(function.name());
        let is_cxx_library = vakt_report::is_standard(&name) || OUTSIDE_STD.iter().any(|it| name.starts_with(it));
        self.c_library
            || self.rust && (name == "main" || name.starts_with("_R"))
            || self.others && (function.binding == Binding::Local || is_cxx_library)
    }
}
