//! Races that the C and C++ libraries and compilers have on purpose. They are no mistake of the program's.

use crate::ThreadChecker;
use std::ops::Range;
use vakt_engine::Thread;
use vakt_ir::RegisterFile;
use vakt_ir::flow::{Effect, Operation};

/// The tables of libstdc++'s `std::ctype<char>`, which `widen` and `narrow` fill in on first use, with the same values in
/// every thread. Programs inline those functions, so the layout cannot change.
const CHARACTER_TABLES: Range<u64> = 56..570;

/// Each operation on a standard stream resets its width and its state.
const STREAMS: [&str; 8] = ["cin", "cout", "cerr", "clog", "wcin", "wcout", "wcerr", "wclog"];
/// The buffers of the input streams remember the last character. Those of unsynchronized streams are not among these.
const SYNCHRONIZED_BUFFERS: [&str; 2] = ["__gnu_internal::buf_cin_sync", "__gnu_internal::buf_wcin_sync"];

/// Parts of glibc that look at their flags before they lock. Only a static program has them checked.
const PEEKING: [&str; 2] = ["_IO_", "__nscd_"];

fn is_standard_stream(symbol: &str) -> bool {
    let name = vakt_symbols::demangle(symbol.split('@').next().unwrap_or(symbol));
    let in_std = name.strip_prefix("std::").map(|rest| rest.trim_start_matches("__1::"));
    in_std.is_some_and(|name| STREAMS.contains(&name)) || SYNCHRONIZED_BUFFERS.contains(&&*name)
}

pub fn character_tables(facet: u64) -> Range<u64> {
    facet + CHARACTER_TABLES.start..facet + CHARACTER_TABLES.end
}

/// Each locale of the C++ library publishes its caches with plain stores.
pub fn is_locale_source(path: &str) -> bool {
    path.contains("/bits/locale_") || path.contains("/libstdc++") && path.ends_with("/locale.cc")
}

/// Whether the word here points into a table of virtual functions.
pub fn holds_class(thread: &Thread, address: u64) -> bool {
    let Some(word) = thread.memory().word(address) else { return false };
    let module = thread.process.modules.find(word);
    module.is_some_and(|module| module.data_at(word).is_some_and(|table| table.name().starts_with(b"_ZTV")))
}

/// A destructor begins by setting the object's class, and only then can it stop the threads that use the object. In the
/// first destructor to run, that changes nothing.
pub fn stores_same_word(thread: &mut Thread, address: u64) -> bool {
    let Some(described) = thread.instruction_at(thread.pc()) else { return false };
    let &[Effect::Store { value, .. }] = described.flow.effects() else { return false };
    let stored = match described.flow.node(value).operation {
        Operation::Constant(word) => word,
        Operation::Get(register) => thread.word(register),
        _ => return false,
    };
    thread.memory().word(address) == Some(stored)
}

impl ThreadChecker {
    /// The standard stream that the address lies in.
    #[cold]
    pub fn standard_stream_at(&self, address: u64) -> Option<Range<u64>> {
        let module = self.process.modules.find(address)?;
        let stream = module.data_at(address).filter(|it| is_standard_stream(&String::from_utf8_lossy(it.name())))?;
        Some(stream.address..stream.address + stream.size)
    }

    pub fn is_peeking(&self, pc: u64) -> bool {
        let module = self.process.modules.find(pc).filter(|module| module.is_static());
        let function = module.as_ref().and_then(|module| module.function_at(pc));
        function.is_some_and(|it| PEEKING.iter().any(|prefix| it.name().starts_with(prefix.as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_standard_streams_are_known() {
        let known = ["_ZSt4cout", "_ZSt5wcerr@GLIBCXX_3.4", "_ZNSt3__13cinE", "_ZN14__gnu_internal12buf_cin_syncE"];
        let others = ["cout", "_ZN3app4coutE", "_ZSt7nothrow", "_ZN14__gnu_internal8buf_coutE"];
        assert_eq!((known.map(is_standard_stream), others.map(is_standard_stream)), ([true; 4], [false; 4]));
    }

    #[test]
    fn only_the_librarys_locales_are_known() {
        let known = ["/usr/include/c++/12/bits/locale_facets.tcc", "/gcc/libstdc++-v3/src/c++98/locale.cc"];
        let others = ["/src/locale.cc", "/src/c++/locale.cc", "/usr/include/c++/12/bits/stl_vector.h"];
        assert_eq!((known.map(is_locale_source), others.map(is_locale_source)), ([true; 2], [false; 3]));
    }
}
