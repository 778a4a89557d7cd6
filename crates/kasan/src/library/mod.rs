//! The symbols of `libvakt_kasan.a`: the functions of the header, and those that compiled code calls.
//! Their callers promise what the header asks.

#[cfg(any(test, feature = "generic", feature = "heap-only"))]
mod asan;
#[cfg(feature = "sw-tags")]
mod hwasan;
#[cfg(not(test))]
mod own_code;
mod strings;

use core::ffi::c_char;
use core::ptr;

use crate::runtime::{self, Mode, PoolRef, Refusal, Runtime};
use crate::sys::{Config, Exception};
#[cfg(test)]
pub use crate::tests::{caller, text};
#[cfg(not(test))]
pub use own_code::{caller, text};

#[cfg(any(test, feature = "generic", feature = "heap-only"))]
type Chosen = runtime::generic::Generic;
#[cfg(feature = "sw-tags")]
type Chosen = runtime::tags::software::SoftwareTags;
#[cfg(feature = "hw-tags")]
type Chosen = runtime::mte::HardwareTags;

#[cfg(all(any(feature = "sw-tags", feature = "hw-tags"), not(target_arch = "aarch64")))]
compile_error!("the tag modes need an aarch64 target");

static RUNTIME: Runtime<Chosen> = Runtime::new();

/// Only damaged metadata leads here, after which nothing that the checker says can be trusted.
#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    RUNTIME.last_words("vakt-kasan: the metadata was overwritten; halting\n");
    loop {
        core::hint::spin_loop();
    }
}

fn message(result: Result<(), Refusal>) -> *const c_char {
    result.err().map_or(ptr::null(), |why| why.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vakt_kasan_init(config: Option<&'static Config>) -> *const c_char {
    // SAFETY: the caller's promise.
    message(config.ok_or(c"the configuration is NULL").and_then(|config| unsafe { RUNTIME.init(config) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vakt_kasan_add_region(start: usize, size: usize, shadow: usize) -> *const c_char {
    // SAFETY: the caller's promise.
    message(unsafe { RUNTIME.add_region(start, size, shadow) })
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_init_cpu() {
    RUNTIME.init_cpu();
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_alloc(pool: PoolRef, slot: usize, slot_size: usize, offset: usize, size: usize) -> usize {
    RUNTIME.alloc(pool, slot, slot_size, offset, size)
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_free(pool: PoolRef, block: usize) {
    RUNTIME.free(pool, block);
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_drain(pool: PoolRef) -> bool {
    RUNTIME.drain(pool)
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_destroy_pool(pool: PoolRef) {
    RUNTIME.destroy_pool(pool);
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_resize(pool: PoolRef, block: usize, size: usize) -> bool {
    RUNTIME.resize(pool, block, size)
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_size(pool: PoolRef, block: usize) -> usize {
    RUNTIME.size(pool, block)
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_note(pool: PoolRef, block: usize) {
    RUNTIME.note(pool, block);
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_poison(start: usize, size: usize) {
    RUNTIME.poison(start, size);
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_unpoison(start: usize, size: usize) {
    RUNTIME.unpoison(start, size);
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_check_read(start: usize, size: usize) -> bool {
    RUNTIME.check(start, size, false)
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_check_write(start: usize, size: usize) -> bool {
    RUNTIME.check(start, size, true)
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_untag(pointer: usize) -> usize {
    Chosen::address(pointer)
}

/// clang's inline check ends in `brk #0x9XY`, with the pointer in x0.
#[cfg(feature = "sw-tags")]
#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_exception(exception: &mut Exception) -> bool {
    const BREAKPOINT: u64 = 0x3c;
    if exception.esr >> 26 & 0x3f != BREAKPOINT || exception.esr & 0xff00 != 0x900 {
        return false;
    }
    let size = match exception.esr & 0xf {
        0xf => exception.x1 as usize,
        log => 1 << log,
    };
    // Checked again, because the inline code knows only one of the two tags that match all.
    RUNTIME.check_at(exception.x0 as usize, size, exception.esr & 0x10 != 0, Some(exception.elr as usize));
    exception.elr += 4;
    true
}

#[cfg(feature = "hw-tags")]
#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_exception(exception: &mut Exception) -> bool {
    use runtime::{Access, Operation};
    const DATA_ABORT_IN_KERNEL: u64 = 0x25;
    const TAG_CHECK_FAULT: u64 = 0x11;
    if exception.esr >> 26 & 0x3f != DATA_ABORT_IN_KERNEL || exception.esr & 0x3f != TAG_CHECK_FAULT {
        return false;
    }
    let operation = if exception.esr & 0x40 != 0 { Operation::Write } else { Operation::Read };
    // The four bits above the tag are not defined in FAR_EL1.
    let bad = Chosen::address(exception.far as usize);
    let pointer = Chosen::with_tag(bad, Chosen::tag(exception.far as usize));
    RUNTIME.report(Access { operation, pointer, size: 0, bad, pc: Some(exception.elr as usize) });
    // The instruction runs again, and would fault again.
    exception.spsr |= runtime::mte::CHECKS_OFF;
    true
}

#[cfg(not(any(feature = "sw-tags", feature = "hw-tags")))]
#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_exception(_: &mut Exception) -> bool {
    false
}

#[unsafe(no_mangle)]
extern "C" fn vakt_kasan_poll() {
    #[cfg(feature = "hw-tags")]
    RUNTIME.poll();
}
