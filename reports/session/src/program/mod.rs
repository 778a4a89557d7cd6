//! Gives a finding the program's own names and types, from its debug information and its state at the error.

mod evaluate;
mod heap;
mod layout;
mod null;
mod scene;
mod undefined;
mod variable;

pub(crate) use heap::type_of_leak;

use crate::evidence::heap_object;
use crate::explain::{Line, Target};
use crate::{Block, Evidence, Explainer};
use evaluate::Path;
use scene::Scene;
use vakt_finding::{Family, Finding, Frame, Kind, Op, Storage, Variable};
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

    if let Some(object) = finding.object.as_mut().filter(|object| object.container_address.is_some()) {
        object.pointer = variable::name_of_container(object, &scene, &paths);
        return None;
    }
    if let Some(block) = heap::block_that_was_meant(finding, evidence, &scene) {
        finding.kind = Kind::HeapBufferOverflow;
        finding.object = Some(heap_object(&block, evidence.problem.address()));
        (finding.freed, finding.freed_thread) = Default::default();
        heap::describe(finding, &block, &scene, &paths, explainer);
        return Some(block);
    }
    match (evidence.block.filter(|_| evidence.object.is_none()), evidence.problem.address()) {
        (Some(block), _) => heap::describe(finding, &block, &scene, &paths, explainer),
        _ if finding.kind == Kind::NullDereference => null::describe(finding, &scene, &paths, is_in_call),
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
    address_of: impl Fn(&Frame) -> Option<u64>,
) {
    let addresses =
        |stack: &[Frame]| Vec::from_iter(stack.iter().filter(|frame| !frame.inlined).filter_map(&address_of));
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

/// After a jump to nowhere no stack is left, but a frame that has just returned still shows the last call that it made.
pub(crate) fn last_call(finding: &Finding, evidence: &Evidence, modules: &Modules) -> Option<u64> {
    const DEEPEST_FRAME: u64 = 16 << 10;
    let is_lost = finding.access.as_ref()?.op == Some(Op::Execute) && !finding.stack.iter().any(|frame| frame.is_own());
    let machine = evidence.machine.filter(|_| is_lost)?;
    let sp = machine.registers.sp()?;
    let words = (8..DEEPEST_FRAME).step_by(8).map_while(|depth| {
        let mut bytes = [0; 8];
        (machine.read)(sp.checked_sub(depth)?, &mut bytes).then(|| u64::from_le_bytes(bytes))
    });
    words.filter_map(|word| word.checked_sub(1)).find(|&call| {
        let module = modules.find(call).filter(|module| module.has_own_variables());
        module.is_some_and(|module| {
            module
                .function_at(call)
                .is_some_and(|it| Some(it.address) == module.function_at(call + 1).map(|it| it.address))
        })
    })
}
