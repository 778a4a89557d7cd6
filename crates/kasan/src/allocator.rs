//! Red zones and a quarantine around any Rust allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use crate::sys::{self, Pool};

/// The least red zone on each side, and the largest granule of any mode.
const RED_ZONE: usize = 16;

/// Checks the blocks of the allocator `A`, whose memory must lie in a region that was added.
///
/// ```text
/// #[global_allocator]
/// static HEAP: Checked<MyHeap> = unsafe { Checked::new(MyHeap::new(), 1 << 20) };
/// ```
#[repr(C)]
#[derive(Debug)]
pub struct Checked<A> {
    // First, so that `release` gets from the pool to the whole.
    pool: Pool,
    inner: A,
}

impl<A: GlobalAlloc> Checked<A> {
    /// Wraps `inner`, and holds back up to `quarantine` bytes of freed blocks.
    ///
    /// # Safety
    /// The result must not move or be dropped once it has been used: keep it in a `static`.
    pub const unsafe fn new(inner: A, quarantine: usize) -> Self {
        Self { pool: Pool::new(c"rust", Self::release, quarantine, true), inner }
    }

    /// The wrapped allocator, for instance to give it memory.
    pub fn inner(&self) -> &A {
        &self.inner
    }

    fn pool(&self) -> *const Pool {
        ptr::from_ref(self).cast()
    }

    unsafe extern "C" fn release(pool: *const Pool, slot: *mut u8, slot_size: usize, offset: usize) {
        // SAFETY: `pool` came from `Self::pool`, and `alloc` took this slot from `inner` with this layout.
        unsafe { (*pool.cast::<Self>()).inner.dealloc(slot, Layout::from_size_align_unchecked(slot_size, offset)) }
    }
}

/// The left red zone is as wide as the slot's alignment, so that the offset alone brings back the layout.
fn slot_for(block: Layout) -> Option<Layout> {
    let align = block.align().max(RED_ZONE);
    let right_zone = (block.size() / 8).clamp(RED_ZONE, 2048);
    let size = block.size().checked_add(align)?.checked_add(right_zone)?.checked_next_multiple_of(RED_ZONE)?;
    Layout::from_size_align(size, align).ok()
}

// SAFETY: each block lies, aligned, inside a slot of its own, which goes back only after `dealloc`.
// `realloc` keeps its default, which always moves and so exposes stale pointers.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Checked<A> {
    unsafe fn alloc(&self, block: Layout) -> *mut u8 {
        let Some(layout) = slot_for(block) else { return ptr::null_mut() };
        // SAFETY: `layout` is not empty, the slot is ours, and `new` promised that the pool stays in place.
        unsafe {
            let mut slot = self.inner.alloc(layout);
            if slot.is_null() && sys::vakt_kasan_drain(self.pool()) {
                slot = self.inner.alloc(layout);
            }
            if slot.is_null() {
                return slot;
            }
            sys::vakt_kasan_alloc(self.pool(), slot, layout.size(), layout.align(), block.size())
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the pool stays in place, and the library verifies the block.
        unsafe { sys::vakt_kasan_free(self.pool(), block) }
    }
}
