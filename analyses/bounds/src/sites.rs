//! Which variable an instruction means by an offset or an address.
//!
//! Compilers fold `array + 8` and `*(array + i - 1)` into constants that lie in a neighbour, so the variable at an
//! address is taken only if that cannot have happened, or if the source line agrees.

use crate::Knowledge;
use crate::function::{Function, extent, is_aggregate};
use crate::objects::Object;
use std::ops::Range;
use std::sync::Arc;
use vakt_symbols::{Module, Symbol, demangle};

const DATA_SECTIONS: [&str; 4] = [".data", ".bss", ".rodata", ".data.rel.ro"];
/// Global arrays are aligned to at most this.
const LARGEST_PADDING: u64 = 32;

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub function: &'a Arc<Function>,
    pub pc: u64,
    /// Something that is not constant is added at once.
    pub is_indexed: bool,
}

pub struct Global {
    pub number: u64,
    pub start: u64,
    pub size: u64,
}

/// As the source has it. A static local's symbol also has its function's name or a number.
fn source_name(symbol: &Symbol) -> String {
    let name = String::from_utf8_lossy(symbol.name());
    let name = demangle(&name);
    let last = name.rsplit([':', '.']).find(|part| !part.starts_with(|first: char| first.is_ascii_digit()));
    last.unwrap_or_default().to_owned()
}

impl Knowledge {
    /// The index of the local that the site means by this offset.
    pub fn local(&mut self, site: Site, offset: i64) -> Option<usize> {
        let Site { function, pc, is_indexed } = site;
        let locals = &function.plain.locals;
        let index = function.local_at(offset, pc)?;
        let local = &locals[index];
        if !function.plain.folds_offsets {
            // Until it is declared, a variable's place may be lent to a temporary.
            let line = function.module.source_lines(&[pc]).pop().flatten().map(|(_, line)| line);
            return line.zip(local.line).is_none_or(|(line, declared)| line >= declared).then_some(index);
        }
        let follows_array = locals.iter().any(|other| extent(other).end == offset && is_aggregate(&other.ty));
        let is_plain = local.offset == offset && !follows_array;
        let is_meant = match (is_plain && !is_indexed).then_some(true) {
            _ if is_indexed && !is_aggregate(&local.ty) => false,
            Some(sure) => sure,
            None => self.source.line_at(&function.module, pc).map_or(is_plain, |line| {
                let mut arrays = locals.iter().filter(|other| other.offset != local.offset && is_aggregate(&other.ty));
                line.names(&local.name) && !arrays.any(|other| line.offsets(&other.name))
            }),
        };
        is_meant.then_some(index)
    }

    pub fn number_of_local(&mut self, function: &Arc<Function>, index: usize) -> Option<u64> {
        self.objects.number((Arc::as_ptr(function) as u64, index as i64), || Object::Local(function.clone(), index))
    }

    /// The module that has `address` among its variables, or with `in_table` in its table of addresses.
    pub fn module_with(&mut self, address: u64, in_table: bool) -> Option<Arc<Module>> {
        let candidate = self.candidate(address)?;
        let module = &candidate.module;
        let sections = candidate
            .sections
            .get_or_insert_with(|| [&DATA_SECTIONS[..], &[".got"]].map(|it| module.sections_named(it)));
        sections[usize::from(in_table)].iter().any(|section| section.contains(&address)).then(|| module.clone())
    }

    fn register_global(&mut self, Range { start, end }: Range<u64>) -> Option<Global> {
        let size = end - start;
        Some(Global { number: self.objects.number((start, size as i64), || Object::Global { size })?, start, size })
    }

    /// The global that the site means by this address.
    pub fn global(&mut self, site: Site, address: u64) -> Option<Global> {
        let module = self.module_with(address, false)?;
        let symbol = module.data_at(address).filter(|symbol| symbol.size > 0 && !symbol.name_starts_with(b"_ZT"))?;
        let range = symbol.address..symbol.address + symbol.size;
        let (below, above) = (module.data_at(range.start - 1), module.data_around(range.start)[1]);
        let is_meant = match self.source.line_at(&site.function.module, site.pc) {
            Some(line) => {
                let mut neighbours = [below, above].into_iter().flatten();
                line.names(&source_name(&symbol)) && !neighbours.any(|other| line.offsets(&source_name(&other)))
            }
            None => address == range.start && symbol.size > 8 && below.is_none_or(|below| below.size <= 8),
        };
        is_meant.then(|| self.register_global(range))?
    }

    /// The global array that an access at a constant address has run past, into padding.
    pub fn global_before_padding(&mut self, site: Site, address: u64, size: u64) -> Option<Global> {
        let module = self.candidate(address)?.module.clone();
        let symbol = module.data_around(address)[0].filter(|symbol| symbol.size > size)?;
        let end = symbol.address + symbol.size;
        (address.checked_sub(end)? < LARGEST_PADDING && module.writable_ranges().any(|it| it.contains(&end)))
            .then_some(())?;
        self.module_with(symbol.address, false)?;
        let line = self.source.line_at(&site.function.module, site.pc);
        let is_array = || module.global_at(symbol.address).is_some_and(|variable| variable.ty.element().is_some());
        (line.is_none_or(|line| line.indexes(&source_name(&symbol))) && is_array())
            .then(|| self.register_global(symbol.address..end))?
    }

    /// The index of the local array that an access at a constant offset has run past, into padding.
    pub fn local_before_padding(&mut self, site: Site, offset: i64, size: u64) -> Option<usize> {
        let function = site.function;
        let index = function.array_before_padding(offset, size, site.pc)?;
        let line = self.source.line_at(&function.module, site.pc);
        line.is_none_or(|line| line.indexes(&function.plain.locals[index].name)).then_some(index)
    }
}
