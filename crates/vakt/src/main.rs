//! The `vakt` program.
//!
//! It has a C `main`, because Rust's own start-up changes what the checked program would inherit: the action for
//! `SIGPIPE`, closed standard descriptors and the alternate signal stack.
#![no_main]

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

#[global_allocator]
static ARENA: vakt_engine::Arena = vakt_engine::Arena;

/// # Safety
/// `list` is an array of C strings that ends with a null pointer.
unsafe fn strings(list: *const *const c_char) -> Vec<OsString> {
    // SAFETY: nothing is read past the null pointer.
    let entries = (0..).map(|index| unsafe { *list.add(index) }).take_while(|entry| !entry.is_null());
    // SAFETY: each entry before it is a C string.
    entries.map(|entry| OsStr::from_bytes(unsafe { CStr::from_ptr(entry) }.to_bytes()).into()).collect()
}

// SAFETY: nothing else defines `main`.
#[unsafe(no_mangle)]
extern "C" fn main(_count: c_int, arguments: *const *const c_char, variables: *const *const c_char) -> c_int {
    // SAFETY: the C library passes the kernel's two lists.
    let (arguments, variables) = unsafe { (strings(arguments), strings(variables)) };
    let status = vakt::commands::run(&arguments).unwrap_or_else(|| vakt::run::run(arguments, variables));
    // Unlike a return, this flushes Rust's standard output.
    std::process::exit(status.into())
}
