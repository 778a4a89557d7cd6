//! The limits on open files and on a file's size, which the program may lower but which must not stop a report.
//!
//! The kernel has the program's soft limits, and enforces them. A lowered hard limit is only remembered here, so the
//! engine can still lift the soft one for a moment.

use crate::sys;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const RESOURCES: [u32; 2] = [libc::RLIMIT_NOFILE, libc::RLIMIT_FSIZE];

/// The hard limits as the program has set them.
static HARD: [AtomicU64; 2] = [const { AtomicU64::new(u64::MAX) }; 2];

fn hard_of(resource: u32) -> Option<&'static AtomicU64> {
    RESOURCES.iter().position(|&kept| kept == resource).map(|index| &HARD[index])
}

/// `[soft, hard]` as the program is to see it, if this is one of the two.
pub fn get(resource: u32) -> Option<[u64; 2]> {
    let remembered = hard_of(resource)?.load(Relaxed);
    let [soft, hard] = sys::limit(resource);
    Some([soft, hard.min(remembered).max(soft)])
}

/// Fails with the kernel's error.
pub fn set(resource: u32, [soft, hard]: [u64; 2]) -> Result<(), i32> {
    let (remembered, [_, before]) = hard_of(resource).zip(get(resource)).ok_or(libc::EINVAL)?;
    if soft > hard {
        return Err(libc::EINVAL);
    }
    if (hard > before && !may_raise()) || !sys::set_limit(resource, [soft, hard.max(sys::limit(resource)[1])]) {
        return Err(libc::EPERM);
    }
    remembered.store(hard, Relaxed);
    Ok(())
}

fn may_raise() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_SYS_RESOURCE: u32 = 24;
    let (mut header, mut sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the kernel reads the header and writes two sets of three words, of which the first is the effective one.
    unsafe { sys::syscall(libc::SYS_capget, [header.as_mut_ptr() as u64, sets.as_mut_ptr() as u64]) };
    sets[0] >> CAP_SYS_RESOURCE & 1 != 0
}

/// As Valgrind does, takes the last few descriptors out of the program's limit if there is no room above it.
pub fn keep_back_descriptors(count: u64) {
    let [soft, hard] = sys::limit(libc::RLIMIT_NOFILE);
    if let Some(top) = hard.checked_sub(count).filter(|&top| top >= count) {
        _ = set(libc::RLIMIT_NOFILE, [soft.min(top), top]);
    }
}

/// Runs the engine's own work with the soft limit as high as it goes.
pub fn lifted<T>(resource: u32, work: impl FnOnce() -> T) -> T {
    let _lift = Lift::new(resource);
    work()
}

/// Puts the soft limit back when it is dropped.
pub struct Lift(Option<(u32, [u64; 2])>);

impl Lift {
    pub fn new(resource: u32) -> Self {
        let limit @ [soft, hard] = sys::limit(resource);
        Self((soft < hard && sys::set_limit(resource, [hard, hard])).then_some((resource, limit)))
    }

    pub fn both() -> [Self; 2] {
        RESOURCES.map(Self::new)
    }
}

impl Drop for Lift {
    fn drop(&mut self) {
        // Another thread may have chosen a limit meanwhile.
        if let Some((resource, limit)) = self.0.filter(|&(resource, [_, hard])| sys::limit(resource) == [hard, hard]) {
            sys::set_limit(resource, limit);
        }
    }
}

/// Hands the hard limits to the kernel, for a program that is about to run natively.
pub fn impose() {
    for resource in RESOURCES {
        get(resource).map(|limit| sys::set_limit(resource, limit));
    }
}

/// For the engine that follows an `exec`.
pub fn remembered() -> [u64; 2] {
    HARD.each_ref().map(|hard| hard.load(Relaxed))
}

pub fn remember(limits: [u64; 2]) {
    HARD.iter().zip(limits).for_each(|(hard, limit)| hard.store(limit, Relaxed));
}
