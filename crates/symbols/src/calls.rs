//! Which functions a module's code calls, by name, whether directly or through the dynamic linker's tables.

use std::ops::Range;

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolIndex};
use rustc_hash::FxHashMap;
use vakt_abi::instructions::{
    LONGEST_CALL, direct_calls, direct_jumps, ends_with_call, slot_branches, starts_with_call,
};

use crate::Module;

/// A linkage stub reaches its jump within this many bytes.
const STUB_SIZE: u64 = 16;

/// Where a call or a jump leads.
#[derive(Clone, Copy)]
pub(crate) enum Callee {
    At(u64),
    /// To the dynamic symbol with this index.
    Imported(SymbolIndex),
}

/// What the dynamic linker prepares for a module's calls.
pub(crate) struct Linkage {
    stubs: Vec<Range<u64>>,
    /// By the offset of the word that it fills.
    slots: FxHashMap<u64, Callee>,
}

impl Module {
    /// The address of each call in this code whose callee has a name, with that name, in order.
    pub fn calls_in(&self, code: Range<u64>) -> Vec<(u64, Vec<u8>)> {
        let callees = self.callees_in(code).into_iter();
        let mut calls = Vec::from_iter(callees.filter_map(|(at, callee)| Some((at, self.name_of(&callee)?))));
        calls.sort();
        calls
    }

    fn callees_in(&self, code: Range<u64>) -> Vec<(u64, Callee)> {
        let bytes = self.code_bytes(code.clone());
        let direct = direct_calls(bytes, code.start).filter_map(|(at, target)| Some((at, self.callee_at(target)?)));
        direct.chain(self.through_slots(code)).collect()
    }

    /// Where the call that ends at this address leads, unless that depends on a register.
    pub(crate) fn callee_before(&self, end: u64) -> Option<Callee> {
        let start = end.checked_sub(LONGEST_CALL as u64)?;
        let is_whole_earlier = |at: u64| self.callees_in(at..end - 1).iter().any(|earlier| earlier.0 == at);
        let starts = (start..end).rev().filter(|&at| starts_with_call(self.code_bytes(at..end)));
        starts.filter(|&at| !is_whole_earlier(at)).find_map(|at| Some(self.callees_in(at..end).first()?.1))
    }

    /// What could be this code's jumps to other functions.
    pub(crate) fn jumps_out_of(&self, code: Range<u64>) -> Vec<(u64, Callee)> {
        let direct = direct_jumps(self.code_bytes(code.clone()), code.start).filter(|(_, to)| !code.contains(to));
        let direct = direct.filter_map(|(at, target)| Some((at, self.callee_at(target)?)));
        let is_jump = |(at, _): &(u64, Callee)| !starts_with_call(self.code_bytes(*at..code.end));
        direct.chain(self.through_slots(code.clone()).filter(is_jump)).collect()
    }

    /// `None` for an address at which no function begins.
    pub(crate) fn name_of(&self, callee: &Callee) -> Option<Vec<u8>> {
        match *callee {
            Callee::At(entry) => Some(self.function_at(entry).filter(|it| it.address == entry)?.name().to_vec()),
            Callee::Imported(index) => {
                Some(self.object()?.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name_bytes().ok()?.to_vec())
            }
        }
    }

    /// Sees through a linkage stub.
    fn callee_at(&self, target: u64) -> Option<Callee> {
        match self.linkage().stubs.iter().any(|stubs| stubs.contains(&target)) {
            true => Some(self.through_slots(target..target + STUB_SIZE).next()?.1),
            false => Some(Callee::At(target)),
        }
    }

    fn through_slots(&self, code: Range<u64>) -> impl Iterator<Item = (u64, Callee)> {
        let branches = slot_branches(self.code_bytes(code.clone()), code.start);
        branches.filter_map(|(at, slot)| Some((at, *self.linkage().slots.get(&self.offset_of(slot))?)))
    }

    fn linkage(&self) -> &Linkage {
        self.linkage.get_or_init(|| {
            let mut slots = FxHashMap::default();
            if let Some(file) = self.object() {
                for (offset, relocation) in file.dynamic_relocations().into_iter().flatten() {
                    let callee = match relocation.target() {
                        RelocationTarget::Symbol(index) => Callee::Imported(index),
                        _ => Callee::At(self.bias().wrapping_add_signed(relocation.addend())),
                    };
                    slots.insert(offset, callee);
                }
            }
            Box::new(Linkage { stubs: self.linkage_stubs(), slots })
        })
    }

    fn code_bytes(&self, code: Range<u64>) -> &[u8] {
        let rest = self.file_bytes_at(code.start).unwrap_or_default();
        &rest[..rest.len().min((code.end - code.start) as usize)]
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
