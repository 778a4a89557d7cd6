//! The rest of `<sanitizer/*.h>`: what programs and fuzzers ask of the runtime, and tell it.

mod blocks;
pub mod coverage;
mod reports;
mod symbols;
mod system_calls;

pub use blocks::copy_stack;
pub use symbols::locate_address;

use crate::report::{Origin, with_stop};

fn print(text: &str) {
    with_stop(Origin::here(), |stop| stop.session().print(text));
}
