//! The local variable, global variable or string literal at an address.

use super::evaluate::{Path, Value};
use super::layout;
use super::scene::Scene;
use crate::evidence::named_frame;
use std::sync::Arc;
use vakt_finding::{Address, Finding, Kind, Object, Storage};
use vakt_symbols::{CallFrame, Module, Modules, RED_ZONE, Registers, Variable, demangle};

const MAX_LITERAL: u64 = 1024;

/// Completes the object that the tool named, or else finds the one at `address`.
pub(super) fn describe(finding: &mut Finding, address: Option<u64>, scene: &Scene) {
    match &finding.object {
        Some(object) if object.storage == Some(Storage::Heap) || object.literal.is_some() => {}
        Some(object) if object.size.is_some() => {
            let is_same = |variable: &Variable| {
                variable.ty.size == object.size && object.name.as_ref().is_none_or(|name| same_name(name, variable))
            };
            let by_address = object.address.and_then(|start| at(scene, start.0)).filter(is_same);
            let declared = object.declared.iter().filter_map(|frame| Some(frame.address?.0));
            let code = Vec::from_iter(declared.chain(scene.frames.iter().take(32).map(CallFrame::code_address)));
            let found = by_address.or_else(|| named(scene.modules, object, &code));
            found.into_iter().for_each(|found| apply(finding, &found));
        }
        // What lies at the address of such an access is only a neighbour, or took the place of what was meant.
        _ if misses_its_object(finding.kind) => {}
        _ => address.into_iter().for_each(|address| find(finding, address, scene)),
    }
}

/// What the line calls the container of these elements, or else the variable that it is.
pub(super) fn name_of_container(object: &Object, scene: &Scene, paths: &[Path]) -> Option<String> {
    let start = object.container_address?.0;
    let mut on_line = paths.iter().flat_map(|path| path.values.iter().rev());
    let named = on_line.find(|value| value.address() == Some(start) || scene.pointer(value) == Some(start));
    let variable = || at(scene, start).filter(|it| it.extent().is_some_and(|it| it.start == start)).map(|it| it.name);
    // GCC does not say where its sanitizer keeps a local. Then the line's only container of that kind is meant.
    let only_of_its_kind = || {
        let kind = format!("{}<", object.container.as_deref()?);
        let is_of_kind = |value: &&Value| value.ty.name.replace("std::basic_", "std::").starts_with(&kind);
        let mut all =
            paths.iter().flat_map(|path| &path.values).filter(|value| value.address().is_none()).filter(is_of_kind);
        all.next().map(|first| first.text.clone()).filter(|first| all.all(|other| other.text == *first))
    };
    named.map(|value| value.text.clone()).or_else(variable).or_else(only_of_its_kind)
}

fn misses_its_object(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::HeapBufferOverflow
            | Kind::StackBufferOverflow
            | Kind::GlobalBufferOverflow
            | Kind::StackUseAfterReturn
            | Kind::StackOverflow
            | Kind::FatalSignal
    )
}

/// Makes what holds `address` the finding's object.
pub(super) fn find(finding: &mut Finding, address: u64, scene: &Scene) {
    if let Some(variable) = at(scene, address) {
        return place(finding, &variable, address);
    }
    let stack = scene.frames.first().and_then(|frame| frame.registers.sp());
    let stack = stack.zip(scene.frames.iter().rev().find_map(|frame| frame.cfa));
    let module = scene.modules.find(address).filter(|module| module.is_loaded());
    let object = match module {
        Some(module) => Some(symbol(&module, address).or_else(|| literal(&module, address)).unwrap_or_default()),
        None => stack.filter(|&(low, high)| (low..high).contains(&address)).map(|_| Object::default()),
    };
    let storage = if scene.modules.find(address).is_some() { Storage::Global } else { Storage::Stack };
    finding.object = object.map(|object| Object { storage: Some(storage), ..object }).or(finding.object.take());
}

/// Makes the variable the finding's object, touched at `address`.
pub(super) fn place(finding: &mut Finding, variable: &Variable, address: u64) {
    let Some(extent) = variable.extent() else { return };
    finding.object = Some(extent_at(extent.start, extent.end - extent.start, address));
    apply(finding, variable);
}

fn extent_at(start: u64, size: u64, address: u64) -> Object {
    let offset = Some(address.wrapping_sub(start) as i64);
    Object { address: Some(Address(start)), size: Some(size), offset, ..Object::default() }
}

fn at(scene: &Scene, address: u64) -> Option<Variable> {
    if let Some(module) = scene.modules.find(address) {
        return module.has_own_variables().then(|| module.global_at(address))?;
    }
    let holds = |frame: &&CallFrame| {
        // Arguments that are passed in memory lie in the caller's part of the stack.
        frame
            .extent()
            .is_some_and(|stack| (stack.start.saturating_sub(RED_ZONE)..stack.end + RED_ZONE).contains(&address))
    };
    let locals = scene.frames.iter().filter(holds).flat_map(|frame| scene.modules.locals(frame, |at| scene.word(at)));
    covering(locals, address)
}

/// Variables whose scopes never meet may share their memory, so one that is out of scope counts only if it is alone.
pub(super) fn covering(variables: impl IntoIterator<Item = Variable>, address: u64) -> Option<Variable> {
    let covers = |variable: &Variable| variable.extent().is_some_and(|extent| extent.contains(&address));
    let mut found: Vec<Variable> = variables.into_iter().filter(covers).collect();
    // An inlined function's reference to a variable has the same place.
    let chosen = found.iter().rposition(|variable| variable.in_scope).or((found.len() == 1).then_some(0));
    chosen.map(|at| found.swap_remove(at))
}

/// The variable with the object's name and size, in the functions at `code` or among their modules' globals.
pub(super) fn named(modules: &Modules, object: &Object, code: &[u64]) -> Option<Variable> {
    let name = object.name.as_ref()?;
    let line = object.declared.as_ref().and_then(|declared| declared.line);
    let fits = |variable: &Variable| {
        same_name(name, variable)
            && variable.ty.size == object.size
            && variable.is_static == (object.storage == Some(Storage::Global))
            && line.is_none_or(|line| variable.is_static || variable.declared.line >= Some(line))
    };
    code.iter().find_map(|&address| {
        let module = modules.find(address).filter(|module| module.has_own_variables())?;
        let is_global = object.storage == Some(Storage::Global);
        let global = || is_global.then(|| module.global_named(last_name(name), address))?.filter(fits);
        variables_of(&module, address).filter(fits).min_by_key(|variable| variable.declared.line).or_else(global)
    })
}

/// Those of the function at `address`, in a made-up frame, since the ones out of scope are listed only with a place.
fn variables_of(module: &Arc<Module>, address: u64) -> impl Iterator<Item = Variable> {
    const ANYWHERE: u64 = 1 << 32;
    let registers = Registers::from_dwarf_order([ANYWHERE; _]);
    let frame = CallFrame { cfa: Some(ANYWHERE), registers, ..CallFrame::at(address) };
    module.functions_in(&frame, |_| Some(ANYWHERE)).into_iter().flat_map(|function| function.variables)
}

fn same_name(name: &str, variable: &Variable) -> bool {
    last_name(name) == variable.name || name.split('.').any(|part| part == variable.name)
}

fn last_name(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

pub(super) fn apply(finding: &mut Finding, variable: &Variable) {
    let Some(object) = &mut finding.object else { return };

    object.name = Some(variable.name.clone());
    object.storage = Some(if variable.is_static { Storage::Global } else { Storage::Stack });
    object.declared = Some(named_frame(variable.declared.clone()));
    layout::apply(finding, &variable.ty, 0);
}

fn symbol(module: &Module, address: u64) -> Option<Object> {
    let symbol = module.data_at(address)?;
    let name = demangle(&String::from_utf8_lossy(symbol.name())).into_owned();
    Some(Object { name: Some(name), ..extent_at(symbol.address, symbol.size, address) })
}

/// The text around a read-only address, from one zero byte or other non-text to the next zero.
fn literal(module: &Module, address: u64) -> Option<Object> {
    if module.writable_ranges().any(|range| range.contains(&address)) || module.function_at(address).is_some() {
        return None;
    }
    let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    let follows_text = |&at: &u64| module.file_bytes_at(at - 1).and_then(<[u8]>::first).is_some_and(is_text);
    let start = (address.saturating_sub(MAX_LITERAL).max(1)..=address).rev().find(|at| !follows_text(at))?;
    let bytes = module.file_bytes_at(start)?;
    let length = bytes.iter().take(MAX_LITERAL as usize).position(|byte| !is_text(byte))?;
    let text = str::from_utf8(&bytes[..length]).ok().filter(|text| !text.is_empty() && bytes[length] == 0)?;
    Some(Object { literal: Some(text.to_owned()), ..extent_at(start, length as u64 + 1, address) })
}
