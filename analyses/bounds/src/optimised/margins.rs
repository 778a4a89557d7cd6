//! The bytes beside a variable that belong to nothing: padding, and what the frame has saved.
//!
//! In the function that owns a variable, an address only hints at what it means. But an access that lands in such a
//! margin is wrong whatever was meant, so a wrong hint costs a test and raises no alarm.

use super::Optimised;
use super::origins::{Base, Origin};
use crate::knowledge::Knowledge;
use crate::locals::{extent, is_aggregate, is_in_scope};
use crate::objects::Variable;
use crate::sites::{LARGEST_PADDING, is_read_only, symbol_at};
use vakt_engine::MACHINE;
use vakt_symbols::{ABOVE_FRAME_BASE, TypeKind};

/// A function that makes calls keeps nothing below its stack pointer. This much of that is watched.
const BELOW_STACK_POINTER: i64 = 64;
/// Scalars are looked for up to this far after a global array.
const FURTHEST_SCALAR: u64 = 64;

#[derive(Clone, Copy)]
pub struct Margins {
    pub variable: Variable,
    /// What a local is found from.
    pub base: Option<Base>,
    pub before: u64,
    pub after: u64,
}

impl Knowledge {
    /// Those of the variable in which an address began.
    pub fn margins(&mut self, function: &Optimised, pc: u64, base: Option<Base>, origin: Origin) -> Option<Margins> {
        match origin {
            Origin::Frame { offset, .. } => self.local_margins(function, pc, base?, super::in_frame(offset)),
            Origin::Moved(address) => self.global_margins(address),
            _ => None,
        }
    }

    fn local_margins(&mut self, function: &Optimised, pc: u64, base: Base, offset: i64) -> Option<Margins> {
        let index = function.locals.at(offset, pc)?;
        let (lower, [local, higher @ ..]) = function.locals.list.split_at(index) else { return None };
        let is_lowest = base.register == MACHINE.stack_pointer && local.offset == super::in_frame(base.depth.into());
        let floor = match lower.last() {
            Some(neighbour) if is_in_scope(neighbour, pc) => extent(neighbour).end,
            None if is_lowest && !function.returns.is_empty() => local.offset - BELOW_STACK_POINTER,
            _ => local.offset,
        };
        let ceiling = higher.first().map_or(ABOVE_FRAME_BASE as i64, |neighbour| neighbour.offset);
        // A collector scans the stack from a scalar's address.
        let [before, after] = [local.offset - floor, ceiling - extent(local).end]
            .map(|bytes| if is_aggregate(&local.ty) { bytes as u64 } else { 0 });
        let variable = self.objects.local(&function.locals, index)?;
        Some(Margins { variable, base: Some(base), before, after })
    }

    /// How many bytes after a global array are scalars, with padding between them. A constant that is this array's start may
    /// have been folded from another array's, but no program subscripts a scalar.
    pub fn scalars_after(&mut self, array: Variable, access_size: u64) -> Option<u64> {
        let (start, end) = (array.start.cast_unsigned(), array.end().cast_unsigned());
        let (module, section) = self.data_section_with(start)?;
        (module.global_at(start)?.ty.element()?.size? == access_size && !is_read_only(&module, start)).then_some(())?;
        let is_scalar = |address| {
            let kinds =
                |it: &TypeKind| matches!(it, TypeKind::Scalar(_) | TypeKind::Enumeration(_) | TypeKind::Pointer { .. });
            module.global_at(address).is_some_and(|global| kinds(&global.ty.kind))
        };
        let mut reached = end;
        while let [_, Some(next)] = module.data_around(reached - 1)
            && next.address == reached.next_multiple_of(next.size.max(1))
            && next.address < section.end.min(end + FURTHEST_SCALAR)
            && is_scalar(next.address)
        {
            reached = next.address + next.size.max(1);
        }
        Some(reached - end)
    }

    fn global_margins(&mut self, address: u64) -> Option<Margins> {
        let (module, section) = self.data_section_with(address)?;
        // Collectors scan from the linker's `__bss_start` and `__data_start`.
        (address != section.start || is_read_only(&module, address)).then_some(())?;
        let symbol = symbol_at(&module, address)?;
        let (variable, end) = (self.objects.global(symbol.address, symbol.size)?, symbol.address + symbol.size);
        // A wider gap may hold something that has no symbol.
        let next = module.data_around(address)[1].map(|next| next.address).filter(|next| section.contains(next));
        let gap = next.unwrap_or(section.end).saturating_sub(end);
        let is_padded = gap < LARGEST_PADDING && self.global_before_padding(end, 0).is_some();
        Some(Margins { variable, base: None, before: 0, after: if is_padded { gap } else { 0 } })
    }
}
