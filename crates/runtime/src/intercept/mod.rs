//! The C library is not compiled with checks, so the memory that it uses for the program is checked on the way in or
//! out. `vakt-libc` says what that memory is, and `build.rs` makes an entry here for each of its functions.

mod calls;
mod mappings;
mod strings;

pub use calls::{Call as Arguments, Row};
pub use strings::Native as ProgramMemory;

use crate::checks::{reads, writes};
use crate::flags::Sanitizer;
use crate::report::{self, Origin, with_stop};
use crate::settings::settings;
use vakt_libc::Overlap;
use vakt_report::Problem;

/// These are hot, so each gets code of its own.
macro_rules! string_function {
    ($name:ident, $row:literal) => {
        export! {
            fn $name(a: u64, b: u64, c: u64, d: u64) -> u64 {
                let operation = const { vakt_libc::OPERATIONS[$row].operation().unwrap() };
                super::strings::call(stringify!($name), operation, [a, b, c], || next!($name(a, b, c, d)))
            }
        }
    };
}

/// So are these, which only use a stream or a lock.
macro_rules! handle_function {
    ($name:ident, $table:literal, $row:literal, $index:literal) => {
        export! {
            fn $name(a: u64, b: u64, c: u64) -> u64 {
                let size = const { vakt_libc::TABLES[$table][$row].handle_size($index).unwrap() };
                super::uses_handle([a, b, c][$index], size);
                next!($name(a, b, c))
            }
        }
    };
}

macro_rules! row_only {
    ($name:ident, $table:literal, $row:literal, $takes_list:literal) => {
        pub static $name: super::Row = super::Row::new(stringify!($name), [$table, $row], $takes_list);
    };
}

macro_rules! other_function {
    ($symbol:ident, $name:ident, $target:ident, $($row:tt)+) => {
        const _: () = {
            row_only!($name, $($row)+);
            extern "C" fn handler(call: &mut vakt_native::SavedCall) -> u64 {
                $name.handle(call, next_address!($target))
            }
            vakt_native::saving_entry!(export!(@name $symbol), handler);
        };
    };
}

/// The rows of the functions that the runtime defines by hand, each under its function's name.
#[allow(non_upper_case_globals, dead_code)]
pub mod rows {
    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}

/// A stream is only looked at here, and a lock is changed.
#[inline(always)]
fn uses_handle(address: u64, size: u64) {
    match (address, size) {
        (0, _) => {}
        (_, ..=4) => reads(address, size),
        _ => writes(address, size),
    }
}

#[cold]
#[inline(never)]
fn report_overlap(name: &str, Overlap { destination, source, length }: Overlap) {
    let function = vakt_libc::text::plain_name(name);
    let problem = Problem::Overlap { function, destination, source, length: Some(length) };
    let is_error = with_stop(Origin::here(), |stop| {
        !settings().suppressions.hides_call(stop.stack()) && stop.report(Sanitizer::Address, stop.evidence(problem))
    });
    report::conclude(Sanitizer::Address, is_error, true);
}
