//! The words in which the table describes a parameter.

use crate::visit::Visit;
use crate::{Args, Role};

/// A length in bytes.
#[derive(Clone, Copy)]
pub(crate) enum Len {
    Bytes(usize),
    /// The `size_t` in this argument.
    Arg(usize),
    /// As many items of the given size as the `int` in this argument says.
    Count(u8, usize),
    Computed(fn(&Args) -> u64),
}

impl Len {
    pub fn of(self, args: &Args) -> u64 {
        match self {
            Self::Bytes(len) => len as u64,
            Self::Arg(index) => args[index],
            Self::Count(index, size) => count(args[usize::from(index)]) * size as u64,
            Self::Computed(len) => len(args),
        }
    }
}

/// The `int` in a register; the kernel refuses a negative count before it touches memory.
pub(crate) fn count(register: u64) -> u64 {
    u64::try_from(register as i32).unwrap_or(0)
}

/// The size of one of the kernel's types.
pub(crate) const fn one<T>() -> Len {
    Len::Bytes(size_of::<T>())
}

/// An array of `T` whose count is the argument `index`.
pub(crate) const fn array<T>(index: u8) -> Len {
    Len::Count(index, size_of::<T>())
}

/// How much of an output buffer a call fills, and when.
#[derive(Clone, Copy)]
pub(crate) enum Filled {
    /// All of it, on success.
    Whole,
    /// As many bytes as the result says.
    ByResult,
    /// As many items of this size as the result says.
    Items(u16),
    /// All of it, if the result is above zero.
    IfPositive,
    /// All of it, if a signal interrupted the call.
    IfInterrupted,
    /// All of it, on success or interruption.
    EvenIfInterrupted,
}

/// A part of a structure: its name (as it follows the parameter's), offset and size.
pub(crate) struct Field(pub &'static str, pub u64, pub u64);

#[derive(Clone, Copy)]
pub(crate) enum Reads {
    Nothing,
    Bytes(Len),
    Carried(Len),
    /// Up to the NUL, or this many bytes.
    String(u64),
    Fields(&'static [Field]),
    /// Too odd for a row: the function describes reads and writes alike.
    Walk(fn(&mut Visit, u64)),
}

#[derive(Clone, Copy)]
pub(crate) struct Param {
    pub name: &'static str,
    /// The name of the memory that it points to.
    pub label: &'static str,
    /// `None` if the register is not to be checked.
    pub role: Option<Role>,
    pub may_be_null: bool,
    pub condition: Option<fn(&Args) -> bool>,
    pub reads: Reads,
    pub writes: Option<(Len, Filled)>,
}

const PATH_MAX: u64 = 4096;

const fn plain(name: &'static str, role: Role) -> Param {
    let (role, reads) = (Some(role), Reads::Nothing);
    Param { name, label: name, role, may_be_null: false, condition: None, reads, writes: None }
}

/// A register that the call skips.
pub(crate) const UNUSED: Param = Param { role: None, ..int("") };

/// A register that may or may not be used, and may or may not point at something that is written.
pub(crate) const GUESSED: Param = Param { role: None, ..walk("", |call, address| call.guess(address)) };

pub(crate) const fn int(name: &'static str) -> Param {
    plain(name, Role::Int)
}

pub(crate) const fn long(name: &'static str) -> Param {
    plain(name, Role::Long)
}

/// A pointer that the call does not follow, or that another parameter's walk covers.
pub(crate) const fn address(name: &'static str) -> Param {
    plain(name, Role::Pointer)
}

pub(crate) const fn fd(name: &'static str) -> Param {
    plain(name, Role::Fd)
}

pub(crate) const fn dirfd(name: &'static str) -> Param {
    plain(name, Role::DirFd)
}

pub(crate) const fn new_fd(name: &'static str) -> Param {
    plain(name, Role::NewFd)
}

pub(crate) const fn path(name: &'static str) -> Param {
    Param { reads: Reads::String(PATH_MAX), ..plain(name, Role::Path) }
}

pub(crate) const fn text(name: &'static str) -> Param {
    short_text(name, PATH_MAX)
}

/// A string that needs no NUL once it is `limit` bytes long.
pub(crate) const fn short_text(name: &'static str, limit: u64) -> Param {
    Param { reads: Reads::String(limit), ..plain(name, Role::Text) }
}

pub(crate) const fn input(name: &'static str, len: Len) -> Param {
    Param { reads: Reads::Bytes(len), ..address(name) }
}

/// Input that need not be defined throughout.
pub(crate) const fn carried(name: &'static str, len: Len) -> Param {
    Param { reads: Reads::Carried(len), ..address(name) }
}

/// A structure of which only these fields are read.
pub(crate) const fn fields(name: &'static str, fields: &'static [Field]) -> Param {
    Param { reads: Reads::Fields(fields), ..address(name) }
}

/// A buffer that success fills.
pub(crate) const fn output(name: &'static str, len: Len) -> Param {
    address(name).writes(len, Filled::Whole)
}

/// A buffer that gets as many bytes as the result says.
pub(crate) const fn received(name: &'static str, len: Len) -> Param {
    address(name).writes(len, Filled::ByResult)
}

pub(crate) const fn in_out(name: &'static str, len: Len) -> Param {
    input(name, len).writes(len, Filled::Whole)
}

pub(crate) const fn walk(name: &'static str, walk: fn(&mut Visit, u64)) -> Param {
    Param { reads: Reads::Walk(walk), ..address(name) }
}

impl Param {
    pub const fn writes(self, len: Len, filled: Filled) -> Self {
        Self { writes: Some((len, filled)), ..self }
    }

    pub const fn or_null(self) -> Self {
        Self { may_be_null: true, ..self }
    }

    pub const fn labelled(self, label: &'static str) -> Self {
        Self { label, ..self }
    }

    /// The register is used only if `condition` holds.
    pub const fn only_if(self, condition: fn(&Args) -> bool) -> Self {
        Self { condition: Some(condition), ..self }
    }
}

/// Whether the `int` in `register` has any of `flags`.
pub(crate) fn has(register: u64, flags: u32) -> bool {
    register as u32 & flags != 0
}
