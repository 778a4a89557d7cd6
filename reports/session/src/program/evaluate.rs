//! Follows the variables on a source line through their members, elements and pointers, as a debugger would.
//!
//! Only what has no side effect is followed: `rows[i + 1]->cells`, `*p`. A path ends at a call or at any other index.

use super::scene::Scene;
use std::sync::Arc;
use vakt_symbols::{Module, Place, Scalar, Type, TypeKind, Variable};

/// Classes whose first word points to what they hold, and is null while they hold nothing.
const HOLDERS: &[&str] = &["std::vector<", "std::unique_ptr<", "std::shared_ptr<"];

#[derive(Clone)]
pub(super) struct Value {
    /// With each index worked out: `rows[3]->cells`.
    pub text: String,
    pub ty: Arc<Type>,
    pub place: Place,
    pub offset: u64,
    /// That of the type, except for a bit field.
    pub size: Option<u64>,
    pub is_bit_field: bool,
    module: Arc<Module>,
}

impl Scene<'_> {
    /// What a number, an enumeration or a pointer holds, without sign extension.
    pub fn bits(&self, value: &Value) -> Option<u64> {
        let size = value.ty.size.filter(|size| (1..=8).contains(size) && value.is_scalar() && !value.is_bit_field)?;
        let unused = 64 - 8 * size;
        Some(value.place.read(value.offset, size, &mut |address| self.word(address))? << unused >> unused)
    }

    pub fn pointer(&self, value: &Value) -> Option<u64> {
        self.bits(value).filter(|_| matches!(value.ty.kind, TypeKind::Pointer { .. }))
    }

    pub fn first_undefined(&self, value: &Value) -> Option<u64> {
        let start = value.address()?;
        self.definedness?.first_undefined(start..start.checked_add(value.size?)?)
    }
}

impl Value {
    pub fn address(&self) -> Option<u64> {
        let Place::Memory(start) = self.place else { return None };
        Some(start.wrapping_add(self.offset))
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self.ty.kind, TypeKind::Scalar(_) | TypeKind::Enumeration(_) | TypeKind::Pointer { .. })
    }

    pub fn target(&self) -> Option<Arc<Type>> {
        self.module.resolve(self.ty.target()?)
    }

    pub fn is_holder(&self) -> bool {
        self.ty.record().is_some() && HOLDERS.iter().any(|holder| self.ty.name.starts_with(holder))
    }

    fn is_number(&self) -> bool {
        matches!(self.ty.kind, TypeKind::Scalar(_) | TypeKind::Enumeration(_))
    }

    fn of(variable: &Variable) -> Self {
        Self {
            text: variable.name.clone(),
            ty: variable.ty.clone(),
            place: variable.place.clone(),
            offset: 0,
            size: variable.ty.size,
            is_bit_field: false,
            module: variable.module.clone(),
        }
    }

    fn member(&self, name: &str, text: String) -> Option<Self> {
        let member = self.ty.record()?.members.iter().find(|member| member.name == name)?;
        let (offset, size) = (self.offset.wrapping_add(member.offset), Some(member.size));
        Some(Self { text, ty: member.ty.clone(), offset, size, is_bit_field: member.is_bit_field, ..self.clone() })
    }

    /// An element of an array, or of what a pointer, a smart pointer or a vector points to.
    fn element(&self, scene: &Scene, index: i64, text: String) -> Option<Self> {
        let (ty, place, start) = match self.ty.element() {
            Some(element) => (element.clone(), self.place.clone(), self.offset),
            None if self.is_holder() && !self.ty.name.starts_with("std::vector<bool") => {
                let held = self.module.resolve(self.ty.pointer_slot(0, false)?.target?)?;
                (held, Place::Memory(scene.word(self.address()?).filter(|&start| start != 0)?), 0)
            }
            None => (self.target()?, Place::Memory(scene.pointer(self)?), 0),
        };
        let offset = start.wrapping_add(ty.size?.wrapping_mul(index as u64));
        Some(Self { text, size: ty.size, ty, place, offset, ..self.clone() })
    }
}

/// A variable and what the line reaches from it.
pub(super) struct Path {
    pub root: Variable,
    /// Each step on the way, starting with the name itself.
    pub values: Vec<Value>,
    /// The line uses the last value: it does not just declare it, assign to it or take its address.
    pub is_read: bool,
    /// The last value is a pointer that the line follows further than could be worked out.
    goes_on: bool,
}

impl Path {
    /// The values that the line goes through.
    pub fn followed(&self) -> &[Value] {
        &self.values[..self.values.len() - usize::from(!self.goes_on)]
    }

    /// The values that the line reads.
    pub fn read(&self) -> &[Value] {
        if self.is_read { &self.values } else { self.followed() }
    }

    /// A reference stands for what it refers to.
    fn push(&mut self, scene: &Scene, value: Value) {
        let is_reference = matches!(value.ty.kind, TypeKind::Pointer { is_reference: true, .. });
        let referred = is_reference.then(|| value.element(scene, 0, value.text.clone())).flatten();
        self.values.extend([value].into_iter().chain(referred));
    }
}

pub(super) fn paths(scene: &Scene, words: &[&str]) -> Vec<Path> {
    let is_root = |&at: &usize| is_name(words[at]) && !matches!(words[..at], [.., "." | "->" | "::"]);
    (0..words.len()).filter(is_root).filter_map(|at| path(scene, &words[..at], &words[at..])).collect()
}

fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

fn ends_value(word: &str) -> bool {
    let is_keyword = matches!(word, "return" | "else" | "case" | "delete" | "throw" | "if" | "while" | "match");
    (word.starts_with(|c: char| c.is_alphanumeric() || c == '_') && !is_keyword) || word == "]"
}

fn path(scene: &Scene, mut before: &[&str], words: &[&str]) -> Option<Path> {
    let (root, value) = look_up(scene, words[0])?;
    let is_declared_here = !root.is_parameter && root.declared.line == scene.calls.first()?.line;
    let mut types = before.iter().rev().skip_while(|word| matches!(**word, "*" | "&"));
    if is_declared_here && types.next().is_some_and(|word| ends_value(word) || matches!(*word, ">" | ",")) {
        return None;
    }
    let mut path = Path { root, values: Vec::new(), is_read: false, goes_on: false };
    path.push(scene, value);
    let mut rest = &words[1..];
    loop {
        let last = path.values.last()?;
        let (next, after) = match (rest, before) {
            ([join @ ("." | "->"), name, after @ ..], _) => {
                let is_owner = last.ty.record().is_some() && !(*join == "->" && last.is_holder());
                let owner = if is_owner { Some(last.clone()) } else { last.element(scene, 0, String::new()) };
                (owner.and_then(|owner| owner.member(name, format!("{}{join}{name}", last.text))), after)
            }
            (["[", inside @ ..], _) => {
                let close = inside.iter().position(|word| *word == "]").unwrap_or(inside.len());
                let index = number(scene, &inside[..close]);
                let element = index.and_then(|index| last.element(scene, index, format!("{}[{index}]", last.text)));
                (element, inside.get(close + 1..).unwrap_or_default())
            }
            (_, [outer @ .., "*"]) if outer.last().is_none_or(|word| !ends_value(word)) && !last.is_number() => {
                before = outer;
                (last.element(scene, 0, format!("*{}", last.text)), rest)
            }
            _ => break,
        };
        let Some(next) = next else {
            path.goes_on = true;
            return Some(path);
        };
        path.push(scene, next);
        rest = after;
    }
    let is_address = matches!(before, [outer @ .., "&"] if outer.last().is_none_or(|word| !ends_value(word)));
    let is_measured = before.iter().rev().find(|word| **word != "(") == Some(&"sizeof");
    path.is_read = !is_address && !is_measured && rest.first() != Some(&"=");
    (!is_measured).then_some(path)
}

/// A local variable, a member of `this` or a global, with the variable that it is part of.
fn look_up(scene: &Scene, name: &str) -> Option<(Variable, Value)> {
    let call = scene.calls.first()?;
    let local = |name: &str| {
        call.variables.iter().filter(|variable| variable.name == name).max_by_key(|variable| variable.declared.line)
    };
    let whole = |variable: &Variable| (variable.clone(), Value::of(variable));
    let member = || {
        let this = local("this")?;
        Some((this.clone(), Value::of(this).element(scene, 0, String::new())?.member(name, name.to_owned())?))
    };
    let global = || scene.globals().iter().find(|variable| variable.name == name).map(whole);
    local(name).map(whole).or_else(member).or_else(global)
}

/// `3`, `i`, `count - 1`
fn number(scene: &Scene, words: &[&str]) -> Option<i64> {
    match words {
        [only] if is_name(only) => {
            let (_, value) = look_up(scene, only)?;
            let (bits, unused) = (scene.bits(&value)?, 64 - 8 * value.ty.size?);
            match value.ty.kind {
                TypeKind::Scalar(Scalar::Signed) => Some((bits as i64) << unused >> unused),
                TypeKind::Scalar(Scalar::Unsigned) => Some(bits as i64),
                _ => None,
            }
        }
        [only] if *only == "0" || !only.starts_with('0') => only.parse().ok(),
        [left @ .., "+", right] => number(scene, left)?.checked_add(number(scene, &[right])?),
        [left @ .., "-", right] => number(scene, left)?.checked_sub(number(scene, &[right])?),
        _ => None,
    }
}
