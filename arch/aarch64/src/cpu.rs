//! What this processor offers, and what the program is told about it.

use crate::context::Registers;

/// The engine asks this first, and so reaches nothing else here.
pub fn refusal() -> Option<&'static str> {
    Some("Vakt cannot run programs on aarch64 yet: its back end is a placeholder")
}

pub fn with_all_keys<T>(work: impl FnOnce() -> T) -> T {
    unimplemented!()
}

pub fn with_default_rounding<T>(work: impl FnOnce() -> T) -> T {
    unimplemented!()
}

pub fn identify(registers: &mut Registers, shows_everything: bool) {
    unimplemented!()
}
