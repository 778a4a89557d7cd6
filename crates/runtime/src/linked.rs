//! What the static and dynamic linkers know: the program's optional hooks, and where the replaced functions are.

use crate::library_symbols::{self, Version};
use crate::program;
use std::ops::Range;

/// `arch/native/link/start.s` fills this in. The address of a function that the program does not define is 0.
#[repr(C)]
pub struct Linked {
    /// The start and end of the guard zone at the beginning of each section.
    pub guards: [[u64; 2]; 4],
    /// `vakt-cc` sets it when neither the address nor the leak check was asked for.
    pub without_leak_search: u64,
    /// The thread runtime defines it.
    pub start_thread_checks: u64,
    /// By [`Sanitizer`](crate::flags::Sanitizer).
    pub default_options: [u64; 4],
    pub default_suppressions: [u64; 4],
    pub leak_search_is_off: u64,
    pub on_address_error: u64,
    pub on_undefined_behavior: u64,
    pub on_summary: u64,
    pub on_thread_report: u64,
    pub on_thread_checks_start: u64,
    pub on_thread_checks_end: u64,
    pub on_malloc: u64,
    pub on_free: u64,
    pub ignores_free: u64,
    pub on_memcmp: u64,
    pub on_memmem: u64,
    pub on_strcmp: u64,
    pub on_strncmp: u64,
    pub on_strcasecmp: u64,
    pub on_strncasecmp: u64,
    pub on_strstr: u64,
    pub on_strcasestr: u64,
    /// The operators that won the link, ours or the program's: plain, array, aligned, aligned array.
    pub new: [u64; 4],
    pub delete: [u64; 4],
}

unsafe extern "C" {
    #[link_name = "__vakt_program"]
    pub safe static LINKED: Linked;
    safe static __vakt_code_start: u8;
    safe static __vakt_code_end: u8;
    safe static __vakt_slots_start: u8;
    safe static __vakt_slots_end: u8;
}

export! {
    /// What a hook does if the program calls it, and has not defined it.
    fn __vakt_idle_hook() -> u64 {
        0
    }
}

pub fn own_code() -> Range<u64> {
    &raw const __vakt_code_start as u64..&raw const __vakt_code_end as u64
}

/// Fills the slots that [`next!`] calls through. Until then the runtime may not so much as copy a struct.
pub fn find_replaced_functions() {
    let mut slot = &raw const __vakt_slots_start as u64;
    while slot < &raw const __vakt_slots_end as u64 {
        let name = program::load(slot + 8);
        if library_symbols::defines(name, Version::Default) {
            // SAFETY: each slot is followed by the address of a C string.
            program::store(slot, unsafe { libc::dlsym(libc::RTLD_NEXT, name as *const _) });
        }
        slot += 16;
    }
    // Before glibc 2.36 that search finds a function's oldest version, and the runtime's own paths need a newer one.
    if library_symbols::defines(c"realpath".as_ptr() as u64, Version::Superseded) {
        // SAFETY: the names are C strings.
        let realpath = unsafe { libc::dlvsym(libc::RTLD_NEXT, c"realpath".as_ptr(), c"GLIBC_2.3".as_ptr()) };
        if !realpath.is_null() {
            next_slot!(realpath).store(realpath as u64, std::sync::atomic::Ordering::Relaxed);
        }
    }
    // SAFETY: it has no conditions. The program must not find the error that a missing function left.
    unsafe { libc::dlerror() };
}
