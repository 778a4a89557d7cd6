//! Keeps a new library away from the addresses of one that was unloaded.
//!
//! Stacks of allocations, earlier errors and profiles all hold bare addresses, and outlive `dlclose`. If no address is
//! ever given to two libraries, each of them still means one thing. The same library may return to its own place.

use crate::process::Process;
use crate::{descriptors, sys};
use std::os::unix::fs::FileExt;

impl Process {
    /// Calls `map`, which lets the kernel place `length` bytes of the file, until they land well.
    pub(super) fn map_clear_of_unloaded(&self, fd: i32, length: u64, map: impl Fn() -> i64) -> i64 {
        let is_misplaced = |start: i64| {
            let mut magic = [0; 4];
            !sys::is_failure(start)
                && self.needs.adds_code
                && self.modules.would_replace(start as u64, length, &descriptors::borrow(fd))
                && descriptors::borrow(fd).read_exact_at(&mut magic, 0).is_ok_and(|()| magic == object::elf::ELFMAG)
        };
        // Each mapping that is refused stays until the end, so that the next goes elsewhere.
        let (mut refused, mut start) = (Vec::new(), map());
        while is_misplaced(start) {
            refused.push(std::mem::replace(&mut start, map()));
        }
        if sys::is_failure(start) {
            start = refused.pop().unwrap_or(start);
        }
        for start in refused {
            // SAFETY: it was mapped just now, and the program has not been told of it.
            unsafe { sys::syscall(libc::SYS_munmap, [start as u64, length]) };
        }
        start
    }
}
