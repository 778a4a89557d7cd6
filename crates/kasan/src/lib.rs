//! Address checking for kernels and firmware, with shadow memory, software tags or hardware tags.
//!
//! The checker must never be instrumented itself, so it is compiled apart, by `build-library`, into
//! `libvakt_kasan.a`. C kernels call that through `include/vakt_kasan.h`. Rust kernels link the same library
//! and use this crate without features: [`init`], [`add_region`], the allocator wrapper [`Checked`], and the
//! rest of the header in [`sys`].

#![cfg_attr(not(test), no_std)]
#![deny(missing_docs)]

mod allocator;
#[cfg(any(test, feature = "library"))]
mod library;
#[cfg(any(test, feature = "library"))]
mod runtime;
pub mod sys;
#[cfg(test)]
mod tests;

use core::ffi::{CStr, c_char};

pub use allocator::Checked;
pub use sys::{Config, Report, Task};

/// Starts the checker. Add the regions next, and then run the constructors in `.init_array`.
///
/// # Safety
/// The metadata that `config` names belongs to the checker from now on, the callbacks do what their
/// documentation says, and no other processor is in the checker.
pub unsafe fn init(config: &'static Config) -> Result<(), &'static CStr> {
    // SAFETY: the caller's promise; the library's messages are literals.
    unsafe { refusal(sys::vakt_kasan_init(config)) }
}

/// Has `size` bytes at `start` checked. `shadow` is null with hardware tags.
///
/// # Safety
/// `shadow` has one byte for each granule of the region, and belongs to the checker from now on.
pub unsafe fn add_region(start: *mut u8, size: usize, shadow: *mut u8) -> Result<(), &'static CStr> {
    // SAFETY: the caller's promise; the library's messages are literals.
    unsafe { refusal(sys::vakt_kasan_add_region(start, size, shadow)) }
}

/// # Safety
/// `message` is null or a string that lives for ever.
unsafe fn refusal(message: *const c_char) -> Result<(), &'static CStr> {
    // SAFETY: the caller's promise.
    if message.is_null() { Ok(()) } else { Err(unsafe { CStr::from_ptr(message) }) }
}
