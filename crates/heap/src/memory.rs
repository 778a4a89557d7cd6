//! What the heap needs from its surroundings.

use core::ops::Range;
use core::ptr::NonNull;

/// The unit in which memory is given back.
pub const PAGE: u64 = vakt_abi::LARGEST_PAGE;

/// Private memory and scheduling, for the heap's own records.
///
/// # Safety
/// `reserve` must return page-aligned, zeroed, writable memory that nothing else uses and that is never taken away.
pub unsafe trait Host {
    /// Reserves `len` bytes that cost nothing until touched (`MAP_NORESERVE`), out of the program's reach if possible.
    /// Called only at start-up. A heap asks for a quarter of its range in all, and touches next to none of it.
    fn reserve(len: usize) -> Option<NonNull<u8>>;

    /// Lets another thread run while a lock is busy.
    fn yield_now();
}

/// The address range that blocks come from. These hooks run under the heap's locks and must not call the heap.
pub trait Memory: Host {
    /// The whole range: page-aligned, zeroed, and free of cost until touched. At least 256 MiB.
    fn range(&self) -> Range<u64>;

    /// Whether the range starts with a [`THIN_AREA`](crate::THIN_AREA).
    const HAS_THIN_AREA: bool = false;

    /// Drops the contents of these whole pages, so that they read as zero (`MADV_DONTNEED`).
    fn discard(&self, pages: Range<u64>);

    /// This range (of multiples of 16) now holds guard zones and unused slots: the program may not touch it.
    /// Every byte near a block is announced here before the block is handed out.
    fn carved(&self, _range: Range<u64>) {}

    /// Offers the untouched pages of a large block and its guard zones as one range, when so many large slots are in
    /// use. If this takes them as [`carved`](Self::carved) and says so, the guard zones are not announced again.
    fn carve_whole(&self, _pages: Range<u64>, _slots_used: usize) -> bool {
        false
    }

    /// These discarded pages hold no block any more, live or freed, so their shadow may be dropped too.
    /// They are announced by `carved`, or handed out as a block, before they are used again.
    fn given_back(&self, _pages: Range<u64>) {}

    /// Whether the system would grant a block of this size. Asked from 1 GiB up, so that absurd requests still fail.
    fn would_grant(&self, _size: u64) -> bool {
        true
    }
}

/// A type for which all zero bytes are a value.
///
/// # Safety
/// That must be true, and its alignment must be at most a page.
pub(crate) unsafe trait Zeroable: 'static {}

macro_rules! zeroable {
    ($($type:ty),*) => {$(
        // SAFETY: integers and their atomics take any bits.
        unsafe impl Zeroable for $type {}
    )*};
}
zeroable!(u8, u64, core::sync::atomic::AtomicU32, core::sync::atomic::AtomicU64);

/// A zeroed table whose pages are paid for as they are used.
pub(crate) fn table<H: Host, T: Zeroable>(len: usize) -> Option<&'static mut [T]> {
    let start = H::reserve(len.checked_mul(size_of::<T>())?.next_multiple_of(PAGE as usize))?;
    // SAFETY: `Host` promises aligned, zeroed memory that is ours for ever, and zero is a valid `T`.
    Some(unsafe { core::slice::from_raw_parts_mut(start.cast().as_ptr(), len) })
}
