//! A Rust part of the kernel, with its own allocator inside `Checked`.

#![no_std]

extern crate alloc;

use alloc::{boxed::Box, vec::Vec};
use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_char;
use core::hint::black_box;

unsafe extern "C" {
    fn alloc_pages(count: usize) -> *mut u8;
    fn free_pages(pages: *mut u8);
    fn panic(why: *const c_char) -> !;
}

const PAGE_SIZE: usize = 4096;

struct Pages;

// SAFETY: each block gets pages of its own, and no layout here is aligned to more than a page.
unsafe impl GlobalAlloc for Pages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the page allocator takes any count.
        unsafe { alloc_pages(layout.size().div_ceil(PAGE_SIZE)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `alloc_pages`.
        unsafe { free_pages(block) }
    }
}

// SAFETY: a static stays in place.
#[global_allocator]
static HEAP: vakt_kasan::Checked<Pages> = unsafe { vakt_kasan::Checked::new(Pages, 4096) };

#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the text is a C string.
    unsafe { panic(c"Rust panicked".as_ptr()) }
}

#[unsafe(no_mangle)]
extern "C" fn rust_sum_of_vector() -> u64 {
    let mut numbers = Vec::new();
    (0..100).for_each(|number| black_box(&mut numbers).push(number));
    numbers.iter().sum()
}

#[unsafe(no_mangle)]
extern "C" fn rust_dangling_box() -> *const u64 {
    let boxed = Box::new(7);
    black_box(&raw const *boxed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rust_read(pointer: *const u64) -> u64 {
    // SAFETY: none; this is the bug that the case is about.
    unsafe { *pointer }
}
