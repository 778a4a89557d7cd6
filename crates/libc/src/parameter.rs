//! The words in which the table describes a parameter. A null pointer is never followed.

use crate::formats::Style;
use crate::visit::Visit;

/// The size of a `wchar_t`.
pub const WIDE: u8 = 4;

/// How many bytes lie behind a pointer. A `u8` is the index of another argument, unless it is called a unit.
#[derive(Clone, Copy)]
pub enum Len {
    Bytes(u32),
    /// As many units as a `size_t` says.
    Counted {
        count: u8,
        unit: u8,
    },
    /// As many bytes as an `int` says.
    Int(u8),
    /// The product of two `size_t`.
    Product(u8, u8),
    /// A string with its terminator, or as many characters as `limit` says.
    Text {
        unit: u8,
        limit: Option<u8>,
    },
    /// A string that only the kernel reads, so that a wild pointer is an error and no crash.
    Path,
    /// An integer in the base that this argument says, or else in base 10, and the character that ends it.
    Integer {
        unit: u8,
        base: Option<u8>,
    },
    /// The same for a floating-point number.
    Float {
        unit: u8,
    },

    // The others are known only after the call, and mean nothing if it failed.
    /// As many units as the result says, and a terminator if `ends`, but no more than `limit` says.
    Result {
        unit: u8,
        ends: bool,
        limit: Option<u8>,
    },
    /// As many items as the result says, of the size that this argument says.
    Items(u8),
    /// The string that is there when the result is not a null pointer.
    TextIfPointer {
        unit: u8,
    },
    /// The string that is there when the result is 0, within as many bytes as this argument says.
    TextIfZero(u8),
    BytesIfZero(u32),
}

#[derive(Clone, Copy)]
pub enum Parameter {
    /// A number, or a pointer that is not followed.
    Value,
    Reads(Len),
    /// It may read the bytes too.
    Writes(Len),
    /// The library may use any of the bytes, now or in a later call.
    Keeps(Len),
    /// A stream or a lock, of at least this size, which threads may share.
    Handle(u8),
    /// What a fortified call is told of the room in the argument `buffer`. It aborts if that is less than `wanted`.
    Room {
        buffer: u8,
        wanted: Len,
    },
    /// With the arguments after it.
    Format(Style),
    /// Too odd for a word. The function is given the pointer before the call, and again after it if true.
    Walk(fn(&mut Visit, u64), bool),
}

impl Len {
    pub(crate) fn is_known_after(self) -> bool {
        use Len::*;
        matches!(self, Result { .. } | Items(_) | TextIfPointer { .. } | TextIfZero(_) | BytesIfZero(_))
    }
}

impl Parameter {
    pub(crate) fn has_effects_after(&self) -> bool {
        match *self {
            Self::Reads(len) | Self::Writes(len) => len.is_known_after(),
            Self::Format(style) => matches!(style, Style::Scan | Style::WideScan),
            Self::Walk(_, after) => after,
            Self::Value | Self::Keeps(_) | Self::Handle(_) | Self::Room { .. } => false,
        }
    }
}
