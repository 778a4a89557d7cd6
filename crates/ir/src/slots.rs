//! Hands out a thread's slots, at compile time.
//!
//! A tool is made of several crates, and each keeps words in the slots. None picks an offset: it takes what it needs
//! from the room that another has left, with [`slots!`](crate::slots).

/// Slots that nothing has taken yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slots {
    start: u16,
    end: u16,
}

impl Slots {
    /// How many bytes each thread has.
    pub const SIZE: usize = 4096;
    pub const ALL: Self = Self { start: 0, end: Self::SIZE as u16 };

    pub const fn first(self) -> u16 {
        self.start
    }

    /// What is left after this many bytes, rounded up to whole words.
    pub const fn after(self, bytes: u16) -> Self {
        let start = self.start + bytes.next_multiple_of(8);
        assert!(start <= self.end, "the slots are full");
        Self { start, ..self }
    }

    /// The last bytes, for a crate that does not know what else the tool is made of.
    pub const fn last(self, bytes: u16) -> Self {
        self.after(self.end - self.start - bytes)
    }

    /// What is left of these once `other`, which is the [`last`](Self::last) of them, has been set aside.
    pub const fn without(self, other: Self) -> Self {
        assert!(self.start <= other.start && self.end == other.end, "the slots are full");
        Self { end: other.start, ..self }
    }
}

/// Defines a constant for each slot, which is its offset, and perhaps one for the room that is left.
///
/// ```
/// vakt_ir::slots! {
///     from vakt_ir::Slots::ALL;
///     COUNT: 4;
///     RECENT: 16 * 8;
///     leaving REST;
/// }
/// assert_eq!((COUNT, RECENT, REST.first()), (0, 8, 136));
/// ```
#[macro_export]
macro_rules! slots {
    (from $room:expr;) => {
        const _: $crate::Slots = $room;
    };
    (from $room:expr; $(#[$note:meta])* $visibility:vis leaving $rest:ident;) => {
        $(#[$note])*
        $visibility const $rest: $crate::Slots = $room;
    };
    (from $room:expr; $(#[$note:meta])* $visibility:vis $name:ident: $bytes:expr; $($others:tt)*) => {
        $(#[$note])*
        $visibility const $name: u16 = $room.first();
        $crate::slots! { from $room.after($bytes); $($others)* }
    };
}
