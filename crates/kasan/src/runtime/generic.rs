//! Generic mode: a shadow byte for eight bytes. 0 opens all eight, 1 to 7 that many, and the rest say why
//! none may be touched. The compilers fix this encoding, and the codes for the stack.

#![cfg_attr(any(feature = "sw-tags", feature = "hw-tags"), expect(dead_code))]

use super::{Mode, Poison, Region, Runtime};

pub const GRANULE: usize = 8;

pub const FREED: u8 = Poison::Freed as u8;
pub const GLOBAL_RED_ZONE: u8 = 0xf9;
pub const FRAME_START: u8 = 0xf1;
pub const FRAME_END: u8 = 0xf3;
pub const OUT_OF_SCOPE: u8 = 0xf8;
pub const ALLOCA_LEFT: u8 = 0xca;
pub const ALLOCA_RIGHT: u8 = 0xcb;

pub struct Generic;

impl Mode for Generic {
    const GRANULE: usize = GRANULE;

    fn state(region: Region, address: usize) -> u8 {
        region.read::<GRANULE>(address)
    }

    #[inline]
    fn first_bad(region: Region, start: usize, size: usize) -> Option<usize> {
        let last = start + size - 1;
        let granules = last / GRANULE - start / GRANULE + 1;
        let open = region.run_of::<GRANULE>(start, granules, 0);
        if open == granules {
            return None;
        }
        let granule = (start / GRANULE + open) * GRANULE;
        let open_bytes = match Self::state(region, granule) as usize {
            // Opened by another processor since the first look.
            0 => return None,
            count @ 1..GRANULE => count,
            _ => 0,
        };
        Some(start.max(granule + open_bytes)).filter(|&bad| bad <= last)
    }

    #[inline(always)]
    fn opens_short(region: Region, start: usize, size: usize) -> bool {
        let last = start + size - 1;
        let code = Self::state(region, last);
        (code == 0 || code as i8 > (last % GRANULE) as i8)
            && (start / GRANULE..last / GRANULE).all(|granule| Self::state(region, granule * GRANULE) == 0)
    }

    fn allow(region: Region, start: usize, size: usize) {
        region.fill::<GRANULE>(start, size / GRANULE, 0);
        if !size.is_multiple_of(GRANULE) {
            region.fill::<GRANULE>(start + size, 1, (size % GRANULE) as u8);
        }
    }

    fn forbid(region: Region, start: usize, size: usize, why: Poison) {
        region.fill::<GRANULE>(start, size / GRANULE, why as u8);
    }
}

impl Runtime<Generic> {
    /// `check` for a small access of constant size, with the usual case first.
    #[inline(always)]
    pub fn check_small(&self, address: usize, size: usize, write: bool) {
        let fine = self
            .regions
            .first_contains(address)
            .is_some_and(|region| address % GRANULE + size <= GRANULE && region.read::<GRANULE>(address) == 0);
        if !fine {
            self.check(address, size, write);
        }
    }
}
