//! What the table is asked with, and what it answers.

use std::fmt;
use std::ops::{Range, RangeInclusive};

/// The program's memory.
pub trait Memory {
    /// Fills `buffer` from `address`, or returns `false` if any of it cannot be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;
}

/// What the kernel is about to do with a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It uses the bytes: they must be addressable and defined.
    Read,
    /// It copies the bytes, but some may be padding or mean nothing to it: they must only be addressable.
    Carry,
    /// It may store there: the bytes must be addressable.
    MayWrite,
}

/// A range that a call will touch. It is never empty, and is cut off at the end of the address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    pub access: Access,
    pub range: Range<u64>,
    pub name: Name,
}

/// A parameter or a part of one. It displays as suppressions spell it: `write(buf)`, `sendmsg(msg.msg_iov[0])`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub(crate) call: &'static str,
    pub(crate) param: &'static str,
    /// Follows `param`; `#` stands for `index`.
    pub(crate) part: &'static str,
    pub(crate) index: u32,
}

impl Name {
    pub(crate) fn new(call: &'static str, param: &'static str) -> Self {
        Self { call, param, part: "", index: 0 }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call, param, part, index } = self;
        match part.split_once('#') {
            Some((head, tail)) => write!(f, "{call}({param}{head}{index}{tail})"),
            None => write!(f, "{call}({param}{part})"),
        }
    }
}

/// What an argument is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Int,
    Long,
    Pointer,
    /// A descriptor that the call uses. Some calls give -1 a meaning.
    Fd,
    /// The descriptor that the next relative [`Role::Path`] starts from, or `AT_FDCWD`.
    DirFd,
    /// A descriptor number that the call takes over, as `dup2` does with its second.
    NewFd,
    /// A string that the kernel looks up in the file system. Some calls accept a null pointer.
    Path,
    /// Any other string.
    Text,
}

/// An argument register that a call really uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    /// Its place in [`Args`](crate::Args).
    pub index: usize,
    pub role: Role,
    pub name: Name,
}

impl Register {
    /// How many of the low bytes count.
    pub fn width(&self) -> usize {
        match self.role {
            Role::Int | Role::Fd | Role::DirFd | Role::NewFd => 4,
            Role::Long | Role::Pointer | Role::Path | Role::Text => 8,
        }
    }
}

/// What a finished call did to the table of descriptors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FdChange {
    /// This number now names something new. With `dup2` it may have been open before.
    Opened(i32),
    /// Those of these that were open are closed.
    Closed(RangeInclusive<u32>),
}
