//! Which functions a module's code calls, by name, whether directly or through the dynamic linker's tables.

use std::ops::Range;

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;
use vakt_abi::instructions::{LONGEST_CALL, direct_calls, ends_with_call, slot_branches};

use crate::Module;

/// A linkage stub reaches its jump within this many bytes.
const STUB_SIZE: u64 = 16;

impl Module {
    /// The address of each call in this code whose callee has a name, with that name, in order.
    pub fn calls_in(&self, code: Range<u64>) -> Vec<(u64, Vec<u8>)> {
        let bytes = |code: Range<u64>| {
            let rest = self.file_bytes_at(code.start).unwrap_or_default();
            &rest[..rest.len().min((code.end - code.start) as usize)]
        };
        let name_at = |entry| self.function_at(entry).filter(|it| it.address == entry).map(|it| it.name().to_vec());
        let (stubs, mut calls) = (self.linkage_stubs(), Vec::new());
        let mut through_slots = Vec::from_iter(slot_branches(bytes(code.clone()), code.start));
        for (at, target) in direct_calls(bytes(code.clone()), code.start) {
            if stubs.iter().any(|stubs| stubs.contains(&target)) {
                let jump = slot_branches(bytes(target..target + STUB_SIZE), target).next();
                through_slots.extend(jump.map(|(_, slot)| (at, slot)));
            } else {
                calls.extend(name_at(target).map(|name| (at, name)));
            }
        }
        let mut names: FxHashMap<_, _> = through_slots.iter().map(|&(_, slot)| (self.offset_of(slot), None)).collect();
        if let Some(file) = self.object().filter(|_| !names.is_empty()) {
            let table = file.dynamic_symbol_table();
            for (offset, relocation) in file.dynamic_relocations().into_iter().flatten() {
                let Some(name) = names.get_mut(&offset) else { continue };
                *name = match (relocation.target(), &table) {
                    (RelocationTarget::Symbol(index), Some(table)) => {
                        table.symbol_by_index(index).and_then(|it| it.name_bytes()).ok().map(<[u8]>::to_vec)
                    }
                    _ => name_at(self.bias().wrapping_add_signed(relocation.addend())),
                };
            }
        }
        calls.extend(through_slots.iter().filter_map(|&(at, slot)| Some((at, names[&self.offset_of(slot)].clone()?))));
        calls.sort();
        calls
    }

    /// Whether these bytes are one call instruction.
    pub fn is_one_call(&self, code: Range<u64>) -> bool {
        let bytes = self.file_bytes_at(code.start).and_then(|rest| rest.get(..(code.end - code.start) as usize));
        bytes.is_some_and(|bytes| bytes.len() <= LONGEST_CALL && ends_with_call(bytes))
    }

    /// Whether the module defines or needs one of these symbols, all of which contain `part`.
    pub fn depends_on_any(&self, part: &str, names: &[&str]) -> bool {
        let is_mentioned = self.layout.symbol_tables(self.bytes()).iter().any(|table| table.mentions(part.as_bytes()));
        self.object().filter(|_| is_mentioned).is_some_and(|file| {
            let mut symbols = file.dynamic_symbols().chain(file.symbols());
            symbols.any(|it| !(it.is_weak() && it.is_undefined()) && it.name().is_ok_and(|name| names.contains(&name)))
        })
    }

    fn object(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok()
    }
}
