//! The variables in one function's frame. Offsets are from the frame pointer, or from where the function would have it.

use std::ops::Range;
use std::sync::Arc;
use vakt_engine::MACHINE;
use vakt_symbols::{Local, Module, Type, TypeKind};

pub struct Locals {
    pub module: Arc<Module>,
    pub code: Range<u64>,
    pub list: Vec<Local>,
    /// The offsets of which the function takes the address, in order.
    pub addressed: Vec<i64>,
    pub are_optimised: bool,
}

pub fn extent(local: &Local) -> Range<i64> {
    local.offset..local.offset + local.size as i64
}

pub fn overlap<T: Ord>(one: &Range<T>, other: &Range<T>) -> bool {
    one.start < other.end && other.start < one.end
}

pub fn is_aggregate(ty: &Type) -> bool {
    matches!(ty.kind, TypeKind::Array { .. } | TypeKind::Record(_))
}

pub fn may_hold_pointer(ty: &Type) -> bool {
    match &ty.kind {
        TypeKind::Scalar(_) | TypeKind::Enumeration(_) => false,
        TypeKind::Array { element, .. } => may_hold_pointer(element),
        _ => true,
    }
}

pub fn is_in_scope(local: &Local, pc: u64) -> bool {
    local.scope.is_empty() || local.scope.iter().any(|range| range.contains(&pc))
}

impl Locals {
    pub fn is_addressed_within(&self, range: Range<i64>) -> bool {
        self.addressed.get(self.addressed.partition_point(|&at| at < range.start)).is_some_and(|&at| at < range.end)
    }

    /// Those that a pointer can be kept to.
    pub fn escaping(&self) -> impl Iterator<Item = &Local> {
        self.list.iter().filter(|local| self.is_addressed_within(extent(local)))
    }

    /// The index of the local at this offset, unless several in scope share it.
    pub fn at(&self, offset: i64, pc: u64) -> Option<usize> {
        let locals = self.list.iter().enumerate();
        let mut found = locals.filter(|(_, local)| extent(local).contains(&offset) && is_in_scope(local, pc));
        found.next().filter(|_| found.next().is_none()).map(|(index, _)| index)
    }

    pub fn is_named(&self, bytes: &Range<i64>) -> bool {
        self.list.iter().any(|local| overlap(&extent(local), bytes))
    }

    /// Whether the byte may belong to a temporary whose address is taken, such as a compound literal.
    pub fn may_be_temporary(&self, offset: i64) -> bool {
        let below = &self.addressed[..self.addressed.partition_point(|&at| at <= offset)];
        offset < i64::from(MACHINE.pushed_by_call())
            && below.last().is_some_and(|&start| !self.is_named(&(start..offset + 1)))
    }
}
