//! Size classes and guard zones.
//!
//! A block starts its slot, and the rest of the slot guards both it and the next block.

use crate::PAGE;

pub(crate) const SPAN: u64 = 256 << 10;
pub(crate) const MIN_ALIGN: u64 = 16;
const MIN_STRIDE: u64 = 32;
const MAX_STRIDE: u64 = 32 << 10;
pub(crate) const MAX_SLOTS: usize = (SPAN / MIN_STRIDE) as usize;
/// Steps of 16 bytes up to 256, then eight steps to each doubling.
pub(crate) const CLASS_COUNT: usize = 15 + 7 * 8;
const RECIPROCAL_SHIFT: u32 = 40;
const NO_CLASS: u8 = u8::MAX;

/// The least distance from a block to its neighbours. An index that is wrong tends to be wrong in proportion.
pub(crate) fn guard_for(size: u64) -> u64 {
    match size {
        0..=48 => 16,
        49..=96 => 32,
        97..=160 => 64,
        161..=240 => 128,
        241..=1536 => 192,
        _ => (size / 8).min(4 * PAGE).next_multiple_of(MIN_ALIGN),
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Class {
    pub stride: u32,
    /// The offset of the first slot, after a guard zone.
    pub first: u32,
    pub slots: u32,
    reciprocal: u64,
}

impl Class {
    fn new(stride: u64, min_guard: u64) -> Self {
        let align = (1 << stride.trailing_zeros()).min(PAGE);
        let first = guard_for(stride).max(min_guard).next_multiple_of(align);
        let reciprocal = (1u64 << RECIPROCAL_SHIFT).div_ceil(stride);
        Self { stride: stride as u32, first: first as u32, slots: ((SPAN - first) / stride) as u32, reciprocal }
    }

    #[inline(always)]
    pub fn offset_of(&self, slot: usize) -> u64 {
        u64::from(self.first) + slot as u64 * u64::from(self.stride)
    }

    /// The slot that holds this offset into a span. It may be past the last one.
    #[inline(always)]
    pub fn slot_at(&self, offset: u64) -> Option<usize> {
        Some(((offset.checked_sub(self.first.into())? * self.reciprocal) >> RECIPROCAL_SHIFT) as usize)
    }
}

pub(crate) struct Classes {
    pub all: [Class; CLASS_COUNT],
    by_size: [u8; (MAX_STRIDE / MIN_ALIGN) as usize],
}

impl Classes {
    pub fn new(min_guard: u64) -> Self {
        let mut stride = MIN_STRIDE;
        let all: [Class; CLASS_COUNT] = core::array::from_fn(|_| {
            let class = Class::new(stride, min_guard);
            stride += ((1 << stride.ilog2()) / 8).max(MIN_ALIGN);
            class
        });
        let by_size = core::array::from_fn(|units| {
            let size = units as u64 * MIN_ALIGN;
            let needed = size + guard_for(size).max(min_guard);
            let class = all.partition_point(|class| u64::from(class.stride) < needed);
            if class < CLASS_COUNT { class as u8 } else { NO_CLASS }
        });
        Self { all, by_size }
    }

    /// The class for a block, or `None` if it needs a slot of its own.
    #[inline(always)]
    pub fn choose(&self, size: u64, align: u64) -> Option<usize> {
        let class = usize::from(*self.by_size.get(usize::try_from(size.div_ceil(MIN_ALIGN)).ok()?)?);
        if align <= MIN_ALIGN {
            return (class < CLASS_COUNT).then_some(class);
        }
        (class..CLASS_COUNT).find(|&class| align <= PAGE && u64::from(self.all[class].stride) & (align - 1) == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reciprocal_divides_exactly() {
        let classes = Classes::new(16);
        assert_eq!(u64::from(classes.all[CLASS_COUNT - 1].stride), MAX_STRIDE);
        for class in &classes.all {
            for slot in 0..class.slots as usize {
                assert_eq!(class.slot_at(class.offset_of(slot)), Some(slot));
                assert_eq!(class.slot_at(class.offset_of(slot + 1) - 1), Some(slot));
            }
        }
    }
}
