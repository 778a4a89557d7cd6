//! The table, by subject. To add a function, add its row: every checker and the tests take it from there.
//!
//! A row has the names, the parameters, and the arguments of one correct call. In those, `'text'` is a C string.

mod accounts;
mod files;
mod network;
mod numbers;
mod others;
mod processes;
mod streams;
mod strings;
mod time;

/// What every part of the table is written with.
mod words {
    pub(super) use crate::formats::Style;
    pub(super) use crate::parameter::Len::{self, Bytes, BytesIfZero, Int, Items, Product, TextIfZero};
    pub(super) use crate::parameter::Parameter::{self, Format, Handle, Keeps, Reads, Room, Value as V, Walk, Writes};
    pub(super) use crate::parameter::WIDE;
    pub(super) use crate::visit::Visit;
    use crate::{Body, Wrapped};
    pub(super) use crate::{Function, Library};

    pub(super) const STRING: Len = Len::Text { unit: 1, limit: None };
    pub(super) const TEXT: Parameter = Reads(STRING);
    pub(super) const WIDE_TEXT: Parameter = Reads(Len::Text { unit: WIDE, limit: None });
    pub(super) const PATH: Parameter = Reads(Len::Path);
    /// A string is stored there, if the result is not a null pointer.
    pub(super) const TEXT_OUT: Parameter = Writes(Len::TextIfPointer { unit: 1 });
    pub(super) const INT_OUT: Parameter = writes::<i32>();
    /// A `long`, a `size_t` or a pointer.
    pub(super) const WORD_OUT: Parameter = writes::<u64>();
    /// One that was opened lies on the heap, and closing it frees it.
    pub(super) const STREAM: Parameter = Handle(4);
    /// Of a `sigset_t` only the first word is ever used, and some runtimes pass no more.
    pub(super) const SIGNALS: Parameter = reads::<u64>();
    pub(super) const LONGEST_PATH: Len = Bytes(libc::PATH_MAX as u32);

    pub(super) const fn one<T>() -> Len {
        Bytes(size_of::<T>() as u32)
    }

    pub(super) const fn reads<T>() -> Parameter {
        Reads(one::<T>())
    }

    pub(super) const fn writes<T>() -> Parameter {
        Writes(one::<T>())
    }

    /// As many bytes as the `size_t` in this argument says.
    pub(super) const fn bytes(count: u8) -> Len {
        Len::Counted { count, unit: 1 }
    }

    pub(super) const fn array<T>(count: u8) -> Len {
        Len::Counted { count, unit: size_of::<T>() as u8 }
    }

    pub(super) const fn text_within(unit: u8, limit: u8) -> Parameter {
        Reads(Len::Text { unit, limit: Some(limit) })
    }

    /// It gets as many units as the result says.
    pub(super) const fn filled(unit: u8, limit: Option<u8>) -> Parameter {
        Writes(Len::Result { unit, ends: false, limit })
    }

    /// It gets as many characters as the result says, and a terminator.
    pub(super) const fn printed(unit: u8, limit: Option<u8>) -> Parameter {
        Writes(Len::Result { unit, ends: true, limit })
    }

    pub(super) const fn room(buffer: u8, wanted: Len) -> Parameter {
        Room { buffer, wanted }
    }

    pub(super) const fn call(names: &'static str, parameters: &'static [Parameter], example: &'static str) -> Function {
        Function::new(names, Body::Parameters(parameters), example)
    }

    /// Functions that are known to touch nothing of their caller's.
    pub(super) const fn idle(names: &'static str) -> Function {
        call(names, &[], "")
    }

    /// Functions that pass their `argument_count` arguments to a system call, and return an `int`.
    pub(super) const fn kernel(
        names: &'static str,
        system_call: &'static str,
        argument_count: usize,
        example: &'static str,
    ) -> Function {
        Function::new(names, Body::Kernel(Wrapped { system_call, argument_count, returns_long: false }), example)
    }

    /// The same for those that return a `long`.
    pub(super) const fn transfer(
        names: &'static str,
        system_call: &'static str,
        argument_count: usize,
        example: &'static str,
    ) -> Function {
        Function::new(names, Body::Kernel(Wrapped { system_call, argument_count, returns_long: true }), example)
    }
}

use crate::{Function, Named};

pub use strings::OPERATIONS;

pub static TABLES: &[&[Function]] = &[
    OPERATIONS,
    strings::CALLS,
    numbers::CALLS,
    streams::CALLS,
    files::CALLS,
    network::CALLS,
    time::CALLS,
    processes::CALLS,
    accounts::CALLS,
    others::CALLS,
];

/// Every name in the table, in its order.
pub fn functions() -> impl Iterator<Item = Named> {
    TABLES.iter().copied().flatten().flat_map(Function::named)
}
