//! What the nodes of a flow can compute.

/// Names a node of a flow, and so its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(pub(super) u8);

impl Id {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Equal,
    /// Equal, where one side is meant to be an earlier copy of the other.
    Unchanged,
    Below,
    BelowOrEqual,
    Less,
    LessOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    /// Both counts give the lane's width for a lane of zeros.
    TrailingZeros,
    LeadingZeros,
    CountOnes,
    SwapBytes,
    /// `a ^ (a - 1)`.
    UpToLowestOne,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    /// A count of the lane's width or more shifts everything out.
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// The count is taken modulo the lane's width.
    RotateLeft,
    Min,
    Max,
    MinSigned,
    MaxSigned,
    /// All ones where the relation holds.
    Mask(Relation),
    /// Spreads the low bits of `a` over the places where `b` has ones.
    Deposit,
    /// Packs the bits of `a` from the places where `b` has ones.
    Collect,
}

/// What a lane of text is searched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// Any lane of the pattern.
    Set,
    /// Any range between an even lane of the pattern and the next, inclusive.
    Ranges,
    SignedRanges,
    /// The whole pattern starting here, as far as the vector goes.
    Substring,
}

/// `lane` is a size in bytes. A `mask` has one bit for each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// These eight bytes, repeated or cut to size.
    Constant(u64),
    /// A value that comes from outside the program's data, such as a clock or a control register.
    Unknown,
    /// Bytes of the register file: 1, 2 or 4 aligned ones, or whole aligned words.
    Get(u16),
    /// The condition at this offset of the register file, as one byte that is 0 or 1.
    Condition(u16),
    /// Part of an access, from an offset that is a multiple of eight. Bytes that it does not touch are 0.
    Load {
        access: u8,
        offset: u16,
    },
    /// The bytes of `a` from an offset on, with zeros past its end.
    Extract {
        a: Id,
        offset: u8,
    },
    Concat {
        low: Id,
        high: Id,
    },
    /// Cuts or extends each lane.
    Resize {
        a: Id,
        from: u8,
        to: u8,
        signed: bool,
    },
    Unary {
        op: Unary,
        lane: u8,
        a: Id,
    },
    Binary {
        op: Binary,
        lane: u8,
        a: Id,
        b: Id,
    },
    /// Each bit is bit `4a + 2b + c` of the table.
    Logic {
        table: u8,
        a: Id,
        b: Id,
        c: Id,
    },
    /// The mask of the lanes in which the relation holds. For scalars that is a condition.
    Compare {
        relation: Relation,
        lane: u8,
        a: Id,
        b: Id,
    },
    /// The mask of the lanes whose top bit is set.
    Signs {
        lane: u8,
        a: Id,
    },
    /// Lanes of `a` where the mask has ones, and of `b` elsewhere.
    Select {
        lane: u8,
        mask: Id,
        a: Id,
        b: Id,
    },
    /// Lanes of `a` in a fixed order. See [`super::Flow::pattern`].
    Shuffle {
        lane: u8,
        a: Id,
        pattern: u16,
    },
    /// For each lane of `indexes`, the lane of `table` that it names, modulo `group`. A table of several groups serves
    /// each lane from the group in the same place.
    Lookup {
        lane: u8,
        group: u8,
        table: Id,
        indexes: Id,
    },
    /// Moves the lanes of `a` that the mask picks to the bottom. The lanes above come from `rest`.
    Compress {
        lane: u8,
        mask: Id,
        a: Id,
        rest: Id,
    },
    /// Moves the bottom lanes of `a` to where the mask has ones. The other lanes come from `rest`.
    Expand {
        lane: u8,
        mask: Id,
        a: Id,
        rest: Id,
    },
    /// The mask of the lanes of `text` at which the search succeeds. Only lanes in the two masks take part.
    Search {
        search: Search,
        lane: u8,
        pattern: Id,
        pattern_mask: Id,
        text: Id,
        text_mask: Id,
    },
    /// The inputs and the result are each cut into `parts` equal parts. Any bit of a part of an input may affect every
    /// bit of that part of the result.
    Opaque {
        parts: u8,
        a: Id,
        b: Id,
    },
}

impl Operation {
    #[inline]
    pub fn for_each_input(mut self, mut visit: impl FnMut(Id)) {
        self.for_each_input_mut(|input| visit(*input));
    }

    #[inline]
    pub(super) fn for_each_input_mut(&mut self, visit: impl FnMut(&mut Id)) {
        match self {
            Self::Constant(_) | Self::Unknown | Self::Get(_) | Self::Condition(_) | Self::Load { .. } => {}
            Self::Extract { a, .. }
            | Self::Resize { a, .. }
            | Self::Unary { a, .. }
            | Self::Signs { a, .. }
            | Self::Shuffle { a, .. } => [a].into_iter().for_each(visit),
            Self::Concat { low: a, high: b }
            | Self::Binary { a, b, .. }
            | Self::Compare { a, b, .. }
            | Self::Lookup { table: a, indexes: b, .. }
            | Self::Opaque { a, b, .. } => [a, b].into_iter().for_each(visit),
            Self::Logic { a, b, c, .. }
            | Self::Select { mask: c, a, b, .. }
            | Self::Compress { mask: c, a, rest: b, .. }
            | Self::Expand { mask: c, a, rest: b, .. } => [a, b, c].into_iter().for_each(visit),
            Self::Search { pattern, pattern_mask, text, text_mask, .. } => {
                [pattern, pattern_mask, text, text_mask].into_iter().for_each(visit);
            }
        }
    }
}
