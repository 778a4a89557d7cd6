//! Tag modes: a pointer's top byte must equal the tag of each 16 bytes that it touches.
//!
//! A pointer with no tag has a top byte of all zeros or all ones, by the half of the address space that it
//! lies in. Both match every tag, so neither is handed out; nor is the one below all ones, which marks memory
//! that belongs to nobody.

use core::marker::PhantomData;

use super::{Mode, Poison, Refusal, Region, TagSource};
use crate::sys::Config;

const GRANULE: usize = 16;

/// Where the tags of memory are kept.
pub trait TagStore {
    const MASK: u8;
    const HARDWARE: bool;

    fn start_cpu(_config: &Config) -> Result<(), Refusal> {
        Ok(())
    }

    fn get(region: Region, address: usize) -> u8;
    fn set(region: Region, address: usize, granules: usize, tag: u8);
    /// How many granules from `address` on have this tag, up to `granules`.
    fn run_of(region: Region, address: usize, granules: usize, tag: u8) -> usize;
}

pub struct Tagged<S>(PhantomData<S>);

impl<S: TagStore> Tagged<S> {
    const NOBODY: u8 = S::MASK - 1;
}

impl<S: TagStore> Mode for Tagged<S> {
    const GRANULE: usize = GRANULE;
    const TAG_MASK: u8 = S::MASK;
    const HARDWARE: bool = S::HARDWARE;

    fn address(pointer: usize) -> usize {
        ((pointer << 8) as isize >> 8) as usize
    }

    fn matches_all(pointer: usize) -> bool {
        Self::tag(pointer) == 0 || Self::tag(pointer) == S::MASK
    }

    /// A random tag unlike those of both neighbours, so that a linear overflow is always caught.
    fn new_pointer(region: Region, address: usize, size: usize, source: &mut TagSource) -> usize {
        let tag_at = |address| if region.contains(address) { S::get(region, address) } else { 0 };
        let after = address + size.next_multiple_of(GRANULE);
        let taken = [tag_at(address.wrapping_sub(GRANULE)), tag_at(after), source.last_released];
        loop {
            source.random = source.random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let tag = (source.random >> 24) as u8 & S::MASK;
            if (1..Self::NOBODY).contains(&tag) && taken.iter().all(|&other| other != tag) {
                return Self::with_tag(address, tag);
            }
        }
    }

    fn start_cpu(config: &Config) -> Result<(), Refusal> {
        S::start_cpu(config)
    }

    fn start_region(region: Region) -> Result<(), Refusal> {
        // Memory that is not mapped as tagged drops its tags, and nothing in it would ever be reported.
        for address in [region.start, region.end - GRANULE] {
            S::set(region, address, 1, Self::NOBODY);
            if S::get(region, address) != Self::NOBODY {
                return Err(c"the region does not keep tags: map it with the memory attribute 0xf0");
            }
        }
        Self::allow(region, region.start, region.end - region.start);
        Ok(())
    }

    fn state(region: Region, address: usize) -> u8 {
        S::get(region, address)
    }

    #[inline]
    fn first_bad(region: Region, pointer: usize, size: usize) -> Option<usize> {
        if Self::matches_all(pointer) {
            return None;
        }
        let start = Self::address(pointer);
        let granules = (start + size - 1) / GRANULE - start / GRANULE + 1;
        let matching = S::run_of(region, start, granules, Self::tag(pointer));
        (matching < granules).then(|| start.max((start / GRANULE + matching) * GRANULE))
    }

    #[inline(always)]
    fn opens_short(region: Region, pointer: usize, size: usize) -> bool {
        let start = Self::address(pointer);
        let mut granules = start / GRANULE..(start + size - 1) / GRANULE + 1;
        Self::matches_all(pointer) || granules.all(|granule| S::get(region, granule * GRANULE) == Self::tag(pointer))
    }

    fn allow(region: Region, pointer: usize, size: usize) {
        S::set(region, Self::address(pointer), size.div_ceil(GRANULE), Self::tag(pointer));
    }

    fn forbid(region: Region, address: usize, size: usize, _: Poison) {
        S::set(region, address, size / GRANULE, Self::NOBODY);
    }
}

/// Tags in shadow memory, compared by code that the compiler adds.
#[cfg(any(test, feature = "sw-tags"))]
pub mod software {
    use super::super::Runtime;
    use super::{GRANULE, Mode, Region, TagStore, Tagged};

    pub struct Shadow;
    pub type SoftwareTags = Tagged<Shadow>;

    impl TagStore for Shadow {
        const MASK: u8 = 0xff;
        const HARDWARE: bool = false;

        fn get(region: Region, address: usize) -> u8 {
            region.read::<GRANULE>(address)
        }

        fn set(region: Region, address: usize, granules: usize, tag: u8) {
            region.fill::<GRANULE>(address, granules, tag);
        }

        fn run_of(region: Region, address: usize, granules: usize, tag: u8) -> usize {
            region.run_of::<GRANULE>(address, granules, tag)
        }
    }

    impl Runtime<SoftwareTags> {
        /// `check` for a small access of constant size, with the usual case first.
        #[inline(always)]
        pub fn check_small(&self, pointer: usize, size: usize, write: bool) {
            let address = SoftwareTags::address(pointer);
            let fine = self.regions.first_contains(address).is_some_and(|region| {
                address % GRANULE + size <= GRANULE && Shadow::get(region, address) == SoftwareTags::tag(pointer)
            });
            if !fine && !SoftwareTags::matches_all(pointer) {
                self.check(pointer, size, write);
            }
        }
    }
}
