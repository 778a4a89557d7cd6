//! Gives a finding the program's own names and types, from its debug information and its state at the error.

mod evaluate;
mod heap;
mod layout;
mod scene;
mod undefined;
mod variable;

pub(crate) use heap::type_of_leak;

use crate::explain::{Line, Target};
use crate::{Block, Evidence, Explainer};
use evaluate::Path;
use scene::Scene;
use vakt_finding::{Family, Finding, Kind, Object, Op, Storage, Variable};
use vakt_symbols::{Modules, Scalar, TypeKind};

/// The finding must have its stacks, with their source lines. Returns a block that became its object on the way.
pub(crate) fn describe<'a>(
    finding: &mut Finding,
    evidence: &Evidence<'a>,
    modules: &Modules,
    explainer: &mut Explainer,
) -> Option<Block<'a>> {
    let scene = Scene::new(modules, evidence.machine, evidence.definedness);
    let site = finding.stack.iter().position(|frame| frame.is_own() && frame.line.is_some());
    let frame = site.map(|at| finding.stack[at].clone()).filter(|frame| scene.is_at(frame));
    let line = frame.as_ref().and_then(Line::of);
    let is_in_call = site != Some(0);
    // Of a line with a test, only the test's own expressions have been read yet.
    let test = line.as_ref().filter(|_| finding.kind == Kind::UninitializedValue && !is_in_call);
    let words = match test.and_then(|line| line.expression(&Target::Test)) {
        Some(test) => Line::new(test, None).words(),
        None => line.as_ref().map(Line::words).unwrap_or_default(),
    };
    let paths = evaluate::paths(&scene, &words);
    finding.variables = variables(&scene, &paths);

    match (evidence.block.filter(|_| evidence.object.is_none()), evidence.problem.address()) {
        (Some(block), _) => heap::describe(finding, &block, &scene, &paths, explainer),
        _ if finding.kind == Kind::NullDereference => null_pointer(finding, &scene, &paths, is_in_call),
        (None, None) if finding.kind == Kind::UninitializedValue => {
            return undefined::describe(finding, evidence, &scene, &paths, is_in_call, explainer);
        }
        (None, address) => variable::describe(finding, address, &scene),
    }
    None
}

/// Adds the types that need no running program, to a finding from another tool's log.
///
/// `address_of` gives the code address in `modules` of a frame that belongs to one of them.
pub fn add_types(
    finding: &mut Finding,
    modules: &Modules,
    explainer: &mut Explainer,
    address_of: impl Fn(&vakt_finding::Frame) -> Option<u64>,
) {
    let addresses = |stack: &[vakt_finding::Frame]| {
        Vec::from_iter(stack.iter().filter(|frame| !frame.inlined).filter_map(&address_of))
    };
    let Some(object) = finding.object.as_ref().filter(|object| object.element.is_none()) else { return };
    if let (Some(Storage::Heap), Some(size)) = (object.storage, object.size) {
        let family = crate::explain::family(&finding.allocated).unwrap_or(Family::Malloc);
        let found = heap::type_by_site(modules, size, family, &addresses(&finding.allocated), explainer);
        found.into_iter().for_each(|found| layout::apply(finding, &found.ty, found.start));
    } else {
        let mut code = addresses(object.declared.as_slice());
        code.extend(addresses(&finding.stack));
        let found = variable::named(modules, object, &code);
        found.into_iter().for_each(|found| variable::apply(finding, &found));
    }
}

/// The numbers and pointers that the line names, unless they hold nothing yet.
fn variables(scene: &Scene, paths: &[Path]) -> Vec<Variable> {
    let mut variables: Vec<Variable> = Vec::new();
    for path in paths.iter().filter(|path| path.is_read || path.values.len() > 1) {
        let value = &path.values[0];
        let is_wanted = !matches!(value.ty.kind, TypeKind::Scalar(Scalar::Float))
            && scene.first_undefined(value).is_none()
            && variables.iter().all(|known| known.name != value.text);
        if let Some(shown) = scene.bits(value).and_then(|bits| value.ty.format_value(bits)).filter(|_| is_wanted) {
            variables.push(Variable {
                name: value.text.clone(),
                value: shown,
                type_name: Some(value.ty.name.clone()),
                parameter: path.root.is_parameter && path.root.name == value.text,
                ..Variable::default()
            });
        }
    }
    variables
}

/// Finds which pointer on the line is the null one, and what it should have pointed to.
fn null_pointer(finding: &mut Finding, scene: &Scene, paths: &[Path], is_in_call: bool) {
    let access = finding.access.clone().unwrap_or_default();
    let is_passed = is_in_call || access.op == Some(Op::Execute);
    let candidates = paths.iter().flat_map(|path| match is_passed && path.is_read {
        true => &path.values[..],
        false => path.followed(),
    });
    let mut null = candidates.filter(|value| scene.pointer(value) == Some(0));
    let Some(pointer) = null.next().filter(|first| null.all(|other| other.text == first.text)) else { return };
    let offset = access.address.filter(|_| !is_passed).map(|address| address.0 as i64);
    finding.object = Some(Object { pointer: Some(pointer.text.clone()), offset, ..Object::default() });
    if let Some(target) = pointer.target().filter(|_| !is_passed) {
        layout::apply(finding, &target, 0);
    }
}
