//! Changes to the code cache. Here they must flush the instruction cache.

use std::ops::Range;

pub unsafe fn target_of(site: u64) -> u64 {
    unimplemented!()
}

pub unsafe fn aim(site: u64, target: u64) {
    unimplemented!()
}

pub fn publish(code: Range<u64>) {
    unimplemented!()
}
