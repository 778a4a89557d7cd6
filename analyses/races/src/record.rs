//! One access to one granule, which is eight aligned bytes of the program's memory, packed into a word.

use crate::Site;
use std::ops::Range;

/// Whether an access is atomic. Compiled checks say so; a binary often does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Plain,
    Atomic,
    /// A lone load or store, which compilers use for both.
    Unknown,
    /// Part of an unlocked read, change and write. Two of those lose a count however they were written.
    Update,
}

impl Nature {
    /// From the low two bits of `nature as u64`.
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        match bits & 3 {
            0 => Self::Plain,
            1 => Self::Atomic,
            2 => Self::Unknown,
            _ => Self::Update,
        }
    }
}

/// From the top: the time, the lane, whether it frees, the nature, whether it writes, and a bit for each byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record(pub(crate) u64);

/// An access, and where in the program it was made.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub record: Record,
    pub site: Site,
}

impl Record {
    const BYTES: u64 = 0xff;
    const WRITES: u64 = 1 << 8;
    const NATURE_SHIFT: u32 = 9;
    const NATURE: u64 = 3 << Self::NATURE_SHIFT;
    const FREES: u64 = 1 << 11;
    const LANE_SHIFT: u32 = 12;
    const TIME_SHIFT: u32 = 28;
    /// It stands for no access, but shows that the granule is in use.
    pub(crate) const BLANK: Self = Self(Self::WRITES);

    /// A plain read of no bytes.
    #[inline(always)]
    pub(crate) fn at(lane: u16, time: u64) -> Self {
        Self(time << Self::TIME_SHIFT | u64::from(lane) << Self::LANE_SHIFT)
    }

    #[inline(always)]
    pub(crate) fn doing(self, writes: bool, nature: Nature) -> Self {
        let bare = self.0 & !(Self::WRITES | Self::NATURE | Self::FREES);
        Self(bare | (u64::from(writes) * Self::WRITES) | (nature as u64) << Self::NATURE_SHIFT)
    }

    #[inline(always)]
    pub(crate) fn freeing(self) -> Self {
        Self(self.0 | Self::WRITES | Self::FREES)
    }

    #[inline(always)]
    pub(crate) fn with_bytes(self, bytes: u8) -> Self {
        Self(self.0 & !Self::BYTES | u64::from(bytes))
    }

    #[inline(always)]
    pub(crate) fn with_bytes_of(self, other: Self) -> Self {
        Self(self.0 | other.0 & Self::BYTES)
    }

    #[inline(always)]
    pub(crate) fn without_bytes_of(self, other: Self) -> Self {
        Self(self.0 & !(other.0 & Self::BYTES))
    }

    #[inline(always)]
    pub fn bytes(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub fn writes(self) -> bool {
        self.0 & Self::WRITES != 0
    }

    #[inline(always)]
    pub fn frees(self) -> bool {
        self.0 & Self::FREES != 0
    }

    #[inline(always)]
    pub fn nature(self) -> Nature {
        Nature::from_bits(self.0 >> Self::NATURE_SHIFT)
    }

    #[inline(always)]
    pub(crate) fn lane(self) -> u16 {
        (self.0 >> Self::LANE_SHIFT) as u16
    }

    #[inline(always)]
    pub(crate) fn time(self) -> u64 {
        self.0 >> Self::TIME_SHIFT
    }

    #[inline(always)]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 & Self::BYTES != 0
    }

    #[inline(always)]
    pub(crate) fn has_lane_and_time_of(self, other: Self) -> bool {
        self.0 ^ other.0 < 1 << Self::LANE_SHIFT
    }

    /// Whether it has the byte just below one of the other's.
    #[inline(always)]
    pub(crate) fn leads_to(self, other: Self) -> bool {
        self.bytes() & other.bytes() >> 1 != 0
    }

    /// Whether the two differ in their bytes alone.
    #[inline(always)]
    pub(crate) fn is_like(self, other: Self) -> bool {
        self.0 ^ other.0 <= Self::BYTES
    }

    /// Whether two accesses to the same bytes need an order.
    #[inline(always)]
    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.nature() == Nature::Atomic && other.nature() == Nature::Atomic)
    }

    /// Whether whatever races with an access that came before this one, on the same bytes, races with this one too.
    #[inline(always)]
    pub(crate) fn supersedes(self, earlier: Self) -> bool {
        // The first part is worked out once for all of a granule's records.
        let must_be_alike = !self.0 & Self::WRITES | if self.nature() == Nature::Atomic { Self::NATURE } else { 0 };
        (self.0 ^ earlier.0) & must_be_alike == 0
    }

    /// Whether `other` adds nothing: this has its thread, time, nature and bytes, and writes if that does.
    #[inline(always)]
    pub(crate) fn covers(self, other: Self) -> bool {
        self.0 & (other.0 | !(Self::WRITES | Self::BYTES)) == other.0
    }
}

/// The granule that an address lies in, and a bit for each of the `size` bytes from there on that lie in it too.
#[inline(always)]
pub(crate) fn first_granule(address: u64, size: u64) -> (u64, u8) {
    (address & !7, (((1_u32 << size.min(8)) - 1) << (address % 8)) as u8)
}

/// The parts of a range that each lie in one granule: where they start, and their sizes.
#[inline(always)]
pub fn pieces(range: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    let mut next = range.start;
    std::iter::from_fn(move || {
        let size = range.end.checked_sub(next).filter(|&left| left > 0)?.min(8 - next % 8);
        next += size;
        Some((next - size, size))
    })
}

/// The granules of a range, each with a bit for each of its bytes that is in the range.
#[inline(always)]
pub(crate) fn granules(range: Range<u64>) -> impl Iterator<Item = (u64, u8)> {
    pieces(range).map(|(start, size)| first_granule(start, size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_races_with_a_superseded_access_races_with_the_later_one() {
        let kinds = Vec::from_iter((0..8).map(|bits| Record::default().doing(bits >= 4, Nature::from_bits(bits))));
        for (later, earlier) in kinds.iter().flat_map(|later| kinds.iter().map(move |earlier| (later, earlier))) {
            let loses_nothing = kinds.iter().all(|&next| !earlier.conflicts_with(next) || later.conflicts_with(next));
            assert_eq!(later.supersedes(*earlier), loses_nothing, "{later:?} {earlier:?}");
        }
    }

    #[test]
    fn ranges_are_cut_into_granules() {
        assert_eq!(Vec::from_iter(granules(13..26)), [(8, 0xe0), (16, 0xff), (24, 0x03)]);
        assert_eq!(Vec::from_iter(granules(2..4)), [(0, 0x0c)]);
        assert_eq!(granules(5..5).count(), 0);
    }
}
