//! Functions of the program's that take the place of others. Their names say which: `_vgw00000ZU_SONAME_FUNCTION`.

use rustc_hash::FxHashMap;
use std::sync::Arc;
use vakt_options::wildcard_match;
use vakt_symbols::Module;

/// What follows `Z` in an encoded name, and the character that the two stand for.
const ESCAPES: [(u8, u8); 14] = [
    (b'a', b'*'),
    (b'c', b':'),
    (b'd', b'.'),
    (b'h', b'-'),
    (b'p', b'+'),
    (b's', b' '),
    (b'u', b'_'),
    (b'A', b'@'),
    (b'D', b'$'),
    (b'L', b'('),
    (b'P', b'%'),
    (b'R', b')'),
    (b'S', b'/'),
    (b'Z', b'Z'),
];

#[derive(Debug, PartialEq)]
struct Wrapper {
    soname: Vec<u8>,
    function: Vec<u8>,
    address: u64,
}

fn decode(text: &[u8]) -> Option<Vec<u8>> {
    let (mut bytes, mut plain) = (text.iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        let mut unescaped = || bytes.next().and_then(|next| ESCAPES.iter().find(|escape| escape.0 == *next));
        plain.push(if byte == b'Z' { unescaped()?.1 } else { byte });
    }
    Some(plain)
}

impl Wrapper {
    fn named(name: &[u8], address: u64) -> Option<Self> {
        let [b'_', b'v', b'g', b'w' | b'r', _, _, _, _, _, b'Z', encoding @ (b'U' | b'Z'), b'_', rest @ ..] = name
        else {
            return None;
        };
        let end = memchr::memchr(b'_', rest)?;
        let mut function = if *encoding == b'Z' { decode(&rest[end + 1..])? } else { rest[end + 1..].to_vec() };
        // The compiler splits rare paths off under names such as `f.cold`, and versions are no part of a name here.
        if name.contains(&b'.') {
            return None;
        }
        function.truncate(memchr::memchr(b'@', &function).unwrap_or(function.len()));
        Some(Self { soname: decode(&rest[..end])?, function, address })
    }
}

#[derive(Default)]
pub struct Wrappers {
    all: Vec<Wrapper>,
    by_original: FxHashMap<u64, u64>,
}

impl Wrappers {
    pub fn of(&self, original: u64) -> Option<u64> {
        self.by_original.get(&original).copied()
    }

    /// Answers with the functions that have a wrapper now and had none before.
    pub fn module_loaded(&mut self, module: &Arc<Module>, loaded: impl FnOnce() -> Vec<Arc<Module>>) -> Vec<u64> {
        let (known, symbols) = (self.all.len(), module.functions_starting_with(b"_vg"));
        self.all.extend(symbols.iter().filter_map(|symbol| Wrapper::named(symbol.name(), symbol.address)));
        let mut wrapped = Vec::new();
        for module in if self.all.len() > known { loaded() } else { vec![module.clone()] } {
            let soname = module.soname().unwrap_or("NONE").as_bytes();
            for wrapper in self.all.iter().filter(|wrapper| wildcard_match(&wrapper.soname, soname)) {
                let originals =
                    module.functions().filter(|symbol| !symbol.is_ifunc && !symbol.name_starts_with(b"_vg"));
                for symbol in originals.filter(|symbol| wildcard_match(&wrapper.function, symbol.name())) {
                    self.by_original.entry(symbol.address).or_insert_with(|| {
                        wrapped.push(symbol.address);
                        wrapper.address
                    });
                }
            }
        }
        wrapped
    }

    pub fn module_unloaded(&mut self, module: &Module) {
        let range = module.range();
        self.all.retain(|wrapper| !range.contains(&wrapper.address));
        self.by_original.retain(|original, wrapper| !range.contains(original) && !range.contains(wrapper));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_decoded() {
        let parts = |name: &str| Wrapper::named(name.as_bytes(), 1).map(|found| (found.soname, found.function));
        assert_eq!(parts("_vgw00000ZU_NONE__Z3fooi"), Some((b"NONE".into(), b"_Z3fooi".into())));
        assert_eq!(parts("_vgr00000ZZ_libcZdsoZa_aZubZAZa"), Some((b"libc.so*".into(), b"a_b".into())));
        assert_eq!(parts("_vgw00000ZZ_libZ_f"), None);
        assert_eq!(parts("_vgw00000ZU_NONE_f.cold"), None);
    }
}
