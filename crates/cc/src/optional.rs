//! The runtime's checks of functions that not every system has, such as `strlcpy` and `crypt`.
//!
//! If the runtime defined those, a configure script would take them for present. So it has them under other names, and
//! a linker script gives them their own only where their library is in the link.

use crate::command_line::CommandLine;
use std::process::Command;
use vakt_libc::{Library, functions};

/// The first glibc with the functions of [`Library::NewerC`].
const NEWER_GLIBC: (u32, u32) = (2, 38);

/// This program is linked statically, so its own C library says nothing about the system's.
fn glibc_version() -> Option<(u32, u32)> {
    let answer = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = answer.trim().strip_prefix("glibc ")?.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// The name and the text of each script that this link needs. A definition of the program's own still wins.
pub(crate) fn scripts(line: &CommandLine) -> impl Iterator<Item = (String, String)> {
    let is_linked = |library: &Library| {
        let is_named = |name: &String| {
            library.soname().starts_with(&format!("lib{name}.")) || name.strip_prefix(':') == Some(library.soname())
        };
        line.libraries.iter().any(is_named) || *library == Library::NewerC && glibc_version() >= Some(NEWER_GLIBC)
    };
    [Library::NewerC, Library::Crypt, Library::Rpc].into_iter().filter(is_linked).map(|library| {
        let names = functions().filter(|named| named.function.library == library).map(|named| named.name);
        let script = names.map(|name| format!("PROVIDE({name} = __vakt_optional_{name});\n")).collect();
        (format!("{library:?}.ld"), script)
    })
}
