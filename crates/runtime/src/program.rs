//! The checked program's memory and functions.
//!
//! None of this memory belongs to a Rust value. An address that the program gave is used as the function that it
//! called would have used it, so a bad one faults, and is reported as the program's fault. Anything else is read with
//! [`read`] or [`word`], which cannot fault.

use crate::sys::{self, PAGE};
use std::ffi::CStr;

#[inline(always)]
pub fn load<T: Copy>(address: u64) -> T {
    // SAFETY: see the module's text. `T` is always made of integers.
    unsafe { (address as *const T).read_unaligned() }
}

#[inline(always)]
pub fn store<T: Copy>(address: u64, value: T) {
    // SAFETY: see the module's text.
    unsafe { (address as *mut T).write_unaligned(value) }
}

/// Stores a result through a pointer that may be null.
pub fn store_optional<T: Copy>(address: u64, value: T) {
    if address != 0 {
        store(address, value);
    }
}

#[inline(always)]
pub fn fill(address: u64, len: u64, byte: u8) {
    next!(memset(address, byte.into(), len));
}

#[inline(always)]
pub fn string_length(address: u64) -> u64 {
    next!(strlen(address))
}

/// A C string's bytes, to be used before the program goes on. Null is empty.
pub fn bytes(address: u64) -> &'static [u8] {
    // SAFETY: see the module's text.
    if address == 0 { &[] } else { unsafe { CStr::from_ptr(address as *const _) }.to_bytes() }
}

pub fn text(address: u64) -> String {
    String::from_utf8_lossy(bytes(address)).into_owned()
}

/// Writes as much of the text as fits, and a closing zero.
pub fn store_text(buffer: u64, room: u64, text: &str) {
    let Some(room) = room.checked_sub(1) else { return };
    (buffer..).zip(text.bytes().take(room as usize).chain([0])).for_each(|(address, byte)| store(address, byte));
}

/// Fills the buffer, or says that it cannot.
pub fn read(address: u64, buffer: &mut [u8]) -> bool {
    let Some(end) = address.checked_add(buffer.len() as u64) else { return false };
    let is_readable = (address / PAGE..end.div_ceil(PAGE)).all(|page| sys::is_readable(page * PAGE));
    if is_readable {
        buffer.iter_mut().zip(address..).for_each(|(byte, address)| *byte = load(address));
    }
    is_readable
}

pub fn word(address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    read(address, &mut bytes).then(|| u64::from_le_bytes(bytes))
}

/// The address of a function or variable of the program or its libraries, or 0.
pub fn symbol(name: &CStr) -> u64 {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) as u64 }
}

/// Calls a C function with up to six integers or pointers.
#[inline(always)]
pub fn call<const N: usize>(function: u64, arguments: [u64; N]) -> u64 {
    use std::mem::transmute;
    let a = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: the address is of a function that the program or its libraries define with these parameters. The calling
    // convention lets one with fewer parameters, or with no result, be called so.
    unsafe {
        match N {
            0 | 1 => transmute::<u64, extern "C" fn(u64) -> u64>(function)(a(0)),
            2 => transmute::<u64, extern "C" fn(u64, u64) -> u64>(function)(a(0), a(1)),
            3 => transmute::<u64, extern "C" fn(u64, u64, u64) -> u64>(function)(a(0), a(1), a(2)),
            _ => transmute::<u64, extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64>(function)(
                a(0),
                a(1),
                a(2),
                a(3),
                a(4),
                a(5),
            ),
        }
    }
}

#[inline(always)]
pub fn call_optional<const N: usize>(function: u64, arguments: [u64; N]) -> Option<u64> {
    (function != 0).then(|| call(function, arguments))
}
