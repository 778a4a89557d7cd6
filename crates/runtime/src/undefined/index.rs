//! Which variable an index was outside of.
//!
//! UBSan's check gives the array's type, but not the array, which may be a whole variable, a member or a row. The
//! debug information says which variables of that length the code can name, and whether it can reach any other such
//! array. If it cannot, the index is one of those variables' overflow.

use crate::modules::MODULES;
use crate::report::Stop;
use crate::{program, shadow};
use std::collections::HashSet;
use vakt_finding::{Address, Element, Object, Storage};
use vakt_symbols::{TypeKind, Variable};

/// Past this many types, any of the rest may hold such an array.
const MOST_TYPES: usize = 20_000;

pub struct Suspects {
    /// Each has the index, and its address if that is known.
    pub arrays: Vec<Object>,
    /// The array is one of them.
    pub is_certain: bool,
}

/// From `'int [10]'`, or `'row' (aka 'int[10][3]')`.
fn length_of(type_name: &str) -> Option<u64> {
    type_name.rsplit(" (aka ").next()?.split_once('[')?.1.split_once(']')?.0.parse().ok()
}

/// As in `'int [*]'` or `'int[count]'`.
pub fn has_variable_length(type_name: &str) -> bool {
    type_name.contains('[') && !type_name.contains("[]") && length_of(type_name).is_none()
}

fn has_length(kind: &TypeKind, length: u64) -> bool {
    matches!(kind, TypeKind::Array { count, .. } if *count == Some(length))
}

/// Whether an array of this length is part of one of the variables, or of what they point to.
fn reach_inner_array(variables: &[Variable], length: u64) -> bool {
    let mut queue = Vec::from_iter(variables.iter().map(|variable| (variable.ty.clone(), &variable.module, false)));
    let mut followed = HashSet::new();
    for _ in 0..MOST_TYPES {
        let Some((ty, module, counts)) = queue.pop() else { return false };
        if counts && has_length(&ty.kind, length) {
            return true;
        }
        // The program does not index the arrays in a `FILE` or the like, whose names begin so.
        let members = ty.record().into_iter().flat_map(|record| &record.members);
        queue.extend(members.map(|member| (member.ty.clone(), module, !member.name.starts_with('_'))));
        let target = ty.target().filter(|&target| followed.insert(target)).and_then(|target| module.resolve(target));
        queue.extend(ty.element().cloned().into_iter().chain(target).map(|inner| (inner, module, true)));
    }
    true
}

fn to_object(variable: &Variable, index: i64) -> Option<Object> {
    let element = variable.ty.element()?;
    // GCC's debug information does not follow a local that the address checks have moved. A true one has a guard zone.
    let is_true =
        |&start: &u64| variable.is_static || shadow::first_forbidden(start.wrapping_sub(1), 2) == start.checked_sub(1);
    Some(Object {
        name: Some(variable.name.clone()),
        storage: Some(if variable.is_static { Storage::Global } else { Storage::Stack }),
        address: variable.extent().map(|extent| extent.start).filter(is_true).map(Address),
        size: variable.ty.size,
        offset: Some(index.wrapping_mul(element.size? as i64)),
        index: Some(index),
        type_name: Some(variable.ty.name.clone()),
        element: Some(Element { size: element.size?, type_name: Some(element.name.clone()), ..Element::default() }),
        ..Object::default()
    })
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with(|c: char| !c.is_numeric()))
}

pub fn suspects(stop: &Stop, type_name: &str, index: i64) -> Option<Suspects> {
    let (length, frame) = (length_of(type_name)?, stop.frames().first()?);
    let mut variables = MODULES.locals(frame, program::word);
    variables.retain(|variable| variable.in_scope);
    let mut globals = MODULES.find(frame.code_address())?.globals_beside(frame.code_address());
    globals.retain(|global| variables.iter().all(|local| local.place != global.place || local.name != global.name));
    variables.extend(globals);

    let mut arrays = Vec::from_iter(variables.iter().filter(|variable| has_length(&variable.ty.kind, length)));
    // Compilers spell a type in several ways, so its name only chooses among those that fit.
    let is_named = |variable: &&Variable| {
        words(&variable.ty.name).last().is_some_and(|it| words(type_name).any(|word| word == it))
    };
    if arrays.iter().any(is_named) {
        arrays.retain(is_named);
    }
    let arrays = Vec::from_iter(arrays.into_iter().filter_map(|variable| to_object(variable, index)));
    (!arrays.is_empty()).then(|| Suspects { is_certain: !reach_inner_array(&variables, length), arrays })
}
