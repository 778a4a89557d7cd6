//! Names an undefined value: the expression that held it when it was used, and the variable or block it came from.

use super::evaluate::{Path, Value};
use super::scene::Scene;
use super::{heap, layout, variable};
use crate::evidence::heap_object;
use crate::{Block, Evidence, Explainer, Origin};
use vakt_finding::{Family, Finding};
use vakt_symbols::{CallFrame, Scalar, TypeKind};

/// How much of a string that was given to a library is searched.
const MAX_TEXT: u64 = 4096;

/// Returns the block that holds the value, if that is all that is known of where it came from.
pub(super) fn describe<'a>(
    finding: &mut Finding,
    evidence: &Evidence<'a>,
    scene: &Scene,
    paths: &[Path],
    is_in_call: bool,
    explainer: &mut Explainer,
) -> Option<Block<'a>> {
    let holder = scalar(scene, paths).or_else(|| is_in_call.then(|| text(scene, paths))?);
    if let Some(undefined) = &mut finding.undefined {
        undefined.holder = holder.as_ref().map(|(text, _)| text.clone());
    }
    match (evidence.origin, holder) {
        (Some(Origin::Heap { allocated, size: Some(size), .. }), _) => {
            let family = finding.origin.get(..1).and_then(crate::explain::family).unwrap_or(Family::Malloc);
            let found = heap::type_by_site(scene.modules, size, family, &heap::call_sites(allocated), explainer);
            if let Some(found) = found {
                layout::apply(finding, &found.ty, found.start);
                finding.object.iter_mut().for_each(|object| object.pointer = found.assigned_to.clone());
            }
        }
        (Some(Origin::Stack { pc, address: Some(address), cfa }), _) => {
            let symbol = |pc| scene.modules.find(pc)?.function_at(pc).map(|function| function.address);
            let is_live = |frame: &&CallFrame| symbol(frame.code_address()) == symbol(pc) && cfa.is_none();
            let gone = cfa.map(|cfa| CallFrame::with_frame_pointer(pc, cfa));
            let frames = scene.frames.iter().filter(is_live).chain(&gone);
            let locals = frames.flat_map(|frame| scene.modules.locals(frame, |at| scene.word(at)));
            variable::covering(locals, address).into_iter().for_each(|found| variable::place(finding, &found, address));
        }
        (None, Some((_, address))) => match evidence.definedness.and_then(|memory| memory.block_at(address)) {
            Some(block) => {
                finding.object = Some(heap_object(&block, Some(address)));
                heap::describe(finding, &block, scene, paths, explainer);
                return Some(block);
            }
            None => variable::find(finding, address, scene),
        },
        _ => {}
    }
    None
}

/// The undefined number or pointer that the line reads, and its address. An index goes before what it selects.
fn scalar(scene: &Scene, paths: &[Path]) -> Option<(String, u64)> {
    let read = paths.iter().flat_map(|path| path.read().iter().enumerate());
    let undefined = |(_, value): &(usize, &Value)| value.is_scalar() && scene.first_undefined(value).is_some();
    let candidates: Vec<_> = read.filter(undefined).collect();
    let &(_, value) = candidates.iter().min_by_key(|(steps, value)| (value.is_bit_field, *steps))?;
    // Bit fields share bytes, and which of their bits are undefined is not known here.
    let is_certain = !value.is_bit_field || candidates.iter().all(|(_, other)| other.text == value.text);
    Some((value.text.clone(), value.address()?)).filter(|_| is_certain)
}

/// The first undefined character in a string that the line passes on.
fn text(scene: &Scene, paths: &[Path]) -> Option<(String, u64)> {
    paths.iter().filter(|path| path.is_read).filter_map(|path| path.values.last()).find_map(|value| {
        let (element, start, room) = match value.ty.element() {
            Some(element) => (element.clone(), value.address()?, value.size?),
            None => (value.target()?, scene.pointer(value)?, MAX_TEXT),
        };
        matches!(element.kind, TypeKind::Scalar(Scalar::Character)).then_some(())?;
        let first = scene.definedness?.first_undefined(start..start.checked_add(room.min(MAX_TEXT))?)?;
        let is_in_text = (start..first).all(|at| scene.word(at).is_some_and(|word| word as u8 != 0));
        is_in_text.then(|| (format!("{}[{}]", value.text, first - start), first))
    })
}
