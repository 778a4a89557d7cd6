//! Finds which pointer on a line is the null one, and what it should have pointed to.

use super::evaluate::{self, Path, Value};
use super::layout;
use super::scene::Scene;
use vakt_finding::{Finding, Object, Op};

pub(super) fn describe(finding: &mut Finding, scene: &Scene, paths: &[Path], is_in_call: bool) {
    let access = finding.access.clone().unwrap_or_default();
    let is_passed = is_in_call || access.op == Some(Op::Execute);
    let this = evaluate::paths(scene, &["this"]);
    let candidates = paths.iter().flat_map(|path| match is_passed && path.is_read {
        true => &path.values[..],
        false => path.followed(),
    });
    let is_null = |value: &&Value| scene.pointer(value) == Some(0) || is_empty_holder(scene, value);
    let mut null = candidates.filter(is_null);
    let named = null.next().filter(|first| null.all(|other| other.text == first.text));
    let Some(pointer) = this.iter().flat_map(|path| &path.values).find(is_null).or(named) else { return };
    let offset = access.address.filter(|_| !is_passed).map(|address| address.0 as i64);
    let container = (!pointer.is_scalar()).then(|| pointer.ty.name.clone());
    finding.object = Some(Object { pointer: Some(pointer.text.clone()), container, offset, ..Object::default() });
    if let Some(target) = pointer.target().filter(|_| !is_passed) {
        layout::apply(finding, &target, 0);
    }
}

fn is_empty_holder(scene: &Scene, value: &Value) -> bool {
    value.is_holder() && value.address().and_then(|address| scene.word(address)) == Some(0)
}
