//! Writes a type into a finding's object: its elements, its members, and the part that was touched.

use std::sync::Arc;
use vakt_finding::{Element, Finding, Kind, Member};
use vakt_symbols::{Type, TypeKind};

/// A record with more would only swell the findings file.
const MAX_MEMBERS: usize = 200;

/// `header` bytes of the object come before the value of this type.
pub(super) fn apply(finding: &mut Finding, ty: &Arc<Type>, header: u64) {
    let Some(object) = &mut finding.object else { return };
    let element = ty.element();
    object.type_name = Some(ty.name.clone());
    object.header = (header > 0).then_some(header);
    object.element =
        element.and_then(|ty| Some(Element { size: ty.size?, type_name: Some(ty.name.clone()), ..Element::default() }));
    object.members = members(element.unwrap_or(ty), if element.is_some() { 0 } else { header });
    (object.index, object.index_inferred) = (None, false);

    // A release is about the whole object.
    let is_release = matches!(finding.kind, Kind::DoubleFree | Kind::BadFree | Kind::AllocDeallocMismatch);
    let Some(offset) = object.offset.filter(|_| !is_release) else { return };
    let size = finding.access.as_ref().and_then(|access| access.size).unwrap_or(1);
    let position = ty.locate(offset.wrapping_sub(header as i64), size);
    (object.index, object.member, object.padding) = (position.index(), position.member(), position.in_padding);
    let is_scalar =
        matches!(position.ty.kind, TypeKind::Scalar(_) | TypeKind::Enumeration(_) | TypeKind::Pointer { .. });
    if let Some(access) = &mut finding.access
        && is_scalar
        && (position.offset, position.ty.size) == (0, access.size)
    {
        access.type_name = Some(position.ty.name.clone());
    }
}

/// None if some of them are not the program's business, since a gap would be drawn as padding.
fn members(ty: &Type, start: u64) -> Vec<Member> {
    let record = ty.record().filter(|record| !record.has_unknown_parts && record.members.len() <= MAX_MEMBERS);
    let member = |member: &vakt_symbols::Member| {
        let is_table = member.name.starts_with("_vptr");
        (is_table || !member.is_internal()).then(|| Member {
            name: if is_table { "(vtable)".to_owned() } else { member.name.clone() },
            offset: start.saturating_add(member.offset),
            size: member.size,
            type_name: (!is_table).then(|| member.ty.name.clone()),
            ..Member::default()
        })
    };
    record.and_then(|record| record.members.iter().map(member).collect()).unwrap_or_default()
}
