//! Names the pointer that lies at some offset of an object, as the program would write it.
//!
//! A standard container is named as a whole, since its members are none of the program's business.

use std::sync::Arc;

use crate::pointers::{RUST_BUFFERS, RUST_OWNERS, Role};
use crate::types::{Language, Type, TypeKind, TypeRef};

/// A place in an object that holds a pointer.
#[derive(Clone, Debug)]
pub struct PointerSlot {
    /// What follows the object's own name, such as `.children[2].name`. Empty if the object is the pointer.
    pub path: String,
    /// The standard container or smart pointer that `path` names, if it names one.
    pub container: Option<Arc<Type>>,
    /// `None` for `void *`, and for a container's own records.
    pub target: Option<TypeRef>,
    pub points_to: PointsTo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointsTo {
    One,
    Elements,
    /// A plain pointer does not say.
    Either,
}

impl Type {
    /// `None` if the type has no pointer there. Unless `with_indexes`, every element is written `[]`.
    pub fn pointer_slot(self: &Arc<Self>, mut offset: u64, with_indexes: bool) -> Option<PointerSlot> {
        let (mut ty, mut path, mut container) = (self, String::new(), None);
        let (mut role, mut element) = (Role::Plain, None);
        loop {
            let is_rust =
                |names: &[&str]| ty.language == Language::Rust && names.iter().any(|name| ty.name.starts_with(name));
            match &ty.kind {
                &TypeKind::Pointer { target, .. } if offset == 0 => {
                    let (target, points_to) = match role {
                        _ if element.is_some() => (element, PointsTo::Elements),
                        Role::Buffer => (target, PointsTo::Elements),
                        Role::Smart => (target, PointsTo::One),
                        Role::Plain if container.is_some() && ty.language != Language::Rust => (None, PointsTo::One),
                        Role::Plain => (target, PointsTo::Either),
                    };
                    return Some(PointerSlot { path, container, target, points_to });
                }
                TypeKind::Array { element, .. } => {
                    let stride = element.size.filter(|&size| size > 0)?;
                    if container.is_none() {
                        path += &if with_indexes { format!("[{}]", offset / stride) } else { "[]".to_owned() };
                    }
                    (ty, offset) = (element, offset % stride);
                }
                TypeKind::Record(record) => {
                    let covering =
                        record.members.iter().filter(|it| (it.offset..it.offset + it.size).contains(&offset));
                    // Of the members of a union, one that can be the pointer is meant.
                    let may_be_pointer = |ty: &Type| !matches!(ty.kind, TypeKind::Scalar(_) | TypeKind::Enumeration(_));
                    let member = covering.clone().find(|it| it.ty.target().is_some());
                    let member = member.or_else(|| covering.clone().find(|it| may_be_pointer(&it.ty)));
                    let member = member.or_else(|| ty.flexible_member().filter(|last| offset >= last.offset))?;
                    if member.is_internal() || is_rust(RUST_OWNERS) || ty.name.starts_with("HashMap<") {
                        container.get_or_insert_with(|| ty.clone());
                    } else if container.is_none() {
                        path += &format!(".{}", member.name);
                    }
                    element = record.argument.filter(|_| is_rust(RUST_BUFFERS)).or(element);
                    role = Role::of_member(&member.name);
                    (ty, offset) = (&member.ty, offset - member.offset);
                }
                _ => return None,
            }
        }
    }
}
