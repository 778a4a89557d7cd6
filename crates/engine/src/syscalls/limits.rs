//! Answers for the limits that the engine keeps in the kernel's place.

use super::kernel::{Answer, forward};
use crate::memory::limits::RESOURCES;
use crate::threads::Thread;
use crate::{file_limits, lock, sys};
use vakt_syscalls::Args;

/// Takes the arguments of `prlimit64`.
pub fn change(thread: &Thread, args @ [pid, resource, new, old, ..]: Args) -> Answer {
    let is_own = [0, sys::process_id()].contains(&(pid as u32)) && !thread.is_child_process;
    if let Some(before) = file_limits::get(resource as u32).filter(|_| is_own) {
        thread.memory().read_optional(new)?.map(|new| file_limits::set(resource as u32, new)).transpose()?;
        return thread.memory().write_optional(old, &before);
    }
    let Some(index) = RESOURCES.iter().position(|&kept| is_own && kept == resource as u32) else {
        return Ok(forward(libc::SYS_prlimit64, args));
    };
    let new = thread.memory().read_optional(new)?;
    let mut limits = lock(&thread.process.limits);
    let before = limits.0[index];
    match new {
        Some([soft, hard]) if soft > hard => return Err(libc::EINVAL),
        // SAFETY: it takes no arguments.
        Some([_, hard]) if hard > before[1] && unsafe { libc::geteuid() } != 0 => return Err(libc::EPERM),
        Some(new) => limits.0[index] = new,
        None => {}
    }
    drop(limits);
    thread.memory().write_optional(old, &before)
}
