//! Vakt in Valgrind's place: under its clients, with its headers, and with GDB.

mod clients;
mod debugger;
mod options;
mod rarities;
mod requests;

use std::path::PathBuf;
use vakt_testkit::Bench;

/// The real one, which is the oracle.
const VALGRIND: &str = "/usr/bin/valgrind";

/// A link to Vakt with this name, in the bench's folder `bin`.
fn link(bench: &Bench, name: &str) -> PathBuf {
    std::fs::create_dir_all(bench.path("bin")).unwrap();
    std::os::unix::fs::symlink(&bench.vakt, bench.path("bin").join(name)).unwrap();
    bench.path("bin").join(name)
}

/// Fails unless the text holds each of these, one after another.
#[track_caller]
fn assert_in_order(text: &str, expected: &[&str]) {
    let mut rest = text;
    for part in expected {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is missing, or too early, in:\n{text}")).1;
    }
}
