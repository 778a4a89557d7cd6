//! Lists the pointers that can be reached from variables, each with the expression that names it.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::Module;
use crate::expression::Memory;
use crate::types::{Language, Type, TypeKind, TypeRef};
use crate::variable::{Place, Variable};

/// How many pointers are followed in a row: `list->head->next->name` takes three.
const MAX_HOPS: usize = 3;
const MAX_ELEMENTS: u64 = 64;
/// How many members and elements one search looks at.
const BUDGET: usize = 20_000;

/// The members in which libstdc++, libc++ and Rust keep a pointer to a container's elements.
const BUFFER_MEMBERS: &[&str] = &["_M_start", "_M_p", "_M_current", "__begin_", "data_ptr"];
/// Those in which smart pointers keep theirs.
const SMART_MEMBERS: &[&str] = &["_M_head_impl", "_M_ptr", "__ptr_"];
/// Rust's owners of heap memory. Their members are no concern of the program's.
pub(crate) const RUST_OWNERS: &[&str] =
    &["Vec<", "VecDeque<", "String", "Rc<", "Arc<", "Option<", "NonNull<", "&", "Box<"];
/// Those that keep an untyped pointer to elements of their type argument.
pub(crate) const RUST_BUFFERS: &[&str] = &["Vec<", "VecDeque<"];

#[derive(Clone, Debug)]
pub struct Pointer {
    /// `points`, `list->head`, `rows[2]`. For a pointer inside a standard container, the container.
    pub expression: String,
    /// The type of `expression`.
    pub holder: Arc<Type>,
    /// The pointer is a private part of `holder`.
    pub is_internal: bool,
    pub value: u64,
    /// The index of the variable that it was reached from.
    pub root: usize,
    /// How many other pointers were followed to reach it.
    pub hops: usize,
    pub(crate) role: Role,
    target: Option<TypeRef>,
    module: Arc<Module>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// A container's pointer to its elements.
    Buffer,
    /// What a smart pointer stands for.
    Smart,
}

impl Role {
    pub(crate) fn of_member(name: &str) -> Self {
        match name {
            _ if BUFFER_MEMBERS.contains(&name) => Self::Buffer,
            _ if SMART_MEMBERS.contains(&name) => Self::Smart,
            _ => Self::Plain,
        }
    }
}

impl Pointer {
    /// The type that it claims to point to.
    pub fn target(&self) -> Option<Arc<Type>> {
        self.module.resolve(self.target?)
    }
}

/// The pointers in `variables` and in what they point to, the most direct first.
pub fn pointers(variables: &[Variable], mut read: impl FnMut(u64) -> Option<u64>) -> Vec<Pointer> {
    let parts = variables.iter().enumerate().filter(|(_, variable)| variable.in_scope);
    let pending = parts.map(|(root, variable)| Part {
        name: Name { text: variable.name.clone(), holder: None, through_pointer: false },
        ty: variable.ty.clone(),
        place: Arc::new(variable.place.clone()),
        offset: 0,
        element: None,
        role: Role::Plain,
        root,
        hops: 0,
    });
    let mut search = Search { variables, pending: pending.collect(), found: Vec::new(), read: &mut read };
    let mut followed = FxHashSet::default();
    let mut next_to_follow = 0;
    for _ in 0..BUDGET {
        if let Some(part) = search.pending.pop_front() {
            search.visit(part);
        } else if let Some(pointer) = search.found.get(next_to_follow) {
            next_to_follow += 1;
            if pointer.hops < MAX_HOPS && pointer.value != 0 && followed.insert((pointer.value, pointer.target)) {
                search.pending.extend(Part::behind(pointer));
            }
        } else {
            break;
        }
    }
    search.found
}

#[derive(Clone)]
struct Name {
    text: String,
    /// Set once the path has entered a container, whose name then stands for all that is in it.
    holder: Option<Arc<Type>>,
    /// `text` names a pointer to the part, not the part.
    through_pointer: bool,
}

/// A variable, or a piece of one, that may hold pointers.
#[derive(Clone)]
struct Part {
    name: Name,
    ty: Arc<Type>,
    place: Arc<Place>,
    offset: u64,
    /// What an untyped pointer in here really points to.
    element: Option<TypeRef>,
    role: Role,
    root: usize,
    hops: usize,
}

impl Part {
    fn behind(pointer: &Pointer) -> Option<Self> {
        let is_reference = matches!(pointer.holder.kind, TypeKind::Pointer { is_reference: true, .. });
        let mut name = Name { text: pointer.expression.clone(), holder: None, through_pointer: !is_reference };
        let ty = pointer.target()?;
        name.holder = (pointer.is_internal && pointer.role != Role::Smart).then(|| pointer.holder.clone());
        let place = Arc::new(Place::Memory(pointer.value));
        Some(Self {
            name,
            ty,
            place,
            offset: 0,
            element: None,
            role: Role::Plain,
            root: pointer.root,
            hops: pointer.hops + 1,
        })
    }

    fn inner(&self, ty: &Arc<Type>, offset: u64, text: impl FnOnce(&Name) -> Option<String>) -> Self {
        let name = match text(&self.name).filter(|_| self.name.holder.is_none()) {
            Some(text) => Name { text, holder: None, through_pointer: false },
            None => Name { holder: self.name.holder.clone().or_else(|| Some(self.ty.clone())), ..self.name.clone() },
        };
        Self { name, ty: ty.clone(), offset: self.offset.saturating_add(offset), place: self.place.clone(), ..*self }
    }
}

struct Search<'a> {
    variables: &'a [Variable],
    pending: VecDeque<Part>,
    found: Vec<Pointer>,
    read: Memory<'a>,
}

impl Search<'_> {
    fn visit(&mut self, mut part: Part) {
        let ty = part.ty.clone();
        let is_rust =
            |names: &[&str]| ty.language == Language::Rust && names.iter().any(|name| ty.name.starts_with(name));
        match &ty.kind {
            _ if self.pending.len() > BUDGET => {}
            &TypeKind::Pointer { target, .. } => {
                let Some(value) = part.place.read(part.offset, 8, self.read) else { return };
                let Name { text, holder, through_pointer } = part.name;
                self.found.push(Pointer {
                    expression: if through_pointer && holder.is_none() { format!("{text}[0]") } else { text },
                    is_internal: holder.is_some(),
                    holder: holder.unwrap_or(part.ty),
                    value,
                    root: part.root,
                    hops: part.hops,
                    role: if part.element.is_some() { Role::Buffer } else { part.role },
                    target: part.element.or(target),
                    module: self.variables[part.root].module.clone(),
                });
            }
            TypeKind::Array { element, count } if may_hold_pointers(element) => {
                self.pending.extend((0..count.unwrap_or(0).min(MAX_ELEMENTS)).map(|index| {
                    let offset = index.saturating_mul(element.size.unwrap_or(0));
                    let first = if part.name.through_pointer && ty.language != Language::Rust { "[0]" } else { "" };
                    part.inner(element, offset, |name| Some(format!("{}{first}[{index}]", name.text)))
                }));
            }
            TypeKind::Record(record) => {
                part.element = record.argument.filter(|_| is_rust(RUST_BUFFERS)).or(part.element);
                let is_private = is_rust(RUST_OWNERS);
                self.pending.extend(record.members.iter().filter(|member| may_hold_pointers(&member.ty)).map(
                    |member| {
                        let inner = part.inner(&member.ty, member.offset, |name| {
                            match (name.text.as_str(), name.through_pointer) {
                                _ if is_private || member.is_internal() => None,
                                ("this", true) => Some(member.name.clone()),
                                (text, true) if ty.language != Language::Rust => {
                                    Some(format!("{text}->{}", member.name))
                                }
                                (text, _) => Some(format!("{text}.{}", member.name)),
                            }
                        });
                        Part { role: Role::of_member(&member.name), ..inner }
                    },
                ));
            }
            _ => {}
        }
    }
}

fn may_hold_pointers(ty: &Type) -> bool {
    match &ty.kind {
        TypeKind::Array { element, .. } => may_hold_pointers(element),
        kind => matches!(kind, TypeKind::Pointer { .. } | TypeKind::Record(_)),
    }
}
