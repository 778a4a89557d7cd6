//! Memory that the program has asked to be searched for pointers, or to be searched no longer.
//!
//! Its mappings are searched unasked, so a region is set apart when it is withdrawn, until it is mapped anew.

use crate::arena::lock;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_pages::gaps;

struct Regions {
    registered: Vec<Range<u64>>,
    withdrawn: Vec<Range<u64>>,
}

static REGIONS: Mutex<Regions> = Mutex::new(Regions { registered: Vec::new(), withdrawn: Vec::new() });
static HAS_WITHDRAWN: AtomicBool = AtomicBool::new(false);

pub fn lock_for_fork() -> impl Sized {
    lock(&REGIONS)
}

pub fn registered() -> Vec<Range<u64>> {
    lock(&REGIONS).value.registered.clone()
}

pub fn withdrawn() -> Vec<Range<u64>> {
    lock(&REGIONS).value.withdrawn.clone()
}

/// What was said of this memory no longer holds.
pub fn forget_mapping(range: Range<u64>) {
    if HAS_WITHDRAWN.load(Relaxed) && !crate::thread::Busy::is_now() {
        let withdrawn = &mut lock(&REGIONS).value.withdrawn;
        *withdrawn = withdrawn.iter().flat_map(|old| gaps(old.clone(), std::slice::from_ref(&range))).collect();
    }
}

export! {
    fn __lsan_register_root_region(start: u64, size: u64) {
        let region = start..start.saturating_add(size);
        forget_mapping(region.clone());
        lock(&REGIONS).value.registered.push(region);
    }

    fn __lsan_unregister_root_region(start: u64, size: u64) {
        let regions = &mut *lock(&REGIONS).value;
        match regions.registered.iter().rposition(|region| *region == (start..start.saturating_add(size))) {
            Some(at) => regions.withdrawn.push(regions.registered.swap_remove(at)),
            None => crate::sys::say("warning: __lsan_unregister_root_region was given a region that is not registered"),
        }
        HAS_WITHDRAWN.store(true, Relaxed);
    }
}
