//! Turns a byte offset into elements and members: `points[5].y`.

use std::fmt::{self, Write};
use std::sync::Arc;

use crate::types::{Member, Record, Type, TypeKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Index(i64),
    Member(String),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "[{index}]"),
            Self::Member(name) => write!(f, ".{name}"),
        }
    }
}

/// The part of an object that some bytes lie in.
#[derive(Clone, Debug)]
pub struct Position {
    pub steps: Vec<Step>,
    /// The type that the steps lead to.
    pub ty: Arc<Type>,
    /// From the start of that part.
    pub offset: i64,
    /// The bytes are not in that part but in the padding after it.
    pub in_padding: bool,
}

impl Position {
    /// The expression for the part, in an object called `name`.
    pub fn path(&self, name: &str) -> String {
        join(name, &self.steps)
    }

    /// The element, if the object is an array.
    pub fn index(&self) -> Option<i64> {
        if let Some(&Step::Index(index)) = self.steps.first() { Some(index) } else { None }
    }

    /// The path from the first member on: `y` for `points[5].y`, `history[2]` for `account.history[2]`.
    pub fn member(&self) -> Option<String> {
        self.steps.iter().enumerate().find_map(|(at, step)| match step {
            Step::Member(name) => Some(join(name, &self.steps[at + 1..])),
            Step::Index(_) => None,
        })
    }
}

fn join(name: &str, steps: &[Step]) -> String {
    steps.iter().fold(name.to_owned(), |mut path, step| {
        _ = write!(path, "{step}");
        path
    })
}

impl Type {
    /// The part at which an access of `size` bytes at `offset` begins. An array goes on past both of its ends.
    pub fn locate(self: &Arc<Self>, offset: i64, size: u64) -> Position {
        let mut position = Position { steps: Vec::new(), ty: self.clone(), offset, in_padding: false };
        while !position.in_padding && position.descend(size).is_some() {}
        position
    }
}

impl Position {
    fn descend(&mut self, size: u64) -> Option<()> {
        // An access to the whole of a part is not one to its first member.
        let is_whole = self.offset == 0 && self.ty.size.is_some_and(|whole| whole > 0 && size >= whole);
        let (step, ty, offset) = match &self.ty.kind {
            TypeKind::Array { element, .. } => {
                let stride = i64::try_from(element.size?).ok().filter(|&stride| stride > 0)?;
                if is_whole && !self.steps.is_empty() && element.size != self.ty.size {
                    return None;
                }
                (Step::Index(self.offset.div_euclid(stride)), element.clone(), self.offset.rem_euclid(stride))
            }
            TypeKind::Record(record) => {
                let offset = u64::try_from(self.offset).ok()?;
                let flexible = self.ty.flexible_member().filter(|member| offset >= member.offset);
                let inside = flexible.or_else(|| covering(record, offset, size));
                let member =
                    inside.or_else(|| before_padding(record, offset).filter(|_| Some(offset) < self.ty.size))?;
                if member.is_internal() || is_whole && Some(member.size) != self.ty.size {
                    return None;
                }
                self.in_padding = inside.is_none();
                (Step::Member(member.name.clone()), member.ty.clone(), (offset - member.offset) as i64)
            }
            _ => return None,
        };
        self.steps.push(step);
        (self.ty, self.offset) = (ty, offset);
        Some(())
    }
}

/// Where members overlap, only one that alone fits the access exactly can be named.
fn covering(record: &Record, offset: u64, size: u64) -> Option<&Member> {
    let covers = |member: &&Member| offset.checked_sub(member.offset).is_some_and(|within| within < member.size);
    let candidates: Vec<_> = record.members.iter().filter(covers).collect();
    let exact: Vec<_> = candidates.iter().filter(|member| (member.offset, member.size) == (offset, size)).collect();
    match (&candidates[..], &exact[..]) {
        (&[only], _) | (_, &[&only]) => Some(only),
        _ => None,
    }
}

fn before_padding(record: &Record, offset: u64) -> Option<&Member> {
    let end = |member: &Member| member.offset.saturating_add(member.size);
    let last = record.members.iter().filter(|member| member.offset <= offset).max_by_key(|member| end(member))?;
    (end(last) <= offset && !record.has_unknown_parts).then_some(last)
}
