//! Writes an entry for each function in the table of the C library, in the words of `src/intercept/mod.rs`.

use std::error::Error;
use std::fmt::Write;
use vakt_libc::{Library, Named, TABLES};

/// The runtime has more to do in these, so it defines them itself, and asks their rows for the checks.
const HAND_WRITTEN: [&str; 6] = ["dlopen", "memmem", "pthread_create", "setrlimit", "setrlimit64", "strcasestr"];

/// This runs on the machine that builds, whose types may have other sizes. So an entry holds no size, but its row.
fn entry(named: Named, table: usize, row: usize) -> String {
    let Named { name, function, list_form } = named;
    let row_and_form = format!("{table}, {row}, {}", named.takes_list());
    let handles = Vec::from_iter(function.handles());
    // The arguments in a `...` cannot be passed on, but can be made into a list.
    let needs_list = function.has_effects_after() && function.prints_into_memory().is_none();
    let target = list_form.filter(|_| needs_list).unwrap_or(name);
    match (function.library, &handles[..]) {
        _ if HAND_WRITTEN.contains(&name) => format!("row_only!({name}, {row_and_form});"),
        _ if function.operation().is_some() => format!("string_function!({name}, {row});"),
        (_, []) if function.uses_only_handles() => String::new(),
        (_, [index]) if function.uses_only_handles() => format!("handle_function!({name}, {table}, {row}, {index});"),
        (Library::C | Library::Maths, _) => format!("other_function!({name}, {name}, {target}, {row_and_form});"),
        // A configure script would take it for present, so `vakt-cc` gives it its name only where it is.
        _ => format!("other_function!(__vakt_optional_{name}, {name}, {target}, {row_and_form});"),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut entries = String::new();
    for (table, functions) in TABLES.iter().enumerate() {
        for (row, function) in functions.iter().enumerate() {
            function.named().try_for_each(|named| writeln!(entries, "{}", entry(named, table, row)))?;
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("entries.rs"), entries)?)
}
