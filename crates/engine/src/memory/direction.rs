//! Has the kernel hand out addresses from the top down, which a layout with a shadow relies on.
//!
//! Kernels that differ in their address bits go from the bottom up while the stack has no limit, and start in the midst
//! of the shadow. They choose at `exec`. So the engine starts itself again under a limit, and then lifts that.

use crate::sys;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use vakt_abi::KERNELS_DIFFER_IN_ADDRESS_BITS;

/// No shell sets this limit, since it is no whole number of kilobytes.
const IN_PLACE_OF_NONE: u64 = (1 << 30) + 1;
/// Too large for any gap between the engine's own mappings.
const PROBE_SIZE: u64 = 1 << 30;

fn goes_upwards() -> bool {
    let Some(probe) = sys::map_fresh(None, PROBE_SIZE, libc::PROT_NONE, 0) else { return false };
    // SAFETY: it has just been mapped, and nothing uses it.
    unsafe { sys::syscall(libc::SYS_munmap, [probe, PROBE_SIZE]) };
    probe > goes_upwards as *const () as u64
}

/// The two lists are those that the engine was started with.
pub fn turn_downwards(arguments: &[OsString], variables: &[OsString]) -> Result<(), &'static str> {
    if !KERNELS_DIFFER_IN_ADDRESS_BITS {
        return Ok(());
    }
    let limit @ [soft, hard] = sys::limit(libc::RLIMIT_STACK);
    if limit == [IN_PLACE_OF_NONE, u64::MAX] {
        sys::set_limit(libc::RLIMIT_STACK, [u64::MAX; 2]);
    }
    if !goes_upwards() {
        return Ok(());
    }
    if soft == u64::MAX && sys::set_limit(libc::RLIMIT_STACK, [IN_PLACE_OF_NONE, hard]) {
        let texts =
            [arguments, variables].map(|it| Vec::from_iter(it.iter().flat_map(|it| CString::new(it.as_bytes()))));
        let lists =
            texts.each_ref().map(|it| Vec::from_iter(it.iter().map(|it| it.as_ptr()).chain([std::ptr::null()])));
        // SAFETY: both lists hold C strings, and end with a null pointer.
        unsafe { libc::execve(c"/proc/self/exe".as_ptr(), lists[0].as_ptr(), lists[1].as_ptr()) };
    }
    Err("the legacy layout of addresses (setarch -L, or vm.legacy_va_layout) leaves no room for the shadow memory")
}
