//! The type of a heap block, and the name by which the program knows it.

use super::evaluate::Path;
use super::layout;
use super::scene::Scene;
use crate::{Block, Evidence, Explainer, LeakRecord};
use std::sync::Arc;
use vakt_finding::{Family, Finding, Kind, Object, Storage};
use vakt_symbols::{Allocator, BlockType, Modules, Pointer, Type, TypeKind, code_addresses};

pub(super) fn describe(finding: &mut Finding, block: &Block, scene: &Scene, paths: &[Path], explainer: &mut Explainer) {
    // The nearest function's names come first.
    let locals = scene.calls.iter().map(|call| &call.variables[..]);
    let groups = locals.clone().take(1).chain([scene.globals()]).chain(locals.skip(1));
    let pointers: Vec<Pointer> =
        groups.flat_map(|variables| vakt_symbols::pointers(variables, |address| scene.word(address))).collect();
    let sites = call_sites(block.allocated);
    let found = find_type(scene.modules, (block.start, block.size), block.family, &sites, &pointers, explainer);
    let Some(object) = &mut finding.object else { return };

    let start = block.start + found.as_ref().map_or(0, |found| found.start);
    let on_line = paths.iter().flat_map(Path::followed).chain(paths.iter().flat_map(Path::read));
    let mut on_line = on_line.filter(|value| matches!(value.ty.kind, TypeKind::Pointer { is_reference: false, .. }));
    let is_name = |pointer: &&Pointer| {
        let is_reference = matches!(pointer.holder.kind, TypeKind::Pointer { is_reference: true, .. });
        pointer.value == start && !is_reference && !pointer.holder.name.contains("iterator")
    };
    if let Some(value) = on_line.find(|value| scene.pointer(value) == Some(start)) {
        object.pointer = Some(value.text.clone());
    } else if let Some(pointer) = pointers.iter().find(is_name) {
        object.pointer = Some(pointer.expression.clone());
        object.container = pointer.is_internal.then(|| pointer.holder.name.clone());
    }
    if let Some(found) = found {
        let is_inside = object.offset.is_none_or(|offset| (0..block.size as i64).contains(&offset));
        // A library may hand out the first part of something larger, as `fopen` does.
        let is_a_librarys = finding.allocated.get(1).is_some_and(|frame| frame.is_library());
        let ty = match found.ty.element().filter(|element| element.record().is_some()) {
            Some(element) if is_a_librarys && found.ty.size != Some(block.size - found.start) => element.clone(),
            _ if is_inside && object.container.is_none() => single(found.ty),
            _ => found.ty,
        };
        layout::apply(finding, &ty, found.start);
    }
}

/// An index that is far too high leads beside another block. The function's own pointer shows which one it left, if a
/// variable or a register holds just the index that leads from there to the address. No source text has a part in this.
pub(super) fn block_that_was_meant<'a>(finding: &Finding, evidence: &Evidence<'a>, scene: &Scene) -> Option<Block<'a>> {
    let (address, nearest) = (evidence.problem.address()?, evidence.block.filter(|_| evidence.object.is_none())?);
    if !matches!(finding.kind, Kind::HeapBufferOverflow | Kind::HeapUseAfterFree) {
        return None;
    }
    let variables = &scene.calls.first()?.variables;
    let read = |address| scene.word(address);
    let pointers = [vakt_symbols::pointers(variables, read), vakt_symbols::pointers(scene.globals(), read)].concat();
    let numbers = variables.iter().filter_map(|variable| variable.value(read)?.parse::<i64>().ok());
    let registers = evidence.machine.iter().flat_map(|machine| machine.registers.values()).map(u64::cast_signed);
    let numbers = Vec::from_iter(numbers.chain(registers));
    let held_index = |pointer: &Pointer| {
        let step = i64::try_from(pointer.target()?.size?).ok()?;
        let index = address.wrapping_sub(pointer.value).cast_signed().checked_div_euclid(step)?;
        numbers.iter().any(|&number| number == index || Some(number) == index.checked_mul(step)).then_some(index)
    };
    let (near, far): (Vec<_>, Vec<_>) = pointers
        .iter()
        .partition(|pointer| pointer.value.wrapping_sub(nearest.start) <= nearest.size || pointer.value == address);
    if near
        .into_iter()
        .any(|pointer| nearest.freed.is_some() || pointer.value == address || held_index(pointer).is_some())
    {
        return None;
    }
    // A small number may be anywhere by chance, but a block that close would have been the nearest.
    let mut leading =
        far.into_iter().filter(|pointer| held_index(pointer).is_some_and(|index| index.unsigned_abs() > 2));
    // A block that holds the address is a pool, and the nearest is one of its pieces.
    let is_left = |block: &Block| address.wrapping_sub(block.start) >= block.size;
    leading.find_map(|pointer| evidence.definedness?.block_at(pointer.value).filter(is_left))
}

/// `int *p = malloc(sizeof *p)` makes an int, not an array of one.
fn single(ty: Arc<Type>) -> Arc<Type> {
    match &ty.kind {
        TypeKind::Array { element, count: Some(1) } => element.clone(),
        _ => ty,
    }
}

/// The calls that led to the allocator, whose own entry is the stack's first address.
pub(super) fn call_sites(allocated: &[u64]) -> Vec<u64> {
    code_addresses(allocated).skip(1).collect()
}

pub(super) fn type_by_site(
    modules: &Modules,
    size: u64,
    family: Family,
    sites: &[u64],
    explainer: &mut Explainer,
) -> Option<BlockType> {
    find_type(modules, (0, size), family, sites, &[], explainer)
}

fn find_type(
    modules: &Modules,
    (address, size): (u64, u64),
    family: Family,
    allocated_at: &[u64],
    pointers: &[Pointer],
    explainer: &mut Explainer,
) -> Option<BlockType> {
    let allocator = match family {
        Family::New => Allocator::New,
        Family::NewArray => Allocator::NewArray,
        Family::Malloc | Family::Custom => Allocator::Malloc,
    };
    let block = vakt_symbols::Block { address, size, allocator, allocated_at };
    modules.block_type(&block, pointers, |frame| explainer.source_line(frame.file.as_ref()?, frame.line?))
}

/// What each leaked block is, if all are one struct or class.
pub(crate) fn type_of_leak(
    finding: &Finding,
    record: &LeakRecord,
    modules: &Modules,
    explainer: &mut Explainer,
) -> Option<Object> {
    let size = record.bytes.checked_div(record.blocks).filter(|size| size * record.blocks == record.bytes)?;
    let family = crate::explain::family(finding.stack.get(..1)?).unwrap_or(Family::Malloc);
    let found = type_by_site(modules, size, family, &call_sites(record.stack), explainer)?;
    let fills_block = found.ty.record().is_some() && found.ty.size == Some(size - found.start);
    let type_name = Some(found.ty.name.clone());
    fills_block.then(|| Object { storage: Some(Storage::Heap), size: Some(size), type_name, ..Object::default() })
}
