//! Picks a few known functions out of large symbol tables.

use object::elf::gnu_hash;
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;

use crate::elf::{Symbol, SymbolTable};

/// Names to look for in every module, prepared once for [`Module::functions_named`](crate::Module::functions_named).
pub struct NameSet {
    positions: FxHashMap<Cow<'static, [u8]>, usize>,
    /// As `.gnu.hash` has them, where the lowest bit means something else.
    hashes: FxHashSet<u32>,
}

impl NameSet {
    pub fn new<Name: Into<Cow<'static, str>>>(names: impl IntoIterator<Item = Name>) -> Self {
        let bytes_of = |name: Name| match name.into() {
            Cow::Borrowed(name) => Cow::Borrowed(name.as_bytes()),
            Cow::Owned(name) => Cow::Owned(name.into_bytes()),
        };
        Self::of_bytes(names.into_iter().map(bytes_of).collect())
    }

    /// A list knows its length, so the tables are made once.
    pub(crate) fn of_bytes(names: Vec<Cow<'static, [u8]>>) -> Self {
        Self {
            hashes: names.iter().map(|name| gnu_hash(name) | 1).collect(),
            positions: names.into_iter().zip(0..).collect(),
        }
    }

    /// Exported names are scattered, so reading each one costs a cache miss. Their hashes lie in a row.
    pub(crate) fn find<'a>(
        &self,
        table: SymbolTable<'a>,
        hashes: Option<(usize, &'a [[u8; 4]])>,
        bias: u64,
    ) -> impl Iterator<Item = (usize, Symbol<'a>)> {
        let (first, hashes) = hashes.unwrap_or_default();
        let may_match = move |&index: &usize| {
            hashes.get(index - first).is_none_or(|&hash| self.hashes.contains(&(u32::from_le_bytes(hash) | 1)))
        };
        (first..table.len()).filter(may_match).filter_map(move |index| {
            let symbol = table.get(index, bias).filter(|symbol| symbol.is_function)?;
            Some((*self.positions.get(symbol.name())?, symbol))
        })
    }
}
