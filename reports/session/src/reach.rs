//! How long a stack must be to reach the program's own code.
//!
//! Unoptimised C++ and Rust put dozens of library frames between `free` and the line that caused it. So the standard
//! libraries' frames do not count toward the depth. This is asked while the program runs, and so goes by symbols alone.

use rustc_hash::FxHashMap;
use std::sync::Arc;
use vakt_finding::Frame;
use vakt_options::Options;
use vakt_symbols::{Modules, code_addresses, demangle};

/// No stack is made longer than this.
const DEEPEST: usize = 100;

/// Beginnings of the names of the languages' own libraries.
const LANGUAGE_LIBRARIES: &[&str] = &["libc.so", "libm.so", "ld-linux", "libstdc++", "libc++", "libgcc_s", "libstd-"];

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Language,
    /// Another library of the system's. Its frames count, but are not enough.
    System,
    Program,
}

pub struct Reach {
    modules: Arc<Modules>,
    /// How many frames are to count.
    wanted: usize,
    owners: FxHashMap<u64, Owner>,
    generation: u64,
}

impl Reach {
    /// `None` if all frames count alike.
    pub fn new(options: &Options, modules: Arc<Modules>) -> Option<Self> {
        let wanted = options.num_callers;
        (!options.count_library_frames).then(|| Self { modules, wanted, owners: FxHashMap::default(), generation: 0 })
    }

    /// The most frames that [`length`](Self::length) may need to see.
    pub fn limit(&self) -> usize {
        DEEPEST.max(self.wanted)
    }

    /// How many of the stack's frames are enough, or `None` if all of them are not.
    pub fn length(&mut self, stack: &[u64]) -> Option<usize> {
        if std::mem::replace(&mut self.generation, self.modules.generation()) != self.generation {
            self.owners.clear();
        }
        let (mut counted, mut has_reached) = (0, false);
        let is_enough = |(depth, address)| {
            let owner = *self.owners.entry(address).or_insert_with(|| owner(&self.modules, address));
            // The first is `malloc` itself, or the place of the error.
            counted += usize::from(owner != Owner::Language || depth == 0);
            has_reached |= owner == Owner::Program;
            counted >= self.wanted && has_reached
        };
        code_addresses(stack).enumerate().position(is_enough).map(|last| last + 1)
    }
}

fn owner(modules: &Modules, address: u64) -> Owner {
    let Some(module) = modules.find(address) else { return Owner::Program };
    if module.soname().is_some_and(|name| LANGUAGE_LIBRARIES.iter().any(|start| name.starts_with(start))) {
        Owner::Language
    } else if module.is_system_library() {
        Owner::System
    } else if module.function_at(address).is_some_and(|symbol| is_standard(&String::from_utf8_lossy(symbol.name()))) {
        Owner::Language
    } else {
        Owner::Program
    }
}

/// Whether a symbol is an instance of one of the standard library's templates or generics.
pub fn is_standard(symbol: &str) -> bool {
    let has_rusts_hash =
        symbol.len().checked_sub(20).and_then(|at| symbol.get(at..)).is_some_and(|end| end.starts_with("17h"));
    if symbol.starts_with("_R") || has_rusts_hash {
        return Frame { function: Some(demangle(symbol).into_owned()), ..Frame::default() }.is_library();
    }
    // Demangling C++ is slow. Each of its short forms for a name in `std` is `S` and a small letter.
    let scope = symbol.strip_prefix("_Z").map(|name| name.trim_start_matches(['Z', 'N', 'K', 'R', 'O']));
    scope.is_some_and(|scope| matches!(scope.as_bytes(), [b'S', b'a'..=b'z', ..]) || scope.starts_with("9__gnu_cxx"))
}

#[cfg(test)]
mod tests {
    use super::is_standard;

    #[test]
    fn the_standard_libraries_are_known_by_their_symbols() {
        let rust = "_ZN4core3ptr13drop_in_place17h0123456789abcdefE";
        assert!(
            ["_ZNSt6vectorIiSaIiEED2Ev", "_ZNKSt3mapIiiE4sizeEv", "_ZSt8_DestroyIiEvPT_", rust]
                .into_iter()
                .all(is_standard)
        );
        assert!(
            !["main", "_ZN5Stack4pushEi", "_Z4sortRSt6vectorIiE", "_ZN3app4main17h0123456789abcdefE"]
                .into_iter()
                .any(is_standard)
        );
    }
}
