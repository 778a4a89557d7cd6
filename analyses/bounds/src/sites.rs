//! Which variable an instruction means by an offset or an address.
//!
//! Compilers fold `array + 8` and `*(array + i - 1)` into constants that lie in a neighbour. Where that cannot have
//! happened, the variable at the address is meant. Elsewhere the instruction is in *doubt*, until the program uses the
//! address: see `doubts`.

use crate::function::Function;
use crate::knowledge::Knowledge;
use crate::locals::{Locals, extent, is_aggregate};
use crate::objects::{Answer, Doubt, Object, Region, Variable};
use std::sync::Arc;
use vakt_symbols::{Module, Symbol};

/// Global arrays are aligned to at most this.
pub const LARGEST_PADDING: u64 = 32;
/// No more of a string literal is looked at.
const LONGEST_LITERAL: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// The address is put in a register or in memory.
    Plain,
    /// The instruction adds something that is not constant.
    Indexed,
    /// The compiler is known to have folded no more than a member's offset into it.
    Exact,
}

#[derive(Clone, Copy)]
pub struct Site {
    pub pc: u64,
    /// Tells apart the addresses that one instruction passes on.
    pub operand: u8,
    pub form: Form,
}

/// At least one of the two is there.
#[derive(Clone, Copy)]
pub struct Meaning {
    pub variable: Option<Variable>,
    /// The number of the doubt, while `variable` is only the likeliest.
    pub doubt: Option<u64>,
    /// The place that a tag of either holds.
    pub anchor: i64,
}

impl From<Variable> for Meaning {
    fn from(variable: Variable) -> Self {
        Self { variable: Some(variable), doubt: None, anchor: variable.start }
    }
}

/// The global at an address. Tables of virtual functions and of types are pointed into at will.
pub fn symbol_at(module: &Module, address: u64) -> Option<Symbol<'_>> {
    module.data_at(address).filter(|symbol| symbol.size > 0 && !symbol.name_starts_with(b"_ZT"))
}

pub fn is_text(byte: u8) -> bool {
    !byte.is_ascii_control() || byte.is_ascii_whitespace() || byte == b'\x1b'
}

pub fn is_read_only(module: &Module, address: u64) -> bool {
    module.writable_ranges().all(|range| !range.contains(&address))
}

/// Whether a local's own offset could also be the end of another, or lie an element or two before one.
pub fn has_rival(locals: &Locals, offset: i64) -> bool {
    let is_rival = |other: &vakt_symbols::Local| {
        let element = other.ty.element().and_then(|element| element.size).unwrap_or(0) as i64;
        let may_be_pointed_at = is_aggregate(&other.ty) || locals.is_addressed_within(extent(other));
        extent(other).end == offset && may_be_pointed_at || (1..=2 * element).contains(&(other.offset - offset))
    };
    locals.list.iter().any(is_rival) || locals.may_be_temporary(offset - 1)
}

impl Knowledge {
    /// What an unoptimised function means by this offset in its frame.
    pub fn local(&mut self, function: &Function, site: Site, offset: i64) -> Option<Meaning> {
        let locals = &function.locals;
        if function.folds_offsets {
            return self.folded_local(locals, site, offset);
        }
        let index = locals.at(offset, site.pc)?;
        // Until it is declared, a variable's place may be lent to a temporary.
        let line = locals.module.source_lines(&[site.pc]).pop().flatten().map(|(_, line)| line);
        line.zip(locals.list[index].line).is_none_or(|(line, declared)| line >= declared).then_some(())?;
        self.objects.local(locals, index).map(Meaning::from)
    }

    /// The same, where a constant may have been added to the offset.
    pub fn folded_local(&mut self, locals: &Arc<Locals>, site: Site, offset: i64) -> Option<Meaning> {
        let is_indexed = site.form == Form::Indexed;
        let index = locals.at(offset, site.pc).filter(|&index| !is_indexed || is_aggregate(&locals.list[index].ty));
        let likeliest = index.and_then(|index| self.objects.local(locals, index));
        match likeliest {
            Some(variable) if variable.start == offset && !has_rival(locals, offset) => Some(variable.into()),
            // A temporary's own address is far more common than the end of what lies below it.
            None if !is_indexed => None,
            _ => self.in_doubt(Region::Frame(locals.clone()), site, offset, likeliest),
        }
    }

    /// What the site means by this address.
    pub fn global(&mut self, site: Site, address: u64) -> Option<Meaning> {
        let (module, section) = self.data_section_with(address)?;
        // The linker's `__bss_start` and `__data_start` are there, for collectors that scan all of it.
        (address != section.start || is_read_only(&module, address)).then_some(())?;
        let symbol = symbol_at(&module, address);
        let likeliest = symbol.and_then(|symbol| self.objects.global(symbol.address, symbol.size));
        match likeliest {
            Some(variable) if site.form == Form::Exact => Some(variable.into()),
            None if site.form != Form::Indexed && symbol_at(&module, address - 1).is_none() => None,
            None if is_read_only(&module, address) => None,
            _ => self.in_doubt(Region::Data(module), site, address as i64, likeliest),
        }
    }

    /// The string literal that starts at this address, unless it is the tail of another.
    pub fn literal(&mut self, site: Site, address: u64) -> Option<Meaning> {
        let (module, section) = self.data_section_with(address)?;
        (is_read_only(&module, address) && module.data_at(address).is_none()).then_some(())?;
        let (&before, bytes) = module.file_bytes_at(address - 1)?.split_first()?;
        let length = bytes.iter().take(LONGEST_LITERAL).position(|&byte| !is_text(byte))?;
        let follows_other = before == 0 || address == section.start || module.data_at(address - 1).is_some();
        let text = str::from_utf8(&bytes[..length]).ok().filter(|_| bytes[length] == 0 && follows_other)?;
        let room = section.end - address;
        let key = (Arc::as_ptr(&module) as u64, 0, address as i64);
        let number = self.objects.number(key, || Object::Literal { text: text.to_owned(), room })?;
        let literal = Variable { number, start: address as i64, size: room };
        self.in_doubt(Region::Data(module), site, address as i64, Some(literal))
    }

    fn in_doubt(&mut self, region: Region, site: Site, place: i64, likeliest: Option<Variable>) -> Option<Meaning> {
        let owner = match &region {
            Region::Frame(locals) => Arc::as_ptr(locals) as u64,
            Region::Data(module) => Arc::as_ptr(module) as u64,
        };
        let (pc, is_indexed) = (site.pc, site.form == Form::Indexed);
        let new = || Object::Doubt(Doubt { region, pc, place, is_indexed, likeliest, answer: Answer::Open, misses: 0 });
        let number = self.objects.number((owner, pc << 8 | u64::from(site.operand), place), new)?;
        let doubt = self.objects.doubt(number)?;
        match doubt.answer {
            Answer::Open => Some(Meaning { variable: likeliest, doubt: Some(number), anchor: doubt.anchor() }),
            Answer::Means(variable, _) => Some(variable.into()),
            Answer::Unnamed => None,
        }
    }

    /// The global array that an access at a constant address has run past, into padding.
    pub fn global_before_padding(&mut self, address: u64, size: u64) -> Option<Meaning> {
        // The array may be the last thing in its module.
        let module = self.module_at(address).or_else(|| self.module_at(address.checked_sub(size)?))?;
        let symbol = module.data_around(address)[0].filter(|symbol| symbol.size > size)?;
        let end = symbol.address + symbol.size;
        (address.checked_sub(end)? < LARGEST_PADDING && !is_read_only(&module, end - 1)).then_some(())?;
        // Another section may follow, whose contents have no symbols.
        let (_, section) = self.data_section_with(symbol.address)?;
        (section.contains(&address) || self.data_section_with(address).is_none()).then_some(())?;
        (!self.is_in_address_table(address)).then_some(())?;
        // Clang keeps constants that hold pointers there too, with no symbols. Padding is all zeros.
        let is_constant = module.sections_named(&[".data.rel.ro"]).contains(&section);
        let padding_end = module.data_around(address)[1].map_or(section.end, |next| next.address.min(section.end));
        let is_blank = || {
            (end & !7..padding_end)
                .step_by(8)
                .all(|at| self.word(at).is_some_and(|word| word >> (8 * end.saturating_sub(at)) == 0))
        };
        (!is_constant || padding_end - end < LARGEST_PADDING && is_blank()).then_some(())?;
        module.global_at(symbol.address)?.ty.element()?;
        self.objects.global(symbol.address, symbol.size).map(Meaning::from)
    }
}
