//! Symbols by address.

use crate::elf::{Symbol, SymbolTable};

/// A module's own two tables, and the full table of its separate debug file.
pub(crate) type Tables<'a> = [SymbolTable<'a>; 3];

/// How far back to look for a symbol that encloses the nearer ones.
const MAX_NESTED: usize = 16;

struct Entry {
    offset: u64,
    /// Assembly code often declares no size; such a symbol names only its first byte.
    size: u64,
    table: u32,
    index: u32,
}

/// The functions, or the data objects, of a module in order of address.
pub(crate) struct SymbolIndex(Vec<Entry>);

impl SymbolIndex {
    pub fn new(tables: &Tables, functions: bool) -> Self {
        let mut entries = Vec::new();
        for (table, symbols) in (0..).zip(tables) {
            entries.extend((0..symbols.len()).filter_map(|index| {
                let symbol = symbols.get(index, 0).filter(|symbol| symbol.is_function == functions)?;
                Some(Entry { offset: symbol.address, size: symbol.size.max(1), table, index: index as u32 })
            }));
        }
        entries.sort_unstable_by_key(|entry| entry.offset);
        Self(entries)
    }

    /// Every name of the thing at `address`, the one that a programmer would know first.
    pub fn aliases<'a>(&self, tables: &Tables<'a>, bias: u64, address: u64) -> Vec<Symbol<'a>> {
        let before = &self.0[..self.rank(address.wrapping_sub(bias))];
        for group in before.chunk_by(|a, b| a.offset == b.offset).rev().take(MAX_NESTED) {
            let covering = group.iter().filter(|entry| address.wrapping_sub(bias) - entry.offset < entry.size);
            let mut symbols: Vec<_> = covering.filter_map(|entry| entry.symbol(tables, bias)).collect();
            if !symbols.is_empty() {
                symbols.sort_by_key(obscurity);
                return symbols;
            }
        }
        Vec::new()
    }

    /// The start of the last symbol at or before `offset`, and of the first after it.
    pub fn neighbours(&self, offset: u64) -> [Option<u64>; 2] {
        let rank = self.rank(offset);
        [self.0[..rank].last(), self.0.get(rank)].map(|entry| entry.map(|entry| entry.offset))
    }

    fn rank(&self, offset: u64) -> usize {
        self.0.partition_point(|entry| entry.offset <= offset)
    }
}

impl Entry {
    fn symbol<'a>(&self, tables: &Tables<'a>, bias: u64) -> Option<Symbol<'a>> {
        tables[self.table as usize].get(self.index as usize, bias)
    }
}

/// Puts `malloc` before `__libc_malloc`, and `free` before the obsolete `cfree`.
fn obscurity<'a>(symbol: &Symbol<'a>) -> impl Ord + use<'a> {
    let name = symbol.name();
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    (
        symbol.size == 0,
        underscores,
        !symbol.is_default_version(),
        symbol.binding == crate::Binding::Local,
        name.len(),
        name,
    )
}
