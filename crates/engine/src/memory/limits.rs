//! The limits on address space and data. The engine's own memory would break them, so they are kept here.

use super::layout::Layout;
use super::maps::{Attributes, Maps};
use crate::sys;

pub const RESOURCES: [u32; 2] = [libc::RLIMIT_AS, libc::RLIMIT_DATA];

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
