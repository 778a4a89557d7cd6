//! The limits on address space and data. The engine's own memory would break them, so they are kept here.

use super::{Answer, forward};
use crate::dispatch::Runner;
use crate::memory::layout::Layout;
use crate::memory::maps::{Attributes, Maps};
use crate::{lock, sys};
use vakt_syscalls::Args;

const RESOURCES: [u32; 2] = [libc::RLIMIT_AS, libc::RLIMIT_DATA];

/// `[soft, hard]` for each of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits(pub [[u64; 2]; 2]);

impl Limits {
    /// Raises the kernel's limits as far as they go, and returns what they were.
    pub fn lift() -> Self {
        Self(RESOURCES.map(|resource| {
            let limit @ [soft, hard] = sys::limit(resource);
            if soft != hard {
                sys::set_limit(resource, [hard, hard]);
            }
            limit
        }))
    }

    /// Hands them to the kernel, for a program that is about to run natively.
    pub fn impose(&self) {
        RESOURCES.into_iter().zip(self.0).for_each(|(resource, limit)| _ = sys::set_limit(resource, limit));
    }

    /// Whether the program may have this much more address space, of which `data` is private and writable.
    pub fn allow(&self, maps: &Maps, layout: &Layout, space: u64, data: u64) -> bool {
        let [[most_space, _], [most_data, _]] = self.0;
        // The tool's heap is sparse, and its user counts what is in it.
        let in_use = |counts: fn(Attributes) -> bool| {
            let mappings =
                maps.within(0..u64::MAX).filter(|it| counts(it.attributes) && !layout.is_in_tool_heap(&it.range));
            mappings.map(|mapping| mapping.range.end - mapping.range.start).sum::<u64>()
        };
        let is_data = |attributes: Attributes| attributes.is_writable() && !attributes.shared && !attributes.stack;
        (most_space == u64::MAX || in_use(|_| true).saturating_add(space) <= most_space)
            && (most_data == u64::MAX || data == 0 || in_use(is_data).saturating_add(data) <= most_data)
    }
}

impl Runner {
    /// Takes the arguments of `prlimit64`.
    pub(super) fn change_limit(&mut self, args @ [pid, resource, new, old, ..]: Args) -> Answer {
        let is_own = [0, sys::process_id()].contains(&(pid as u32)) && !self.thread.is_guest;
        let Some(index) = RESOURCES.iter().position(|&kept| is_own && kept == resource as u32) else {
            return Ok(forward(libc::SYS_prlimit64, args));
        };
        let new = self.read_optional(new)?;
        let mut limits = lock(&self.thread.process.limits);
        let before = limits.0[index];
        match new {
            Some([soft, hard]) if soft > hard => return Err(libc::EINVAL),
            // SAFETY: it takes no arguments.
            Some([_, hard]) if hard > before[1] && unsafe { libc::geteuid() } != 0 => return Err(libc::EPERM),
            Some(new) => limits.0[index] = new,
            None => {}
        }
        drop(limits);
        self.write_optional(old, &before)
    }
}
