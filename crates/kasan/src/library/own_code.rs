//! Tells the library's own frames from the kernel's.

use core::arch::asm;
use core::ops::Range;

/// Where the library's code lies.
pub fn text() -> Range<usize> {
    unsafe extern "C" {
        // `library.ld` defines both.
        static vakt_kasan_text_start: u8;
        static vakt_kasan_text_end: u8;
    }
    (&raw const vakt_kasan_text_start).addr()..(&raw const vakt_kasan_text_end).addr()
}

/// Words from a frame pointer to its record: the caller's frame pointer, then the return address.
const RECORD: isize = if cfg!(any(target_arch = "riscv32", target_arch = "riscv64")) { -2 } else { 0 };

/// Where the kernel's call into the library returns to. The kernel needs no frame pointers for this.
#[inline(always)]
pub fn caller() -> Option<usize> {
    let mut frame = frame_pointer();
    while !frame.is_null() {
        // SAFETY: `build-library` forces frame pointers, and the walk ends at the last frame of our own.
        let [next, returns_to] = unsafe { frame.offset(RECORD).cast::<[usize; 2]>().read() };
        if !text().contains(&returns_to) {
            return Some(returns_to);
        }
        frame = frame.with_addr(next);
    }
    None
}

/// Null on a processor whose frames are not known here.
#[inline(always)]
fn frame_pointer() -> *const usize {
    let mut frame = core::ptr::null();
    // SAFETY: each only copies a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, rbp", inout(reg) frame);
        #[cfg(target_arch = "aarch64")]
        asm!("mov {}, x29", inout(reg) frame);
        #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
        asm!("mv {}, s0", inout(reg) frame);
        #[cfg(all(target_arch = "arm", feature = "thumb"))]
        asm!("mov {}, r7", inout(reg) frame);
        #[cfg(all(target_arch = "arm", not(feature = "thumb")))]
        asm!("mov {}, r11", inout(reg) frame);
    }
    frame
}
